//! The register tile of a direct kernel: its shape, and what it costs.

use super::band::Span;
use super::cuts::{even_pieces, whole_pieces};
use super::filter::{Filter, ROW};
use super::grid::{TileSize, grid_cycles, sizes};
use super::lanes::{Channels, Lanes};
use super::matrices::{self, Words};
use super::target::{LINE_BYTES, StepCounts, Target};
use crate::backend::{Dot, Matrices};
use crate::int::ceil_div;
use crate::problem::Blocking;

/// Enough for many threads.
const SHARED_PANELS: i64 = 16;

#[derive(Clone, Copy, Debug)]
pub struct Tile {
    pub rows: i64,
    pub vectors: i64,
    /// Taps along the row whose weights are in registers together, so that they share input loads.
    pub held_taps: i64,
    pub unroll: i64,
    /// Those that hold its sums, if vectors do not.
    pub matrices: Option<Matrices>,
}

impl Tile {
    /// The tiles worth comparing.
    pub fn options(
        filter: &Filter,
        channels: &Channels,
        target: &Target,
        blocking: &Blocking,
    ) -> Vec<Tile> {
        let (walk, registers) = (&filter.walks[ROW], target.registers(channels.dot));
        let vectors = match channels.lanes {
            Lanes::Inputs => channels.vectors().min(4),
            // Threads can share a model's layer of one pixel only by its panels.
            _ if filter.weights.model_bytes > 0 && filter.volume(|walk| walk.outputs) == 1.0 => {
                channels.vectors().min(ceil_div(channels.vectors(), SHARED_PANELS).max(4))
            }
            _ => channels.vectors(),
        };
        let spare = 1 + registers.temporaries + i64::from(channels.spreads(filter));
        let mut options = Vec::new();
        let work = TileSize { rows: walk.phase_outputs(), vectors };
        for TileSize { rows, vectors } in sizes(registers, blocking, work) {
            let room = |rows: i64| (registers.count - spare) / vectors - rows;
            let rows = if room(rows) > 0 { rows } else { rows - 1 };
            let most = room(rows).clamp(1, walk.phase_taps());
            let shared = ceil_div(walk.phase_taps(), ceil_div(walk.phase_taps(), most));
            for held_taps in [1, shared] {
                let unroll = (target.core.step.unrolled_products
                    / (rows * vectors * held_taps).max(1))
                .clamp(1, 16);
                let unroll = blocking.unroll.unwrap_or(unroll);
                let tile = Tile { rows, vectors, held_taps, unroll, matrices: None };
                options.extend((rows > 0).then_some(tile));
            }
        }
        if options.is_empty() {
            options.push(Tile { rows: 1, vectors: 1, held_taps: 1, unroll: 1, matrices: None });
        }
        options
    }

    /// The tile in matrix registers with its channels, if they serve the filter.
    pub fn in_matrices(
        filter: &Filter,
        target: &Target,
        blocking: &Blocking,
    ) -> Option<(Channels, Tile)> {
        let (unit, dot) = (target.isa.matrices?, filter.matrix_dot(target)?);
        let channels = Channels::by_outputs(filter, target.lanes(), dot);
        let work =
            TileSize { rows: filter.walks[ROW].phase_outputs(), vectors: channels.vectors() };
        let TileSize { rows, vectors } = matrices::size(&unit, blocking, work);
        let unroll = blocking.unroll.unwrap_or(unit.depth);
        Some((channels, Tile { rows, vectors, held_taps: 1, unroll, matrices: Some(unit) }))
    }

    /// The steps of a block in matrix registers, for a chunk of so many.
    pub fn matrix_depth(&self, steps: i64, dot: Dot) -> Option<i64> {
        Some(Words::of_channels(steps, dot).depth(&self.matrices?))
    }

    /// Estimates the cycles for one row of outputs of one phase and set, with every tap valid.
    pub fn row_cycles(&self, filter: &Filter, channels: &Channels, target: &Target) -> f64 {
        let walk = &filter.walks[ROW];
        let taps = filter.volume(|walk| walk.taps) / filter.volume(|walk| walk.phases());
        if let Some(unit) = &self.matrices {
            let own = TileSize { rows: self.rows, vectors: self.vectors };
            let work = TileSize { rows: walk.phase_outputs(), vectors: channels.vectors() };
            let words = Words::of_channels(channels.steps(filter.inputs), channels.dot);
            return matrices::cycles(unit, own, work, words, taps);
        }
        let terms = taps * channels.steps(filter.inputs) as f64;
        let (own_inputs, bytes) =
            (matches!(channels.lanes, Lanes::Groups(2..)), filter.input.format.bytes());
        let input_bytes = filter.tensor_bytes(false);
        let step = |rows: i64, vectors: i64, held_taps: i64| {
            let columns = Span::new(walk, rows, held_taps).positions();
            let inputs = columns * if channels.input_width > 0 { vectors } else { 1 };
            // A tile that takes part of a line needs all its lines again for the next panel.
            let partial = own_inputs && vectors * channels.input_width * bytes < LINE_BYTES;
            let keeps_rows = partial || channels.reuses_lines(filter);
            let lines = columns * if keeps_rows { filter.taps() / walk.taps } else { 1 };
            let stride = (filter.input.strides.axes[ROW] * bytes).wrapping_mul(walk.input_step());
            // The first panel then has all the misses, and a strided filter too little work to hide them.
            let waits =
                partial && walk.input_step() > 1 && input_bytes > target.core.l2_bytes as f64;
            // A short tile runs alongside the start of the next, which eases its dependences.
            let overlaps =
                terms * ((rows * vectors) as f64) < target.core.tile.overlapping_products;
            let (weights, inputs) = match (channels.lanes, held_taps) {
                (Lanes::Outputs, 1) => target.block_loads(rows, vectors),
                _ => (vectors * held_taps, inputs),
            };
            target.step_cycles(StepCounts {
                sums: rows * vectors + i64::from(overlaps),
                products: rows * vectors * held_taps,
                weights,
                inputs,
                miss_cycles: target.miss_cycles(own_inputs, lines, stride)
                    * channels.miss_share(filter, target, vectors)
                    + if waits { target.core.misses.partial_line } else { 0.0 },
                shuffles: channels.shuffles(filter, target, inputs),
            })
        };
        let writes_lines = channels.lanes == Lanes::Outputs
            && filter.output.format.bytes() * filter.outputs >= 2 * LINE_BYTES;
        let is_short =
            writes_lines && channels.dot == Dot::Float && terms <= target.core.tile.short_terms;
        let cycles = |rows: i64, vectors: i64| {
            let batches = whole_pieces(walk.phase_taps(), self.held_taps).into_iter();
            let pass: f64 = batches
                .filter(|batches| batches.count > 0)
                .map(|batches| batches.count as f64 * step(rows, vectors, batches.size))
                .sum();
            let folds = match channels.lanes {
                Lanes::Inputs => 2 * rows * vectors + 3 * rows,
                Lanes::OutputPairs => 3 * rows * vectors,
                _ => 0,
            };
            terms / walk.phase_taps() as f64 * pass
                + target.tile_cycles(rows * vectors, is_short)
                + folds as f64
        };
        grid_cycles(
            even_pieces(walk.phase_outputs(), self.rows),
            whole_pieces(channels.vectors(), self.vectors),
            cycles,
        )
    }
}
