//! Describes a problem to the runtime's portable body.

use kernelgen_runtime::internal::Schedule;
use kernelgen_runtime::internal::portable::{self as body, Convolution, Side, Tensor};
use proc_macro2::{Literal, TokenStream};
use quote::{format_ident, quote};

use crate::problem::{Axis, Binary, Layout, Op, Pass, Per, PostOp, Problem, Unary};

/// The portable body's constants and schedule.
pub fn describe(problem: &Problem) -> (Convolution, Schedule) {
    let args = problem.args();
    let field = |name: &str| {
        args.iter().position(|field| field.name == name).expect("the pass has this field")
    };
    let (src_side, dst_side) = match problem.op {
        Op::Conv => (Side::Wide, Side::Narrow),
        Op::Deconv => (Side::Narrow, Side::Wide),
    };
    let (src, dst, output) = match problem.pass {
        Pass::Forward => ("src", "dst", Some(dst_side)),
        Pass::BackwardData => ("diff_src", "diff_dst", Some(src_side)),
        Pass::BackwardWeights => ("src", "diff_dst", None),
    };
    let pixels = |extent: fn(&Axis) -> i64| problem.axes.iter().map(extent).product();
    let src = tensor(field(src), problem.src_layout, problem.in_channels, pixels(|a| a.input));
    let dst = tensor(field(dst), problem.dst_layout, problem.out_channels, pixels(|a| a.output));
    let (narrow, wide) = if problem.op == Op::Conv { (dst, src) } else { (src, dst) };

    let point = body::Axis { narrow: 1, wide: 1, kernel: 1, stride: 1, dilation: 1, padding: 0 };
    let mut axes = [point; 3];
    for (described, axis) in axes.iter_mut().rev().zip(problem.axes.iter().rev()) {
        let Axis { input, output, kernel, stride, dilation, pad_begin: padding, .. } = *axis;
        let (narrow, wide) = if problem.op == Op::Conv { (output, input) } else { (input, output) };
        *described = body::Axis { narrow, wide, kernel, stride, dilation, padding };
    }

    let post_ops = problem.post_ops.iter().flat_map(|post_op| match post_op {
        PostOp::Unary(op) => unary(*op).into_iter().map(body::PostOp::Unary).collect(),
        &PostOp::Sum { scale, .. } => {
            vec![body::PostOp::Binary { op: body::Binary::Add, operand: dst, scale }]
        }
        PostOp::Binary(op, operand) => {
            let whole = Tensor { field: field(&operand.name), ..dst };
            let scalar =
                Tensor { block: 1, block_stride: 0, pixel_stride: 0, image_stride: 0, ..whole };
            let operand = match operand.per {
                Per::Scalar => scalar,
                Per::Channel => Tensor { block_stride: 1, ..scalar },
                Per::Element => whole,
            };
            vec![body::PostOp::Binary { op: binary(*op), operand, scale: 1.0 }]
        }
    });
    let convolution = Convolution {
        batch: problem.batch,
        groups: problem.groups,
        axes,
        narrow,
        wide,
        output,
        bias: problem.bias.then_some(dst_side),
        post_ops: post_ops.collect(),
    };
    let schedule = convolution.schedule();
    (convolution, schedule)
}

fn tensor(field: usize, layout: Layout, channels: i64, pixels: i64) -> Tensor {
    let block = layout.block().unwrap_or(1);
    let (block_stride, pixel_stride) =
        if layout == Layout::Nhwc { (1, channels) } else { (pixels * block, block) };
    let image_stride = (channels + block - 1) / block * block * pixels;
    Tensor { field, channels, block, block_stride, pixel_stride, image_stride }
}

fn unary(op: Unary) -> Vec<body::Unary> {
    use body::Unary as Step;
    vec![match op {
        Unary::HardSigmoid { alpha, beta } => {
            return vec![Step::Linear { alpha, beta }, Step::Clamp { min: 0.0, max: 1.0 }];
        }
        Unary::Relu => Step::Clamp { min: 0.0, max: f32::INFINITY },
        Unary::Relu6 => Step::Clamp { min: 0.0, max: 6.0 },
        Unary::LeakyRelu { alpha } => Step::LeakyRelu { alpha },
        Unary::Clamp { min, max } => Step::Clamp { min, max },
        Unary::Linear { alpha, beta } => Step::Linear { alpha, beta },
        Unary::Abs => Step::Abs,
        Unary::Square => Step::Square,
        Unary::Sqrt => Step::Sqrt,
        Unary::Exp => Step::Exp,
        Unary::Log => Step::Log,
        Unary::Pow { exponent } => Step::Pow { exponent },
        Unary::Round => Step::Round,
        Unary::Tanh => Step::Tanh,
        Unary::Sigmoid => Step::Sigmoid,
        Unary::Silu => Step::Silu,
        Unary::Elu { alpha } => Step::Elu { alpha },
        Unary::Softplus => Step::Softplus,
        Unary::Mish => Step::Mish,
        Unary::Gelu => Step::Gelu,
        Unary::GeluTanh => Step::GeluTanh,
        Unary::HardSwish => Step::HardSwish,
    }]
}

