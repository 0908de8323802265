//! The blocks of weights, the boxes of pixels, and which tensors are copied.

use super::pixels::{FEWEST_PIXELS, MOST_CHANNELS, Pixels};
use super::tile::{GradientTile, crowds_cache, cycles, is_readable, tiles};
use crate::backend::{Dot, Format};
use crate::int::ceil_div;
use crate::plan::ahead::Lookahead;
use crate::plan::band::{Band, Span};
use crate::plan::cuts::{cheapest, even_block};
use crate::plan::filter::{Filter, ROW};
use crate::plan::lanes::{Channels, Lanes};
use crate::plan::matrices;
use crate::plan::panels::Panels;
use crate::plan::sweep::{LONG_FILTER_SCRATCH, PARTITION_TERMS, WANTED_TASKS};
use crate::plan::target::Target;
use crate::plan::walk::Walk;
use crate::problem::{Blocking, Op, Problem, TileSource};

/// The taps from which a filter counts as long.
const LONG_FILTER_TAPS: i64 = 65;
/// The fewest channels of either side that a task takes.
const FEWEST_CHANNELS: i64 = 16;
/// The fewest sums of a task, and the fewest times that it uses each input that it copies.
const FEWEST_SUMS: i64 = 256;
const FEWEST_USES: i64 = 256;
/// The pixels of a box that stays in the first-level cache.
const CACHED_PIXELS: i64 = 32;
/// The bytes of the first-level cache that each pixel of a box needs.
const PIXEL_L1_BYTES: i64 = 160;
/// The rows of weights from which a copy of the gradient is read often enough to pay.
const REREAD_ROWS: i64 = 129;
/// The channels up to which pixels share pages.
const MOST_BROADCAST_CHANNELS: i64 = 512;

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
            && [filter.input.format, filter.output.format] == [Format::BF16; 2];
        let options =
            Channels::options(&filter, target, Dot::Float).into_iter().flat_map(|channels| {
                tiles(&filter, &channels, target, blocking, may_pair)
                    .into_iter()
                    .map(move |tile| (channels, tile))
            });
        let options =
            matrices::preferred(options.collect(), |it| it.1.is_in_matrices, target, blocking);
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
            false if filter.walks[ROW].outputs > volume => {
                (volume, if tile.is_in_matrices { tile.unroll } else { tile.unroll.min(4) })
            }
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
