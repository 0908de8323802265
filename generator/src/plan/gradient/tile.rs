//! The register tile of a weight gradient: its shape, and what it costs.

use std::ops::Range;

use super::pixels::FEWEST_PIXELS;
use crate::backend::{Dot, Format};
use crate::plan::cuts::{cheapest, even_pieces, whole_pieces};
use crate::plan::filter::{AXES, Filter, FilterSide, ROW};
use crate::plan::grid::{TileSize, grid_cycles, sizes};
use crate::plan::lanes::{Channels, Lanes};
use crate::plan::matrices::{self, WordOrder, Words};
use crate::plan::target::{LINE_BYTES, LONGEST_SUM, StepCounts, Target};
use crate::plan::walk::Walk;
use crate::problem::Blocking;

/// The most multiply-adds in the innermost loop.
const MOST_UNROLLED_PRODUCTS: i64 = 400;
/// The most pixels at the ends of a row that get code of their own.
const MAX_EDGE_PIXELS: i64 = 12;
/// The same for rows at the top and bottom.
const MAX_EDGE_ROWS: i64 = 4;

#[derive(Clone, Copy, Debug)]
pub struct GradientTile {
    /// A word holds as many neighbouring pixels of a row as this has channels.
    pub dot: Dot,
    pub rows: i64,
    pub vectors: i64,
    /// The innermost axes whose taps the rows run over, as well as over input channels: 0, 1 or 2.
    /// Such taps share their pixels, so those in the padding are multiplied too. One tile holds all the taps of two axes.
    pub spanned_axes: usize,
    /// Pixels whose gradients are in registers together, so that they share input loads.
    pub held_pixels: i64,
    pub unroll: i64,
    /// Whether its sums lie in matrix registers, which take `unroll` words as one block.
    pub is_in_matrices: bool,
}

impl GradientTile {
    /// The rows that tiles cover for a chunk of input channels.
    pub fn depth(&self, filter: &Filter, channels: &Channels, inputs: i64) -> i64 {
        channels.steps(inputs) * self.spanned_taps(filter)
    }

    /// Lane-wise tiles do too little with an input to pay for copying it, so they specialise the edges instead.
    pub(super) fn reads_in_place(&self, filter: &Filter, channels: &Channels) -> bool {
        let [.., above, walk] = &filter.walks;
        let edges = |walk: &Walk| {
            let interior = walk.interior(&walk.phase(&0.into()));
            walk.outputs - (interior.end - interior.start)
        };
        matches!(channels.lanes, Lanes::Groups(_))
            && is_readable(&filter.input, filter, channels)
            && walk.outputs <= LONGEST_SUM
            && (self.spanned_axes == 0
                || self.rows == self.spanned_taps(filter) && edges(walk) <= MAX_EDGE_PIXELS)
            && (self.spanned_axes < 2
                || channels.reuses_lines(filter) && edges(above) <= MAX_EDGE_ROWS)
    }

    fn spanned_taps(&self, filter: &Filter) -> i64 {
        filter.walks[AXES - self.spanned_axes..].iter().map(|walk| walk.taps).product()
    }
}

/// Whether tiles can take a tensor's elements as they are.
pub fn is_readable(tensor: &FilterSide, filter: &Filter, channels: &Channels) -> bool {
    tensor.strides.is_channels_last()
        && (tensor.format == Format::F32 || channels.is_depthwise(filter))
}

/// Whether the input's pixels lie so that they share an eighth of the cache's sets or fewer.
pub fn crowds_cache(filter: &Filter) -> bool {
    filter.input.channels % 128 == 0
}

/// The multiple of `held` pixels, up to 12, that covers a row in the fewest turns and single steps.
fn row_unroll(walk: &Walk, held: i64) -> i64 {
    let Range { start, end } = walk.interior(&walk.phase(&0.into()));
    let options = (held..=12).step_by(held as usize);
    cheapest(options, |unroll| ((end - start) / unroll + 2 * ((end - start) % unroll)) as f64)
}

/// The pairs of pixels in a row. The last pixel of an odd one is apart, unless the filter is pointwise.
fn pairs(walk: &Walk) -> Words {
    Words { count: (walk.outputs + i64::from(walk.is_pointwise())) / 2, order: WordOrder::Pixels }
}

