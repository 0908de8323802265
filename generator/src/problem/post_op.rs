//! The operations applied to a sum before it is stored.

pub use kernelgen_runtime::internal::portable::Binary;

use super::DType;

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

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unary {
    Relu,
    Relu6,
    LeakyRelu {
        alpha: f32,
    },
    /// An absent bound is infinite.
    Clamp {
        min: f32,
        max: f32,
    },
    Linear {
        alpha: f32,
        beta: f32,
    },
    Abs,
    Square,
    Sqrt,
    Exp,
    Log,
    Pow {
        exponent: f32,
    },
    Round,
    Tanh,
    Sigmoid,
    Silu,
    Elu {
        alpha: f32,
    },
    Softplus,
    Mish,
    Gelu,
    GeluTanh,
    HardSigmoid {
        alpha: f32,
        beta: f32,
    },
    HardSwish,
}

/// The second argument of a binary post-op, which is a field of `Args`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operand {
    pub name: String,
    pub per: Per,
    pub dtype: DType,
}

/// How many values a tensor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Per {
    Scalar,
    Channel,
    Element,
}
