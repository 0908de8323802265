//! Plans the direct weight gradient, and the bias gradient.
//!
//! A task adds up one block of weights, for one chunk of input channels, over one partition of the
//! pixels. Its sums lie in shared scratch in the order of packed weights. A second stage adds the
//! partitions and unpacks them.

use std::ops::Range;

use super::ahead::Lookahead;
use super::band::{Band, Span};
use super::cuts::{cheapest, even_block, even_pieces, fill_box, whole_pieces};
use super::filter::{AXES, Filter, FilterSide, ROW};
use super::lanes::{Channels, Lanes};
use super::panels::Panels;
use super::sweep::{LONG_FILTER_SCRATCH, PARTITION_TERMS, Sweep, WANTED_TASKS};
use super::target::{LINE_BYTES, LONGEST_SUM, StepCounts, Target};
use super::tile::{TileSize, grid_cycles, sizes};
use super::walk::Walk;
use crate::backend::{Dot, Format};
use crate::int::{Int, ceil_div};
use crate::problem::{Blocking, Op, Problem, TileSource};

/// The taps from which a filter counts as long.
const LONG_FILTER_TAPS: i64 = 65;

/// The most channels of either side that a task takes, and the fewest.
const MOST_CHANNELS: i64 = 256;
const FEWEST_CHANNELS: i64 = 16;
/// The fewest sums of a task, and the fewest times that it uses each input that it copies.
const FEWEST_SUMS: i64 = 256;
const FEWEST_USES: i64 = 256;
/// The pixels of a box that stays in the first-level cache, and the fewest of any other.
const CACHED_PIXELS: i64 = 32;
const FEWEST_PIXELS: i64 = 64;
/// The bytes of the first-level cache that each pixel of a box needs.
const PIXEL_L1_BYTES: i64 = 160;
/// The rows of weights from which a copy of the gradient is read often enough to pay.
const REREAD_ROWS: i64 = 129;
/// The channels up to which pixels share pages.
const MOST_BROADCAST_CHANNELS: i64 = 512;
/// The most multiply-adds in the innermost loop.
const MOST_UNROLLED_PRODUCTS: i64 = 400;

/// The most pixels at the ends of a row that get code of their own.
const MAX_EDGE_PIXELS: i64 = 12;
/// The same for rows at the top and bottom.
const MAX_EDGE_ROWS: i64 = 4;

#[derive(Clone, Debug)]
pub struct Gradient {
    pub filter: Filter,
    pub panels: Panels,
    pub tile: GradientTile,
    pub pixels: Pixels,
    /// Without one, the input is read in place.
    pub band: Option<Band>,
    /// Without one, the filter's output side is read in place.
    pub output_band: Option<Band>,
    pub lookaheads: Vec<Lookahead>,
    /// Whether a tile asks for the next one's sums, which the boxes push out of the cache.
    pub prefetches_sums: bool,
    pub cycles: f64,
}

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
}

/// A tensor's pixels as boxes, each a batch of a sweep.
#[derive(Clone, Debug)]
pub struct Pixels {
    /// Pointwise.
    pub walks: [Walk; AXES],
    pub block: [i64; AXES],
    pub sweep: Sweep,
}

/// A bias gradient that takes its own pass over `diff_dst`.
#[derive(Clone, Debug)]
pub struct BiasPass {
    pub tensor: FilterSide,
    /// Whether that is the filter's output side.
    pub is_output: bool,
    pub pixels: Pixels,
    pub block_channels: i64,
    pub cycles: f64,
}

impl Pixels {
    /// With boxes of about `volume` whose rows are a multiple of `unit`, and at most this many partitions.
    fn new(walks: [Walk; AXES], volume: i64, unit: i64, partitions: i64) -> Pixels {
        let extents = walks.map(|walk| walk.outputs);
        let block = fill_box(extents, volume.min(LONGEST_SUM), unit);
        let planned = (0..AXES).map(|axis| ceil_div(extents[axis], block[axis])).product();
        let boxes = (0..AXES).map(|axis| walks[axis].blocks(block[axis])).product();
        let partitions = partitions.min(extents.iter().product::<i64>() / PARTITION_TERMS);
        Pixels { walks, block, sweep: Sweep::new(planned, boxes, partitions) }
    }

    pub fn volume(&self) -> i64 {
        self.block.iter().product()
    }

    pub fn boxes(&self) -> [Int; AXES] {
        std::array::from_fn(|axis| self.walks[axis].blocks(self.block[axis]))
    }

    /// A band that holds one box.
    pub fn band(&self, channels: i64) -> Band {
        Band::new(&self.walks, self.block, [1; AXES], channels)
    }
}

