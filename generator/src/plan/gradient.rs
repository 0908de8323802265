//! Plans the direct weight gradient, and the bias gradient.
//!
//! A task adds up one block of weights, for one chunk of input channels, over one partition of the
//! pixels. Its sums lie in shared scratch in the order of packed weights. A second stage adds the
//! partitions and unpacks them.

use std::ops::Range;

use super::ahead::Stream;
use super::arithmetic::{Dot, Element};
use super::band::{Band, Span};
use super::filter::{AXES, Filter, ROW, Tensor};
use super::lanes::{Channels, Lanes};
use super::panels::Panels;
use super::sweep::{LONG_FILTER_SCRATCH, PARTITION_TERMS, Sweep, WANTED_TASKS};
use super::target::{LONGEST_SUM, Step, Target};
use super::tile::{even_pieces, grid_cycles, shapes, whole_pieces};
use super::walk::Walk;
use super::{cheapest, even_block, fill_box};
use crate::int::{Int, ceil_div};
use crate::problem::{Blocking, Op, Problem, TileSource};

/// The taps from which a filter counts as long.
const LONG_FILTER_TAPS: i64 = 65;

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
    pub streams: Vec<Stream>,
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
    pub tensor: Tensor,
    pub pixels: Pixels,
    pub block_channels: i64,
    pub cycles: f64,
}

