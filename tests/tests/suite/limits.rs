//! Specs at the contract's limits: bodies and scratch stay small, and results stay right.

use kernelgen::execute::BareKernel;
use kernelgen::plan;
use kernelgen::problem::{Isa, Layout, Problem, Role};
use kernelgen::reference::{Accuracy, Reference};
use kernelgen::tensor::{Placement, Tensor, Tensors};
use kernelgen_runtime::Context;
use kernelgen_tests::bodies::Engine;
use kernelgen_tests::cases::{Case, check_each, in_every_pass, seed};
use kernelgen_tests::properties::{accurate, correct, expect};
use kernelgen_tests::random::{Kernel, Rng};

const DENSE: &str = "in_channels = 19; out_channels = 21";

/// One variant for each way in which the planner treats channels.
const OTHER_CHANNELS: [&str; 5] = [
    "in_channels = 3; out_channels = 2",
    "in_channels = 19; out_channels = 19; groups = 19",
    "in_channels = 20; out_channels = 20; groups = 5",
    "in_channels = 19; out_channels = 21; layout = 'nchw'",
    "in_channels = 19; out_channels = 13; layout = { src = 'nchw8c', dst = 'nchw16c' }",
];

/// Shapes too large to run. Generation that took time or space in proportion would never end.
pub const VAST: [&str; 9] = [
    "input_size = [11000000000]; kernel_size = 3; padding = 1",
    "input_size = [100003, 100019]; kernel_size = 3; padding = 1",
    "input_size = [2203, 2207, 2213]; kernel_size = 3; padding = 1",
    "input_size = [7, 7]; batch = 200000000; kernel_size = 3; stride = 2; padding = 2",
    "input_size = [1000000]; kernel_size = 65536; padding = 65535",
    "input_size = [1000, 1000]; kernel_size = 256; stride = [7, 64]; dilation = 3; padding = 700",
    "input_size = [99, 99, 99]; kernel_size = 40; stride = 13; padding = 39",
    "input_size = [9, 9]; kernel_size = 5; padding = 50000",
    "input_size = [100000, 100000]; kernel_size = 9; stride = 1009; dilation = 1013",
];

/// Small tensors with long steps.
pub const SPARSE: [&str; 8] = [
    "input_size = [5, 9]; kernel_size = 3; stride = 1000000000",
    "input_size = [20]; kernel_size = 3; dilation = 1000000000; padding = 1000000000",
    "input_size = [6, 20]; kernel_size = 3; dilation = 1000000000; padding = 1000000000",
    "input_size = [4, 5, 6]; kernel_size = 2; stride = 1000000000; padding = 1000000000",
    "input_size = [3000]; kernel_size = 4; stride = 1009; dilation = 1013; padding = 5000",
    "input_size = [40]; kernel_size = 5; padding = [[1000000000, -1000000000]]",
    "op = 'deconv'; input_size = [3, 3]; kernel_size = 3; stride = 1000000000; padding = 999999996",
    "op = 'deconv'; input_size = [9]; kernel_size = 3; dilation = 1000000000; padding = 999999998",
];

fn kernels(channels: &[&str], shapes: &[&str]) -> Vec<Kernel> {
    let kernel = |channels, shape| {
        Kernel::new("extreme").with("bias", true).with_keys(channels).with_keys(shape)
    };
    channels
        .iter()
        .flat_map(|channels| shapes.iter().map(|shape| kernel(channels, shape)))
        .collect()
}

fn every_variant(shapes: &[&str]) -> Vec<Kernel> {
    in_every_pass([kernels(&[DENSE], shapes), kernels(&OTHER_CHANNELS, shapes)].concat())
}

/// Making an engine checks the size of the body and its instructions.
fn generates(case: &Case) {
    case.on_each_isa(|isa| {
        let (_, schedule) = Engine::new(&case.problem, &case.tuning, isa);
        let stages: usize =
            schedule.steps[0].run.iter().map(|sequence| sequence.stages.len()).sum();
        assert!(stages + schedule.steps[0].pack.len() <= 1000, "the schedule has {stages} stages");
    });
}

#[test]
fn vast_dense_kernels_have_small_bodies() {
    let largest =
        "in_channels = 524288; out_channels = 524288; input_size = [524288]; kernel_size = 1";
    check_each([kernels(&[DENSE], &VAST), kernels(&[DENSE], &[largest])].concat(), generates);
}

#[test]
fn vast_kernels_of_every_kind_have_small_bodies() {
    check_each(every_variant(&VAST), generates);
}

#[test]
fn the_longest_stride_on_a_dynamic_length_does_not_inflate_the_work() {
    let shape = "in_channels = 4096; out_channels = 8; input_size = [3, 4096]; kernel_size = 1";
    let estimate = |stride: i64| {
        let keys = format!("{shape}; stride = [{stride}, 1]; dynamic = ['length']");
        let (_, schedule) = Engine::new(
            &Kernel::new("k").with_keys(&keys).problem(),
            &Default::default(),
            Isa::Portable,
        );
        schedule.steps[0].run[0].stages[0].nanoseconds
    };
    assert_eq!(estimate(1 << 40), estimate(3));
}

