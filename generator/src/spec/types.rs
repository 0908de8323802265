//! Element types, layouts and quantisation, and the instruction sets that serve them.

use super::faults::Checked;
use super::form::{self, Form, Key};
use super::keyword::Keyword;
use super::node::Node;
use super::settings::Settings;
use crate::problem::{DType, Isa, Layout, Pass, Per, PostOp, Quantisation, Types};

/// Every type but `i32`, which only a destination may have.
pub const STORAGE_TYPES: &[DType] = &[DType::F32, DType::Bf16, DType::F16, DType::U8, DType::I8];

pub const SPREADS: &[Per] = &[Per::Scalar, Per::Channel];
/// A scale for each input channel could not be taken out of the sum.
pub const SRC_SCALES: &[Per] = &[Per::Scalar];

const TYPED: [&str; 4] = ["src", "weights", "dst", "bias"];
const LAID_OUT: [&str; 2] = ["src", "dst"];

pub fn types_form() -> Form {
    Form::Any(vec![Form::among(STORAGE_TYPES), Form::keyword::<DType>().for_keys(&TYPED)])
}

pub fn layouts_form() -> Form {
    Form::Any(vec![Form::keyword::<Layout>(), Form::keyword::<Layout>().for_keys(&LAID_OUT)])
}

pub fn quantisation_form(for_src: &[Per]) -> Form {
    Form::Table(quantisation_keys(for_src))
}

fn quantisation_keys(for_src: &[Per]) -> Vec<Key> {
    let tensors = [("src", for_src), ("weights", SPREADS), ("dst", SPREADS)];
    tensors.map(|(tensor, valid)| Key::new(tensor, Form::among(valid))).into()
}

/// What `dtype` means when it is one word.
pub fn uniform(dtype: DType) -> Types {
    let weights = if dtype.is_quantised() { DType::I8 } else { dtype };
    Types { src: dtype, weights, dst: dtype, bias: DType::F32 }
}

pub fn read_types(node: &Node) -> Checked<Types> {
    if !node.value.is_table() {
        return node.keyword_among(STORAGE_TYPES).map(uniform);
    }
    let table = node.any_table()?;
    let [src, weights, dst, bias] =
        TYPED.map(|key| Ok(table.optional(key, Node::keyword)?.unwrap_or(DType::F32)));
    // A misspelt key would count as `f32` and cause a second, misleading fault.
    if let Some(reported) = table.allow(&TYPED) {
        return Err(reported);
    }
    Ok(Types { src: src?, weights: weights?, dst: dst?, bias: bias? })
}

/// Those of `src` and `dst`.
pub fn read_layouts(node: &Node) -> Checked<[Layout; 2]> {
    if !node.value.is_table() {
        return node.keyword().map(|both| [both; 2]);
    }
    let table = node.table(&LAID_OUT)?;
    let [src, dst] =
        LAID_OUT.map(|key| Ok(table.optional(key, Node::keyword)?.unwrap_or(Layout::Nhwc)));
    Ok([src?, dst?])
}

pub fn read_scales(node: &Node) -> Checked<Quantisation> {
    read_quantisation(node, SRC_SCALES)
}

pub fn read_zero_points(node: &Node) -> Checked<Quantisation> {
    read_quantisation(node, SPREADS)
}

fn read_quantisation(node: &Node, for_src: &[Per]) -> Checked<Quantisation> {
    let table = node.table(&form::names(&quantisation_keys(for_src)))?;
    let read = |key, valid: &[Per]| table.optional(key, |entry| entry.keyword_among(valid));
    let src = read("src", for_src);
    let [weights, dst] = ["weights", "dst"].map(|key| read(key, SPREADS));
    Ok(Quantisation { src: src?, weights: weights?, dst: dst? })
}

/// The most preferred first, without repeats.
pub fn read_isas(node: &Node) -> Checked<Vec<Isa>> {
    let listed: Vec<Isa> = node.keywords()?;
    if listed.is_empty() {
        return Err(node.fault("must name at least one instruction set"));
    }
    Ok(Isa::ALL.iter().copied().filter(|isa| listed.contains(isa)).collect())
}

