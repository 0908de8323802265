//! Powers of two and of e, as 2^n × 2^f with a whole n and |f| ≤ 1/2.

use std::f32::consts::LOG2_E;
use std::f64::consts::LN_2;

use super::{FRACTION_BITS, clamp, polynomial};
use crate::backend::VectorOp::{Add, Mul, Sub};
use crate::backend::{Shift, Vector, VectorFn};
use crate::emit::machine::Machine;

/// (2^f − 1) / f for |f| ≤ 1/2, which gives 2^f a relative error of 2.9e-6.
pub const ROUGH: &[f32] = &[0.009582853, 0.055906426, 0.24024099, 0.6931242];
/// The same with a relative error of 4.4e-7 in 2^f − 1, and so of 1.8e-7 in 2^f.
#[allow(clippy::approx_constant, reason = "the fit is only close to ln 2")]
pub const FINE: &[f32] = &[0.0013333538, 0.009666245, 0.055505004, 0.24022351, 0.6931471];

/// Leaves f of `t` = n + f in `t`, and returns 2^n. For n = −127 that is zero, for 128 infinity,
/// and beyond them arbitrary.
pub fn reduce(m: &mut Machine, t: &Vector) -> Vector {
    let whole = m.vector();
    m.unary(VectorFn::Round, &whole, t);
    m.update(Sub, t, &whole);
    whole_power(m, &whole);
    whole
}

/// Replaces a whole `n` by 2^n. Adding 2^23 + 127 leaves the biased exponent in the lowest bits.
fn whole_power(m: &mut Machine, n: &Vector) {
    m.update(Add, n, ((1 << FRACTION_BITS) + 127) as f32);
    m.shift(Shift::Left, n, n, FRACTION_BITS);
}

/// A new vector, 2^`f`.
pub fn fraction_power(m: &mut Machine, f: &Vector, table: &[f32]) -> Vector {
    polynomial(m, f, table.iter().chain(&[1.0]))
}

/// Replaces `f` by 2^(`n` + `f`), for a whole |n| ≤ 250. It scales in two halves, so that results
/// overflow and become subnormal where they should.
pub fn full_power(m: &mut Machine, n: Vector, f: &Vector) {
    let power = fraction_power(m, f, FINE);
    m.binary(Mul, f, &n, 0.5);
    m.unary(VectorFn::Round, f, f);
    m.update(Sub, &n, f);
    whole_power(m, &n);
    whole_power(m, f);
    m.update(Mul, f, &power);
    m.update(Mul, f, &n);
}

/// `value` as 12 leading bits and the rest. A product of two such leading parts is exact.
pub fn split(value: f64) -> (f32, f32) {
    let high = f32::from_bits((value as f32).to_bits() & LEADING_BITS);
    (high, (value - f64::from(high)) as f32)
}

/// The sign, the exponent and 12 significant bits of an `f32`.
pub const LEADING_BITS: u32 = !0xfff;

pub fn exp(m: &mut Machine, x: &Vector) {
    // Past these bounds the result is zero or infinite.
    clamp(m, x, -104.0, 89.0);
    let n = m.combine(Mul, x, LOG2_E);
    m.unary(VectorFn::Round, &n, &n);
    // The product above is too coarse to give f: take n ln 2 from x without rounding instead.
    let (high, low) = split(LN_2);
    m.mul_sub(x, &n, high);
    m.mul_sub(x, &n, low);
    m.update(Mul, x, LOG2_E);
    full_power(m, n, x);
}
