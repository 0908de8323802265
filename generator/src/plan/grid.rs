//! The sizes that a tile can have, and the cost of covering some work with them.

use super::cuts::Pieces;
use crate::backend::Registers;
use crate::problem::Blocking;

/// The cycles for a grid of tiles, given those for one of each shape.
pub fn grid_cycles(rows: [Pieces; 2], vectors: [Pieces; 2], tile: impl Fn(i64, i64) -> f64) -> f64 {
    let shapes = rows.into_iter().flat_map(|rows| vectors.map(|vectors| (rows, vectors)));
    let used = shapes.filter(|(rows, vectors)| rows.count > 0 && vectors.count > 0);
    used.map(|(rows, vectors)| {
        rows.count as f64 * vectors.count as f64 * tile(rows.size, vectors.size)
    })
    .sum()
}

/// The rows of a tile, and the vectors in each.
#[derive(Clone, Copy)]
pub struct TileSize {
    pub rows: i64,
    pub vectors: i64,
}

/// Every size within the registers, the work and the spec's blocking.
pub fn sizes(registers: Registers, blocking: &Blocking, work: TileSize) -> Vec<TileSize> {
    let fitting = (1..registers.count).flat_map(|vectors| {
        (1..=registers.max_rows(vectors)).map(move |rows| TileSize { rows, vectors })
    });
    let mut sizes: Vec<_> =
        fitting.filter(|size| size.rows <= work.rows && size.vectors <= work.vectors).collect();
    let mut keep_nearest = |wanted: Option<i64>, side: fn(&TileSize) -> i64| {
        let best = wanted.and_then(|wanted| sizes.iter().map(side).filter(|&n| n <= wanted).max());
        sizes.retain(|size| best.is_none_or(|best| side(size) == best));
    };
    keep_nearest(blocking.tile_vectors, |size| size.vectors);
    keep_nearest(blocking.tile_rows, |size| size.rows);
    sizes
}
