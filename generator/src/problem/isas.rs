//! The instruction sets that suit a problem's types.

use kernelgen_runtime::Isa;

use super::fault::Fault;
use super::keyword::Keyword;
use super::post_op::PostOp;
use super::types::{DType, Types};

/// The instruction sets that help these types.
pub fn default_isas(types: Types) -> Vec<Isa> {
    let helps = |isa: &Isa| match isa {
        Isa::Avx512Bf16 => [types.src, types.weights, types.dst].contains(&DType::Bf16),
        Isa::Avx512Vnni | Isa::Avx2Vnni => types.src.is_quantised(),
        isa => *isa != Isa::Sse41,
    };
    Isa::ALL.iter().copied().filter(helps).collect()
}

/// `sse41` serves `f32` alone.
pub fn check_isas(isas: &[Isa], types: Types, post_ops: &[PostOp]) -> Result<(), Fault> {
    let read_by_post_ops = post_ops.iter().filter_map(|op| match op {
        PostOp::Unary(_) => None,
        PostOp::Sum { dtype, .. } => Some(*dtype),
        PostOp::Binary(_, operand) => Some(operand.dtype),
    });
    let mut used = [types.src, types.weights, types.dst].into_iter().chain(read_by_post_ops);
    match used.find(|&dtype| dtype != DType::F32).map(Keyword::word) {
        Some(other) if isas.contains(&Isa::Sse41) => Err(Fault::of(
            "isa",
            format_args!("has `sse41`, which serves `f32` but not `dtype` `{other}`"),
        )),
        _ => Ok(()),
    }
}
