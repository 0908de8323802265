//! The operations applied to a sum before it is stored.

pub use kernelgen_runtime::internal::portable::{Binary, Unary, UnaryParameter, UnaryRow};

use super::types::{DType, Per};

#[derive(Clone, Debug, PartialEq)]
pub enum PostOp {
    Unary(Unary),
    /// Adds `scale` times the real value that `dst` held, read as `dtype`.
    Sum {
        scale: f32,
        /// If present, that value is `dst` less this, without the scale and zero point of `dst`.
        zero_point: Option<i32>,
        dtype: DType,
    },
    Binary(Binary, Operand),
}

impl PostOp {
    /// That of a binary op.
    pub fn operand(&self) -> Option<&Operand> {
        match self {
            Self::Binary(_, operand) => Some(operand),
            Self::Unary(_) | Self::Sum { .. } => None,
        }
    }
}

/// The second argument of a binary post-op, which is a field of `Args`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operand {
    pub name: String,
    pub per: Per,
    pub dtype: DType,
}
