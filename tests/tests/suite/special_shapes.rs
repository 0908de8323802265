//! Shapes that take paths of their own, which random kernels meet too seldom.

use kernelgen_tests::cases::check_each;
use kernelgen_tests::properties::correct;
use kernelgen_tests::random::Kernel;

/// The three types of each narrow product, with the keys that go with them.
const NARROW: [([&str; 3], &str); 6] = [
    (["bf16", "bf16", "f32"], ""),
    (["u8", "i8", "i32"], ""),
    (["i8", "i8", "i32"], ""),
    (["u8", "i8", "i32"], "zero_points = { src = 'scalar' }"),
    (["i8", "i8", "i32"], "zero_points = { src = 'channel' }"),
    (["u8", "u8", "i32"], "zero_points = { src = 'scalar', weights = 'channel' }"),
];

/// Each of the `shapes` with each of the `channels`, in each of the `types`.
fn check(types: &[([&str; 3], &str)], channels: &[&str], shapes: &[&str]) {
    for &([src, weights, dst], keys) in types {
        let kernel = Kernel::new("special").with_narrow_types(src, weights, dst, "f32");
        let kernel = kernel.with_keys(keys);
        let kernels = channels.iter().flat_map(|channels| {
            shapes.iter().map(|shape| kernel.clone().with_keys(channels).with_keys(shape))
        });
        check_each(kernels, correct);
    }
}

#[test]
fn taps_share_the_words_of_thin_layers() {
    let channels = [
        "in_channels = 1; out_channels = 17",
        "in_channels = 3; out_channels = 32",
        "in_channels = 7; out_channels = 2",
    ];
    let shapes = [
        "input_size = [9, 23]; kernel_size = 7; stride = 2; padding = 3",
        "input_size = [50]; kernel_size = 10; stride = 5; padding = [[-2, 13]]; batch = 2",
        "input_size = [7, 9]; kernel_size = 3; dilation = [2, 1]; dynamic = ['batch', 'length']",
    ];
    check(&NARROW, &channels, &shapes);
}

#[test]
fn narrow_groups_take_whole_words() {
    let channels = [
        "groups = 9; in_channels = 36; out_channels = 36",
        "groups = 5; in_channels = 40; out_channels = 15",
        "groups = 19; in_channels = 76; out_channels = 19",
        "groups = 21; in_channels = 42; out_channels = 21",
        "groups = 3; in_channels = 48; out_channels = 48",
    ];
    let shapes = [
        "input_size = [4, 11]; kernel_size = 3; padding = 1",
        "input_size = [9]; kernel_size = 4; stride = 2; op = 'deconv'; layout = 'nchw16c'",
    ];
    check(&NARROW, &channels, &shapes);
}

#[test]
fn outputs_that_leave_half_a_vector_take_two_lanes_each() {
    let channels = [
        "in_channels = 144; out_channels = 24",
        "in_channels = 96; out_channels = 7",
        "in_channels = 192; out_channels = 70; groups = 2",
        "in_channels = 72; out_channels = 12",
    ];
    let shapes = [
        "input_size = [45]; kernel_size = 1",
        "input_size = [3, 9]; kernel_size = 3; padding = 1; layout = 'nchw8c'",
        "input_size = [13]; kernel_size = 4; stride = 2; op = 'deconv'; layout = 'nchw'",
    ];
    check(&[(["f32"; 3], "bias = true; post_ops = ['relu']")], &channels, &shapes);
    check(&NARROW, &channels, &shapes);
}

#[test]
fn depthwise_weight_gradients_specialise_edge_rows() {
    let keys = "pass = 'backward_weights'; bias = true; batch = 2; kernel_size = 3";
    let channels = [
        "groups = 32; in_channels = 32; out_channels = 32",
        "groups = 53; in_channels = 53; out_channels = 53",
    ];
    let shapes = [
        "input_size = [19, 14]; padding = 1",
        "input_size = [1, 9]; padding = 1",
        "input_size = [9, 9]; padding = [[3, 0], [0, 4]]",
        "input_size = [8, 15]; padding = 2; dilation = 2",
        "input_size = [3, 8, 9]; padding = 1; stride = 2",
    ];
    check(&[(["f32"; 3], keys), (["bf16", "f32", "bf16"], keys)], &channels, &shapes);
}
