//! The rules that join a post-op with its neighbours, with the pass and with the type of `dst`.

use std::ops::RangeInclusive;

use crate::problem::description::{Description, Pass};
use crate::problem::fault::Fault;
use crate::problem::keyword::Keyword;
use crate::problem::post_op::{Operand, PostOp, Unary};
use crate::problem::types::DType;

/// Applies every rule of this file.
pub fn check(description: &Description) -> Vec<Fault> {
    let ops = &description.post_ops;
    let own = ops.iter().enumerate().filter_map(|(index, op)| match *op {
        PostOp::Unary(op) => unary(index, op).err(),
        PostOp::Sum { zero_point, dtype, .. } => {
            sum(index, dtype, zero_point.map(i64::from), description.types.dst).err()
        }
        PostOp::Binary(..) => None,
    });
    let named = Vec::from_iter(ops.iter().map(PostOp::operand));
    pass(description.pass, ops.len()).err().into_iter().chain(own).chain(operands(&named)).collect()
}

/// The pass may have `count` post-ops.
pub fn pass(pass: Pass, count: usize) -> Result<(), Fault> {
    if pass == Pass::Forward || count == 0 {
        return Ok(());
    }
    let pass = pass.word();
    Err(Fault::of("post_ops", format_args!("must be empty in `{pass}`: only `forward` has them")))
}

/// The parameters of the op at `index` agree.
pub fn unary(index: usize, op: Unary) -> Result<(), Fault> {
    match op {
        Unary::Clamp { min, max } if min > max => {
            let predicate = format!("has a `clamp` whose `min` ({min}) is above its `max` ({max})");
            Err(Fault { post_op: Some(index), ..Fault::of("post_ops", predicate) })
        }
        _ => Ok(()),
    }
}

/// The `sum` at `index` can read `dst` as `dtype`. Returns its zero point, which is a value of that
/// type if it is an integer, or else 0.
pub fn sum(
    index: usize,
    dtype: DType,
    zero_point: Option<i64>,
    dst: DType,
) -> Result<Option<i32>, Fault> {
    let word = dtype.word();
    if dtype.bytes() != dst.bytes() {
        let dst = dst.word();
        let predicate =
            format!("must have the size of `{dst}`, the type of `dst`, but is `{word}`");
        return Err(Fault::of_post_op(index, "dtype", predicate));
    }
    let Some(value) = zero_point else { return Ok(None) };
    let valid = zero_points(dtype);
    if let Some(value) = i32::try_from(value).ok().filter(|value| valid.contains(value)) {
        return Ok(Some(value));
    }
    let valid = match valid.into_inner() {
        (0, 0) => "0".to_owned(),
        (least, greatest) => format!("from {least} to {greatest}"),
    };
    let predicate = format!("must be {valid} for `{word}`, not {value}");
    Err(Fault::of_post_op(index, "zero_point", predicate))
}

/// The values that the zero point of a tensor of this type may take.
pub fn zero_points(dtype: DType) -> RangeInclusive<i32> {
    match dtype {
        DType::U8 => u8::MIN.into()..=u8::MAX.into(),
        DType::I8 => i8::MIN.into()..=i8::MAX.into(),
        DType::I32 => i32::MIN..=i32::MAX,
        DType::F32 | DType::Bf16 | DType::F16 => 0..=0,
    }
}

/// Each field that the operands give rise to has one meaning. `named` has an entry for each post-op.
pub fn operands(named: &[Option<&Operand>]) -> Vec<Fault> {
    let check = |index: usize| {
        let operand = named[index]?;
        let name = &operand.name;
        let differs = |other: &Operand| other.name == *name && other != operand;
        let derives = |other: &Operand| {
            let suffix = name.strip_prefix(&other.name);
            other.dtype.is_quantised() && matches!(suffix, Some("_scale" | "_zero_point"))
        };
        let clash = match named[..index].iter().position(|other| other.is_some_and(differs)) {
            Some(other) => format!("`post_ops[{other}]` uses with another `per` or `dtype`"),
            None => {
                let owner = named.iter().flatten().find(|other| derives(other))?;
                format!("is already a field of `Params` for the operand `{}`", owner.name)
            }
        };
        Some(Fault::of_post_op(index, "operand", format_args!("is `{name}`, which {clash}")))
    };
    (0..named.len()).filter_map(check).collect()
}
