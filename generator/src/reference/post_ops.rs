//! What each post-op is, in `f64`.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use crate::problem::{Binary, Unary};

/// Where a gated op, x × gate(x), has its minimum.
pub fn dip(op: Unary) -> Option<f64> {
    match op {
        Unary::Silu => Some(-1.278_464_5),
        Unary::Mish => Some(-1.192_431_2),
        Unary::Gelu => Some(-0.751_791_5),
        Unary::GeluTanh => Some(-0.752_461_4),
        Unary::HardSwish => Some(-1.5),
        _ => None,
    }
}

/// The definition of a unary post-op.
pub fn unary(op: Unary, x: f64) -> f64 {
    let softplus = || x.max(0.0) + (-x.abs()).exp().ln_1p();
    match op {
        _ if x.is_nan() => x,
        Unary::Relu => x.max(0.0),
        Unary::Relu6 => x.clamp(0.0, 6.0),
        Unary::LeakyRelu { alpha } => binary(Binary::Prelu, x, alpha.into()),
        Unary::Clamp { min, max } => x.max(min.into()).min(max.into()),
        Unary::Linear { alpha, beta } => f64::from(alpha) * x + f64::from(beta),
        Unary::Abs => x.abs(),
        Unary::Square => x * x,
        Unary::Sqrt => x.sqrt(),
        Unary::Exp => x.exp(),
        Unary::Log => x.ln(),
        Unary::Pow { exponent } => x.powf(exponent.into()),
        Unary::Round => x.round_ties_even(),
        Unary::Tanh => x.tanh(),
        Unary::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Unary::Silu => x / (1.0 + (-x).exp()),
        Unary::Elu { alpha } if x < 0.0 => f64::from(alpha) * x.exp_m1(),
        Unary::Elu { .. } => x,
        Unary::Softplus => softplus(),
        Unary::Mish => x * softplus().tanh(),
        Unary::Gelu => x * (libm::erfc(-x * FRAC_1_SQRT_2) / 2.0),
        Unary::GeluTanh => {
            x * ((1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh()) / 2.0)
        }
        Unary::HardSigmoid { alpha, beta } => {
            unary(Unary::Linear { alpha, beta }, x).clamp(0.0, 1.0)
        }
        Unary::HardSwish => x * (x / 6.0 + 0.5).clamp(0.0, 1.0),
        Unary::Softsign if x.is_infinite() => x.signum(),
        Unary::Softsign => x / (1.0 + x.abs()),
    }
}

/// The definition of a binary post-op.
pub fn binary(op: Binary, x: f64, operand: f64) -> f64 {
    match op {
        Binary::Add => x + operand,
        Binary::Sub => x - operand,
        Binary::Mul => x * operand,
        Binary::Div => x / operand,
        Binary::Min | Binary::Max if x.is_nan() || operand.is_nan() => f64::NAN,
        Binary::Min => x.min(operand),
        Binary::Max => x.max(operand),
        Binary::Prelu if x < 0.0 => x * operand,
        Binary::Prelu => x,
    }
}
