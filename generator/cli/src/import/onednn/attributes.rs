//! oneDNN's words for types, layouts and attributes, in logs and in benchdnn's options.

use anyhow::{Context, Result, bail, ensure};
use kernelgen::problem::{Binary, DType, Layout, Operand, Per, PostOp, Unary};
use kernelgen::spec::Keyword;

use crate::import::draft::Draft;
use crate::import::quoted;

pub fn dtype(word: &str) -> Result<DType> {
    let known = DType::from_word(&word.replacen('s', "i", 1));
    known.with_context(|| format!("there is no type like {}", quoted(word)))
}

/// A format tag that no layout matches, `any` among them, gives the default.
pub fn layout(tag: &str) -> Layout {
    match tag {
        "abx" | "abc" | "abcd" | "abcde" | "ncw" | "nchw" | "ncdhw" => Layout::Nchw,
        _ if !tag.starts_with("aB") && !tag.starts_with("nC") => Layout::Nhwc,
        _ if tag.ends_with("16b") || tag.ends_with("16c") => Layout::Nchw16c,
        _ if tag.ends_with("8b") || tag.ends_with("8c") => Layout::Nchw8c,
        _ => Layout::Nhwc,
    }
}

/// Gives a draft that has its types an attribute, such as `post-ops` with `sum+eltwise_relu`.
/// Those that do not change the result, such as the scratchpad's mode, are passed over.
pub fn apply(draft: &mut Draft, name: &str, value: &str) -> Result<()> {
    // Older releases put a list in quotes, with semicolons.
    let entries = value.trim_matches('\'').split(['+', ';']).filter(|entry| !entry.is_empty());
    for entry in rejoin_exponents(entries) {
        let parts: Vec<_> = entry.split(':').collect();
        match name {
            "post-ops" | "post_ops" => post_op(draft, &parts),
            "oscale" => spread(draft, parts[0], true).map(|per| draft.scales.weights = Some(per)),
            "scales" | "zero-points" | "zero_points" => quantisation(draft, name, &parts),
            _ => Ok(()),
        }
        .with_context(|| format!("in the attribute {}", quoted(&entry)))?;
    }
    Ok(())
}

/// Mends the numbers, such as `3.4e+38`, that splitting at `+` has cut.
fn rejoin_exponents<'a>(pieces: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut entries = Vec::<String>::new();
    for piece in pieces {
        match entries.last_mut() {
            Some(last) if piece.starts_with(|it: char| it.is_ascii_digit()) => *last += piece,
            _ => entries.push(piece.to_owned()),
        }
    }
    entries
}

fn quantisation(draft: &mut Draft, name: &str, parts: &[&str]) -> Result<()> {
    let per = Some(spread(draft, parts.get(1).unwrap_or(&"0"), true)?);
    let of = if name == "scales" { &mut draft.scales } else { &mut draft.zero_points };
    match parts[0] {
        "src" | "src0" => of.src = per,
        "wei" => of.weights = per,
        "dst" => of.dst = per,
        _ => bail!("kernels have no such tensor"),
    }
    Ok(())
}

/// Reads a mask, with a bit for each axis that has values of its own, or benchdnn's word for one.
fn spread(draft: &Draft, mask: &str, is_quantisation: bool) -> Result<Per> {
    // An axis of one element is the same with its bit or without.
    let extents = [draft.batch, draft.out_channels].into_iter();
    let extents = extents.chain(draft.axes.iter().map(|axis| axis.output)).enumerate();
    let wide: u32 = extents.map(|(axis, extent)| u32::from(extent > 1) << axis).sum();
    Ok(match (mask, mask.parse::<u32>()) {
        ("common" | "host_scalar" | "0", _) => Per::Scalar,
        ("per_oc" | "per_dim_1" | "2", _) => Per::Channel,
        // The output channels of weights are their first axis, or their first two with groups.
        ("per_dim_0" | "per_dim_01" | "1" | "3", _) if is_quantisation => Per::Channel,
        ("per_tensor", _) if !is_quantisation => Per::Element,
        (_, Ok(bits)) if !is_quantisation && bits & wide == wide => Per::Element,
        _ => bail!("its values are not one, one a channel or one an element"),
    })
}

fn post_op(draft: &mut Draft, parts: &[&str]) -> Result<()> {
    let kind = parts[0].trim_start_matches("eltwise_").trim_start_matches("binary_");
    let number = |index: usize, default: f32| {
        parts.get(index).map_or(Ok(default), |text| text.parse().context("expected a number"))
    };
    let op = match Binary::from_word(kind) {
        Some(binary) => {
            // The slopes of `prelu` have no type.
            let rest = if binary == Binary::Prelu {
                &[&["f32"], &parts[1..]].concat()
            } else {
                &parts[1..]
            };
            let dtype = dtype(rest.first().unwrap_or(&"f32"))?;
            let per = spread(draft, rest.get(1).unwrap_or(&"0"), false)?;
            let name = format!("operand{}", draft.post_ops.len() + 1);
            PostOp::Binary(binary, Operand { name, per, dtype })
        }
        None if kind == "sum" => {
            ensure!(number(2, 0.0)? == 0.0, "`sum` has no zero point of its own");
            let read_as = parts.get(3).filter(|&&word| word != "undef");
            let dtype = read_as.map_or(Ok(draft.types.dst), |word| dtype(word))?;
            PostOp::Sum { scale: number(1, 1.0)?, dtype }
        }
        None => {
            let make = eltwise(kind.trim_end_matches("_use_dst_for_bwd").trim_end_matches("_dst"))?;
            let unary = make(number(1, 0.0)?, number(2, 0.0)?);
            draft.post_ops.push(PostOp::Unary(unary.context("no post-op has these parameters")?));
            match number(3, 1.0)? {
                1.0 => return Ok(()),
                alpha => PostOp::Unary(Unary::Linear { alpha, beta: 0.0 }),
            }
        }
    };
    draft.post_ops.push(op);
    Ok(())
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

/// Stores a bias in `f32` where a kernel cannot take it as oneDNN does.
pub fn set_bias(draft: &mut Draft, word: &str) -> Result<()> {
    draft.bias = word != "undef";
    if draft.bias && !draft.types.src.is_quantised() {
        draft.types.bias = dtype(word)?;
    }
    Ok(())
}
