//! Depthwise filters between `nchw` tensors, which have pixels in their lanes.

use kernelgen::plan::Plan;
use kernelgen::problem::Isa;
use kernelgen_tests::cases::check_each;
use kernelgen_tests::properties::correct;
use kernelgen_tests::random::Kernel;

const SHAPES: [&str; 9] = [
    "input_size = [7, 7]; kernel_size = 3; padding = 1",
    "input_size = [61, 70]; kernel_size = 3; padding = 1",
    "input_size = [33, 47]; kernel_size = 3; stride = 2; padding = [[0, 1], [1, 0]]",
    "input_size = [20, 19]; kernel_size = [2, 5]; stride = [3, 1]; dilation = [2, 3]; padding = 6",
    "input_size = [9, 40]; kernel_size = [7, 2]; padding = [[8, -1], [-3, 20]]",
    "input_size = [5, 3]; kernel_size = 5; padding = 2; dynamic = ['batch']",
    "input_size = [1000]; kernel_size = 4; dilation = 9; padding = 'causal'",
    "input_size = [301]; kernel_size = 5; stride = 2; dilation = 2; batch = 3",
    "input_size = [6, 11]; kernel_size = 1; batch = 2",
];

fn kernels(keys: &str) -> impl Iterator<Item = Kernel> {
    let forced =
        ["avx512", "avx2", "sse41", "neon"].map(|isa| format!("{isa}.source = 'in_place'"));
    let kernel = Kernel::new("planes")
        .with_keys("layout = 'nchw'; groups = 3; in_channels = 3; out_channels = 3")
        .with_keys(&format!("blocking = {{ {} }}", forced.join(", ")))
        .with_keys(keys);
    SHAPES.iter().map(move |shape| kernel.clone().with_keys(shape))
}

#[test]
fn every_border_and_stride_is_right_in_each_pass() {
    let operands = "{ op = 'add', operand = 'a', per = 'element' }, \
        { op = 'mul', operand = 'b', per = 'channel' }";
    let fused = format!("out_channels = 6; bias = true; post_ops = ['sum', {operands}, 'tanh']");
    for keys in ["bias = false", &fused, "pass = 'backward_data'"] {
        check_each(kernels(keys), correct);
    }
}

#[test]
fn narrow_floats_are_widened() {
    for dtype in ["bf16", "f16"] {
        let narrow = |kernel: Kernel| kernel.with_narrow_types(dtype, dtype, dtype, "f32");
        check_each(kernels("bias = true").map(narrow), correct);
    }
}

#[test]
fn these_shapes_have_pixels_in_their_lanes() {
    for kernel in kernels("bias = false") {
        let spec = kernel.spec();
        let plan = Plan::new(&spec.problem, &spec.tuning, Isa::Avx512);
        let lines = plan.describe();
        assert!(lines.iter().any(|(_, text)| text.ends_with("pixels of a row")), "{lines:?}");
    }
}
