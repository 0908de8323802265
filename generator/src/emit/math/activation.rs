//! Smooth activations. Where a bound replaces a NaN, `x` itself brings it back into the result.

use std::f32::consts::{FRAC_2_SQRT_PI, LOG2_E, SQRT_2};

use super::exponential::{FINE, ROUGH, fraction_power, reduce};
use super::{MAGNITUDE, SIGN, bounded, clamp, polynomial};
use crate::backend::Vector;
use crate::backend::VectorOp::{Add, And, Div, Max, Min, Mul, Or, Sub};
use crate::emit::machine::Machine;

/// 2^t is infinite here, as [`reduce`] computes it.
const OVERFLOW: f32 = 128.0;
/// And zero here.
const UNDERFLOW: f32 = -127.0;

/// tanh(x) / x as a quotient in x², for |x| ≤ 7, with an error of 1.1e-6 in tanh.
const TANH_NUMERATOR: &[f32] = &[4.023167e-6, 0.0022996955, 0.1233013, 1.0];
const TANH_DENOMINATOR: &[f32] = &[0.00014465823, 0.021184046, 0.4566294, 1.0];

/// ln(1 + e) / e for e from 0 to 1, with an error of 3.3e-7 in the logarithm.
const LOG_ONE_PLUS: &[f32] =
    &[0.012027206, -0.059652694, 0.14101252, -0.23032682, 0.32982996, -0.49973935, 0.9999967];

/// The normal distribution's tail Φ(−a) is (([`TAIL_END`] − a) × this polynomial)^8 for a from 0 to
/// that end, with an error of 1.1e-6 in a Φ(−a).
const TAIL: &[f32] = &[
    -1.6825696e-6,
    4.9351843e-6,
    0.00015723142,
    -0.0006215988,
    -0.0036902805,
    0.0041043307,
    0.12226731,
];
const TAIL_END: f32 = 7.5;

/// log₂(1 − erf a) / a for a from 0 to [`ERF_END`], which gives erf a relative error of 2e-7.
const ERF_TAIL: &[f32] = &[
    0.00015656867,
    -0.0008105571,
    -0.0014961634,
    0.028584512,
    -0.14851974,
    -0.91842544,
    -1.6279074,
];
const ERF_END: f32 = 4.0;

pub fn erf(m: &mut Machine, x: &Vector) {
    let size = m.combine(And, x, MAGNITUDE);
    m.update(And, x, SIGN);
    let distance = bounded(m, Min, &size, ERF_END);
    drop(size);
    let t = polynomial(m, &distance, ERF_TAIL);
    m.update(Mul, &t, &distance);
    drop(distance);
    let result = power_less_one(m, t);
    m.update(And, &result, MAGNITUDE);
    m.update(Or, x, &result);
}

/// 2^(n + f) − 1 = 2^n × (2^f − 1) + (2^n − 1), which keeps the relative error small near zero.
fn power_less_one(m: &mut Machine, t: Vector) -> Vector {
    let scale = reduce(m, &t);
    let result = polynomial(m, &t, FINE);
    m.update(Mul, &result, &t);
    m.binary(Sub, &t, &scale, 1.0);
    m.horner(&result, &scale, &t);
    result
}

pub fn tanh(m: &mut Machine, x: &Vector) {
    // The quotient passes 1 before x = 8. From there on it grows with x, and is cut off.
    let square = m.combine(Mul, x, x);
    m.update(Min, &square, 64.0);
    let numerator = polynomial(m, &square, TANH_NUMERATOR);
    let denominator = polynomial(m, &square, TANH_DENOMINATOR);
    m.update(Mul, x, &numerator);
    m.update(Div, x, &denominator);
    clamp(m, x, -1.0, 1.0);
}

/// `x` = `numerator` / (1 + 2^`t`), where t rounds to at most [`OVERFLOW`]. The quotient's slope
/// damps the error of the power at least threefold.
fn logistic(m: &mut Machine, x: &Vector, numerator: &Vector, t: &Vector) {
    let scale = reduce(m, t);
    let denominator = fraction_power(m, t, ROUGH);
    m.horner(&denominator, &scale, 1.0);
    m.binary(Div, x, numerator, &denominator);
}

