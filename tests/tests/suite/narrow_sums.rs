//! Sums of narrow types whose results are known beforehand, each aimed at a tempting shortcut.

use kernelgen::execute::CallOptions;
use kernelgen::problem::Layout;
use kernelgen::reference::Values;
use kernelgen::tensor::{Placement, Tensor, Tensors};
use kernelgen_tests::cases::{Case, check_each, in_every_pass};
use kernelgen_tests::properties::{bounded, exact, fill, inputs, run, yields};
use kernelgen_tests::random::Kernel;

fn kernels(types: [&str; 3], common: &str, variants: &[&str]) -> Vec<Kernel> {
    let [src, weights, dst] = types;
    let kernel =
        Kernel::new("narrow").with_narrow_types(src, weights, dst, "f32").with_keys(common);
    variants.iter().map(|keys| kernel.clone().with_keys(keys)).collect()
}

/// Inputs in which each of these fields holds one value throughout.
fn uniform(case: &Case, values: &[(&str, f64)]) -> Tensors {
    let mut inputs = inputs(&case.problem, Values::SmallIntegers);
    values.iter().for_each(|&(name, value)| fill(&mut inputs[name], |_| value));
    inputs
}

/// `vpmaddubsw` would saturate each pair of products at 32,767.
#[test]
fn four_extreme_products_do_not_saturate() {
    let variants = [
        "in_channels = 4; out_channels = 1",
        "in_channels = 4; out_channels = 67",
        "in_channels = 4; out_channels = 19; op = 'deconv'",
        "in_channels = 4; out_channels = 19; layout = 'nchw'",
        "in_channels = 36; out_channels = 36; groups = 9",
        "in_channels = 35; out_channels = 35; groups = 35; kernel_size = 2",
    ];
    for (src, weights, values, sum) in [
        ("u8", "i8", [255., 127.], 129_540.),
        ("u8", "i8", [255., -128.], -130_560.),
        ("u8", "u8", [255., 255.], 260_100.),
        ("i8", "i8", [-128., -128.], 65_536.),
        ("i8", "u8", [-128., 255.], -130_560.),
    ] {
        let common = "input_size = [3, 17]; kernel_size = 1";
        check_each(kernels([src, weights, "i32"], common, &variants), |case| {
            yields(case, &uniform(case, &[("src", values[0]), ("weights", values[1])]), |_| sum);
        });
    }
}

/// These come within 1 % of the range of `i32`, and the odd ones do not fit `f32`.
#[test]
fn the_longest_sums_of_extreme_values_are_exact() {
    let variants = [
        "in_channels = 32768",
        "in_channels = 32767",
        "in_channels = 151; kernel_size = 217; input_size = [219]",
        "in_channels = 17; groups = 17; kernel_size = 32767; input_size = [32769]",
    ];
    let common = "out_channels = 17; input_size = [3]; kernel_size = 1; \
                  zero_points = { src = 'scalar', weights = 'channel' }";
    // Each pair is a value and its zero point.
    for (types, src, weights) in [
        (["u8", "i8", "i32"], [255., 0.], [127., -128.]),
        (["u8", "u8", "i32"], [0., 255.], [255., 0.]),
        (["i8", "i8", "i32"], [-128., 127.], [-128., 127.]),
    ] {
        check_each(kernels(types, common, &variants), |case @ Case { problem, .. }| {
            let values = [
                ("src", src[0]),
                ("src_zero_point", src[1]),
                ("weights", weights[0]),
                ("weights_zero_point", weights[1]),
            ];
            let terms = (problem.taps() * problem.in_channels / problem.groups) as f64;
            let sum = terms * (src[0] - src[1]) * (weights[0] - weights[1]);
            yields(case, &uniform(case, &values), |_| sum);
        });
    }
    check_each(kernels(["i8", "i8", "i32"], common, &variants), |case| {
        let case = Case::new(case.kernel.clone().with("zero_points", "{}"));
        let terms = (case.problem.taps() * case.problem.in_channels / case.problem.groups) as f64;
        let inputs = uniform(&case, &[("src", 127.), ("weights", -127.)]);
        yields(&case, &inputs, |_| terms * -16_129.);
    });
}

/// The sums of ±32,417,385 do not fit `f32`.
#[test]
fn a_zero_point_is_added_to_an_i32_exactly_and_saturates() {
    let common = "in_channels = 1001; out_channels = 22; input_size = [3]; kernel_size = 1; \
                  zero_points = { dst = 'channel' }";
    let variants = [
        "",
        "layout = 'nchw'",
        "in_channels = 22; groups = 22; kernel_size = 1001; input_size = [1003]",
        "zero_points = { dst = 'scalar' }",
    ];
    let (least, greatest, sum) = (f64::from(i32::MIN), f64::from(i32::MAX), 32_417_385.);
    let zero_points = [0., 2., -7., greatest, least, greatest - sum - 1., least + sum + 1.];
    check_each(kernels(["u8", "i8", "i32"], common, &variants), |case| {
        for sign in [1., -1.] {
            let mut inputs = uniform(case, &[("src", 255.), ("weights", sign * 127.)]);
            fill(&mut inputs["dst_zero_point"], |channel| zero_points[channel % 7]);
            let zero_point = cycle(&inputs["dst_zero_point"]);
            let run = if case.problem.dst_layout == Layout::Nchw { 3 } else { 1 };
            yields(case, &inputs, |at| (sign * sum + zero_point(at / run)).clamp(least, greatest));
        }
    });
}

