//! Values far from the rest must not move the outputs that do not depend on them.

use kernelgen::execute::CallOptions;
use kernelgen::problem::{Blocking, Isa, Pass, Problem};
use kernelgen::reference::{Reference, Values};
use kernelgen::tensor::{Tensor, Tensors};
use kernelgen_tests::cases::{Case, check_each, in_every_pass, random, seed};
use kernelgen_tests::properties::{fill, inputs, run};
use kernelgen_tests::random::{Family, Kernel, Rng};

/// The contract's share of the norm of an output's own inputs, times the other factor's root mean square.
const LEAK: f64 = 1e-3;

/// A way to disturb normally distributed values.
#[derive(Clone, Copy, Debug)]
pub enum Pattern {
    /// This value in the first, the last and one more element.
    Spikes(f64),
    /// All past a cut are scaled by this.
    Quiet(f64),
    /// One in this many is kept.
    Sparse(u32),
}

pub const PATTERNS: [Pattern; 12] = [
    Pattern::Spikes(f64::NAN),
    Pattern::Spikes(f64::NEG_INFINITY),
    Pattern::Spikes(1e20),
    Pattern::Spikes(1e6),
    Pattern::Spikes(-9999.0),
    Pattern::Spikes(900.0),
    Pattern::Spikes(300.0),
    Pattern::Quiet(0.0),
    Pattern::Quiet(1e-25),
    Pattern::Quiet(1e-4),
    Pattern::Quiet(0.03),
    Pattern::Sparse(200),
];

impl Pattern {
    /// Returns the size of the smaller values that are left.
    pub fn apply(self, tensor: &mut Tensor, rng: &mut Rng) -> f64 {
        let (count, at) = (tensor.elements(), rng.usize(..tensor.elements()));
        for index in 0..count {
            match self {
                Self::Spikes(value) if [0, at, count - 1].contains(&index) => {
                    tensor.set(index, value)
                }
                Self::Quiet(scale) if index >= at => tensor.set(index, tensor.get(index) * scale),
                Self::Sparse(share) if rng.u32(..share) > 0 => tensor.set(index, 0.0),
                _ => {}
            }
        }
        match self {
            Self::Quiet(scale) if scale > 0.0 => scale,
            _ => 1.0,
        }
    }
}

/// The tensor that is disturbed, and the one that it is multiplied by.
fn factors(problem: &Problem) -> [&'static str; 2] {
    match problem.pass {
        Pass::Forward => ["src", "weights"],
        Pass::BackwardData => ["diff_dst", "weights"],
        Pass::BackwardWeights => ["src", "diff_dst"],
    }
}

fn sums(problem: &Problem, inputs: &Tensors) -> Vec<(usize, f64)> {
    Reference::new(problem, inputs).expect("memory for the reference").sums()
}

/// How far each sum may be off. `unit` keeps the squares of small values from underflowing.
fn allowed_errors(problem: &Problem, given: &Tensors, unit: f64) -> Vec<f64> {
    let ([disturbed, other], mut squares) = (factors(problem), inputs(problem, Values::Normal));
    fill(&mut squares[disturbed], |index| (given[disturbed].get(index) / unit).powi(2));
    fill(&mut squares[other], |_| 1.0);
    let values = (0..given[other].elements()).map(|index| given[other].get(index).powi(2));
    let values: Vec<_> = values.filter(|square| square.is_finite()).collect();
    let typical = (values.iter().sum::<f64>() / values.len().max(1) as f64).sqrt();
    sums(problem, &squares)
        .iter()
        .map(|(_, energy)| LEAK * energy.sqrt() * unit * typical)
        .collect()
}

/// Each output is within the bound of its own inputs, and has the same bits on several threads.
fn stay_apart(case: &Case, disturbed: &[(String, Tensors, f64)]) {
    let problem = &case.problem;
    let expected = disturbed.iter().map(|(_, given, unit)| {
        sums(problem, given).into_iter().zip(allowed_errors(problem, given, *unit)).collect()
    });
    let expected: Vec<Vec<_>> = expected.collect();
    case.on_each_isa(|isa| {
        let body = case.body(isa).eager_for_threads();
        for ((name, given, _), expected) in disturbed.iter().zip(&expected) {
            let outputs = run(&body, given, CallOptions::default());
            for &((index, sum), allowed) in expected {
                let found = outputs.0[0].get(index);
                let is_same = found == sum || found.is_nan() && sum.is_nan();
                let is_right = is_same || sum.is_finite() && (found - sum).abs() <= allowed;
                assert!(
                    is_right,
                    "{name}: element {index} is {found:e}, not {sum:e} ± {allowed:e}"
                );
            }
            if isa.is_available() {
                let threaded =
                    run(&body, given, CallOptions { threads: 7, ..CallOptions::default() });
                assert!(threaded == outputs, "{name}: threads change the bits");
            }
        }
    });
}

