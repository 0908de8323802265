//! The instruction sets that suit a problem's types.

use kernelgen_runtime::Isa;

use super::fault::Fault;
use super::keyword::Keyword;
use super::post_op::PostOp;
use super::types::{DType, Types};
use crate::backend::{self, Purpose};

/// The instruction sets that help these types.
pub fn default_isas(types: Types) -> Vec<Isa> {
    let helps = |isa: &Isa| match backend::facts(*isa).map(|facts| facts.purpose) {
        Some(Purpose::Bf16) => [types.src, types.weights, types.dst].contains(&DType::Bf16),
        Some(Purpose::Integers) => types.src.is_quantised(),
        Some(Purpose::OldCpus | Purpose::Untried) => false,
        Some(Purpose::Common | Purpose::Wide) | None => true,
    };
    Isa::ALL.iter().copied().filter(helps).collect()
}

/// Some instruction sets serve `f32` alone.
pub fn check_isas(isas: &[Isa], types: Types, post_ops: &[PostOp]) -> Result<(), Fault> {
    let read_by_post_ops = post_ops.iter().filter_map(|op| match op {
        PostOp::Unary(_) => None,
        PostOp::Sum { dtype, .. } => Some(*dtype),
        PostOp::Binary(_, operand) => Some(operand.dtype),
    });
    let mut used = [types.src, types.weights, types.dst].into_iter().chain(read_by_post_ops);
    let limited =
        isas.iter().find(|&&isa| backend::facts(isa).is_some_and(|it| !it.has_narrow_types));
    match (limited, used.find(|&dtype| dtype != DType::F32).map(Keyword::word)) {
        (Some(isa), Some(other)) => Err(Fault::of(
            "isa",
            format_args!("has `{isa}`, which serves `f32` but not `dtype` `{other}`"),
        )),
        _ => Ok(()),
    }
}
