//! The register tile of a direct kernel: its shape, and what it costs.

use super::arithmetic::Dot;
use super::band::Span;
use super::filter::{Filter, ROW};
use super::lanes::{Channels, Lanes};
use super::target::{Step, Target};
use crate::int::ceil_div;
use crate::problem::Blocking;

#[derive(Clone, Copy, Debug)]
pub struct Tile {
    pub rows: i64,
    pub vectors: i64,
    /// Taps along the row whose weights are in registers together, so that they share input loads.
    pub held_taps: i64,
    pub unroll: i64,
}

/// `total` cut into the fewest pieces of at most `most`, as even as can be: each size with its count.
pub fn even_pieces(total: i64, most: i64) -> [(i64, i64); 2] {
    let pieces = ceil_div(total, most);
    [(total / pieces + 1, total % pieces), (total / pieces, pieces - total % pieces)]
}

/// The sizes of the pieces that cover a total which is not known. The first two
/// suffice for a long one, and the others spare a short one many passes.
pub fn open_pieces(most: i64) -> Vec<i64> {
    (1..=most).rev().filter(|&size| size >= most - 1 || size <= 4).collect()
}

/// `total` cut into pieces of `size` and a rest: each size with its count.
pub fn whole_pieces(total: i64, size: i64) -> [(i64, i64); 2] {
    [(size, total / size), (total % size, (total % size).min(1))]
}

/// The cycles for a grid of tiles, given those for one of each shape.
pub fn grid_cycles(
    rows: [(i64, i64); 2],
    vectors: [(i64, i64); 2],
    tile: impl Fn(i64, i64) -> f64,
) -> f64 {
    let shapes = rows.into_iter().flat_map(|rows| vectors.map(|vectors| (rows, vectors)));
    let used = shapes.filter(|(rows, vectors)| rows.1 > 0 && vectors.1 > 0);
    used.map(|(rows, vectors)| rows.1 as f64 * vectors.1 as f64 * tile(rows.0, vectors.0)).sum()
}

/// Every (rows, vectors) within the registers, the work and the spec's blocking.
pub fn shapes(target: &Target, blocking: &Blocking, rows: i64, vectors: i64) -> Vec<(i64, i64)> {
    let registers = target.registers;
    let fitting =
        (1..registers.count).flat_map(|v| (1..=registers.max_rows(v)).map(move |r| (r, v)));
    let fitting: Vec<_> = fitting.filter(|&(r, v)| r <= rows && v <= vectors).collect();
    let nearest = |shapes: Vec<(i64, i64)>, wanted: Option<i64>, side: fn(&(i64, i64)) -> i64| {
        let best = wanted.and_then(|wanted| shapes.iter().map(side).filter(|&n| n <= wanted).max());
        shapes.into_iter().filter(|shape| best.is_none_or(|best| side(shape) == best)).collect()
    };
    nearest(nearest(fitting, blocking.tile_vectors, |shape| shape.1), blocking.tile_rows, |shape| {
        shape.0
    })
}

impl Tile {
    /// The tiles worth comparing.
    pub fn options(
        filter: &Filter,
        channels: &Channels,
        target: &Target,
        blocking: &Blocking,
    ) -> Vec<Tile> {
        let target = &target.computing(channels.dot);
        let (walk, registers) = (&filter.walks[ROW], target.registers);
        let vectors = match channels.lanes {
            Lanes::Inputs => channels.vectors().min(4),
            _ => channels.vectors(),
        };
        let spare = 1 + registers.temporaries + i64::from(channels.spreads(filter));
        let mut options = Vec::new();
        for (rows, vectors) in shapes(target, blocking, walk.phase_outputs(), vectors) {
            let room = |rows: i64| (registers.count - spare) / vectors - rows;
            let rows = if room(rows) > 0 { rows } else { rows - 1 };
            let most = room(rows).clamp(1, walk.phase_taps());
            let shared = ceil_div(walk.phase_taps(), ceil_div(walk.phase_taps(), most));
            for held_taps in [1, shared] {
                let unroll =
                    (target.unrolled_products / (rows * vectors * held_taps).max(1)).clamp(1, 16);
                let unroll = blocking.unroll.unwrap_or(unroll);
                options.extend((rows > 0).then_some(Tile { rows, vectors, held_taps, unroll }));
            }
        }
        if options.is_empty() {
            options.push(Tile { rows: 1, vectors: 1, held_taps: 1, unroll: 1 });
        }
        options
    }

    /// Estimates the cycles for one row of outputs of one phase and set, with every tap valid.
    pub fn row_cycles(&self, filter: &Filter, channels: &Channels, target: &Target) -> f64 {
        let walk = &filter.walks[ROW];
        let taps = filter.volume(|walk| walk.taps) / filter.volume(|walk| walk.phases());
        let terms = taps * channels.steps(filter.inputs) as f64;
        let (own_inputs, bytes) =
            (matches!(channels.lanes, Lanes::Groups(2..)), filter.input.element.bytes());
        let input_bytes =
            filter.volume(|walk| walk.inputs) * (filter.input.channels * bytes) as f64;
        let step = |rows: i64, vectors: i64, held_taps: i64| {
            let columns = Span::new(walk, rows, held_taps).positions();
            let inputs = columns * if channels.input_width > 0 { vectors } else { 1 };
            // A tile that takes part of a line needs all its lines again for the next panel.
            let partial = own_inputs && vectors * channels.input_width * bytes < 64;
            let keeps_rows = partial || channels.reuses_lines(filter);
            let lines = columns * if keeps_rows { filter.taps() / walk.taps } else { 1 };
            let stride = (filter.input.strides.axes[ROW] * bytes).wrapping_mul(walk.input_step());
            // The first panel then has all the misses, and a strided filter too little work to hide them.
            let waits = partial && walk.input_step() > 1 && input_bytes > target.l2_bytes as f64;
            // A short tile runs alongside the start of the next, which eases its dependences.
            let overlaps = terms * ((rows * vectors) as f64) < 80.0;
            target.step_cycles(Step {
                sums: rows * vectors + i64::from(overlaps),
                products: rows * vectors * held_taps,
                weights: vectors * held_taps,
                inputs,
                miss_cycles: target.miss_cycles(own_inputs, lines, stride)
                    * channels.miss_share(filter, vectors)
                    + if waits { 0.25 } else { 0.0 },
                shuffles: channels.shuffles(filter, target, inputs),
            })
        };
        let writes_lines = channels.lanes == Lanes::Outputs
            && filter.output.element.bytes() * filter.outputs >= 128;
        let is_short = writes_lines && channels.dot == Dot::Float && terms <= 48.0;
        let cycles = |rows: i64, vectors: i64| {
            let batches = whole_pieces(walk.phase_taps(), self.held_taps).into_iter();
            let pass: f64 = batches
                .filter(|&(_, count)| count > 0)
                .map(|(held_taps, count)| count as f64 * step(rows, vectors, held_taps))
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