/// Checks this many of the patterns.
fn check_patterns(case: &Case, count: usize) {
    let (problem, mut patterns) = (&case.problem, PATTERNS);
    let mut rng = Rng::with_seed(seed() ^ problem.flops() as u64);
    rng.shuffle(&mut patterns);
    let disturbed = patterns.iter().take(count).map(|pattern| {
        let mut given = inputs(problem, Values::Normal);
        let unit = pattern.apply(&mut given[factors(problem)[0]], &mut rng);
        (format!("{pattern:?}"), given, unit)
    });
    stay_apart(case, &disturbed.collect::<Vec<_>>());
}

fn bare(kernel: Kernel) -> Kernel {
    kernel.with_keys("bias = false; post_ops = []")
}

fn layer() -> Kernel {
    Kernel::new("layer").with_keys(
        "in_channels = 16; out_channels = 16; input_size = [18, 26]; kernel_size = 3; padding = 1; \
         algorithm = 'winograd'",
    )
}

#[test]
fn in_random_kernels() {
    let families = [Family::Winograd, Family::WinogradOther, Family::WinogradStrided];
    check_each(random(&families, 24).into_iter().map(bare), |case| check_patterns(case, 3));
}

#[test]
fn in_every_pass_of_usual_layers() {
    let variants = [
        "",
        "padding = 0; layout = 'nchw'",
        "input_size = [300]; kernel_size = 7; dilation = 3; padding = 9",
        "op = 'deconv'; input_size = [9, 13]; kernel_size = 4; stride = 2",
        "groups = 16; layout = 'nchw'; stride = [1, 2]; algorithm = 'direct'",
        "groups = 16; layout = 'nchw'; algorithm = 'direct'",
    ];
    let kernels = in_every_pass(variants.map(|keys| layer().with_keys(keys)));
    check_each(kernels, |case| check_patterns(case, PATTERNS.len()));
}

/// Without padding every tap meets the input, so the contract leaves no choice.
#[test]
fn a_weight_that_is_not_finite_reaches_only_its_own_channel() {
    check_each([layer().with("padding", 0)], |case| {
        let disturbed = [f64::NAN, f64::INFINITY].map(|value| {
            let mut given = inputs(&case.problem, Values::Normal);
            given["weights"].set(1000, value);
            (format!("a weight of {value}"), given, 1.0)
        });
        stay_apart(case, &disturbed);
    });
}

/// Results cannot show the time, but they show the method: the direct one rounds otherwise.
#[test]
fn the_rest_of_an_image_stays_with_winograd() {
    let kernel = layer().with_isas(&[Isa::Avx512, Isa::Avx2, Isa::Sse41, Isa::Neon]);
    check_each([kernel], |case| {
        let mut given = inputs(&case.problem, Values::SmallIntegers);
        let direct = Case::new(case.kernel.clone().with_word("algorithm", "direct"));
        // Thirds are inexact, and one product an output makes direct sums the same in any order.
        fill(&mut given["weights"], |index| if index % 144 == 4 { 1.0 / 3.0 } else { 0.0 });
        given["src"].set(0, 1e9);
        case.on_each_isa(|isa| {
            let [fast, plain] =
                [case, &direct].map(|case| run(&case.body(isa), &given, CallOptions::default()));
            let differs =
                |pixel: usize| fast["dst"].get(pixel * 16) != plain["dst"].get(pixel * 16);
            assert!(![0, 1, 26, 27].into_iter().any(differs), "the spoilt tile is not direct");
            let count = (0..18 * 26).filter(|&pixel| differs(pixel)).count();
            assert!(count > 18 * 26 / 4, "only {count} pixels are rounded otherwise");
        });
    });
}

