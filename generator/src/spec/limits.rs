//! The sizes past which a spec is refused. Those of one kernel are in `problem::limits`.

pub const SPEC_BYTES: usize = 16 << 20;
pub const KERNELS: usize = 10_000;
pub const CHAINS: usize = 1_000;
pub const MODELS: usize = 1_000;
/// With lists. The most kernels, each with every key and post-op, have fewer.
pub const TABLES: usize = 1_500_000;
/// Commas and equals signs, which no valid spec within [`SPEC_BYTES`] has as many of.
pub const SEPARATORS: usize = 5_000_000;
