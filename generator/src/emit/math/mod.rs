//! The post-ops that need a long sequence.
//!
//! Each is within 2e-6 × max(1, |result|) over all of `f32`, whether or not multiply-adds are
//! fused, and uses most of that allowance to stay short. The coefficients are minimax fits of the
//! function, range and error that each table states, found by Lawson's reweighted least squares on
//! Chebyshev nodes in `f64`. Tables start with the highest power.

pub mod activation;
pub mod exponential;
pub mod logarithm;
pub mod periodic;

use super::machine::Machine;
use crate::backend::{Argument, Vector, VectorOp};

const SIGN: Argument = Argument::Bits(1 << 31);
/// The bits of an `f32` but its sign.
pub const MAGNITUDE: Argument = Argument::Bits(!(1 << 31));
/// The bits of an `f32` below its exponent.
const FRACTION_BITS: u8 = 23;

/// A new vector, the polynomial with these coefficients at `x`.
fn polynomial<'a>(
    m: &mut Machine,
    x: &Vector,
    coefficients: impl IntoIterator<Item = &'a f32>,
) -> Vector {
    let mut coefficients = coefficients.into_iter().copied();
    let value = m.load(coefficients.next().expect("a polynomial has a coefficient"));
    coefficients.for_each(|coefficient| m.horner(&value, x, coefficient));
    value
}

/// A new vector, the `Min` or `Max` of `x` and `bound`. In this order they pass a NaN in `x` on;
/// [`Machine::update`] with a bound replaces it.
fn bounded(m: &mut Machine, op: VectorOp, x: &Vector, bound: f32) -> Vector {
    let result = m.load(bound);
    m.update(op, &result, x);
    result
}

/// Confines `x` to `low..=high`, and keeps a NaN.
fn clamp(m: &mut Machine, x: &Vector, low: f32, high: f32) {
    let raised = bounded(m, VectorOp::Max, x, low);
    m.set(x, high);
    m.update(VectorOp::Min, x, &raised);
}
