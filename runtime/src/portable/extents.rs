//! The extents of a register tile and of a task.

/// Columns of a register tile. With [`TILE_ROWS`], its sums and operands fit 16 vectors of 128 bits.
pub const LANES: usize = 16;
pub const TILE_ROWS: usize = 2;
/// The most rows of a task.
pub const ROWS: usize = 48;
/// The most columns of a task.
pub const COLUMNS: usize = 64;
/// The longest sum in `f32`. Its error is a tenth of the promised bound, and so many products of
/// 8-bit integers are exact: 256 × 255² < 2²⁴.
pub const TERMS: usize = 256;
