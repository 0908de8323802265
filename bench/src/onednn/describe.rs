//! A problem in oneDNN's terms, as the structures that `shim.cpp` declares too.

use std::ffi::CString;
use std::{array, ptr};

use kernelgen::problem::{self, Axis, Binary, DType, Field, Keyword, Op, Per, Problem, Unary};
use kernelgen::tensor::Tensors;

use super::Activations;

/// A word that the shim looks up, ended by a zero.
type Word = [u8; 24];

fn word(text: &str) -> Word {
    assert!(text.len() < size_of::<Word>());
    array::from_fn(|index| text.as_bytes().get(index).copied().unwrap_or(0))
}

pub fn c_string(name: &str) -> CString {
    CString::new(name).expect("a name is an identifier")
}

#[repr(C)]
pub struct Convolution {
    pass: Word,
    transposed: bool,
    channels_last: bool,
    threads: usize,
    axes: usize,
    stride: [i64; 3],
    /// Positions between two taps.
    gaps: [i64; 3],
    pad_begin: [i64; 3],
    pad_end: [i64; 3],
}

impl Convolution {
    pub fn new(problem: &Problem, activations: Activations, threads: usize) -> Self {
        let each =
            |of: fn(&Axis) -> i64| array::from_fn(|axis| problem.axes.get(axis).map_or(0, of));
        Self {
            pass: word(problem.pass.word()),
            transposed: problem.op == Op::Deconv,
            channels_last: activations == Activations::ChannelsLast,
            threads,
            axes: problem.axes.len(),
            stride: each(|axis| axis.stride),
            gaps: each(|axis| axis.dilation - 1),
            pad_begin: each(|axis| axis.pad_begin),
            pad_end: each(|axis| axis.pad_end - axis.output_padding),
        }
    }
}

/// One of our tensors, with its axes in oneDNN's order.
#[repr(C)]
pub struct View {
    /// Its field, or `operand`.
    name: Word,
    dtype: Word,
    rank: usize,
    extents: [i64; 6],
    strides: [i64; 6],
    /// Null for an output.
    data: *const u8,
    /// For an operand, the position of its post-op.
    post_op: usize,
}

impl View {
    /// `order` lists the axes of `shape` in the order that oneDNN names them.
    fn new(name: &str, dtype: DType, shape: &[i64], order: &[usize], data: *const u8) -> Self {
        let stride = |axis: usize| shape[axis + 1..].iter().product();
        Self {
            name: word(name),
            dtype: word(dtype.word()),
            rank: order.len(),
            extents: array::from_fn(|index| order.get(index).map_or(0, |&axis| shape[axis])),
            strides: array::from_fn(|index| order.get(index).map_or(0, |&axis| stride(axis))),
            data,
            post_op: 0,
        }
    }

    /// `[batch, spatial…, channels]`, seen as `[batch, channels, spatial…]`.
    fn image(name: &str, dtype: DType, shape: &[i64], data: *const u8) -> Self {
        let channels = shape.len() - 1;
        let order: Vec<_> = [0, channels].into_iter().chain(1..channels).collect();
        Self::new(name, dtype, shape, &order, data)
    }

    /// Seen as `[groups, out, in, kernel…]` for both operations, without the first for one group.
    fn filters(problem: &Problem, field: &Field, data: *const u8) -> Self {
        let groups = problem.groups;
        let shape = [&[groups, field.shape[0] / groups], &field.shape[1..]].concat();
        let mut order: Vec<_> = (0..shape.len()).collect();
        if problem.op == Op::Deconv {
            order.swap(1, 2);
        }
        Self::new(&field.name, field.dtype, &shape, &order[usize::from(groups == 1)..], data)
    }
}

#[repr(C)]
pub struct PostOp {
    name: Word,
    /// The type as which a `sum` reads `dst`.
    dtype: Word,
    alpha: f32,
    beta: f32,
}

