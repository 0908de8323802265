//! Ways to cut work into pieces, and to pick among them.

use super::filter::{AXES, ROW};
use crate::int::ceil_div;

/// Some pieces of one size.
#[derive(Clone, Copy)]
pub struct Pieces {
    pub size: i64,
    pub count: i64,
}

/// The first of the options that cost least. There must be one.
pub fn cheapest<T>(options: impl IntoIterator<Item = T>, cost: impl Fn(&T) -> f64) -> T {
    let priced = options.into_iter().map(|option| (cost(&option), option));
    priced.min_by(|a, b| a.0.total_cmp(&b.0)).expect("an option").1
}

/// The block that cuts `total` into the fewest pieces of at most `most`, as even as can be.
pub fn even_block(total: i64, most: i64) -> i64 {
    ceil_div(total, ceil_div(total, most.clamp(1, total)))
}

/// A box of at most about `volume` positions that takes whole inner axes first. Its row is a
/// multiple of `unit`.
pub fn fill_box(extents: [i64; AXES], volume: i64, unit: i64) -> [i64; AXES] {
    let mut block = [1; AXES];
    block[ROW] =
        even_block(ceil_div(extents[ROW], unit), ceil_div(volume.min(extents[ROW]), unit)) * unit;
    let mut left = volume / extents[ROW];
    for axis in (0..ROW).rev() {
        block[axis] = even_block(extents[axis], left);
        left /= extents[axis];
    }
    block
}

/// `total` cut into the fewest pieces of at most `most`, as even as can be.
pub fn even_pieces(total: i64, most: i64) -> [Pieces; 2] {
    let pieces = ceil_div(total, most);
    let (size, longer) = (total / pieces, total % pieces);
    [Pieces { size: size + 1, count: longer }, Pieces { size, count: pieces - longer }]
}

/// The sizes of the pieces that cover a total which is not known. The first two
/// suffice for a long one, and the others spare a short one many passes.
pub fn open_pieces(most: i64) -> Vec<i64> {
    (1..=most).rev().filter(|&size| size >= most - 1 || size <= 4).collect()
}

/// `total` cut into pieces of `size` and a rest.
pub fn whole_pieces(total: i64, size: i64) -> [Pieces; 2] {
    let rest = total % size;
    [Pieces { size, count: total / size }, Pieces { size: rest, count: rest.min(1) }]
}

/// Tasks are not cut for the sake of threads below this time, or beyond this number.
pub const TASK_NANOSECONDS: f64 = 6000.0;
pub const MOST_TASKS: f64 = 128.0;

/// The [`idle_share`] that a model's layer aims at.
pub const MOST_IDLE: f64 = 0.1;

/// The time that 8 or 16 threads lack a task, on average, over the time that they work on these.
pub fn idle_share(tasks: i64) -> f64 {
    let idle = |threads: i64| (ceil_div(tasks, threads) * threads - tasks) as f64 / tasks as f64;
    (idle(8) + idle(16)) / 2.0
}