impl BiasPass {
    pub fn new(problem: &Problem, filter: &Filter, target: &Target) -> BiasPass {
        let over_inputs = |walk: Walk| Walk { outputs: walk.inputs, ..walk }.over_outputs();
        let (tensor, walks) = match problem.op {
            Op::Conv => (filter.output, filter.walks.map(|walk| walk.over_outputs())),
            Op::Deconv => (filter.input, filter.walks.map(over_inputs)),
        };
        let block_channels = tensor.channels.min(MOST_CHANNELS);
        let volume = (target.core.l1_bytes / 8 / block_channels).max(16);
        let pixels = Pixels::new(
            walks,
            volume,
            1,
            ceil_div(WANTED_TASKS, ceil_div(tensor.channels, block_channels)),
        );
        let vectors = walks.iter().map(|walk| walk.outputs).product::<i64>()
            * ceil_div(tensor.channels, target.lanes());
        BiasPass {
            tensor,
            is_output: problem.op == Op::Conv,
            pixels,
            block_channels,
            cycles: target.core.copies.bias * vectors as f64,
        }
    }
}

impl GradientTile {
    /// The rows that tiles cover for a chunk of input channels.
    pub fn depth(&self, filter: &Filter, channels: &Channels, inputs: i64) -> i64 {
        channels.steps(inputs) * self.spanned_taps(filter)
    }

