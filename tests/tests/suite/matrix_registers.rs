//! Dense layers that are large enough for AMX's matrix registers, with every way to miss their shapes.

use kernelgen::driver;
use kernelgen::plan::Plan;
use kernelgen::problem::Isa;
use kernelgen_tests::cases::{Case, check_each, in_every_pass};
use kernelgen_tests::properties::{accurate, correct};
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

pub fn kernels([src, weights, dst]: [&str; 3], keys: &str) -> impl Iterator<Item = Kernel> {
    let kernel = Kernel::new("dense").with_narrow_types(src, weights, dst, "f32");
    let asked = "algorithm = 'direct'; blocking = { amx = { tile_rows = 32 } }";
    let kernel = kernel.with_isas(&[Isa::Amx]).with_keys(asked).with_keys(keys);
    SHAPES.into_iter().map(move |shape| kernel.clone().with_keys(shape))
}

pub fn products(case: &Case) -> String {
    let phrases = Plan::new(&case.problem, &case.tuning, Isa::Amx).describe();
    phrases.into_iter().find(|it| it.0 == "products").map(|it| it.1).unwrap_or_default()
}

pub fn expect_matrices(case: &Case) {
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
