//! Long sums, which one chain of `f32` additions would not keep within the bound.

use kernelgen::reference::Values;
use kernelgen::tensor::Placement;
use kernelgen_tests::cases::check_each;
use kernelgen_tests::properties::{bounded, inputs};
use kernelgen_tests::random::Kernel;

fn check(variants: &[&str]) {
    let layer = Kernel::new("long").with_keys(
        "in_channels = 1; out_channels = 16; kernel_size = 1; bias = true; algorithm = 'direct'",
    );
    check_each(variants.iter().map(|keys| layer.clone().with_keys(keys)), |case| {
        bounded(case, &inputs(&case.problem, Values::Normal), &[Placement::End]);
    });
}

#[test]
fn over_channels() {
    check(&[
        "in_channels = 65536; input_size = [30]",
        "in_channels = 65536; out_channels = 2; input_size = [30]",
        // A blocking cannot ask for an inaccurate sum.
        "in_channels = 65536; input_size = [30]; blocking = { avx2 = { reduction_block = 65536 } }",
    ]);
}

#[test]
fn over_taps() {
    check(&[
        "kernel_size = 65536; input_size = [65565]",
        "kernel_size = 256; input_size = [260, 261]",
        "kernel_size = [16, 8, 8]; in_channels = 64; input_size = [17, 10, 12]",
    ]);
}

#[test]
fn over_the_taps_of_a_depthwise_filter() {
    check(&["in_channels = 16; groups = 16; kernel_size = 256; input_size = [258, 261]"]);
}

#[test]
fn in_an_input_gradient() {
    check(&[
        "pass = 'backward_data'; in_channels = 16; out_channels = 65536; input_size = [30]",
        "pass = 'backward_data'; in_channels = 16; out_channels = 1; input_size = [4, 5]; \
         kernel_size = 256; padding = 255",
    ]);
}

#[test]
fn over_the_pixels_of_a_weight_gradient() {
    check(&[
        "pass = 'backward_weights'; in_channels = 24; input_size = [256, 256]",
        "pass = 'backward_weights'; in_channels = 8; input_size = [65538]; kernel_size = 3",
        "pass = 'backward_weights'; in_channels = 24; input_size = [1]; batch = 65536",
        "pass = 'backward_weights'; in_channels = 16; groups = 16; input_size = [258, 258]; \
         kernel_size = 3",
        "pass = 'backward_weights'; in_channels = 8; input_size = [258, 258]; kernel_size = 3; \
         algorithm = 'winograd'",
    ]);
}

#[test]
fn in_chunks_that_a_blocking_made_short() {
    check(&[
        "in_channels = 1048576; input_size = [4]; blocking = { avx2 = { reduction_block = 1 } }",
    ]);
}

/// The bound is relative to the results, so it is tightest where padding makes them small.
#[test]
fn that_padding_dilutes() {
    let diluted =
        "in_channels = 256; out_channels = 32; input_size = [6, 6]; kernel_size = 3; padding = 20";
    check(&[
        diluted,
        &format!("{diluted}; algorithm = 'winograd'"),
        "op = 'deconv'; in_channels = 256; input_size = [20, 20]; kernel_size = 4; stride = 2; \
         dilation = 2; algorithm = 'winograd'",
        "pass = 'backward_weights'; in_channels = 64; input_size = [5, 5]; kernel_size = 5; \
         batch = 64; algorithm = 'winograd'; blocking = { avx2 = { winograd_tile = 4 } }",
        // No tap meets the input, so the gradient is exactly zero.
        "pass = 'backward_weights'; input_size = [5]; kernel_size = 7; dilation = 2; \
         padding = [[16, -8]]; algorithm = 'winograd'",
    ]);
}