#[test]
fn long_steps_give_right_results_in_dense_kernels() {
    check_each(kernels(&[DENSE], &SPARSE[..6]), correct);
}

#[test]
fn long_steps_give_right_results_in_every_kind_of_kernel() {
    check_each(every_variant(&SPARSE), correct);
}

/// The longest chain, of the post-ops with the most instructions. The power keeps it from
/// converging, which would hide the sums.
fn heavy_post_ops() -> String {
    let four = "'gelu', 'mish', 'softplus', { op = 'pow', exponent = 1.3 }";
    format!("post_ops = [{}]", [four; 8].join(", "))
}

#[test]
fn thirty_two_heavy_post_ops_fit_and_are_right() {
    let shape = "input_size = [9, 17]; kernel_size = 3; padding = 1";
    let variants = [shape.to_owned(), format!("{shape}; op = 'deconv'; stride = 3")];
    let shapes = variants.map(|shape| format!("{shape}; {}", heavy_post_ops()));
    let channels = [&[DENSE, "in_channels = 40; out_channels = 133"], &OTHER_CHANNELS[..]].concat();
    check_each(kernels(&channels, &shapes.each_ref().map(String::as_str)), accurate);
}

#[test]
fn thirty_two_operands_fit_and_are_right() {
    let add = |index| format!("{{ op = 'add', operand = 'skip_{index}', per = 'element' }}");
    let chain = (0..32).map(add).collect::<Vec<_>>().join(", ");
    let shape = format!("input_size = [9, 17]; kernel_size = 3; padding = 1; post_ops = [{chain}]");
    let channels = [&[DENSE, "in_channels = 40; out_channels = 133"], &OTHER_CHANNELS[..]].concat();
    check_each(kernels(&channels, &[&shape]), correct);
}

/// Each kernel in `bf16`, and in 8-bit integers with every scale and zero point.
fn in_narrow_types(kernels: Vec<Kernel>) -> Vec<Kernel> {
    let quantisation = "scales = { src = 'scalar', weights = 'channel', dst = 'channel' }; \
                        zero_points = { src = 'channel', weights = 'channel', dst = 'channel' }";
    let both = |kernel: Kernel| {
        let half = kernel.clone().with_narrow_types("bf16", "bf16", "bf16", "bf16");
        [half, kernel.with_narrow_types("i8", "i8", "u8", "f32").with_keys(quantisation)]
    };
    kernels.into_iter().flat_map(both).collect()
}

#[test]
fn thirty_two_narrow_operands_fit_and_are_right() {
    let channels = [&[DENSE, "in_channels = 40; out_channels = 133"], &OTHER_CHANNELS[..]].concat();
    let shapes = ["u8", "bf16"].map(|dtype| {
        let add = |index| {
            format!(
                "{{ op = 'add', operand = 'skip_{index}', per = 'element', dtype = '{dtype}' }}"
            )
        };
        let chain = (0..32).map(add).collect::<Vec<_>>().join(", ");
        format!("input_size = [5, 17]; kernel_size = 3; padding = 1; post_ops = [{chain}]")
    });
    check_each(
        in_narrow_types(kernels(&channels, &shapes.each_ref().map(String::as_str))),
        accurate,
    );
}

#[test]
fn vast_narrow_kernels_have_small_bodies() {
    // The others have more terms than an integer sum may.
    let shapes = [&VAST[..4], &VAST[7..]].concat();
    let channels = [&[DENSE], &OTHER_CHANNELS[..]].concat();
    check_each(in_narrow_types(kernels(&channels, &shapes)), generates);
}

#[test]
fn long_steps_give_right_results_in_narrow_kernels() {
    check_each(in_narrow_types(kernels(&[DENSE, OTHER_CHANNELS[1]], &SPARSE)), correct);
}

#[test]
fn a_filter_of_769_taps_at_stride_64_fits_and_is_right() {
    let filter = "kernel_size = 769; stride = 64; padding = 384";
    let shapes = [
        format!("{filter}; input_size = [1500]"),
        format!("{filter}; input_size = [20]; op = 'deconv'"),
    ];
    let channels = ["in_channels = 1; out_channels = 20", "in_channels = 17; out_channels = 5"];
    check_each(in_every_pass(kernels(&channels, &shapes.each_ref().map(String::as_str))), correct);
}

/// Of a call on one thread.
fn scratch_bytes(case: &Case, isa: Isa) -> usize {
    Engine::new(&case.problem, &case.tuning, isa).1.scratch().bytes(1)
}

#[test]
fn a_21_by_11_filter_over_81_by_980_needs_under_4_mib_of_scratch() {
    let layer =
        "in_channels = 32; out_channels = 32; input_size = [81, 980]; kernel_size = [21, 11]";
    let variants = ["padding = 0", "padding = [10, 5]", "padding = [10, 5]; stride = [2, 1]"];
    check_each(in_every_pass(kernels(&[layer], &variants)), |case| {
        case.on_each_isa(|isa| {
            let bytes = scratch_bytes(case, isa);
            assert!(bytes < 4 << 20, "{bytes} bytes of scratch");
        });
    });
}