fn binary(op: Binary) -> body::Binary {
    match op {
        Binary::Add => body::Binary::Add,
        Binary::Sub => body::Binary::Sub,
        Binary::Mul => body::Binary::Mul,
        Binary::Div => body::Binary::Div,
        Binary::Min => body::Binary::Min,
        Binary::Max => body::Binary::Max,
        Binary::Prelu => body::Binary::Prelu,
    }
}

/// `convolution` as a constant expression, where `runtime` is the path of the runtime crate.
pub fn tokens(convolution: &Convolution, runtime: &TokenStream) -> TokenStream {
    let Convolution { batch, groups, axes, narrow, wide, output, bias, post_ops } = convolution;
    let sizes = integers(&[("batch", *batch), ("groups", *groups)]);
    let axes = axes.map(|body::Axis { narrow, wide, kernel, stride, dilation, padding }| {
        let fields = integers(&[
            ("narrow", narrow),
            ("wide", wide),
            ("kernel", kernel),
            ("stride", stride),
            ("dilation", dilation),
            ("padding", padding),
        ]);
        quote!(portable::Axis { #fields })
    });
    let [narrow, wide] = [narrow, wide].map(tensor_tokens);
    let [output, bias] = [output, bias].map(|side| match side {
        Some(Side::Narrow) => quote!(Some(portable::Side::Narrow)),
        Some(Side::Wide) => quote!(Some(portable::Side::Wide)),
        None => quote!(None),
    });
    let post_ops = post_ops.iter().map(post_op_tokens);
    quote!({
        use #runtime::internal::{Cow, portable};
        portable::Convolution {
            #sizes
            axes: [#(#axes),*],
            narrow: #narrow,
            wide: #wide,
            output: #output,
            bias: #bias,
            post_ops: Cow::Borrowed(&[#(#post_ops),*]),
        }
    })
}

fn tensor_tokens(tensor: &Tensor) -> TokenStream {
    let Tensor { field, channels, block, block_stride, pixel_stride, image_stride } = *tensor;
    let fields = integers(&[
        ("field", field as i64),
        ("channels", channels),
        ("block", block),
        ("block_stride", block_stride),
        ("pixel_stride", pixel_stride),
        ("image_stride", image_stride),
    ]);
    quote!(portable::Tensor { #fields })
}

fn post_op_tokens(post_op: &body::PostOp) -> TokenStream {
    use body::Unary::{Clamp, Elu, LeakyRelu, Linear, Pow};
    match *post_op {
        body::PostOp::Unary(op) => {
            let (name, fields) = match op {
                LeakyRelu { alpha } => ("LeakyRelu".into(), vec![("alpha", alpha)]),
                Clamp { min, max } => ("Clamp".into(), vec![("min", min), ("max", max)]),
                Linear { alpha, beta } => ("Linear".into(), vec![("alpha", alpha), ("beta", beta)]),
                Pow { exponent } => ("Pow".into(), vec![("exponent", exponent)]),
                Elu { alpha } => ("Elu".into(), vec![("alpha", alpha)]),
                _ => (format!("{op:?}"), Vec::new()),
            };
            let name = format_ident!("{name}");
            let keys = fields.iter().map(|(key, _)| format_ident!("{key}"));
            let values = fields.iter().map(|&(_, value)| float(value));
            let fields = (!fields.is_empty()).then(|| quote!({ #(#keys: #values),* }));
            quote!(portable::PostOp::Unary(portable::Unary::#name #fields))
        }
        body::PostOp::Binary { op, operand, scale } => {
            let (op, operand, scale) =
                (format_ident!("{}", format!("{op:?}")), tensor_tokens(&operand), float(scale));
            quote!(portable::PostOp::Binary {
                op: portable::Binary::#op,
                operand: #operand,
                scale: #scale,
            })
        }
    }
}

/// Fields of a struct expression, each followed by a comma.
fn integers(fields: &[(&str, i64)]) -> TokenStream {
    let keys = fields.iter().map(|(key, _)| format_ident!("{key}"));
    let values = fields.iter().map(|&(_, value)| Literal::i64_unsuffixed(value));
    quote!(#(#keys: #values,)*)
}

fn float(value: f32) -> TokenStream {
    match value {
        f32::INFINITY => quote!(f32::INFINITY),
        f32::NEG_INFINITY => quote!(f32::NEG_INFINITY),
        _ if value.is_nan() => quote!(f32::NAN),
        _ => {
            let value = Literal::f32_unsuffixed(value);
            quote!(#value)
        }
    }
}
