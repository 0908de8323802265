//! The sine and the cosine, over all of `f32`.

use super::exponential::LEADING_BITS;
use super::{MAGNITUDE, SIGN, polynomial};
use crate::backend::VectorOp::{Add, And, Min, Mul, Sub, Xor};
use crate::backend::{Argument, Compare, Vector, VectorFn};
use crate::emit::machine::Machine;

/// 1 / 2π in digits of 12 bits, the first of which counts units of 2^−14.
const TURNS: [u16; 13] =
    [0xa2f, 0x983, 0x6e4, 0xe44, 0x152, 0x9fc, 0x275, 0x7d1, 0xf53, 0x4dd, 0xc0d, 0xb62, 0x959];
/// The digits from this one on are raised by 2^[`RAISED_BY`] to stay normal, and the argument is
/// lowered as much. Below [`LARGE`] they add nothing.
const FIRST_RAISED: usize = 6;
const RAISED_BY: i32 = 64;
const LARGE: f32 = 4_294_967_296.0;

/// sin(2π t) / t in t², for |t| ≤ 1/4, with a relative error of 5.3e-9.
#[allow(clippy::approx_constant, reason = "the fit is only close to 2π")]
const SINE: &[f32] = &[39.710957, -76.575, 81.602234, -41.34168, 6.2831855];

pub fn sin(m: &mut Machine, x: &Vector) {
    shifted_sine(m, x, 0.0);
}

pub fn cos(m: &mut Machine, x: &Vector) {
    shifted_sine(m, x, 0.25);
}

/// sin(x + 2π × `shift`). Twelve bits of `x` times a digit are exact, and so is the fraction of
/// that product, which is all that matters.
fn shifted_sine(m: &mut Machine, x: &Vector, shift: f32) {
    let (high, turns) = (m.combine(And, x, Argument::Bits(LEADING_BITS)), m.load(shift));
    m.update(Sub, x, &high);
    for (index, &digit) in TURNS.iter().enumerate() {
        if index == FIRST_RAISED {
            let size = m.combine(And, &high, MAGNITUDE);
            for part in [&high, x] {
                m.select(part, Compare::Less.of(&size, LARGE), 0.0);
                m.update(Mul, part, 0.5_f32.powi(RAISED_BY));
            }
        }
        let raised = if index < FIRST_RAISED { 0 } else { RAISED_BY };
        let factor = f64::from(digit) * 2_f64.powi(raised - 14 - 12 * index as i32);
        for part in [&high, x] {
            let product = m.combine(Mul, part, factor as f32);
            keep_fraction(m, &product);
            m.update(Add, &turns, &product);
        }
        keep_fraction(m, &turns);
    }
    // The sine is odd, and even about a quarter turn.
    m.binary(And, &high, &turns, SIGN);
    m.update(And, &turns, MAGNITUDE);
    m.set(x, 0.5);
    m.update(Sub, x, &turns);
    m.update(Min, x, &turns);
    m.binary(Mul, &turns, x, x);
    let quotient = polynomial(m, &turns, SINE);
    m.update(Mul, x, &quotient);
    m.update(Xor, x, &high);
}

/// Subtracts the nearest whole number.
fn keep_fraction(m: &mut Machine, x: &Vector) {
    let whole = m.vector();
    m.unary(VectorFn::Round, &whole, x);
    m.update(Sub, x, &whole);
}