pub fn sigmoid(m: &mut Machine, x: &Vector) {
    m.update(Mul, x, -LOG2_E);
    clamp(m, x, UNDERFLOW, OVERFLOW);
    let one = m.load(1.0);
    logistic(m, x, &one, x);
}

pub fn silu(m: &mut Machine, x: &Vector) {
    let finite = bounded(m, Max, x, OVERFLOW / -LOG2_E);
    let t = m.combine(Mul, &finite, -LOG2_E);
    m.update(Max, &t, UNDERFLOW);
    logistic(m, x, &finite, &t);
}

/// (1 + tanh y) / 2 = 1 / (1 + e^(−2y)).
pub fn gelu_tanh(m: &mut Machine, x: &Vector) {
    // At this x, t is `OVERFLOW`.
    let finite = bounded(m, Max, x, -10.061);
    let square = m.combine(Mul, &finite, &finite);
    let slope = -SQRT_2 * FRAC_2_SQRT_PI * LOG2_E;
    let t = polynomial(m, &square, &[0.044715 * slope, slope]);
    m.update(Mul, &t, &finite);
    m.update(Max, &t, UNDERFLOW);
    logistic(m, x, &finite, &t);
}

/// x Φ(x) = max(x, 0) − |x| Φ(−|x|).
pub fn gelu(m: &mut Machine, x: &Vector) {
    let distance = m.combine(And, x, MAGNITUDE);
    m.update(Min, &distance, TAIL_END);
    let tail = polynomial(m, &distance, TAIL);
    let remaining = m.combine(Sub, &distance, TAIL_END);
    m.update(Mul, &tail, &remaining);
    for _ in 0..3 {
        m.update(Mul, &tail, &tail);
    }
    let result = bounded(m, Max, x, 0.0);
    m.mul_sub(&result, &distance, &tail);
    m.set(x, &result);
}

/// max(x, 0) + alpha × (e^min(x, 0) − 1).
pub fn elu(m: &mut Machine, x: &Vector, alpha: f32) {
    let t = m.combine(Mul, x, LOG2_E);
    m.update(Min, &t, 0.0);
    m.update(Max, &t, UNDERFLOW);
    let negative = power_less_one(m, t);
    let result = bounded(m, Max, x, 0.0);
    m.mul_add(&result, &negative, alpha);
    m.set(x, &result);
}

/// max(x, 0) + ln(1 + e^−|x|).
pub fn softplus(m: &mut Machine, x: &Vector) {
    let t = m.combine(And, x, MAGNITUDE);
    m.update(Mul, &t, -LOG2_E);
    m.update(Max, &t, UNDERFLOW);
    let power = power(m, t, FINE);
    let quotient = polynomial(m, &power, LOG_ONE_PLUS);
    let result = bounded(m, Max, x, 0.0);
    m.mul_add(&result, &quotient, &power);
    m.set(x, &result);
}

/// tanh(ln(1 + e)) = n / (n + 2), where n = e × (e + 2) and e = e^x.
pub fn mish(m: &mut Machine, x: &Vector) {
    let finite = bounded(m, Max, x, UNDERFLOW / LOG2_E);
    let t = m.combine(Mul, &finite, LOG2_E);
    // The quotient is 1 well before this, and n is still finite.
    m.update(Min, &t, 32.0);
    let power = power(m, t, ROUGH);
    m.binary(Add, x, &power, 2.0);
    m.update(Mul, x, &power);
    let denominator = m.combine(Add, x, 2.0);
    m.update(Div, x, &denominator);
    m.update(Mul, x, &finite);
}

/// 2^`t`, for t from [`UNDERFLOW`] to [`OVERFLOW`].
fn power(m: &mut Machine, t: Vector, table: &[f32]) -> Vector {
    let scale = reduce(m, &t);
    let power = fraction_power(m, &t, table);
    m.update(Mul, &power, &scale);
    power
}
