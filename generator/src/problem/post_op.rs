//! The operations applied to a sum before it is stored.

use std::mem::discriminant;

pub use kernelgen_runtime::internal::portable::Binary;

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

/// A number that a unary op takes.
#[derive(Clone, Copy)]
pub enum Parameter {
    Required(&'static str),
    /// Only one whose default is infinite may be given as that infinity.
    Optional(&'static str, f32),
}

/// An op's name, its parameters, and how their values make it.
pub type UnaryRow = (&'static str, &'static [Parameter], fn(&[f32]) -> Unary);

pub const UNARY: &[UnaryRow] = {
    use Parameter::{Optional, Required};
    const BOUNDS: &[Parameter] =
        &[Optional("min", f32::NEG_INFINITY), Optional("max", f32::INFINITY)];
    const LINE: &[Parameter] = &[Optional("alpha", 1.0), Optional("beta", 0.0)];
    const RAMP: &[Parameter] = &[Optional("alpha", 1.0 / 6.0), Optional("beta", 0.5)];
    &[
        ("relu", &[], |_| Unary::Relu),
        ("relu6", &[], |_| Unary::Relu6),
        ("leaky_relu", &[Optional("alpha", 0.01)], |given| Unary::LeakyRelu { alpha: given[0] }),
        ("clamp", BOUNDS, |given| Unary::Clamp { min: given[0], max: given[1] }),
        ("linear", LINE, |given| Unary::Linear { alpha: given[0], beta: given[1] }),
        ("abs", &[], |_| Unary::Abs),
        ("square", &[], |_| Unary::Square),
        ("sqrt", &[], |_| Unary::Sqrt),
        ("exp", &[], |_| Unary::Exp),
        ("log", &[], |_| Unary::Log),
        ("pow", &[Required("exponent")], |given| Unary::Pow { exponent: given[0] }),
        ("round", &[], |_| Unary::Round),
        ("tanh", &[], |_| Unary::Tanh),
        ("sigmoid", &[], |_| Unary::Sigmoid),
        ("silu", &[], |_| Unary::Silu),
        ("elu", &[Optional("alpha", 1.0)], |given| Unary::Elu { alpha: given[0] }),
        ("softplus", &[], |_| Unary::Softplus),
        ("mish", &[], |_| Unary::Mish),
        ("gelu", &[], |_| Unary::Gelu),
        ("gelu_tanh", &[], |_| Unary::GeluTanh),
        ("hardsigmoid", RAMP, |given| Unary::HardSigmoid { alpha: given[0], beta: given[1] }),
        ("hardswish", &[], |_| Unary::HardSwish),
    ]
};

/// The name of a unary op, and those of its parameters that a spec must state.
fn unary_entries(unary: Unary) -> (&'static str, Vec<(&'static str, f32)>) {
    let values = match unary {
        Unary::LeakyRelu { alpha } | Unary::Elu { alpha } => [alpha, 0.0],
        Unary::Pow { exponent } => [exponent, 0.0],
        Unary::Clamp { min, max } => [min, max],
        Unary::Linear { alpha, beta } | Unary::HardSigmoid { alpha, beta } => [alpha, beta],
        _ => [0.0; 2],
    };
    let row = UNARY.iter().find(|row| discriminant(&row.2(&values)) == discriminant(&unary));
    let (name, parameters, _) = row.expect("every op has a row");
    let stated = parameters.iter().zip(values).filter_map(|(&parameter, value)| match parameter {
        Parameter::Optional(_, default) if value == default => None,
        Parameter::Required(key) | Parameter::Optional(key, _) => Some((key, value)),
    });
    (name, stated.collect())
}

impl Unary {
    pub fn word(self) -> &'static str {
        unary_entries(self).0
    }

    /// The parameters that a spec must state.
    pub fn stated(self) -> impl Iterator<Item = (&'static str, f32)> {
        unary_entries(self).1.into_iter()
    }
}
