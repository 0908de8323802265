//! The values that the accuracy promise allows, carried through each post-op.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};
use std::fmt;

use crate::execute::rounded;
use crate::problem::{Binary, DType, Unary};

/// What a post-op may add, relative to its result or to 1 if that is larger.
const POST_OP_BOUND: f64 = 2e-6;
/// The same for results of `pow` past [`LARGE_POWER`].
const LARGE_POWER_BOUND: f64 = 2e-5;
const LARGE_POWER: f64 = 1000.0;

/// The numbers from `low` to `high`, of which there may be none, and perhaps NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Band {
    pub low: f64,
    pub high: f64,
    pub nan: bool,
}

impl Band {
    pub const ZERO: Band = Band { low: 0.0, high: 0.0, nan: false };
    const EMPTY: Band = Band { low: f64::INFINITY, high: f64::NEG_INFINITY, nan: false };

    /// A value with an absolute error.
    pub fn around(value: f64, error: f64) -> Self {
        Self::EMPTY.with(value, error)
    }

    /// The results of a post-op on these values.
    pub fn unary(self, op: Unary) -> Self {
        let error = |result: f64| match op {
            // These select or round a value, so no implementation has a reason to err.
            Unary::Relu | Unary::Relu6 | Unary::Clamp { .. } | Unary::Abs | Unary::Round => 0.0,
            Unary::Pow { .. } if result.abs() > LARGE_POWER => LARGE_POWER_BOUND * result.abs(),
            _ => post_op_error(result),
        };
        let band = self.map(dip(op), |x| unary(op, x), error);
        // The formula of a gated op gives −∞ × 0 where its limit is 0. Either will do.
        if self.low == f64::NEG_INFINITY && dip(op).is_some() {
            return band.with(0.0, POST_OP_BOUND);
        }
        band
    }

    /// The results of a post-op on these values and an operand.
    pub fn binary(self, op: Binary, operand: f64) -> Self {
        self.map(None, |x| binary(op, x, operand), post_op_error)
    }

    /// The values of a function that is monotonic but for turns at zero and at `turn`.
    pub fn map(
        self,
        turn: Option<f64>,
        function: impl Fn(f64) -> f64,
        error: impl Fn(f64) -> f64,
    ) -> Self {
        let points = [self.low, self.high, 0.0, -0.0].into_iter().chain(turn);
        let results = points.filter(|x| (self.low..=self.high).contains(x)).map(function);
        results.fold(Self { nan: self.nan, ..Self::EMPTY }, |band, y| band.with(y, error(y)))
    }

    /// Whether one of these values is stored as `stored`. An integer stores NaN as 0.
    pub fn allows(self, dtype: DType, stored: f64) -> bool {
        let is_integer = matches!(dtype, DType::U8 | DType::I8 | DType::I32);
        if stored.is_nan() {
            return self.nan;
        }
        if self.nan && is_integer && stored == 0.0 {
            return true;
        }
        let subnormal = f64::from(f32::MIN_POSITIVE);
        let flushed = stored == 0.0 && self.low < subnormal && self.high > -subnormal;
        self.low <= self.high
            && ((rounded(dtype, self.low)..=rounded(dtype, self.high)).contains(&stored)
                || (dtype == DType::Bf16 && flushed))
    }

    /// The error of an allowed `f32` over the largest allowed, where `ideal` is the band of an
    /// exact sum. Other types give 0, since their rounding hides the error.
    pub fn share_used(self, ideal: Self, dtype: DType, stored: f64) -> f64 {
        let [low, ideal, high] =
            [self.low, ideal.low.midpoint(ideal.high), self.high].map(|x| rounded(dtype, x));
        let share = (stored - ideal).abs() / (high - ideal).max(ideal - low);
        if dtype == DType::F32 && share.is_finite() { share } else { 0.0 }
    }

    /// Adds a value with an error. One that overflows `f32` may have become infinite.
    fn with(self, value: f64, error: f64) -> Self {
        if value.is_nan() {
            return Self { nan: true, ..self };
        }
        let error = if value.is_finite() { error } else { 0.0 };
        let (low, high, largest) = (value - error, value + error, f64::from(f32::MAX));
        Self {
            low: self.low.min(if low < -largest { f64::NEG_INFINITY } else { low }),
            high: self.high.max(if high > largest { f64::INFINITY } else { high }),
            nan: self.nan,
        }
    }
}

impl fmt::Display for Band {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.low > self.high {
            return f.write_str("NaN");
        }
        write!(f, "{:?}", self.low as f32)?;
        if self.low < self.high {
            write!(f, " to {:?}", self.high as f32)?;
        }
        f.write_str(if self.nan { " or NaN" } else { "" })
    }
}

fn post_op_error(result: f64) -> f64 {
    POST_OP_BOUND * result.abs().max(1.0)
}

/// Where a gated op, x × gate(x), has its minimum.
fn dip(op: Unary) -> Option<f64> {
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