/// The leak is largest just below the size from which a tile is computed directly.
#[test]
fn spikes_of_every_size_under_every_tile() {
    let shapes = ["input_size = [23, 45]", "input_size = [700]; kernel_size = 7; padding = 3"];
    let kernels = Blocking::WINOGRAD_TILES.flat_map(|tile| {
        let blocking = format!("{{ winograd_tile = {tile} }}");
        let blocking = ["avx512", "avx2", "sse41", "neon"].map(|isa| format!("{isa} = {blocking}"));
        let blocking = format!("{{ {} }}", blocking.join(", "));
        shapes.map(|keys| {
            layer().with_keys(keys).with("in_channels", 128).with("blocking", &blocking)
        })
    });
    check_each(kernels, |case| {
        let taps = case.problem.taps() as usize;
        let sizes = (8..21).flat_map(|step| [1.0, 10.0].map(|gain| (1.5_f64.powi(step), gain)));
        let disturbed = sizes.map(|(size, gain)| {
            let mut given = inputs(&case.problem, Values::Normal);
            let src = &mut given["src"];
            (0..src.elements()).step_by(101 * 128).for_each(|index| src.set(index, size));
            let weights = &mut given["weights"];
            for index in (0..weights.elements()).filter(|index| (index / taps).is_multiple_of(128))
            {
                weights.set(index, weights.get(index) * gain);
            }
            (format!("spikes of {size} in a channel with {gain} times the weights"), given, 1.0)
        });
        stay_apart(case, &disturbed.collect::<Vec<_>>());
    });
}

/// Inner rows are measured where they lie, four pixels at a time, and the last four may overlap others.
#[test]
fn a_spike_in_any_column_of_rows_of_any_width() {
    let widths = [2, 3, 4, 5, 6, 7, 9, 33, 34];
    check_each(widths.map(|it| layer().with("input_size", format!("[14, {it}]"))), |case| {
        let width = case.problem.axes[1].input as usize;
        let disturbed = (0..width).filter(|it| *it < 4 || width - it <= 5).map(|column| {
            let mut given = inputs(&case.problem, Values::Normal);
            given["src"].set((6 * width + column) * 16 + 5, 1e7);
            (format!("a spike in column {column}"), given, 1.0)
        });
        stay_apart(case, &disturbed.collect::<Vec<_>>());
    });
}

/// Their squares underflow, so they cannot be compared.
#[test]
fn tiny_weights_of_uneven_sizes() {
    check_each([layer().with("out_channels", 64)], |case| {
        let disturbed = (10..18).map(|step| {
            let (size, mut given) = (1.5_f64.powi(step), inputs(&case.problem, Values::Normal));
            let src = &mut given["src"];
            (0..src.elements()).step_by(61 * 16).for_each(|index| src.set(index, size));
            let weights = &mut given["weights"];
            for index in 0..weights.elements() {
                weights.set(index, weights.get(index) * if index < 9 { 1e-24 } else { 1e-27 });
            }
            (format!("spikes of {size}"), given, 1.0)
        });
        stay_apart(case, &disturbed.collect::<Vec<_>>());
    });
}

/// As under a masked loss. The leak follows the gradients beside the spike, and the bound their mean.
#[test]
fn a_spike_in_the_corner_that_has_all_the_gradients() {
    let kernel = layer().with_keys("pass = 'backward_weights'; input_size = [60, 60]");
    check_each([kernel], |case| {
        let sizes =
            (4..20).step_by(3).flat_map(|step| [1.0, 1e-12].map(|it| (1.5_f64.powi(step), it)));
        let disturbed = sizes.map(|(size, scale)| {
            let mut given = inputs(&case.problem, Values::Normal);
            let gradients = &mut given["diff_dst"];
            for index in 0..gradients.elements() {
                let is_live = index % 16 == 0 && index / 16 % 60 >= 56 && index / 16 / 60 >= 56;
                gradients.set(index, if is_live { gradients.get(index) * scale } else { 0.0 });
            }
            let src = &mut given["src"];
            (src.elements() - 16..src.elements()).for_each(|index| src.set(index, size));
            (format!("a spike of {size}, and gradients of {scale}"), given, 1.0)
        });
        stay_apart(case, &disturbed.collect::<Vec<_>>());
    });
}

/// The direct method rounds otherwise, so the same bits would show that it took over.
#[test]
fn even_gradients_of_any_usual_size_stay_with_winograd() {
    let kernel = layer().with_keys("pass = 'backward_weights'; batch = 2; dynamic = 'batch'");
    check_each([kernel.with_isas(&[Isa::Avx512, Isa::Avx2, Isa::Sse41, Isa::Neon])], |case| {
        case.on_each_isa(|isa| {
            let gradient = |scale: f64, spoils: bool| {
                let mut given = inputs(&case.problem, Values::Normal);
                let gradients = &mut given["diff_dst"];
                (0..gradients.elements())
                    .for_each(|index| gradients.set(index, gradients.get(index) * scale));
                if spoils {
                    given["src"].set(15, f64::NAN);
                }
                let outputs = run(&case.body(isa), &given, CallOptions::default());
                Vec::from_iter((0..9 * 15).map(|index| outputs.0[0].get(index)))
            };
            for scale in [1e-12, 1.0, 1e4] {
                assert_ne!(gradient(scale, false), gradient(scale, true), "at {scale}");
            }
        });
    });
}
