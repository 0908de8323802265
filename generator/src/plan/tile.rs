//! The register tile of a direct kernel: what its lanes hold, its shape, and what it costs.

use super::arithmetic::Dot;
use super::band::Span;
use super::filter::{Filter, ROW};
use super::target::{Step, Target};
use crate::int::ceil_div;
use crate::problem::Blocking;

/// The outputs of a row whose inputs stay in the first-level cache until the next row.
const LONGEST_REUSED_ROW: i64 = 64;

/// What the lanes of an accumulator hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lanes {
    /// Output channels of one group, which all take the same input.
    Outputs,
    /// Half as many, each in two lanes that take input channels in turns. This fills half a vector.
    OutputPairs,
    /// All output channels of this many groups.
    Groups(i64),
    /// Parts of one output's sum, by input channel. This fills the lanes of layers with few outputs.
    Inputs,
}

/// How channels map to vectors. A set is a run of channels that is cut into panels, and a panel is
/// the width of a tile.
#[derive(Clone, Copy, Debug)]
pub struct Channels {
    pub lanes: Lanes,
    pub dot: Dot,
    pub sets: i64,
    pub set_inputs: i64,
    pub set_outputs: i64,
    /// Output channels of a vector.
    pub width: i64,
    /// Input channels that belong to a vector, or 0 if vectors share their inputs.
    pub input_width: i64,
    /// Input channels that one step of the reduction takes for each output.
    pub step_inputs: i64,
}

#[derive(Clone, Copy, Debug)]
pub struct Tile {
    pub rows: i64,
    pub vectors: i64,
    /// Taps along the row whose weights are in registers together, so that they share input loads.
    pub held_taps: i64,
    pub unroll: i64,
}

impl Channels {
    pub fn by_outputs(filter: &Filter, lanes: i64, dot: Dot) -> Channels {
        let Filter { groups: sets, inputs: set_inputs, outputs: set_outputs, .. } = *filter;
        Channels {
            lanes: Lanes::Outputs,
            dot,
            sets,
            set_inputs,
            set_outputs,
            width: lanes,
            input_width: 0,
            step_inputs: dot.channels(),
        }
    }

    /// If the outputs of a group fit a vector, and its inputs too, in whole words.
    fn by_groups(filter: &Filter, lanes: i64, dot: Dot) -> Option<Channels> {
        let Filter { groups, inputs, outputs, .. } = *filter;
        let sharing = (lanes / ceil_div(inputs, dot.channels()).max(outputs)).min(groups);
        (groups > 1 && sharing > 0 && inputs % dot.channels() == 0).then_some(Channels {
            lanes: Lanes::Groups(sharing),
            dot,
            sets: 1,
            set_inputs: groups * inputs,
            set_outputs: groups * outputs,
            width: sharing * outputs,
            input_width: sharing * inputs,
            step_inputs: dot.channels(),
        })
    }

    /// If the last vector of a few outputs would be half empty, and the inputs fill pairs of words.
    pub fn by_output_pairs(filter: &Filter, lanes: i64, dot: Dot) -> Option<Channels> {
        let (width, step_inputs) = (lanes / 2, 2 * dot.channels());
        let serves = lanes >= 8
            && (filter.groups == 1 || filter.outputs > lanes)
            && filter.outputs < 4 * lanes
            && (1..=width).contains(&(filter.outputs % lanes))
            && filter.inputs % step_inputs == 0
            && !dot.is_compensated(filter);
        let whole = Channels::by_outputs(filter, lanes, dot);
        serves.then_some(Channels { lanes: Lanes::OutputPairs, width, step_inputs, ..whole })
    }

    /// The mappings that can serve a filter in any pass. Lanes of inputs cannot use the `widest` dot product.
    pub fn options(filter: &Filter, target: &Target, widest: Dot) -> Vec<Channels> {
        let (lanes, dot) = (target.lanes(), Dot::single(filter));
        let Filter { inputs, outputs, .. } = *filter;
        let by_outputs = Channels::by_outputs(filter, lanes, widest);
        let mut options = Vec::from_iter(Channels::by_groups(filter, lanes, dot));
        if options.is_empty() || inputs > 1 && widest != dot {
            options.push(by_outputs);
        }
        if widest != dot {
            // Only lanes of outputs have a compensation.
            let wide = if widest.is_compensated(filter) { Dot::IntegerPair } else { widest };
            options.extend(Channels::by_groups(filter, lanes, wide));
        }
        if outputs < lanes && inputs > outputs {
            options.push(Channels {
                lanes: Lanes::Inputs,
                dot,
                width: 1,
                step_inputs: lanes,
                ..by_outputs
            });
        }
        options
    }

    /// Whether inputs are shuffled into their groups' lanes, which unrolls the reduction over them.
    pub fn spreads(&self, filter: &Filter) -> bool {
        matches!(self.lanes, Lanes::Groups(2..)) && self.steps(filter.inputs) * filter.outputs > 1
    }

    /// The steps of the reduction that take this many input channels.
    pub fn steps(&self, inputs: i64) -> i64 {
        ceil_div(inputs, self.step_inputs)
    }

    /// Whether a panel is best taken over all its pixels at once, since each input is a whole cache
    /// line that the next rows of outputs need again.
    pub fn reuses_lines(&self, filter: &Filter) -> bool {
        matches!(self.lanes, Lanes::Groups(2..))
            && !self.spreads(filter)
            && self.input_width * filter.input.element.bytes() >= 64
            && filter.taps() > filter.walks[ROW].taps
            && filter.walks[ROW].phase_outputs() <= LONGEST_REUSED_ROW
    }

    /// A factor on the misses of a tile this wide. Neighbouring lines are fetched together, and
    /// spread over the cache's sets.
    pub fn miss_share(&self, filter: &Filter, vectors: i64) -> f64 {
        if self.reuses_lines(filter) { 1.5 / (vectors as f64).powf(0.75) } else { 1.0 }
    }

    /// The shuffles that loading this many inputs takes. SSE needs one for a broadcast.
    pub fn shuffles(&self, filter: &Filter, target: &Target, inputs: i64) -> i64 {
        match self.lanes {
            _ if self.spreads(filter) => inputs,
            Lanes::Outputs | Lanes::Groups(1) => inputs * i64::from(target.lanes() == 4),
            _ => 0,
        }
    }

    /// The input channels that add one term to the chain of a lane's sum.
    pub fn sum_inputs(&self) -> i64 {
        if self.dot == Dot::Bf16Pair { self.step_inputs / 2 } else { self.step_inputs }
    }

    pub fn vectors(&self) -> i64 {
        ceil_div(self.set_outputs, self.width)
    }
}

/// `total` cut into the fewest pieces of at most `most`, as even as can be: each size with its count.
pub fn even_pieces(total: i64, most: i64) -> [(i64, i64); 2] {
    let pieces = ceil_div(total, most);
    [(total / pieces + 1, total % pieces), (total / pieces, pieces - total % pieces)]
}

/// The sizes of the pieces that cover a total which is not known. The first two suffice for most.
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
            let lines = columns
                * if partial || channels.reuses_lines(filter) {
                    filter.taps() / walk.taps
                } else {
                    1
                };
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
