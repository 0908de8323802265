//! Takes subnormals as zero in software, since Rust code may not run in a mode that does.
//!
//! It applies to what is loaded from a tensor, to the weights, and to what is stored. Sums are
//! `f64`, where these numbers are normal.

use crate::schedule::{Subnormals, Task};

/// The zero of its sign in place of a subnormal. No arithmetic sees the value.
#[inline(always)]
pub fn operand(value: f32) -> f32 {
    const EXPONENT: u32 = 0x7f80_0000;
    const SIGN: u32 = 0x8000_0000;
    let bits = value.to_bits();
    f32::from_bits(if bits & EXPONENT == 0 { bits & SIGN } else { bits })
}

/// Flushes values that were loaded, if the task asks for it.
#[inline(always)]
pub fn operands(task: &Task, values: &mut [f32]) {
    #[inline(never)]
    fn all(values: &mut [f32]) {
        values.iter_mut().for_each(|value| *value = operand(*value));
    }
    if task.subnormals == Subnormals::Flush {
        all(values);
    }
}

/// Flushes values that are to be stored and are below the normal `f32`, if the task asks for it.
#[inline(always)]
pub fn results(task: &Task, values: &mut [f64]) {
    #[inline(never)]
    fn all(values: &mut [f64]) {
        let small = values.iter_mut().filter(|value| value.abs() < f32::MIN_POSITIVE.into());
        small.for_each(|value| *value = 0_f64.copysign(*value));
    }
    if task.subnormals == Subnormals::Flush {
        all(values);
    }
}
