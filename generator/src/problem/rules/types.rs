//! The types that a pass can compute with, and the quantisation that they allow.

use std::fmt;

use crate::problem::description::Pass;
use crate::problem::fault::Fault;
use crate::problem::keyword::Keyword;
use crate::problem::types::{DType, Per, Quantisation, Types};

/// Every type but `i32`, which only a destination may have.
pub const STORAGE_TYPES: &[DType] = &[DType::F32, DType::Bf16, DType::F16, DType::U8, DType::I8];

pub const SPREADS: &[Per] = &[Per::Scalar, Per::Channel];
/// A scale for each input channel could not be taken out of the sum.
pub const SRC_SCALES: &[Per] = &[Per::Scalar];

/// A tensor's type, as messages have it.
#[derive(Clone, Copy)]
struct Typed {
    tensor: &'static str,
    dtype: DType,
}

impl fmt::Display for Typed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` in `{}`", self.dtype.word(), self.tensor)
    }
}

/// The pass can compute with these types.
pub fn combination(types: Types, pass: Pass) -> Result<(), Fault> {
    mismatch(types, pass).map_or(Ok(()), |predicate| Err(Fault::of("dtype", predicate)))
}

fn mismatch(types: Types, pass: Pass) -> Option<String> {
    let src = Typed { tensor: "src", dtype: types.src };
    let weights = Typed { tensor: "weights", dtype: types.weights };
    let dst = Typed { tensor: "dst", dtype: types.dst };
    let bias = Typed { tensor: "bias", dtype: types.bias };
    let (first, second, output) = match pass {
        Pass::Forward => (src, weights, dst),
        Pass::BackwardData => (dst, weights, src),
        Pass::BackwardWeights => (src, dst, weights),
    };
    let is_integer = |tensor: &Typed| tensor.dtype.is_quantised() || tensor.dtype == DType::I32;

    if pass != Pass::Forward
        && let Some(integer) = [src, weights, dst].into_iter().find(is_integer)
    {
        return Some(format!("has {integer}, but integers need `pass = \"forward\"`"));
    }
    if first.dtype.is_quantised() && second.dtype.is_quantised() {
        return (types.bias != DType::F32)
            .then(|| format!("has {bias}, but an integer pass takes its bias in `f32`"));
    }
    if first.dtype != second.dtype || is_integer(&first) {
        return Some(format!(
            "has {first} and {second}, but `{}` multiplies two tensors of one floating-point type{}",
            pass.word(),
            if pass == Pass::Forward { ", or two that are each `u8` or `i8`" } else { "" },
        ));
    }
    let own = first.dtype;
    let stray =
        [output, bias].into_iter().find(|other| other.dtype != own && other.dtype != DType::F32)?;
    let valid = if own == DType::F32 { String::new() } else { format!(" or `{}`", own.word()) };
    Some(format!("has {stray}, but a pass in `{}` needs `f32`{valid} there", own.word()))
}

/// Scales and zero points belong to integer passes, and a zero point to an integer tensor.
pub fn quantisation(types: Types, scales: Quantisation, zero_points: Quantisation) -> Vec<Fault> {
    let mut faults = Vec::new();
    if !types.src.is_quantised() {
        let predicate = "applies only to an integer pass, whose `dtype` is `u8` or `i8`";
        for (key, given) in [("scales", scales), ("zero_points", zero_points)] {
            faults.extend((given != Quantisation::default()).then(|| Fault::of(key, predicate)));
        }
    } else if zero_points.dst.is_some() && !(types.dst.is_quantised() || types.dst == DType::I32) {
        let dst = types.dst.word();
        let predicate = format!("has `dst`, whose type `{dst}` is not an integer");
        faults.push(Fault::of("zero_points", predicate));
    }
    faults
}