    /// Lane-wise tiles do too little with an input to pay for copying it, so they specialise the edges instead.
    fn reads_in_place(&self, filter: &Filter, channels: &Channels) -> bool {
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

impl Gradient {
    pub fn new(
        problem: &Problem,
        filter: Filter,
        target: &Target,
        blocking: &Blocking,
    ) -> Gradient {
        // Zeros in the padding of `diff_dst` would turn a NaN of `src` into one of a tap that it never meets.
        let may_pair = !filter.crops
            && filter.walks[ROW].outputs > 1
            && target.isa.fuses(Dot::Bf16Pair)
            && [filter.input.format, filter.output.format] == [Format::BF16; 2];
        let options =
            Channels::options(&filter, target, Dot::Float).into_iter().flat_map(|channels| {
                tiles(&filter, &channels, target, blocking, may_pair)
                    .into_iter()
                    .map(move |tile| (channels, tile))
            });
        let (channels, tile) =
            cheapest(options, |(channels, tile)| cycles(&filter, channels, tile, target));

        // The sums of a task take about half of the second-level cache.
        let area = target.core.l2_bytes / 8 / filter.taps();
        // Where partitions give too few tasks, smaller blocks do, as long as each copied input is used often enough.
        let partitions =
            (filter.volume(|walk| walk.outputs) as i64 / PARTITION_TERMS).clamp(1, WANTED_TASKS);
        let share =
            filter.inputs * filter.outputs * filter.groups / ceil_div(WANTED_TASKS, partitions);
        let area = area.min(share.max((FEWEST_USES / filter.taps()).pow(2))).max(FEWEST_SUMS);
        let side = area.isqrt().max(FEWEST_CHANNELS);
        let chunk_inputs = match channels.lanes {
            Lanes::Groups(_) => filter.inputs,
            _ if tile.spanned_axes > 0 => filter.inputs,
            _ => {
                let most = blocking
                    .row_block
                    .unwrap_or(side.max(area / filter.outputs).min(MOST_CHANNELS));
                (even_block(ceil_div(filter.inputs, 16), ceil_div(most.min(filter.inputs), 16))
                    * 16)
                    .min(filter.inputs)
            }
        };
        let block_outputs = blocking
            .channel_block
            .unwrap_or((area / chunk_inputs).clamp(FEWEST_CHANNELS, MOST_CHANNELS));
        let panels = Panels::new(
            &filter,
            channels,
            tile.vectors,
            target.lanes(),
            block_outputs,
            chunk_inputs,
        );
        let tasks = channels.sets * panels.blocks() * panels.chunks();
        let in_place =
            blocking.source != Some(TileSource::Band) && tile.reads_in_place(&filter, &channels);
        // Each row of taps reads the box again, so with few taps it had better stay in the first-level cache.
        let crowded = filter.walks[ROW].stride > 1 || crowds_cache(&filter);
        let volume = match in_place && tile.spanned_axes < 2 && filter.taps() <= 9 && crowded {
            true => CACHED_PIXELS,
            false => (target.core.l2_bytes / 20 / (panels.block_inputs() + panels.block_outputs()))
                .min(target.core.l1_bytes / PIXEL_L1_BYTES)
                .max(FEWEST_PIXELS),
        };
        let volume = blocking.reduction_block.unwrap_or(volume);
        // A copied row is cut so that the unrolled loop leaves no rest.
        let (volume, unit) = match in_place {
            true => (volume.max(filter.walks[ROW].outputs), 1),
            false if filter.walks[ROW].outputs > volume => (volume, tile.unroll.min(4)),
            false => (volume, 1),
        };
        let affordable = if filter.taps() >= LONG_FILTER_TAPS {
            LONG_FILTER_SCRATCH / 4 / panels.elements()
        } else {
            WANTED_TASKS
        };
        let pixels = Pixels::new(
            filter.walks.map(|walk| walk.over_outputs()),
            volume,
            unit * tile.dot.channels(),
            ceil_div(WANTED_TASKS, tasks).min(affordable),
        );
        let taps = filter.walks.map(|walk| walk.taps);
        let mut band = Band::new(&filter.walks, pixels.block, taps, panels.block_inputs());
        if tile.spanned_axes > 0 && filter.inputs > 1 {
            // Rows run on from one pixel's channels into the next pixel's.
            band.spans[ROW] = Span::unbroken(&filter.walks[ROW], pixels.block[ROW], taps[ROW]);
            band.pitch = filter.inputs;
        }
        // A single tap uses each input too seldom to pay for a copy, unless every pixel has a page of its own.
        let broadcasts_in_place = blocking.source != Some(TileSource::Band)
            && channels.lanes == Lanes::Outputs
            && filter.input.is_plain()
            && filter.input.channels <= MOST_BROADCAST_CHANNELS
            && filter.walks.iter().all(Walk::is_pointwise);
        let band = (!in_place && !broadcasts_in_place).then_some(band);
        // A copy pays only if many tiles read it.
        let reread = chunk_inputs * filter.taps() >= REREAD_ROWS;
        let most_uncopied = target.core.copies.most_uncopied;
        let wanted =
            blocking.source.map_or(!reread || filter.output.channels <= most_uncopied, |source| {
                source == TileSource::InPlace
            });
        let output_band = (!wanted || !is_readable(&filter.output, &filter, &channels))
            .then(|| pixels.band(panels.block_outputs()));
        let cycles = cycles(&filter, &channels, &tile, target);
        let mut lookaheads = Lookahead::both(&filter, target);
        if problem.bias && problem.op == Op::Conv && in_place && tile.spanned_axes == 2 {
            // Adding up the bias gradient fetches the box in the order of memory, as fast as it can come.
            lookaheads.retain(|ahead| !ahead.is_output);
        }
        let prefetches_sums =
            channels.lanes == Lanes::Outputs && panels.steps().chunk * 4 > target.core.l1_bytes;
        Gradient {
            filter,
            panels,
            tile,
            pixels,
            band,
            output_band,
            lookaheads,
            prefetches_sums,
            cycles,
        }
    }

    pub fn tasks(&self) -> [i64; 4] {
        [
            self.pixels.sweep.partitions,
            self.panels.channels.sets,
            self.panels.blocks(),
            self.panels.chunks(),
        ]
    }
}

/// Whether tiles can take a tensor's elements as they are.
fn is_readable(tensor: &FilterSide, filter: &Filter, channels: &Channels) -> bool {
    tensor.strides.is_channels_last()
        && (tensor.format == Format::F32 || channels.is_depthwise(filter))
}

/// Whether the input's pixels lie so that they share an eighth of the cache's sets or fewer.
fn crowds_cache(filter: &Filter) -> bool {
    filter.input.channels % 128 == 0
}

/// The multiple of `held` pixels, up to 12, that covers a row in the fewest turns and single steps.
fn row_unroll(walk: &Walk, held: i64) -> i64 {
    let Range { start, end } = walk.interior(&walk.phase(&0.into()));
    let options = (held..=12).step_by(held as usize);
    cheapest(options, |unroll| ((end - start) / unroll + 2 * ((end - start) % unroll)) as f64)
}

fn tiles(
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
    let dot = if may_pair && channels.lanes == Lanes::Outputs { Dot::Bf16Pair } else { Dot::Float };
    let spare = 1 + registers.temporaries + i64::from(channels.spreads(filter));
    let single =
        GradientTile { dot, rows: 1, vectors: 1, spanned_axes: 0, held_pixels: 1, unroll: 1 };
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
    if options.is_empty() { vec![single] } else { options }
}

fn cycles(filter: &Filter, channels: &Channels, tile: &GradientTile, target: &Target) -> f64 {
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
    let per_pixel = grid_cycles(depth, whole_pieces(channels.vectors(), tile.vectors), step);
    let copy = if tile.reads_in_place(filter, channels) {
        0.0
    } else {
        target.core.copies.gradient * filter.input.channels as f64 / target.lanes() as f64
    };
    filter.volume(|walk| walk.outputs)
        * ((taps * channels.sets) as f64 * per_pixel / tile.dot.channels() as f64 + copy)
}
