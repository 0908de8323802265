//! Each post-op against `f64`, over the whole range of `f32`.

use kernelgen::execute::CallOptions;
use kernelgen::problem::{Binary, DType, PostOp, Problem, Unary};
use kernelgen::reference::{self, Interval, Values};
use kernelgen::tensor::Tensors;
use kernelgen_tests::bodies::body;
use kernelgen_tests::cases::{check_each, seed};
use kernelgen_tests::properties::run;
use kernelgen_tests::random::{Kernel, Rng};

const CHANNELS: usize = 32;
/// The number of arguments of each kind, for a body that the CPU runs itself.
const SAMPLES: usize = 40_000;

#[test]
fn every_unary_post_op() {
    for row in Unary::TABLE {
        let required = row.parameters.iter().filter(|parameter| parameter.default.is_none());
        check(row.word, &String::from_iter(required.map(|it| format!(", {} = 1.5", it.key))));
    }
}

#[test]
fn unary_post_ops_with_other_parameters() {
    check("leaky_relu", ", alpha = -2.5");
    check("clamp", ", min = -1.5, max = 1e30");
    check("clamp", ", max = -1");
    check("linear", ", alpha = -0.3, beta = 2");
    check("hardsigmoid", ", alpha = -0.2, beta = 0.7");
    for alpha in [0.0, -1.7, 1e4, 3e38] {
        check("elu", &format!(", alpha = {alpha:e}"));
    }
}

#[test]
fn powers() {
    let whole = [0.0, 1.0, 2.0, 3.0, 7.0, -1.0, -2.0, -8.0, 9.0, -11.0, 100.0, 16_777_215.0, -3e38];
    let fractional = [0.5, -0.5, 1.0 / 3.0, 1.7, -2.2, 19.9, -1234.5, 1e-3, 1e-40];
    for exponent in whole.into_iter().chain(fractional) {
        check("pow", &format!(", exponent = {exponent:e}"));
    }
}

#[test]
fn post_ops_with_an_operand() {
    for op in ["add", "sub", "mul", "div", "min", "max", "prelu"] {
        check(op, ", operand = 'y', per = 'element'");
    }
    check("sum", "");
    check("sum", ", scale = -0.5");
}

/// Adds the arguments to sums of zero, so that they fill every lane, and applies the post-op.
fn check(name: &str, parameters: &str) {
    let post_ops = format!(
        "[{{ op = 'add', operand = 'x', per = 'element' }}, {{ op = '{name}'{parameters} }}]"
    );
    let kernel = Kernel::new(name)
        .with_keys("in_channels = 1; kernel_size = 1; input_size = [1]")
        .with("out_channels", CHANNELS)
        .with("post_ops", post_ops);
    check_each([kernel], |case| {
        let post_op = &case.problem.post_ops[1];
        case.on_each_isa(|isa| {
            let pairs = arguments(post_op, if isa.is_available() { SAMPLES } else { SAMPLES / 20 });
            let pixels = pairs.len().div_ceil(CHANNELS);
            let problem = case.kernel.clone().with("input_size", format!("[{pixels}]")).problem();
            let outputs = run(
                &body(&problem, &case.tuning, isa),
                &inputs(&problem, &pairs),
                CallOptions::default(),
            );
            let dst = &outputs["dst"];
            for (index, &(x, y)) in pairs.iter().enumerate() {
                let (allowed, found) = (allowed(post_op, x.into(), y.into()), dst.get(index));
                let is_right = allowed.allows(DType::F32, found);
                assert!(is_right, "x = {x:e} and y = {y:e} give {found:e}, expected {allowed}");
            }
        });
    });
}

fn inputs(problem: &Problem, pairs: &[(f32, f32)]) -> Tensors {
    let mut inputs = reference::inputs(problem, Values::SmallIntegers, 0).unwrap();
    for tensor in &mut inputs.0 {
        let (name, indices) = (tensor.field().name.clone(), 0..pairs.len());
        match name.as_str() {
            "x" => indices.for_each(|index| tensor.set(index, pairs[index].0.into())),
            "y" | "dst" => indices.for_each(|index| tensor.set(index, pairs[index].1.into())),
            _ => tensor.bytes_mut().fill(0),
        }
    }
    inputs
}

fn allowed(post_op: &PostOp, x: f64, y: f64) -> Interval {
    use Unary::{Gelu, GeluTanh, Mish, Silu};
    let argument = Interval::around(x, 0.0);
    match *post_op {
        PostOp::Unary(Silu | Mish | Gelu | GeluTanh) if x == f64::NEG_INFINITY => {
            Interval::around(0.0, 0.0)
        }
        // A sum of zero has no sign to give `pow`.
        PostOp::Unary(op) if x == 0.0 && reference::unary(op, 0.0).is_infinite() => {
            Interval::around(reference::unary(op, 0.0), 0.0)
        }
        PostOp::Unary(op) => argument.unary(op),
        PostOp::Binary(op, _) => argument.binary(op, y),
        PostOp::Sum { scale, .. } => argument.binary(Binary::Add, f64::from(scale) * y),
    }
}

/// Values with their operands: every pair of landmarks, and `samples` of each other kind.
fn arguments(post_op: &PostOp, samples: usize) -> Vec<(f32, f32)> {
    let landmarks =
        [0.0, 1e-45, f32::MIN_POSITIVE, 0.5, 1.0, 2.5, f32::MAX, f32::INFINITY, f32::NAN];
    let landmarks = landmarks.into_iter().flat_map(|x| [x, -x]);
    let mut pairs: Vec<_> =
        landmarks.clone().flat_map(|x| landmarks.clone().map(move |y| (x, y))).collect();

    // Where a sequence changes course: kinks, whole halves, and where exp leaves the range.
    let edges = [1.0, 3.0, 6.0, 7.5, 8.0, 10.061, 87.33655, 88.72284, 103.97208, 8_388_608.0];
    let edges = edges.into_iter().chain([f32::MIN_POSITIVE, 2f32.sqrt(), 2f32.powi(64)]);
    let near = |x: f32| (x.to_bits() - 8..x.to_bits() + 8).map(f32::from_bits);
    let mut values: Vec<f32> = edges.flat_map(near).flat_map(|x| [x, -x]).collect();

    let mut rng = Rng::with_seed(seed());
    let mut uniform = |reach: f64| (2.0 * rng.f64() - 1.0) * reach;
    for _ in 0..samples {
        values.extend([uniform(2.0), uniform(12.0), uniform(110.0)].map(|x| x as f32));
        if let PostOp::Unary(Unary::Pow { exponent }) = *post_op {
            // Bases whose powers lie about 1,000, or anywhere in range.
            let logarithms = [uniform(11.0), uniform(130.0)];
            values.extend(logarithms.map(|power| (power / f64::from(exponent)).exp2() as f32));
        }
    }
    values.extend((0..samples).map(|_| f32::from_bits(rng.u32(..))));
    let operands: Vec<f32> = values.iter().map(|_| values[rng.usize(..values.len())]).collect();
    pairs.extend(values.into_iter().zip(operands));
    pairs
}
