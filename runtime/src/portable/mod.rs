//! The body in plain Rust.

use crate::schedule::Task;

/// One kernel.
#[derive(Clone, Debug, PartialEq)]
pub struct Convolution {}

/// Carries out one task of the schedule that was made with `convolution`.
///
/// # Safety
///
/// `task` comes from an `Instance` with that schedule.
#[inline(always)]
pub unsafe fn execute(_convolution: &Convolution, _task: &Task) {
    todo!()
}
