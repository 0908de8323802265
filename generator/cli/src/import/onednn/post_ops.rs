//! oneDNN's post-ops, such as `sum:0.5`, `eltwise_relu` or `add:f32:per_oc`.

use anyhow::{Context, Result, bail, ensure};
use kernelgen::problem::{Binary, ImageSide, Keyword, Operand, Per, PostOp, Unary};

use super::kernel::{ANY, NotedDraft, dtype};
use super::masks::Axes;

/// Appends the post-op that `kind` and its `parameters` describe.
pub fn append(kernel: &mut NotedDraft, kind: &str, parameters: &[&str]) -> Result<()> {
    ensure!(parameters.len() <= 3, "it has too many parameters");
    let kind = kind.to_lowercase();
    let kind = kind.trim_start_matches("eltwise_").trim_start_matches("binary_");
    let number = |index: usize, default: f32| {
        parameters.get(index).map_or(Ok(default), |text| text.parse().context("expected a number"))
    };
    let op = match Binary::from_word(kind) {
        // The slopes of `prelu` have no type.
        Some(op @ Binary::Prelu) => binary(kernel, op, &[&["f32"], parameters].concat())?,
        Some(op) => binary(kernel, op, parameters)?,
        None if kind == "sum" => {
            let zero_point = parameters.get(1).map_or(Ok(0), |text| text.parse());
            let zero_point = Some(zero_point.context("expected an integer as its zero point")?);
            let read_as = parameters.get(2).filter(|&&word| word != "undef");
            let dtype = read_as.map_or(Ok(kernel.draft.types.dst), |word| dtype(word))?;
            PostOp::Sum { scale: number(0, 1.0)?, zero_point, dtype }
        }
        None => {
            let make = eltwise(kind.trim_end_matches("_use_dst_for_bwd").trim_end_matches("_dst"))?;
            let unary = make(number(0, 0.0)?, number(1, 0.0)?);
            let unary = unary.context("no post-op has these parameters")?;
            kernel.draft.post_ops.push(PostOp::Unary(unary));
            match number(2, 1.0)? {
                1.0 => return Ok(()),
                alpha => PostOp::Unary(Unary::Linear { alpha, beta: 0.0 }),
            }
        }
    };
    kernel.draft.post_ops.push(op);
    Ok(())
}

/// `parameters` are the operand's type, mask and format tag.
fn binary(kernel: &mut NotedDraft, op: Binary, parameters: &[&str]) -> Result<PostOp> {
    let parameter = |index: usize, default| parameters.get(index).copied().unwrap_or(default);
    let dtype = dtype(parameter(0, "f32"))?;
    let kinds = [Per::Scalar, Per::Channel, Per::Element];
    let per =
        Axes::image(kernel, ImageSide::Dst).spread(&parameter(1, "0").to_lowercase(), &kinds)?;
    let name = format!("operand{}", kernel.earlier_post_ops + kernel.draft.post_ops.len() + 1);
    if per == Per::Element {
        kernel.set_operand_tag(&name, parameter(2, ANY));
    }
    if dtype.is_quantised() {
        kernel.note(format!("oneDNN's `{name}` has a scale of 1 and a zero point of 0."));
    }
    Ok(PostOp::Binary(op, Operand { name, per, dtype }))
}

/// How an algorithm's alpha and beta make a post-op.
fn eltwise(algorithm: &str) -> Result<fn(f32, f32) -> Option<Unary>> {
    Ok(match algorithm {
        "relu" => {
            |alpha, _| Some(if alpha == 0.0 { Unary::Relu } else { Unary::LeakyRelu { alpha } })
        }
        "bounded_relu" | "brelu" => |max, _| Some(Unary::Clamp { min: 0.0, max }),
        "clip" | "clip_v2" => |min, max| Some(Unary::Clamp { min, max }),
        "linear" => |alpha, beta| Some(Unary::Linear { alpha, beta }),
        "abs" => |_, _| Some(Unary::Abs),
        "square" => |_, _| Some(Unary::Square),
        "sqrt" => |_, _| Some(Unary::Sqrt),
        "exp" => |_, _| Some(Unary::Exp),
        "log" => |_, _| Some(Unary::Log),
        "pow" => |alpha, exponent| (alpha == 1.0).then_some(Unary::Pow { exponent }),
        "round" => |_, _| Some(Unary::Round),
        "tanh" => |_, _| Some(Unary::Tanh),
        "logistic" => |_, _| Some(Unary::Sigmoid),
        "swish" => |alpha, _| (alpha == 1.0).then_some(Unary::Silu),
        "elu" => |alpha, _| Some(Unary::Elu { alpha }),
        // Before oneDNN 3, these two had no parameters.
        "soft_relu" | "srelu" => |alpha, _| matches!(alpha, 0.0 | 1.0).then_some(Unary::Softplus),
        "hardswish" => |alpha, beta| {
            let is_usual = (alpha - 1.0 / 6.0).abs() < 1e-5 && beta == 0.5;
            (is_usual || [alpha, beta] == [0.0; 2]).then_some(Unary::HardSwish)
        },
        "mish" => |_, _| Some(Unary::Mish),
        "gelu_erf" => |_, _| Some(Unary::Gelu),
        "gelu" | "gelu_tanh" => |_, _| Some(Unary::GeluTanh),
        "hardsigmoid" => |alpha, beta| Some(Unary::HardSigmoid { alpha, beta }),
        _ => bail!("there is no such post-op"),
    })
}
