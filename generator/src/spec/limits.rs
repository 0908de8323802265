//! The sizes past which a spec is refused. Later stages rely on them to compute without overflow.

pub const SPEC_BYTES: usize = 16 << 20;
pub const KERNELS: usize = 10_000;
/// With lists. The most kernels, each with every key and post-op, have fewer.
pub const TABLES: usize = 1_500_000;
/// Commas and equals signs, which no valid spec within [`SPEC_BYTES`] has as many of.
pub const SEPARATORS: usize = 5_000_000;
pub const TENSOR_BYTES: i64 = 1 << 40;
pub const TAPS: i64 = 65_536;
/// 255 × 255 times as many still fits an `i32`.
pub const INTEGER_TERMS: i64 = 32_768;
pub const POST_OPS: usize = 32;
/// Of any integer in a spec, and of a filter's reach.
pub const MAGNITUDE: i64 = 1 << 40;
/// Names become file names.
pub const NAME_LENGTH: usize = 200;