/// The instruction sets that help these types.
pub fn default_isas(types: Types) -> Vec<Isa> {
    let helps = |isa: &Isa| match isa {
        Isa::Avx512Bf16 => [types.src, types.weights, types.dst].contains(&DType::Bf16),
        Isa::Avx512Vnni | Isa::Avx2Vnni => types.src.is_quantised(),
        isa => *isa != Isa::Sse41,
    };
    Isa::ALL.iter().copied().filter(helps).collect()
}

/// The types, if the pass can compute with them.
pub fn resolve(settings: &Settings) -> Checked<Types> {
    let types = settings.dtype.or(uniform(DType::F32))?;
    match mismatch(types, settings.pass.or(Pass::Forward)?) {
        Some(predicate) => Err(settings.dtype.fault(predicate)),
        None => Ok(types),
    }
}

fn mismatch(types: Types, pass: Pass) -> Option<String> {
    let (src, weights, dst) = (("src", types.src), ("weights", types.weights), ("dst", types.dst));
    let (first, second, output) = match pass {
        Pass::Forward => (src, weights, dst),
        Pass::BackwardData => (dst, weights, src),
        Pass::BackwardWeights => (src, dst, weights),
    };
    let has = |(tensor, dtype): (&str, DType)| format!("`{}` in `{tensor}`", dtype.word());
    let is_integer = |(_, dtype): &(&str, DType)| dtype.is_quantised() || *dtype == DType::I32;

    if pass != Pass::Forward
        && let Some(integer) = [src, weights, dst].into_iter().find(is_integer)
    {
        return Some(format!("has {}, but integers need `pass = \"forward\"`", has(integer)));
    }
    if first.1.is_quantised() && second.1.is_quantised() {
        let bias = has(("bias", types.bias));
        return (types.bias != DType::F32)
            .then(|| format!("has {bias}, but an integer pass takes its bias in `f32`"));
    }
    if first.1 != second.1 || is_integer(&first) {
        return Some(format!(
            "has {} and {}, but `{}` multiplies two tensors of one floating-point type{}",
            has(first),
            has(second),
            pass.word(),
            if pass == Pass::Forward { ", or two that are each `u8` or `i8`" } else { "" },
        ));
    }
    let own = first.1;
    let stray = [output, ("bias", types.bias)]
        .into_iter()
        .find(|&(_, dtype)| dtype != own && dtype != DType::F32)?;
    let valid = if own == DType::F32 { String::new() } else { format!(" or `{}`", own.word()) };
    Some(format!("has {}, but a pass in `{}` needs `f32`{valid} there", has(stray), own.word()))
}

/// Scales and zero points belong to integer passes, and a zero point to an integer tensor.
pub fn check_quantisation(settings: &Settings, types: Types) {
    for setting in [&settings.scales, &settings.zero_points] {
        let given = matches!(setting.get(), Ok(Some(given)) if given != Quantisation::default());
        if given && !types.src.is_quantised() {
            setting.fault("applies only to an integer pass, whose `dtype` is `u8` or `i8`");
        }
    }
    if let Ok(Some(Quantisation { dst: Some(_), .. })) = settings.zero_points.get()
        && types.src.is_quantised()
        && !(types.dst.is_quantised() || types.dst == DType::I32)
    {
        let dst = types.dst.word();
        settings.zero_points.fault(format_args!("has `dst`, whose type `{dst}` is not an integer"));
    }
}

/// `sse41` serves `f32` alone.
pub fn check_isas(settings: &Settings, types: Types, post_ops: &[PostOp]) {
    let read_by_post_ops = post_ops.iter().filter_map(|op| match op {
        PostOp::Unary(_) => None,
        PostOp::Sum { dtype, .. } => Some(*dtype),
        PostOp::Binary(_, operand) => Some(operand.dtype),
    });
    let mut used = [types.src, types.weights, types.dst].into_iter().chain(read_by_post_ops);
    if matches!(settings.isa.get(), Ok(Some(isas)) if isas.contains(&Isa::Sse41))
        && let Some(other) = used.find(|&dtype| dtype != DType::F32)
    {
        let other = other.word();
        settings
            .isa
            .fault(format_args!("has `sse41`, which serves `f32` but not `dtype` `{other}`"));
    }
}