#[test]
fn a_sum_with_its_own_zero_point_passes_over_the_quantisation_of_dst() {
    let common = "in_channels = 1; out_channels = 19; input_size = [7]; kernel_size = 1; \
                  scales = { dst = 'channel' }; zero_points = { dst = 'scalar' }";
    let values =
        [("src", 2.), ("weights", 3.), ("dst", 20.), ("dst_scale", 0.5), ("dst_zero_point", 3.)];
    for (own, added) in [("", 17.), (", zero_point = 0", 40.), (", zero_point = 10", 20.)] {
        let common = format!("{common}; post_ops = [{{ op = 'sum', scale = 2{own} }}]");
        for dst in ["u8", "i8", "i32"] {
            check_each(kernels(["u8", "i8", dst], &common, &["", "layout = 'nchw'"]), |case| {
                let inputs = uniform(case, &values);
                yields(case, &inputs, |_| (6. + added) / 0.5 + 3.);
                bounded(case, &inputs, &[Placement::End]);
            });
        }
    }
}

/// Compensation for the whole filter would be wrong where only some taps meet the input.
#[test]
fn an_input_at_its_zero_point_gives_the_bias_everywhere() {
    let variants = [
        "padding = 1",
        "padding = [[4, 0], [1, 5]]; stride = 2; dilation = [1, 2]",
        "padding = 1; in_channels = 3",
        "padding = 2; in_channels = 21; groups = 21",
        "padding = 1; in_channels = 12; groups = 3",
        "padding = 1; input_size = [3, 4, 5]",
        "op = 'deconv'; stride = 2",
        "op = 'deconv'; stride = [4, 2]; dilation = [1, 2]; padding = 1; output_padding = 1",
        "op = 'deconv'; stride = 3; kernel_size = 4; in_channels = 21; groups = 21",
    ];
    let zero_points = ["{ src = 'scalar' }", "{ src = 'channel', weights = 'channel' }"];
    for (src, zero_points) in ["u8", "i8"].into_iter().flat_map(|s| zero_points.map(|z| (s, z))) {
        let common = format!(
            "in_channels = 19; out_channels = 21; input_size = [5, 9]; kernel_size = 3; \
             bias = true; scales = {{ src = 'scalar', weights = 'channel' }}; \
             zero_points = {zero_points}"
        );
        check_each(kernels([src, "i8", "f32"], &common, &variants), |case| {
            let mut inputs = inputs(&case.problem, Values::Normal);
            let (zero_point, bias) = (cycle(&inputs["src_zero_point"]), cycle(&inputs["bias"]));
            fill(&mut inputs["src"], zero_point);
            yields(case, &inputs, bias);
        });
    }
}

/// Where one step of the reduction takes every input channel, the weights of successive output
/// channels are adjacent both before and after packing.
#[test]
fn each_output_channel_keeps_its_own_weights_zero_point() {
    let common = "input_size = [5, 9]; kernel_size = 3; zero_points = { weights = 'channel' }";
    for outputs in [2, 19] {
        let variants = [2, 4, 8, 16, 32]
            .map(|inputs| format!("in_channels = {inputs}; out_channels = {outputs}"));
        check_each(
            kernels(["u8", "i8", "i32"], common, &variants.each_ref().map(String::as_str)),
            exact,
        );
    }
}

/// A clamp that ends the post-ops saves only those bounds of the type that it keeps itself.
#[test]
fn results_saturate_after_a_last_clamp() {
    let common = "in_channels = 4; out_channels = 19; input_size = [9]; kernel_size = 1";
    for (dst, bounds, weight, expected) in [
        ("u8", "min = 0", 127., 255.),
        ("u8", "min = -5, max = 300", -128., 0.),
        ("u8", "min = 300, max = 400", -128., 255.),
        ("u8", "max = -5", 127., 0.),
        ("i8", "min = 0, max = 200", 127., 127.),
        ("i8", "max = 6", -128., -128.),
    ] {
        let clamp = format!("post_ops = [{{ op = 'clamp', {bounds} }}]");
        check_each(kernels(["u8", "i8", dst], common, &[&clamp]), |case| {
            yields(case, &uniform(case, &[("src", 255.), ("weights", weight)]), |_| expected);
        });
    }
}

/// A tensor's values over and over, as the channels of a channels-last tensor meet them.
fn cycle(tensor: &Tensor) -> impl Fn(usize) -> f64 + use<> {
    let values: Vec<_> = (0..tensor.elements()).map(|index| tensor.get(index)).collect();
    move |index| values[index % values.len()]
}

