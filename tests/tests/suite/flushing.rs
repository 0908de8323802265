//! Flushing takes subnormals as zero, and changes no result that involves only normal numbers.
//!
//! It would, if a body held a subnormal constant, or took integers through float instructions.

use kernelgen::execute::{self, Body, Context};
use kernelgen::problem::{Isa, Role, Unary};
use kernelgen::reference::{self, Values};
use kernelgen::spec::{KernelSpec, Spec};
use kernelgen::tensor::Tensors;
use kernelgen_tests::random::{self, Family, Kernel, Rng};

/// Results below this may come from a subnormal step, such as the power in a sigmoid.
const NEGLIGIBLE: f64 = 1e-30;

fn compare(KernelSpec { problem, isas, tuning, .. }: &KernelSpec, inputs: impl Fn() -> Tensors) {
    for &isa in isas.iter().filter(|isa| isa.is_available()) {
        let body = Body::new(problem, tuning, isa).unwrap();
        let [plain, flushed] = [false, true].map(|flush| {
            let mut kernel = execute::BareKernel::new(&body, inputs()).unwrap();
            kernel.run(&mut Context::serial().flush_subnormals(flush)).unwrap();
            kernel
        });
        for field in problem.args().iter().filter(|field| field.role != Role::Input) {
            let [plain, flushed] = [&plain, &flushed].map(|kernel| &kernel.tensors()[&field.name]);
            for index in 0..plain.elements() {
                let (plain, flushed) = (plain.get(index), flushed.get(index));
                assert!(
                    plain.to_bits() == flushed.to_bits() || (plain - flushed).abs() < NEGLIGIBLE,
                    "{isa} gives {flushed:e} for {plain:e} at {}[{index}] of {problem:?}",
                    field.name
                );
            }
        }
    }
}

fn name_skipped_isas() {
    for isa in Isa::ALL.iter().filter(|isa| !isa.is_available()) {
        eprintln!("skipped {isa}, which this CPU lacks");
    }
}

#[test]
fn subnormal_operands_and_results_are_zero_only_when_flushing() {
    name_skipped_isas();
    let [subnormal, small, large] = [-130, -70, 100].map(|power| 2_f64.powi(power));
    for pass in ["forward", "backward_data", "backward_weights"] {
        let KernelSpec { problem, isas, tuning, .. } = Kernel::new("layer")
            .with_keys("in_channels = 1; out_channels = 1; kernel_size = 1; input_size = [1]")
            .with_word("pass", pass)
            .with_isas(&random::ISAS)
            .spec();
        let output = problem.args().into_iter().find(|field| field.role != Role::Input).unwrap();
        for &isa in isas.iter().filter(|isa| isa.is_available()) {
            let body = Body::new(&problem, &tuning, isa).unwrap();
            for factors in [[subnormal, large], [large, subnormal], [small, small]] {
                let mut inputs = reference::inputs(&problem, Values::Normal, 0).unwrap();
                inputs.0.iter_mut().zip(factors).for_each(|(tensor, value)| tensor.set(0, value));
                let mut kernel = execute::BareKernel::new(&body, inputs).unwrap();
                for (flush, expected) in [(true, 0.0), (false, factors[0] * factors[1])] {
                    kernel.run(&mut Context::serial().flush_subnormals(flush)).unwrap();
                    let found = kernel.tensors()[&output.name].get(0);
                    assert_eq!(found, expected, "{isa}, {pass}, {factors:?}");
                }
            }
        }
    }
}

#[test]
fn random_kernels() {
    name_skipped_isas();
    let spec = Spec::parse(&random::sample(3, 8 * Family::ALL.len()), "sample".as_ref()).unwrap();
    for kernel in &spec.kernels {
        compare(kernel, || reference::inputs(&kernel.problem, Values::Normal, 3).unwrap());
    }
}

#[test]
fn post_ops_over_the_normal_range() {
    name_skipped_isas();
    let powers = [3.0, -2.0, -8.0, 0.5, -0.5, 1.7, -2.2, 100.0];
    let ops =
        Unary::TABLE.iter().filter(|row| row.stands_alone()).map(|row| format!("'{}'", row.word));
    for op in ops.chain(powers.map(|power| format!("{{ op = 'pow', exponent = {power:e} }}"))) {
        let kernel = Kernel::new("layer")
            .with_keys("in_channels = 1; out_channels = 32; kernel_size = 1; input_size = [500]")
            .with("post_ops", format!("[{{ op = 'add', operand = 'x', per = 'element' }}, {op}]"))
            .with_isas(&random::ISAS)
            .spec();
        compare(&kernel, || {
            let mut inputs = reference::inputs(&kernel.problem, Values::SmallIntegers, 0).unwrap();
            let mut rng = Rng::with_seed(3);
            for tensor in &mut inputs.0 {
                tensor.bytes_mut().fill(0);
                let count = if tensor.field().name == "x" { tensor.elements() } else { 0 };
                for index in 0..count {
                    let wide = (253.9 * rng.f64() - 126.0).exp2();
                    let magnitude = if rng.bool() { wide } else { 110.0 * rng.f64() };
                    tensor.set(index, if rng.bool() { magnitude } else { -magnitude });
                }
            }
            inputs
        });
    }
}