/// Fails for the post-ops that oneDNN has no way to state.
pub fn tensors_and_post_ops(
    problem: &Problem,
    inputs: &Tensors,
) -> Result<(Vec<View>, Vec<PostOp>), String> {
    if problem.kind != problem::Kind::Convolution {
        return Err(format!(
            "the race takes only convolutions, not `{}`",
            problem.operator().word()
        ));
    }
    let data = |name: &str| inputs.find(name).map_or(ptr::null(), |tensor| tensor.bytes().as_ptr());
    let (mut views, mut post_ops) = (Vec::new(), Vec::new());
    for (position, op) in problem.post_ops.iter().enumerate() {
        let mut dtype = problem.types.dst;
        let (name, alpha, beta) = match op {
            problem::PostOp::Unary(op) => eltwise(*op)?,
            problem::PostOp::Sum { scale, zero_point: Some(zero_point), dtype: read_as } => {
                dtype = *read_as;
                ("sum", *scale, *zero_point as f32)
            }
            problem::PostOp::Sum { scale, zero_point: None, dtype: read_as } => {
                dtype = *read_as;
                let scalar = |name, absent| match inputs.find(name) {
                    Some(values) if values.elements() > 1 => {
                        Err("`sum` with `dst` quantised by channel")
                    }
                    found => Ok(found.map_or(absent, |value| value.get(0) as f32)),
                };
                ("sum", scale * scalar("dst_scale", 1.0)?, scalar("dst_zero_point", 0.0)?)
            }
            problem::PostOp::Binary(op, operand) => {
                let field = inputs[&operand.name].field();
                if field.dtype.is_quantised() {
                    return Err("an operand with a scale and a zero point".into());
                }
                if *op == Binary::Prelu && field.dtype != DType::F32 {
                    return Err("`prelu` with an operand that is not `f32`".into());
                }
                let shape = match operand.per {
                    Per::Element => field.shape.clone(),
                    _ => [vec![1; problem.axes.len() + 1], field.shape.clone()].concat(),
                };
                let view = View::image("operand", field.dtype, &shape, data(&field.name));
                views.push(View { post_op: position, ..view });
                (op.word(), 0.0, 0.0)
            }
        };
        post_ops.push(PostOp { name: word(name), dtype: word(dtype.word()), alpha, beta });
    }

    let is_operand = |field: &Field| {
        let names = |op: &_| matches!(op, problem::PostOp::Binary(_, of) if of.name == field.name);
        problem.post_ops.iter().any(names)
    };
    for field in [problem.params(), problem.args()].concat().iter().filter(|f| !is_operand(f)) {
        let Field { name, dtype, shape, .. } = field;
        views.push(match name.trim_start_matches("diff_") {
            "src" | "dst" => View::image(name, *dtype, shape, data(name)),
            "weights" => View::filters(problem, field, data(name)),
            _ => View::new(name, *dtype, shape, &[0], data(name)),
        });
    }
    Ok((views, post_ops))
}

/// oneDNN's algorithm, with its `alpha` and `beta`, if it has one.
fn eltwise(op: Unary) -> Result<(&'static str, f32, f32), String> {
    const NAMED_ALIKE: &str = "relu abs square sqrt exp log round tanh mish gelu_tanh";
    let word = op.row().word;
    Ok(match op {
        Unary::Relu6 => ("clip", 0.0, 6.0),
        Unary::LeakyRelu { alpha } => ("relu", alpha, 0.0),
        Unary::Clamp { min, max } => ("clip", min, max),
        Unary::Linear { alpha, beta } => ("linear", alpha, beta),
        Unary::Pow { exponent } => ("pow", 1.0, exponent),
        Unary::Sigmoid => ("logistic", 0.0, 0.0),
        Unary::Silu => ("swish", 1.0, 0.0),
        Unary::Elu { alpha } => ("elu", alpha, 0.0),
        Unary::Softplus => ("soft_relu", 1.0, 0.0),
        Unary::Gelu => ("gelu_erf", 0.0, 0.0),
        Unary::HardSigmoid { alpha, beta } => ("hardsigmoid", alpha, beta),
        Unary::HardSwish => ("hardswish", 1.0 / 6.0, 0.5),
        _ if NAMED_ALIKE.split(' ').any(|alike| alike == word) => (word, 0.0, 0.0),
        _ => return Err(format!("the post-op `{word}`")),
    })
}

#[cfg(test)]
mod tests {
    use kernelgen::reference::{Values, inputs};
    use kernelgen::spec::Spec;

    use super::*;

    #[test]
    fn a_grouped_deconv_is_seen_in_onednn_order() {
        let text = "[[kernel]]\nname = 'up'\nop = 'deconv'\ngroups = 2\nin_channels = 6\n\
                    out_channels = 8\ninput_size = [9]\nkernel_size = 5";
        let problem = &Spec::parse(text, "up.toml".as_ref()).unwrap().kernels[0].problem;
        let inputs = inputs(problem, Values::Normal, 0).unwrap();
        let (views, _) = tensors_and_post_ops(problem, &inputs).unwrap();
        let seen: Vec<_> =
            views.iter().map(|v| (v.name, v.extents, v.strides, v.data.is_null())).collect();
        let expected = [
            (word("weights"), [2, 4, 3, 5, 0, 0], [60, 5, 20, 1, 0, 0], false),
            (word("src"), [1, 6, 9, 0, 0, 0], [54, 1, 6, 0, 0, 0], false),
            (word("dst"), [1, 8, 13, 0, 0, 0], [104, 1, 8, 0, 0, 0], true),
        ];
        assert_eq!(seen, expected);
    }
}
