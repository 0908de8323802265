//! Tiles whose sums lie in matrix registers: their shapes, and what they cost.
//!
//! The costs are not measured. They follow from the published rates of Sapphire Rapids.

use super::cuts::{cheapest, even_pieces, whole_pieces};
use super::grid::{TileSize, grid_cycles};
use super::target::Target;
use crate::backend::{Dot, Matrices};
use crate::int::ceil_div;
use crate::problem::Blocking;

/// The cycles for a product of two registers, for a load from the second-level cache, or for a store.
const ISSUE: f64 = 16.0;
/// From one product to the next into the same sums.
const LATENCY: f64 = 52.0;
/// To give the registers other shapes, as a tile with other rows than the last must.
const CONFIGURATION: f64 = 200.0;
/// For a row that passes through a vector register, and for one that is transposed there.
const COPIED_ROW: f64 = 1.5;
const TRANSPOSED_ROW: f64 = 4.0;
/// For a vector of floats that is checked and split.
pub const SPLIT_VECTOR: f64 = 6.0;
/// A block of fewer steps is copied first, which takes as long as so many whole ones.
const SHORT_BLOCK: i64 = 3;

/// The words of a reduction that follow one another, and how an emitter takes them.
#[derive(Clone, Copy)]
pub struct Words {
    pub count: i64,
    pub order: WordOrder,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WordOrder {
    /// The steps of a row are neighbours.
    Channels,
    /// The same, as [`Dot::SplitFloat`] has them. Their count is even, and every block is whole.
    Split,
    /// The rows of a step are, as in a weight gradient. Each word that whole blocks leave over is
    /// then a block of its own.
    Pixels,
}

impl Words {
    /// So many steps of a reduction over input channels.
    pub fn of_channels(count: i64, dot: Dot) -> Words {
        let order = if dot == Dot::SplitFloat { WordOrder::Split } else { WordOrder::Channels };
        Words { count, order }
    }

    /// The steps of a block.
    pub fn depth(self, matrices: &Matrices) -> i64 {
        let halves = if self.order == WordOrder::Split { 2 } else { 1 };
        let depths = (1..=matrices.depth.min(self.count.max(1))).rev().map(|it| it * halves);
        cheapest(depths, |&it| self.blocks(it))
    }

    /// As a number of products for each register of sums.
    fn blocks(self, depth: i64) -> f64 {
        let (whole, rest) = (self.count / depth, self.count % depth);
        match self.order {
            WordOrder::Channels => (whole + SHORT_BLOCK * rest.min(1)) as f64,
            WordOrder::Split if rest > 0 => f64::INFINITY,
            WordOrder::Split => 3.0 * whole as f64,
            WordOrder::Pixels => (whole + SHORT_BLOCK * rest) as f64,
        }
    }
}

/// The tiles to compare. A blocking with more rows than vectors can hold asks for those in matrices.
pub fn preferred<T>(
    mut options: Vec<T>,
    is_in_matrices: impl Fn(&T) -> bool,
    target: &Target,
    blocking: &Blocking,
) -> Vec<T> {
    let most = target.isa.registers.max_rows(blocking.tile_vectors.unwrap_or(1));
    if blocking.tile_rows.is_some_and(|rows| rows > most) && options.iter().any(&is_in_matrices) {
        options.retain(is_in_matrices);
    }
    options
}

/// The largest tile within the registers, the work and the spec's blocking.
pub fn size(matrices: &Matrices, blocking: &Blocking, work: TileSize) -> TileSize {
    let rows = blocking.tile_rows.unwrap_or(work.rows).min(work.rows);
    let vectors = blocking.tile_vectors.unwrap_or(work.vectors).min(work.vectors);
    TileSize { rows: rows.min(matrices.rows), vectors: vectors.min(matrices.vectors) }
}

/// The cycles for all tiles of some work, each of which takes the words so many `times`.
pub fn cycles(
    matrices: &Matrices,
    tile: TileSize,
    work: TileSize,
    words: Words,
    times: f64,
) -> f64 {
    let blocks = times * words.blocks(words.depth(matrices));
    let each = |rows: i64, vectors: i64| {
        let halves = ceil_div(2 * rows, matrices.rows);
        let transposing =
            if words.order == WordOrder::Pixels { TRANSPOSED_ROW * rows as f64 } else { 0.0 };
        let block = (ISSUE * (halves * vectors).max(halves + vectors) as f64).max(LATENCY);
        let handing_on = ISSUE * (halves * vectors) as f64 + COPIED_ROW * (rows * vectors) as f64;
        blocks * (block + transposing) + LATENCY + handing_on
    };
    let (rows, vectors) =
        (even_pieces(work.rows, tile.rows), whole_pieces(work.vectors, tile.vectors));
    let changes = if rows[0].count > 0 { 2 * ceil_div(work.vectors, tile.vectors) } else { 0 };
    grid_cycles(rows, vectors, each) + CONFIGURATION * changes as f64
}
