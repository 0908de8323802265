//! The sizes past which a problem is refused. Later stages rely on them to compute without overflow.

use std::ops::RangeInclusive;

use kernelgen_runtime::internal::Link;

/// The number of spatial axes.
pub const RANKS: RangeInclusive<usize> = 1..=3;
pub const TENSOR_BYTES: i64 = 1 << 40;
pub const TAPS: i64 = 65_536;
/// 255 × 255 times as many still fits an `i32`.
pub const INTEGER_TERMS: i64 = 32_768;
pub const POST_OPS: usize = Link::MOST_ARGS - 2;
/// Of a chain.
pub const LINKS: usize = Link::MOST;
/// Of the lines that a thread keeps for a chain with a `dynamic` length.
pub const LINE_BUFFER_BYTES: i64 = 1 << 30;
/// Of a `deconv` along a length that varies, where each remainder by the stride has tasks whether or
/// not a call has such outputs.
pub const OPEN_STRIDE: i64 = 1 << 16;
/// Of any integer, and of a filter's reach.
pub const MAGNITUDE: i64 = 1 << 40;
/// Names become file names.
pub const NAME_LENGTH: usize = 200;
