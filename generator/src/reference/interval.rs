//! The values that the accuracy promise allows, carried through each post-op.

use std::fmt;

use super::post_ops::{binary, dip, unary};
use crate::problem::{Binary, DType, Unary};
use crate::tensor::rounded;

/// What a post-op may add, relative to its result or to 1 if that is larger.
const POST_OP_BOUND: f64 = 2e-6;
/// The same for results of `pow` past [`LARGE_POWER`].
const LARGE_POWER_BOUND: f64 = 2e-5;
const LARGE_POWER: f64 = 1000.0;

/// The numbers from `low` to `high`, of which there may be none, and perhaps NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
    pub nan: bool,
}

impl Interval {
    pub const ZERO: Interval = Interval { low: 0.0, high: 0.0, nan: false };
    const EMPTY: Interval = Interval { low: f64::INFINITY, high: f64::NEG_INFINITY, nan: false };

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
        let interval = self.map(dip(op), |x| unary(op, x), error);
        // The formula of a gated op gives −∞ × 0 where its limit is 0. Either will do.
        if self.low == f64::NEG_INFINITY && dip(op).is_some() {
            return interval.with(0.0, POST_OP_BOUND);
        }
        interval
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
        results
            .fold(Self { nan: self.nan, ..Self::EMPTY }, |interval, y| interval.with(y, error(y)))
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

    /// The error of an allowed `f32` over the largest allowed, where `ideal` is the interval of an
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

impl fmt::Display for Interval {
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