/// A pair of 16-bit elements must not reach into the next pixel, since zero times NaN is NaN.
#[test]
fn an_odd_channel_count_takes_no_nan_from_the_next_pixel() {
    let shapes = ["kernel_size = 1", "kernel_size = 1; stride = 2", "dilation = 2; padding = 2"];
    for (dtype, channels) in ["bf16", "f16"].into_iter().flat_map(|t| [1, 3, 33].map(|c| (t, c))) {
        let common = format!(
            "in_channels = {channels}; out_channels = {channels}; input_size = [3, 14]; \
             kernel_size = 3; algorithm = 'direct'"
        );
        check_each(in_every_pass(kernels([dtype; 3], &common, &shapes)), |case| {
            spoil(case, |index| index / channels % 2 == 1);
        });
    }
}

/// Nor may the last word of a filter's row, when its taps share words.
#[test]
fn an_odd_row_of_taps_takes_no_nan_from_the_next_pixel() {
    let widths = [1, 3, 5].map(|width| format!("in_channels = {width}"));
    let common = "out_channels = 32; input_size = [3, 20]; kernel_size = 3; algorithm = 'direct'";
    check_each(kernels(["bf16"; 3], common, &widths.each_ref().map(String::as_str)), |case| {
        spoil(case, |index| index / case.problem.in_channels as usize % 5 == 3);
    });
}

#[test]
fn an_odd_group_takes_no_nan_from_the_next_group() {
    let widths = [1, 3, 17].map(|width| format!("in_channels = {}", 4 * width));
    let common = "groups = 4; out_channels = 12; input_size = [3, 7]; kernel_size = 3; \
                  padding = 1; algorithm = 'direct'";
    let kernels = kernels(["bf16"; 3], common, &widths.each_ref().map(String::as_str));
    check_each(kernels, |case| {
        let width = case.problem.in_channels as usize / 4;
        spoil(case, |index| index / width % 2 == 1);
    });
}

/// Checks a kernel whose first input is NaN at the chosen positions.
fn spoil(case: &Case, is_chosen: impl Fn(usize) -> bool) {
    let mut inputs = inputs(&case.problem, Values::Normal);
    let tensor = &mut inputs[&case.problem.args()[0].name];
    (0..tensor.elements()).filter(|&at| is_chosen(at)).for_each(|at| tensor.set(at, f64::NAN));
    bounded(case, &inputs, &[Placement::End]);
}

/// The sum 4,097 fits no narrow type, nor does any value before the last post-op's.
#[test]
fn nothing_is_rounded_before_the_last_post_op() {
    let variants = [
        "in_channels = 4097",
        "in_channels = 241; kernel_size = 17; input_size = [23]",
        "in_channels = 19; groups = 19; kernel_size = 4097; input_size = [4103]",
        "in_channels = 4097; layout = 'nchw'",
        "in_channels = 4097; blocking = { avx2 = { reduction_block = 100 }, \
         avx512 = { reduction_block = 100 }, avx512_bf16 = { reduction_block = 100 } }",
    ];
    let common = "out_channels = 19; input_size = [7]; kernel_size = 1; bias = true; \
                  algorithm = 'direct'; post_ops = ['relu', 'sum', \
                  { op = 'linear', beta = -4096.0 }, { op = 'linear', alpha = 8.0 }]";
    for types in [["bf16"; 3], ["f16"; 3], ["u8", "i8", "u8"], ["i8", "i8", "bf16"]] {
        check_each(kernels(types, common, &variants), |case| {
            let values = [("src", 1.), ("weights", 1.), ("bias", 0.125), ("dst", 2.)];
            yields(case, &uniform(case, &values), |_| 25.);
        });
    }
}

/// Partial sums in the output's type would lose the ones that lie between the large terms.
#[test]
fn a_weight_gradient_is_rounded_once() {
    const PIXELS: usize = 20_001;
    let common = format!(
        "pass = 'backward_weights'; in_channels = 5; out_channels = 5; input_size = [{PIXELS}]; \
         kernel_size = 1; bias = true"
    );
    for dtype in ["bf16", "f16"] {
        let kernels = kernels([dtype; 3], &common, &["", "groups = 5"]).into_iter();
        check_each(kernels.map(|k| k.with_narrow_types(dtype, dtype, dtype, dtype)), |case| {
            let mut inputs = uniform(case, &[("src", 1.)]);
            fill(&mut inputs["diff_dst"], |index| match index / 5 {
                0 => 32_768.,
                pixel if pixel == PIXELS - 1 => -32_768.,
                pixel => f64::from(pixel % 200 == 1),
            });
            case.on_each_isa(|isa| {
                for output in run(&case.body(isa), &inputs, CallOptions::default()).0 {
                    (0..output.elements()).for_each(|at| assert_eq!(output.get(at), 100.));
                }
            });
        });
    }
}
