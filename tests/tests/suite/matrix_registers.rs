//! Dense layers that are large enough for AMX's matrix registers, with every way to miss their shapes.

use kernelgen::driver;
use kernelgen::execute::CallOptions;
use kernelgen::plan::Plan;
use kernelgen::problem::{Isa, Pass};
use kernelgen::reference::{Accuracy, Reference, Values};
use kernelgen::tensor::Placement;
use kernelgen_tests::cases::{Case, check_each, in_every_pass};
use kernelgen_tests::properties::{accurate, bounded, correct, fill, inputs, run, yields};
use kernelgen_tests::random::Kernel;

const SHAPES: [&str; 7] = [
    "in_channels = 64; out_channels = 64; input_size = [4, 16]; kernel_size = 1",
    "in_channels = 96; out_channels = 40; input_size = [3, 50]; kernel_size = 3; padding = 1",
    "in_channels = 67; out_channels = 51; input_size = [2, 61]; kernel_size = [1, 2]; bias = true",
    "in_channels = 148; out_channels = 96; groups = 2; input_size = [70]; kernel_size = 3; stride = 2",
    "in_channels = 48; out_channels = 32; input_size = [3, 28]; kernel_size = [3, 1]; \
     padding = [1, 0]; bias = true",
    "in_channels = 64; out_channels = 48; input_size = [2, 32]; kernel_size = 2; layout = 'nchw'",
    "in_channels = 200; out_channels = 33; input_size = [64]; kernel_size = 1; layout = 'nchw16c'; \
     blocking = { amx = { reduction_block = 64, tile_rows = 23, tile_vectors = 2 } }",
];

fn kernels([src, weights, dst]: [&str; 3], keys: &str) -> impl Iterator<Item = Kernel> {
    let kernel = Kernel::new("dense").with_narrow_types(src, weights, dst, "f32");
    let asked = "algorithm = 'direct'; blocking = { amx = { tile_rows = 32 } }";
    let kernel = kernel.with_isas(&[Isa::Amx]).with_keys(asked).with_keys(keys);
    SHAPES.into_iter().map(move |shape| kernel.clone().with_keys(shape))
}

fn products(case: &Case) -> String {
    let phrases = Plan::new(&case.problem, &case.tuning, Isa::Amx).describe();
    phrases.into_iter().find(|it| it.0 == "products").map(|it| it.1).unwrap_or_default()
}

fn expect_matrices(case: &Case) {
    assert!(products(case).ends_with("in matrix registers"), "it has {}", products(case));
}

#[test]
fn bf16_is_right_in_every_pass() {
    // The weight gradient of a padded `deconv` pairs no pixels, so it has no matrices.
    let transposed = kernels(["bf16"; 3], "op = 'deconv'").map(|it| it.with("padding", "0"));
    check_each(in_every_pass(kernels(["bf16"; 3], "op = 'conv'").chain(transposed)), |case| {
        expect_matrices(case);
        correct(case);
    });
}

#[test]
fn bytes_of_either_sign_are_exact_with_and_without_a_zero_point() {
    let types = [["u8", "i8"], ["i8", "i8"], ["u8", "u8"], ["i8", "u8"]];
    let keys = ["op = 'conv'", "zero_points = { src = 'channel' }"];
    let all = types.map(|[src, weights]| keys.map(|keys| kernels([src, weights, "i32"], keys)));
    check_each(all.into_iter().flatten().flatten(), |case| {
        expect_matrices(case);
        accurate(case);
    });
}

#[test]
fn the_sums_pass_through_long_post_ops() {
    let keys = "post_ops = ['gelu', { op = 'add', operand = 'skip', per = 'element' }, 'mish']";
    check_each(kernels(["bf16"; 3], keys), |case| {
        expect_matrices(case);
        accurate(case);
    });
}

/// Those whose channels come in pairs in either direction, under `auto`.
fn split_kernels(dtype: &str, keys: &str) -> Vec<Kernel> {
    let auto = |kernel: Kernel| kernel.with_word("algorithm", "auto");
    let passes = in_every_pass(kernels([dtype; 3], keys).map(auto)).into_iter();
    let is_even = |kernel: &Kernel| {
        let problem = kernel.spec().problem;
        let channels = [problem.in_channels, problem.out_channels].map(|it| it / problem.groups);
        problem.pass != Pass::BackwardWeights
            && channels[usize::from(problem.pass == Pass::BackwardData)] % 2 == 0
    };
    let splits = |kernel: &Kernel| products(&Case::new(kernel.clone())).starts_with("each f32");
    let all = Vec::from_iter(passes.filter(is_even).filter(splits));
    assert!(all.len() >= 8, "only {} kernels split their floats", all.len());
    all
}

#[test]
fn split_floats_are_right() {
    let all = [("f32", "op = 'conv'"), ("f32", "op = 'deconv'"), ("f16", "dynamic = ['batch']")];
    check_each(all.into_iter().flat_map(|(dtype, keys)| split_kernels(dtype, keys)), correct);
}

