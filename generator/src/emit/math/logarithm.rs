//! `log` and `pow`, from x = 2^e × (1 + u) with 1 + u between √½ and √2.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2};
use std::f64::consts::LOG2_E;

use super::exponential::{LEADING_BITS, full_power, split};
use super::{FRACTION_BITS, MAGNITUDE, SIGN, polynomial};
use crate::backend::VectorOp::{Add, AddInt, And, Div, Max, Min, Mul, Or, Sub, SubInt};
use crate::backend::{Argument, Compare, Shift, Vector, VectorFn};
use crate::emit::machine::Machine;

/// With s = u / (2 + u), this is (ln(1 + u) − 2s) / s³ in s², for a relative error of 1e-9 in the
/// logarithm.
const SERIES: &[f32] = &[0.29872152, 0.39977527, 0.66666776];

/// The largest whole exponent that is multiplied out. Even for a reciprocal, that rounds no more
/// than 15 times.
const MULTIPLIED: f32 = 8.0;

/// ln |x| = `exponent` × ln 2 + `u` + `correction`, if x is finite and not zero. The first two are
/// exact, and the last is under a fifth of `u`.
struct Logarithm {
    exponent: Vector,
    u: Vector,
    correction: Vector,
}

fn logarithm(m: &mut Machine, x: &Vector) -> Logarithm {
    // Scale subnormals up, by 2^23.
    let u = m.combine(And, x, MAGNITUDE);
    let scale = m.load(0.0);
    let subnormal = Compare::Less.of(&u, f32::MIN_POSITIVE);
    m.select(&scale, subnormal, Argument::Bits(u32::from(FRACTION_BITS) << FRACTION_BITS));
    let factor = m.combine(AddInt, &scale, 1.0);
    m.update(Mul, &u, &factor);
    drop(factor);

    let exponent = m.combine(SubInt, &u, FRAC_1_SQRT_2);
    m.update(And, &exponent, Argument::Bits(!0 << FRACTION_BITS));
    m.update(SubInt, &u, &exponent);
    m.update(Sub, &u, 1.0);
    m.shift(Shift::RightSigned, &exponent, &exponent, FRACTION_BITS);
    m.shift(Shift::Right, &scale, &scale, FRACTION_BITS);
    m.update(SubInt, &exponent, &scale);
    m.unary(VectorFn::FromInt, &exponent, &exponent);
    drop(scale);

    // Since 2s = u − us, the correction is s × (s² × series − u).
    let denominator = m.combine(Add, &u, 2.0);
    let s = m.combine(Div, &u, &denominator);
    drop(denominator);
    let square = m.combine(Mul, &s, &s);
    let correction = polynomial(m, &square, SERIES);
    m.update(Mul, &correction, &square);
    m.update(Sub, &correction, &u);
    m.update(Mul, &correction, &s);
    Logarithm { exponent, u, correction }
}

pub fn log(m: &mut Machine, x: &Vector) {
    let Logarithm { exponent, u: result, correction } = logarithm(m, x);
    m.update(Add, &result, &correction);
    m.mul_add(&result, &exponent, LN_2);
    m.select(&result, Compare::Less.of(x, 0.0), f32::NAN);
    m.select(&result, Compare::Equal.of(x, 0.0), f32::NEG_INFINITY);
    m.select(&result, Compare::NotLess.of(x, f32::INFINITY), x);
    m.set(x, &result);
}

/// C's `pow`, except that a NaN stays one under the exponent zero.
pub fn pow(m: &mut Machine, x: &Vector, exponent: f32) {
    let whole = exponent.fract() == 0.0;
    if whole && exponent.abs() <= MULTIPLIED {
        return multiply_out(m, x, exponent as i32);
    }
    let result = magnitude_power(m, x, exponent);
    if !whole {
        m.select(&result, Compare::Less.of(x, 0.0), f32::NAN);
    }
    let (at_zero, at_infinity) =
        if exponent > 0.0 { (0.0, f32::INFINITY) } else { (f32::INFINITY, 0.0) };
    let magnitude = m.combine(And, x, MAGNITUDE);
    m.select(&result, Compare::Equal.of(&magnitude, 0.0), at_zero);
    m.select(&result, Compare::Equal.of(&magnitude, f32::INFINITY), at_infinity);
    m.select(&result, Compare::Unordered.of(x, x), x);
    if (exponent % 2.0).abs() == 1.0 {
        m.update(And, x, SIGN);
        m.update(Or, x, &result);
    } else {
        m.set(x, &result);
    }
}

fn multiply_out(m: &mut Machine, x: &Vector, exponent: i32) {
    if exponent == 0 {
        return m.select(x, Compare::Equal.of(x, x), 1.0);
    }
    let base = m.load(x);
    if exponent < 0 {
        m.set(x, 1.0);
        m.update(Div, x, &base);
        m.set(&base, x);
    }
    for bit in (0..exponent.unsigned_abs().ilog2()).rev() {
        m.update(Mul, x, x);
        if exponent.unsigned_abs() >> bit & 1 == 1 {
            m.update(Mul, x, &base);
        }
    }
}

/// A new vector, 2^t for t = `y` × log2 |x|. One rounding of a large t would be the whole error
/// allowed, so t is the sum of two exact products and a small rest.
fn magnitude_power(m: &mut Machine, x: &Vector, y: f32) -> Vector {
    // At this size every power but that of 1 is zero or infinite already.
    let y = f64::from(y.clamp(-4e9, 4e9));
    let ((y_high, y_low), (scaled_high, scaled_low)) = (split(y), split(y * LOG2_E));
    let Logarithm { exponent, u, correction: rest } = logarithm(m, x);
    let leading = m.combine(And, &u, Argument::Bits(LEADING_BITS));
    m.update(Sub, &u, &leading);
    m.update(Add, &rest, &u);
    m.update(Mul, &rest, (y * LOG2_E) as f32);
    m.mul_add(&rest, &leading, scaled_low);
    m.mul_add(&rest, &exponent, y_low);
    m.update(Mul, &leading, scaled_high);
    m.update(Mul, &exponent, y_high);

    let (n, f) = (u, exponent);
    m.binary(Add, &n, &f, &leading);
    m.update(Add, &n, &rest);
    m.unary(VectorFn::Round, &n, &n);
    m.update(Sub, &f, &n);
    m.update(Add, &f, &leading);
    m.update(Add, &f, &rest);
    // Out of range, n must stay scalable and f, which is then inexact, must not change the sign.
    for (value, bound) in [(&n, 160.0), (&f, 1.0)] {
        m.update(Min, value, bound);
        m.update(Max, value, -bound);
    }
    full_power(m, n, &f);
    f
}