pub fn tiles(
    filter: &Filter,
    channels: &Channels,
    target: &Target,
    blocking: &Blocking,
    may_pair: bool,
) -> Vec<GradientTile> {
    let (walk, registers) = (&filter.walks[ROW], target.isa.registers);
    let thin = channels.lanes == Lanes::Outputs
        && filter.inputs <= 32
        && walk.dilation == 1
        && walk.stride <= walk.taps;
    let most_axes = match !filter.crops && walk.taps > 1 {
        true if filter.inputs == 1 && !channels.spreads(filter) => 2,
        true if thin => 1,
        _ => 0,
    };
    let may_pair = may_pair && channels.lanes == Lanes::Outputs;
    let dot = if may_pair && target.isa.fuses(Dot::Bf16Pair) { Dot::Bf16Pair } else { Dot::Float };
    let spare = 1 + registers.temporaries + i64::from(channels.spreads(filter));
    let single = GradientTile {
        dot,
        rows: 1,
        vectors: 1,
        spanned_axes: 0,
        held_pixels: 1,
        unroll: 1,
        is_in_matrices: false,
    };
    let mut options = Vec::new();
    for spanned_axes in 0..=most_axes {
        let depth = GradientTile { spanned_axes, ..single }.depth(filter, channels, filter.inputs);
        let sizes =
            sizes(registers, blocking, TileSize { rows: depth, vectors: channels.vectors() });
        for TileSize { rows, vectors } in
            sizes.into_iter().filter(|size| spanned_axes < 2 || size.rows == depth)
        {
            let room = (registers.count - spare) / vectors - rows;
            for held_pixels in [1, 2, 4]
                .into_iter()
                .filter(|&held| held <= room && (held == 1 || spanned_axes > 0))
            {
                let most = if channels.spreads(filter) {
                    4
                } else {
                    Blocking::MAX_UNROLL.min(MOST_UNROLLED_PRODUCTS / (rows * vectors))
                };
                let tile = GradientTile { rows, vectors, spanned_axes, held_pixels, ..single };
                let unroll =
                    blocking.unroll.unwrap_or(match tile.reads_in_place(filter, channels) {
                        true => row_unroll(walk, held_pixels),
                        false => 4,
                    });
                let unroll = (unroll.min(most) / held_pixels).max(1) * held_pixels;
                options.push(GradientTile { unroll, ..tile });
            }
        }
    }
    if let Some(unit) = target.isa.matrices_for(Dot::Bf16Pair).filter(|_| may_pair) {
        let work = TileSize { rows: filter.inputs, vectors: channels.vectors() };
        let TileSize { rows, vectors } = matrices::size(&unit, blocking, work);
        let (dot, unroll) = (Dot::Bf16Pair, pairs(walk).depth(&unit));
        options.push(GradientTile { dot, rows, vectors, unroll, is_in_matrices: true, ..single });
    }
    if options.is_empty() { vec![single] } else { options }
}

pub fn cycles(filter: &Filter, channels: &Channels, tile: &GradientTile, target: &Target) -> f64 {
    let walk = &filter.walks[ROW];
    let held = tile.held_pixels;
    let step = |rows: i64, vectors: i64| {
        // The next pixel shares all inputs but those that the filter has moved on to.
        let lines = tile.spanned_taps(filter) / walk.taps.min(tile.spanned_taps(filter));
        let shift = if tile.spanned_axes > 0 && walk.dilation == 1 {
            rows.min(lines * walk.stride.min(rows) * filter.inputs)
        } else {
            rows
        };
        let inputs =
            (rows + (held - 1) * shift) * if channels.input_width > 0 { vectors } else { 1 };
        let shuffles = channels.shuffles(filter, target, inputs);
        let sums = rows * vectors;
        // Neighbouring panels both fetch the line that they share, unless crowding evicts it anyway.
        let bytes = vectors * target.lanes() * 4;
        let splits_line =
            channels.input_width == target.lanes() && bytes > LINE_BYTES && bytes % LINE_BYTES != 0;
        let fetches = if splits_line && !crowds_cache(filter) { 2.0 } else { 1.0 };
        target.step_cycles(StepCounts {
            sums,
            products: sums * held,
            weights: vectors * held,
            inputs,
            miss_cycles: channels.miss_share(filter, target, vectors)
                * fetches
                * target.miss_cycles(channels.input_width > 0, 0, 0),
            shuffles,
        }) / held as f64
    };
    let depth = even_pieces(tile.depth(filter, channels, filter.inputs), tile.rows);
    let taps = filter.taps() / tile.spanned_taps(filter);
    let per_word = match target.isa.matrices.filter(|_| tile.is_in_matrices) {
        Some(unit) => {
            let own = TileSize { rows: tile.rows, vectors: tile.vectors };
            let work = TileSize { rows: filter.inputs, vectors: channels.vectors() };
            // A tile takes at least a box's rows, and each odd row ends in a further block.
            let rows = (FEWEST_PIXELS as f64 / walk.outputs as f64).max(1.0);
            let odd = (walk.outputs - 2 * pairs(walk).count).max(0) as f64;
            let times = rows * (1.0 + 2.0 * odd * tile.unroll as f64 / pairs(walk).count as f64);
            2.0 * matrices::cycles(&unit, own, work, pairs(walk), times)
                / (rows * walk.outputs as f64)
        }
        None => grid_cycles(depth, whole_pieces(channels.vectors(), tile.vectors), step),
    };
    let copy = if tile.reads_in_place(filter, channels) {
        0.0
    } else {
        target.core.copies.gradient * filter.input.channels as f64 / target.lanes() as f64
    };
    filter.volume(|walk| walk.outputs)
        * ((taps * channels.sets) as f64 * per_word / tile.dot.channels() as f64 + copy)
}
