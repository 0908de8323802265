//! The post-ops that need a long sequence.

use super::machine::{Machine, Vector};
use crate::problem::Unary;

/// Replaces `x` by `op(x)`, for exp, log, pow, tanh, sigmoid, silu, elu, softplus, mish, gelu and
/// gelu_tanh. It runs as a routine of [`Machine::call`]: straight-line lane-wise code on vectors
/// and constants, with at most eight vectors live, `x` and the machine's temporaries included.
pub fn apply(_m: &mut Machine, _op: Unary, _x: &Vector) {
    todo!()
}