/// Block sizes are rounded to the shape, so scratch may vary a little while tensors grow 64-fold.
#[test]
fn scratch_does_not_grow_with_the_image_or_the_batch() {
    let shape = "input_size = [1024, 1024]; batch = 4; kernel_size = 3; padding = 1";
    let mut layers = every_variant(&[shape, &format!("{shape}; op = 'deconv'; stride = 2")]);
    let staged = "algorithm = 'winograd'; blocking = { avx512 = { schedule = 'staged' } }";
    layers.extend(in_every_pass(kernels(&[DENSE], &[&format!("{shape}; {staged}")])));
    check_each(layers, |case| {
        case.on_each_isa(|isa| {
            let allowed = (2 * scratch_bytes(case, isa)).max(1 << 20);
            for larger in
                ["batch = 256", "input_size = [65536, 1024]", "input_size = [1024, 65536]"]
            {
                let bytes = scratch_bytes(&Case::new(case.kernel.clone().with_keys(larger)), isa);
                assert!(bytes <= allowed, "{bytes} bytes of scratch with {larger}");
            }
        });
    });
}

#[test]
#[ignore = "needs 11 GB of memory, and minutes without --release"]
fn tensors_past_4_gib_are_right_at_both_ends_and_at_the_marks() {
    let channels = [
        "in_channels = 28; out_channels = 12",
        "in_channels = 12; out_channels = 28; layout = 'nchw'",
    ];
    check_each(kernels(&channels, &["input_size = [514, 514, 256]; kernel_size = 1"]), |case| {
        let (problem, pixels) = (&case.problem, marked_pixels(&case.problem));
        case.on_each_isa(|isa| {
            let body = case.body(isa);
            let mut call = BareKernel::new(&body, sparse_inputs(problem, &pixels)).unwrap();
            call.run(&mut Context::parallel()).unwrap();
            let reference = Reference::sampled(problem, call.tensors(), pixels.clone()).unwrap();
            expect(&reference, call.tensors(), Accuracy::Exact);
        });
    });
}

#[test]
fn winograd_names_the_limit_that_a_filter_passes() {
    let refusal = |keys: &str| {
        let base = "in_channels = 16; out_channels = 16; input_size = [4000]; kernel_size = 3";
        let kernel =
            Kernel::new("limit").with_keys(base).with_keys("isa = 'avx2'; algorithm = 'winograd'");
        let kernel = kernel.with_keys(keys).spec();
        plan::check(&kernel.problem, &kernel.tuning).err().map(|why| why.message)
    };
    for (served, refused, cause) in [
        ("dtype = 'u8'", "dtype = 'u8'; in_channels = 15", "even number of `in_channels`"),
        ("stride = 2", "stride = 3", "`kernel_size` above the `stride`"),
        ("dilation = 64", "dilation = 65", "`dilation` of at most 64"),
        ("kernel_size = 896", "kernel_size = 897", "smaller `kernel_size`"),
        (
            "op = 'deconv'; kernel_size = 130; stride = 64",
            "op = 'deconv'; kernel_size = 130; stride = 65",
            "`stride` whose product over the axes is at most 64",
        ),
    ] {
        assert_eq!(refusal(served), None, "{served}");
        assert!(refusal(refused).is_some_and(|message| message.contains(cause)), "{refused}");
    }
}

fn area(problem: &Problem) -> usize {
    problem.axes.iter().map(|axis| axis.input as usize).product()
}

/// The pixels near either end, and near each multiple of 2^31 bytes in either tensor.
fn marked_pixels(problem: &Problem) -> Vec<usize> {
    let area = area(problem);
    let mut marks = vec![area];
    for channels in [problem.in_channels as usize, problem.out_channels as usize] {
        let indices = (0..area * channels).step_by((1 << 31) / size_of::<f32>());
        marks.extend(indices.map(|index| match problem.src_layout {
            Layout::Nhwc => index / channels,
            _ => index % area,
        }));
    }
    marks.into_iter().flat_map(|mark| mark.saturating_sub(300)..area.min(mark + 300)).collect()
}

/// Positive integers in the parameters and at these pixels of `src`, and zeros elsewhere.
fn sparse_inputs(problem: &Problem, pixels: &[usize]) -> Tensors {
    let (area, channels) = (area(problem), problem.in_channels as usize);
    let index = |pixel: usize, channel: usize| match problem.src_layout {
        Layout::Nhwc => pixel * channels + channel,
        _ => channel * area + pixel,
    };
    let mut rng = Rng::with_seed(seed());
    let fields = [problem.params(), problem.args()].concat().into_iter();
    let tensors = fields.filter(|field| field.role == Role::Input).map(|field| {
        let mut tensor = Tensor::zeros(field, Placement::End).unwrap();
        let indices: Vec<_> = match tensor.field().name.as_str() {
            "src" => (0..channels).flat_map(|c| pixels.iter().map(move |&p| index(p, c))).collect(),
            _ => (0..tensor.elements()).collect(),
        };
        indices.into_iter().for_each(|index| tensor.set(index, rng.u8(1..=9).into()));
        tensor
    });
    Tensors(tensors.collect())
}