#[test]
fn split_floats_take_under_half_of_their_bound() {
    let layer = Kernel::new("precise").with_isas(&[Isa::Amx]).with_keys("out_channels = 64");
    let shapes = [
        "in_channels = 32; input_size = [64, 64]; kernel_size = 1",
        "in_channels = 1024; input_size = [16, 16]; kernel_size = 1",
        // The most padding that they allow.
        "in_channels = 32; input_size = [1000]; kernel_size = 1; padding = 749",
    ];
    check_each(shapes.map(|shape| layer.clone().with_keys(shape)), |case| {
        expect_matrices(case);
        let inputs = inputs(&case.problem, Values::Normal);
        let outputs = run(&case.body(Isa::Amx), &inputs, CallOptions::default());
        let share = Reference::new(&case.problem, &inputs).unwrap().check(&outputs, Accuracy::Fast);
        let error = share.unwrap() * Accuracy::Fast.bound();
        assert!(error < 5e-5, "its error is {error:e}");
    });
}

#[test]
fn floats_of_any_size_keep_their_precision() {
    check_each(split_kernels("f32", "bias = false"), |case| {
        let input = &case.problem.args()[0].name;
        for scales in [[1e-36, 1e30], [1e30, 1e-36], [1e-17, 1e-17], [5e37, 1e-4], [1e-13, 1e-13]] {
            let mut inputs = inputs(&case.problem, Values::Normal);
            for (name, scale) in [input, "weights"].into_iter().zip(scales) {
                let tensor = &mut inputs[name];
                (0..tensor.elements()).for_each(|at| tensor.set(at, tensor.get(at) * scale));
            }
            bounded(case, &inputs, &[Placement::End]);
        }
    });
}

#[test]
fn one_pixel_or_weight_that_cannot_be_split_is_multiplied_whole() {
    let kernel = Kernel::new("lone").with_isas(&[Isa::Amx]);
    let keys = "in_channels = 64; out_channels = 64; input_size = [96]; kernel_size = 1";
    let case = Case::new(kernel.with_keys(keys));
    assert!(products(&case).starts_with("each f32"));
    // This has a head, a tail of the other sign, and more bits than both hold.
    let odd = f64::from(f32::from_bits(0x3f80_d555));
    for special in [f64::INFINITY, f64::NEG_INFINITY, f64::NAN, odd * 2e-38, f32::MAX.into()] {
        let (special, mut inputs) =
            (f64::from(special as f32), inputs(&case.problem, Values::Normal));
        let product = |a: f64, b: f64| f64::from(a as f32 * b as f32);
        fill(&mut inputs["src"], |at| if at == 40 * 64 + 7 { special } else { 0.0 });
        fill(&mut inputs["weights"], |_| odd);
        yields(&case, &inputs, |at| if at / 64 == 40 { product(special, odd) } else { 0.0 });

        fill(&mut inputs["src"], |_| odd);
        fill(&mut inputs["weights"], |at| if at == 33 * 64 + 7 { special } else { 0.0 });
        yields(&case, &inputs, |at| if at % 64 == 33 { product(special, odd) } else { 0.0 });
    }
}

#[test]
fn floats_are_split_only_under_auto() {
    let kernel = Kernel::new("wide").with_keys("in_channels = 256; out_channels = 64");
    let kernel = kernel.with_keys("input_size = [28, 28]; kernel_size = 1");
    expect_matrices(&Case::new(kernel.clone()));
    for keys in ["algorithm = 'direct'", "blocking = { amx = { algorithm = 'direct' } }"] {
        let kernel = kernel.clone().with_isas(&[Isa::Amx]).with_keys(keys);
        assert_eq!(products(&Case::new(kernel)), "one f32 a lane");
    }
}

#[test]
fn only_a_body_that_uses_them_says_so() {
    let kernel = Kernel::new("asking").with_keys("in_channels = 64; out_channels = 64");
    let kernel = kernel.with_keys("input_size = [28, 28]; kernel_size = 1");
    for (keys, uses) in [("groups = 1", true), ("groups = 64", false)] {
        let case = Case::new(kernel.clone().with_keys(keys));
        let program = driver::program(&case.problem, &case.tuning, Isa::Amx);
        assert_eq!([program.uses_matrices, program.listing().contains("ldtilecfg")], [uses; 2]);
    }
}

#[test]
fn the_planner_takes_them_for_a_dense_layer_and_multiply_adds_for_a_depthwise_one() {
    let kernel = Kernel::new("usual").with_narrow_types("bf16", "bf16", "bf16", "f32");
    let kernel = kernel.with_keys("in_channels = 64; out_channels = 64; input_size = [28, 28]");
    let kernel = kernel.with_keys("kernel_size = 3; padding = 1");
    in_every_pass([kernel.clone()]).into_iter().for_each(|it| expect_matrices(&Case::new(it)));
    assert_eq!(products(&Case::new(kernel.with_keys("groups = 64"))), "one f32 a lane");
}
