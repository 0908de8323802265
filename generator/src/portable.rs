//! Describes a problem to the runtime's portable body.

use kernelgen_runtime::internal::Schedule;
use kernelgen_runtime::internal::portable::{
    Calling, Convolution, FilterAxis, FinishingStep, Parameter, Side, Stretch, StridedTensor,
};

use crate::plan::chain::ChainPlan;
use crate::problem::{Axis, Binary, Layout, Op, Pass, Per, PostOp, Problem};

/// The portable body's constants and schedule.
pub fn describe(problem: &Problem) -> (Convolution<'static>, Schedule) {
    let convolution = convolution(problem, problem.dst_layout);
    let schedule = convolution.schedule(&problem.sizes(), Calling::default());
    (convolution, schedule)
}

/// The same for a chain, with constants for each link. In its body, so many others come before them.
pub fn describe_chain(plan: &ChainPlan, earlier: usize) -> (Vec<Convolution<'static>>, Schedule) {
    let links = (earlier..).zip(&plan.links).map(|(link, own)| {
        let convolution = convolution(&own.problem, own.given.dst_layout);
        let calling = Calling { link, in_strips: own.strips.is_some() };
        let schedule = convolution.schedule(&own.problem.sizes(), calling);
        (convolution, schedule)
    });
    let (convolutions, schedules) = links.unzip();
    (convolutions, plan.schedule(schedules))
}

pub(crate) fn convolution(problem: &Problem, operand_layout: Layout) -> Convolution<'static> {
    let (parameters, args) = (parameters(problem), problem.args());
    let open_inner = problem.embedding.has_open_inner();
    let is_stretched = problem.has_open_length() || open_inner;
    let parameter =
        |name: &str| parameters.iter().find(|found| found.0 == name).map(|found| found.1);
    let tensor = |name: &str, layout: Layout, channels: i64, stretch: Stretch| {
        let field = args.iter().position(|field| field.name == name).expect("the pass has it");
        let extent = |axis: &Axis| if stretch == Stretch::Input { axis.input } else { axis.output };
        let open_axes = if open_inner { problem.axes.len() } else { usize::from(is_stretched) };
        let fixed_axes = &problem.axes[open_axes..];
        let pitch = problem.embedding.pitches[usize::from(stretch == Stretch::Output)];
        let pixels: i64 = fixed_axes.iter().map(extent).product();
        let block = layout.block().unwrap_or(1);
        let (block_stride, pixel_stride) = if layout == Layout::Nhwc {
            (1, pitch.unwrap_or(channels))
        } else {
            (pixels * block, block)
        };
        StridedTensor {
            field,
            dtype: args[field].dtype,
            zero_point: parameter(&format!("{name}_zero_point")),
            channels,
            block,
            block_stride,
            pixel_stride,
            image_stride: pitch.unwrap_or((channels + block - 1) / block * block) * pixels,
            stretch: if is_stretched { stretch } else { Stretch::Fixed },
            planar: layout != Layout::Nhwc,
        }
    };
    let like_dst = |name, layout| tensor(name, layout, problem.out_channels, Stretch::Output);
    let (src_side, dst_side) = match problem.op {
        Op::Conv => (Side::Wide, Side::Narrow),
        Op::Deconv => (Side::Narrow, Side::Wide),
    };
    let (src, dst, output) = match problem.pass {
        Pass::Forward => ("src", "dst", Some(dst_side)),
        Pass::BackwardData => ("diff_src", "diff_dst", Some(src_side)),
        Pass::BackwardWeights => ("src", "diff_dst", None),
    };
    let src = tensor(src, problem.src_layout, problem.in_channels, Stretch::Input);
    let dst = like_dst(dst, problem.dst_layout);
    let (narrow, wide) = if problem.op == Op::Conv { (dst, src) } else { (src, dst) };

    let point = FilterAxis { narrow: 1, wide: 1, kernel: 1, stride: 1, dilation: 1, padding: 0 };
    let mut axes = [point; 3];
    for (described, axis) in axes.iter_mut().rev().zip(problem.axes.iter().rev()) {
        let Axis { input, output, kernel, stride, dilation, pad_begin: padding, .. } = *axis;
        let (narrow, wide) = if problem.op == Op::Conv { (output, input) } else { (input, output) };
        *described = FilterAxis { narrow, wide, kernel, stride, dilation, padding };
    }

    let open_axis = is_stretched.then(|| axes.len() - problem.axes.len());
    let open_axes = open_axis.map_or(0..0, |first| first..if open_inner { 3 } else { first + 1 });
    for index in open_axes.filter(|_| problem.op == Op::Deconv) {
        // Weights are packed for every phase that some call has.
        let axis = &mut axes[index];
        axis.wide = axis.wide.max(axis.stride);
    }

    let post_ops = problem.post_ops.iter().map(|post_op| match post_op {
        PostOp::Unary(op) => FinishingStep::Unary(*op),
        &PostOp::Sum { scale: factor, zero_point: own, dtype } => {
            let [zero_point, scale] =
                [dst.zero_point, parameter("dst_scale")].map(|of| of.filter(|_| own.is_none()));
            let operand = StridedTensor { dtype, zero_point, ..dst };
            let offset = own.unwrap_or(0);
            FinishingStep::Binary { op: Binary::Add, operand, scale, offset, factor }
        }
        PostOp::Binary(op, operand) => {
            let (whole, scale) = (
                like_dst(&operand.name, operand_layout),
                parameter(&format!("{}_scale", operand.name)),
            );
            let scalar = StridedTensor {
                block: 1,
                block_stride: 0,
                pixel_stride: 0,
                image_stride: 0,
                planar: false,
                ..whole
            };
            let operand = match operand.per {
                Per::Scalar => scalar,
                Per::Channel => StridedTensor { block_stride: 1, ..scalar },
                Per::Element => whole,
            };
            FinishingStep::Binary { op: *op, operand, scale, offset: 0, factor: 1.0 }
        }
    });
    let step = |(op, name)| Some(FinishingStep::Parameter(op, parameter(name)?));
    let [before, after] = {
        use Binary::{Add, Div, Mul};
        let before = vec![(Mul, "src_scale"), (Mul, "weights_scale"), (Add, "bias")];
        [before, vec![(Div, "dst_scale"), (Add, "dst_zero_point")]]
            .map(|steps| steps.into_iter().filter_map(step))
    };
    let has_diff_bias = problem.bias && output.is_none();
    Convolution {
        batch: problem.batch,
        groups: problem.groups,
        axes,
        narrow,
        wide,
        output,
        pool: problem.pooling(),
        weights: problem.types.weights,
        weights_zero_point: parameter("weights_zero_point"),
        parameters: parameters.iter().map(|named| named.1).collect(),
        diff_bias: has_diff_bias.then_some((dst_side, problem.types.bias)),
        post_ops: before.chain(post_ops).chain(after).collect(),
        open_batch: problem.dynamic_batch,
        open_axis,
        open_inner,
    }
}

/// The fields of `Params` other than the weights, by name.
fn parameters(problem: &Problem) -> Vec<(String, Parameter)> {
    let (mut parameters, mut start) = (Vec::new(), 0);
    for (field, given) in
        problem.params().into_iter().enumerate().filter(|it| it.1.name != "weights")
    {
        let is_of_input = given.name == "src_zero_point";
        let channels = if is_of_input { problem.in_channels } else { problem.out_channels };
        let (dtype, scalar) = (given.dtype, given.elements() == 1);
        parameters.push((given.name, Parameter { field, dtype, scalar, start, channels }));
        start += channels;
    }
    parameters
}