impl Pixels {
    /// With boxes of about `volume` whose rows are a multiple of `unit`, and at most this many partitions.
    fn new(walks: [Walk; AXES], (volume, unit): (i64, i64), partitions: i64) -> Pixels {
        let extents = walks.map(|walk| walk.outputs);
        let block = fill_box(extents, volume.min(LONGEST_SUM), unit);
        let planned = (0..AXES).map(|axis| ceil_div(extents[axis], block[axis])).product();
        let boxes = (0..AXES).map(|axis| walks[axis].blocks(block[axis])).product();
        let partitions = partitions.min(extents.iter().product::<i64>() / PARTITION_TERMS);
        Pixels { walks, block, sweep: Sweep::new((planned, boxes), partitions) }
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
        let block_channels = tensor.channels.min(256);
        let volume = (target.l1_bytes / 8 / block_channels).max(16);
        let pixels = Pixels::new(
            walks,
            (volume, 1),
            ceil_div(WANTED_TASKS, ceil_div(tensor.channels, block_channels)),
        );
        let vectors = walks.iter().map(|walk| walk.outputs).product::<i64>()
            * ceil_div(tensor.channels, target.lanes());
        BiasPass { tensor, pixels, block_channels, cycles: 2.0 * vectors as f64 }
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
        let may_pad = !filter.crops;
        let may_pair = may_pad
            && filter.walks[ROW].outputs > 1
            && target.has_bf16()
            && [filter.input.element, filter.output.element] == [Element::Bf16; 2];
        let options =
            Channels::options(&filter, target, Dot::Float).into_iter().flat_map(|channels| {
                tiles(&filter, &channels, target, blocking, (may_pad, may_pair))
                    .into_iter()
                    .map(move |tile| (channels, tile))
            });
        let (channels, tile) =
            cheapest(options, |(channels, tile)| cycles(&filter, channels, tile, target));

        // The sums of a task take about half of the second-level cache.
        let area = target.l2_bytes / 8 / filter.taps();
        // Where partitions give too few tasks, smaller blocks do, as long as each copied input is used often enough.
        let partitions =
            (filter.volume(|walk| walk.outputs) as i64 / PARTITION_TERMS).clamp(1, WANTED_TASKS);
        let share =
            filter.inputs * filter.outputs * filter.groups / ceil_div(WANTED_TASKS, partitions);
        let area = area.min(share.max((256 / filter.taps()).pow(2))).max(256);
        let side = area.isqrt().max(16);
        let chunk_inputs = match channels.lanes {
            Lanes::Groups(_) => filter.inputs,
            _ if tile.spanned_axes > 0 => filter.inputs,
            _ => {
                let most = blocking.row_block.unwrap_or(side.max(area / filter.outputs).min(256));
                (even_block(ceil_div(filter.inputs, 16), ceil_div(most.min(filter.inputs), 16))
                    * 16)
                    .min(filter.inputs)
            }
        };
        let block_outputs = blocking.channel_block.unwrap_or((area / chunk_inputs).clamp(16, 256));
        let panels = Panels::new(
            &filter,
            channels,
            (tile.vectors, target.lanes()),
            block_outputs,
            chunk_inputs,
        );
        let tasks = channels.sets * panels.blocks() * panels.chunks();
        let in_place =
            blocking.source != Some(TileSource::Band) && tile.reads_in_place(&filter, &channels);
        // Each row of taps reads the box again, so with few taps it had better stay in the first-level cache.
        let crowded = filter.walks[ROW].stride > 1 || crowds_cache(&filter);
        let volume = match in_place && tile.spanned_axes < 2 && filter.taps() <= 9 && crowded {
            true => 32,
            false => (target.l2_bytes / 20 / (panels.block_inputs() + panels.block_outputs()))
                .min(target.l1_bytes / 160)
                .max(64),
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
            (volume, unit * tile.dot.channels()),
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
            && filter.input.channels <= 512
            && filter.walks.iter().all(Walk::is_pointwise);
        let band = (!in_place && !broadcasts_in_place).then_some(band);
        // A copy pays only if many tiles read it.
        let reread = chunk_inputs * filter.taps() > 128;
        let most_uncopied = if target.lanes() == 16 { 256 } else { 96 };
        let wanted =
            blocking.source.map_or(!reread || filter.output.channels <= most_uncopied, |source| {
                source == TileSource::InPlace
            });
        let output_band = (!wanted || !is_readable(&filter.output, &filter, &channels))
            .then(|| pixels.band(panels.block_outputs()));
        let cycles = cycles(&filter, &channels, &tile, target);
        let mut streams = Stream::both(&filter, target);
        if problem.bias && problem.op == Op::Conv && in_place && tile.spanned_axes == 2 {
            // Adding up the bias gradient fetches the box in the order of memory, as fast as it can come.
            streams.retain(|stream| !stream.is_output);
        }
        Gradient { filter, panels, tile, pixels, band, output_band, streams, cycles }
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
fn is_readable(tensor: &Tensor, filter: &Filter, channels: &Channels) -> bool {
    tensor.strides.is_channels_last()
        && (tensor.element == Element::F32 || channels.is_depthwise(filter))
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
    (may_pad, may_pair): (bool, bool),
) -> Vec<GradientTile> {
    let (walk, registers) = (&filter.walks[ROW], target.registers);
    let thin = channels.lanes == Lanes::Outputs
        && filter.inputs <= 32
        && walk.dilation == 1
        && walk.stride <= walk.taps;
    let most_axes = match may_pad && walk.taps > 1 {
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
        let shapes = shapes(target, blocking, depth, channels.vectors()).into_iter();
        for (rows, vectors) in shapes.filter(|shape| spanned_axes < 2 || shape.0 == depth) {
            let room = (registers.count - spare) / vectors - rows;
            for held_pixels in [1, 2, 4]
                .into_iter()
                .filter(|&held| held <= room && (held == 1 || spanned_axes > 0))
            {
                let most = if channels.spreads(filter) {
                    4
                } else {
                    Blocking::MAX_UNROLL.min(400 / (rows * vectors))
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
        let splits_line = channels.input_width == target.lanes() && bytes > 64 && bytes % 64 != 0;
        let fetches = if splits_line && !crowds_cache(filter) { 2.0 } else { 1.0 };
        target.step_cycles(Step {
            sums,
            products: sums * held,
            weights: vectors * held,
            inputs,
            miss_cycles: channels.miss_share(filter, vectors)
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
        4.0 * filter.input.channels as f64 / target.lanes() as f64
    };
    filter.volume(|walk| walk.outputs)
        * ((taps * channels.sets) as f64 * per_pixel / tile.dot.channels() as f64 + copy)
}
