//! Which pairs of layers oneDNN's `dw` post-op can state.

use kernelgen::problem::{Axis, Op, Problem, Quantisation};

/// Whether `second`, which reads the output of `first`, can be its `dw` post-op.
pub fn can_fuse(first: &Problem, second: &Problem) -> bool {
    let [height, width] = &second.axes[..] else { return false };
    // The post-op has one window for both axes, and no say in the size of its output.
    let window = |axis: &Axis| (axis.kernel, axis.stride, axis.pad_begin);
    let fits = |axis: &Axis| {
        let output = (axis.input + axis.stride - 1) / axis.stride;
        axis.dilation == 1 && axis.pad_begin >= 0 && axis.output == output
    };
    let is_depthwise =
        second.groups > 1 && [second.in_channels, second.out_channels] == [second.groups; 2];
    [first.op, second.op] == [Op::Conv; 2]
        && first.taps() == 1
        && is_depthwise
        && window(height) == window(width)
        && fits(height)
        && fits(width)
        && first.scales.dst == second.scales.src
        && first.zero_points.dst.is_none()
        && second.zero_points == Quantisation::default()
}

#[cfg(test)]
mod tests {
    use kernelgen::spec::Spec;

    use super::*;

    #[test]
    fn the_post_op_states_only_some_depthwise_layers() {
        for (keys, expected) in [
            ("padding = 1", true),
            ("padding = [[0, 1], [0, 1]]; stride = 2", true),
            ("padding = 0", false),
            ("padding = 1; stride = [1, 2]", false),
            ("padding = 2; dilation = 2", false),
            ("padding = 1; op = 'deconv'", false),
        ] {
            let text = format!(
                "[defaults]; in_channels = 4; out_channels = 4; input_size = [8, 8];\
                 [[kernel]]; name = 'a'; kernel_size = 1;\
                 [[kernel]]; name = 'b'; kernel_size = 3; groups = 4; {keys}"
            );
            let kernels = Spec::parse(&text.replace(';', "\n"), "a.toml".as_ref()).unwrap().kernels;
            assert_eq!(can_fuse(&kernels[0].problem, &kernels[1].problem), expected, "{keys}");
        }
    }
}
