//! Chooses the transforms, the schedule, the batches and the register tile.

use super::plan::{Cycles, StripSize, Winograd};
use crate::backend::Dot;
use crate::int::{ceil_div, round_up};
use crate::plan::ahead::Lookahead;
use crate::plan::cuts::{MOST_IDLE, cheapest, even_block, even_pieces, idle_share, whole_pieces};
use crate::plan::filter::{AXES, Filter, ROW};
use crate::plan::grid::{TileSize, grid_cycles, sizes};
use crate::plan::lanes::Channels;
use crate::plan::panels::Panels;
use crate::plan::sweep::LONG_FILTER_SCRATCH;
use crate::plan::target::{StepCounts, Target};
use crate::plan::tiling::{AxisTiling, amplification, is_accurate, tilings};
use crate::problem::{Blocking, WinogradSchedule};

/// The most batches that a staged gradient adds one after another.
const MAX_STAGED_BATCHES: i64 = 512;
/// The most pieces of a filter that does not count as long.
const FEW_PIECES: i64 = 4;
/// The fewest input channels for which a piece is multiplied on its own.
const SEGMENT_INPUTS: i64 = 64;
/// The most that a spec's blocking can make the spectra of a batch take.
const MAX_BATCH_BYTES: i64 = 32 << 20;
/// The fewest tiles of a batch, of a staged one, and the most that the planner or a spec can ask for.
const FEWEST_TILES: i64 = 12;
const FEWEST_STAGED_TILES: i64 = 64;
const MOST_CACHED_TILES: i64 = 192;
const MOST_BATCH_TILES: i64 = 4096;
/// The output channels of a block, unless the spec says otherwise.
const BLOCK_OUTPUTS: i64 = 256;
/// The most channels that are transformed together.
const STRIP_CHANNELS: i64 = 32;
const GRADIENT_STRIP_CHANNELS: i64 = 128;
/// The threads that a plan tries to balance on.
const MOST_THREADS: i64 = 64;

impl Winograd {
    /// The cheapest plan within the error bound, if the filter has an axis to transform.
    pub fn best(
        filter: &Filter,
        target: &Target,
        blocking: &Blocking,
        gradient: bool,
    ) -> Option<Winograd> {
        let mut options = tilings(filter, blocking.winograd_tile);
        if options.is_empty() || gradient && !filter.has_cores() {
            return None;
        }
        options.retain(|axes| is_accurate(filter, axes, gradient));
        if blocking.winograd_tile.is_some() {
            let area = |axes: &[AxisTiling; AXES]| {
                axes[ROW - 1].transform.outputs * axes[ROW].transform.outputs
            };
            let largest = options.iter().map(area).max()?;
            options.retain(|axes| area(axes) == largest);
        }
        let mut plans: Vec<_> = options
            .into_iter()
            .map(|axes| Winograd::new(filter, axes, target, blocking, gradient))
            .collect();
        if plans.iter().any(|plan| plan.is_frugal(target)) {
            plans.retain(|plan| plan.is_frugal(target));
        }
        (!plans.is_empty()).then(|| cheapest(plans, |plan| plan.cycles.total()))
    }

    fn new(
        filter: &Filter,
        axes: [AxisTiling; AXES],
        target: &Target,
        blocking: &Blocking,
        gradient: bool,
    ) -> Winograd {
        let dot = if filter.input.format.is_integer() { Dot::IntegerPair } else { Dot::Float };
        let channels = Channels::by_outputs(filter, target.lanes(), dot);
        let panels = |vectors, outputs| {
            Panels::new(filter, channels, vectors, target.lanes(), outputs, filter.inputs)
        };
        let mut plan = Winograd {
            filter: filter.clone(),
            axes,
            gradient,
            schedule: WinogradSchedule::Fused,
            batch_cells: 1,
            strip: StripSize { cells: 1, channels: 1 },
            rows: 1,
            unroll: 1,
            panels: panels(1, 1),
            segment: 1,
            chunk_depth: 1,
            lookaheads: Lookahead::both(filter, target),
            cycles: Cycles::default(),
        };
        let (depth, points, cell_tiles) = (plan.depth(), plan.points(), plan.cell_tiles());

        let by_piece = plan.busy_share() < 1.0 && plan.input_words() >= SEGMENT_INPUTS;
        plan.segment = if by_piece { plan.input_words() } else { depth };
        let weight_bytes = points as f64 * depth as f64 * filter.outputs as f64 * 4.0;
        let wanted = plan.wanted_tiles(target, weight_bytes);

        // A fused gradient needs a copy of its sums for each task, so it has few.
        let one_copy =
            gradient && (plan.sheets() <= 4 || weight_bytes > 2.0 * target.core.l2_bytes as f64);
        let asked = blocking.schedule.filter(|_| filter.striping.is_none());
        plan.schedule = asked.unwrap_or(match one_copy {
            true => WinogradSchedule::Staged,
            false => WinogradSchedule::Fused,
        });
        let staged = plan.schedule == WinogradSchedule::Staged;
        let wanted = match target.core.winograd.staged_gradient_tiles {
            Some(tiles) if staged && gradient => tiles,
            _ if staged => wanted.max(FEWEST_STAGED_TILES),
            _ => wanted,
        };
        let wanted =
            if gradient { blocking.reduction_block } else { blocking.row_block }.unwrap_or(wanted);
        let longest_sum = plan.longest_sum();
        let tile_bytes = points * (depth + filter.outputs) * 4;
        let wanted = wanted
            .min(if gradient { longest_sum } else { MOST_BATCH_TILES })
            .min(MAX_BATCH_BYTES / tile_bytes);
        let mut batch_cells = even_block(plan.cells(), wanted / cell_tiles);
        let is_free = blocking.row_block.is_none() && filter.striping.is_none() && !staged;
        if filter.weights.model_bytes > 0 && is_free {
            // The size of a batch matters little to one thread, and their number much to many.
            let idle = |cells: &i64| idle_share(ceil_div(plan.cells(), *cells) * plan.sheets());
            let near = (ceil_div(2 * batch_cells, 3)..=batch_cells).rev();
            let even =
                near.map(|cells| even_block(plan.cells(), cells)).find(|it| idle(it) <= MOST_IDLE);
            batch_cells = even.unwrap_or(batch_cells);
        }
        let batch_tiles = batch_cells * cell_tiles;

        let product_rows = if gradient { depth } else { batch_tiles };
        let tile_cycles = |rows: i64, vectors: i64| {
            let (sums, shuffles) = (rows * vectors, rows * target.isa.broadcast_shuffles);
            let (weights, inputs) = target.block_loads(rows, vectors);
            let step = target.step_cycles(StepCounts {
                sums,
                products: sums,
                weights,
                inputs,
                miss_cycles: if gradient { target.core.misses.new_line } else { 0.0 },
                shuffles,
            });
            step * if gradient { batch_tiles } else { depth } as f64
                + target.tile_cycles(sums, false)
        };
        let point_cycles = |&TileSize { rows, vectors }: &TileSize| {
            grid_cycles(
                even_pieces(product_rows, rows),
                whole_pieces(channels.vectors(), vectors),
                tile_cycles,
            )
        };
        let work = TileSize { rows: product_rows, vectors: channels.vectors() };
        let size = cheapest(sizes(target.registers(dot), blocking, work), point_cycles);
        let TileSize { rows, vectors } = size;
        plan.rows = rows;
        plan.batch_cells = batch_cells;
        plan.unroll = blocking
            .unroll
            .unwrap_or(target.core.step.unrolled_products / (rows * vectors))
            .clamp(1, 16);
        plan.panels = panels(vectors, blocking.channel_block.unwrap_or(BLOCK_OUTPUTS))
            .of_matrix(depth * dot.channels());
        let chunk_depth =
            blocking.reduction_block.filter(|_| !gradient).unwrap_or(longest_sum).min(longest_sum);
        plan.chunk_depth = even_block(plan.segment, chunk_depth.max(depth.isqrt()));
        plan.strip = plan.strip(target);
        if gradient && plan.batch_count().known().is_none_or(|count| count > MAX_STAGED_BATCHES) {
            plan.schedule = WinogradSchedule::Fused;
        }
        plan.cycles = plan.estimate(target, point_cycles(&size) / batch_tiles as f64, weight_bytes);
        plan
    }

    /// A staged twin of a fused plan, with the threads from which it balances better. It reads the
    /// same packed weights and adds in the same order, so it gives the same bits.
    pub fn widened(&self, target: &Target) -> Option<(usize, Winograd)> {
        let tasks = self.batches() * self.sheets();
        if self.gradient
            || self.filter.striping.is_some()
            || self.schedule == WinogradSchedule::Staged
            || tasks
                >= (self.points() * self.panels.blocks() * self.block_parts()).min(MOST_THREADS)
            || self.sheets() > 16
        {
            return None;
        }
        let tile_bytes = self.points() * (self.depth() + self.filter.outputs) * 4;
        let is_long = self.pieces() > FEW_PIECES;
        let bytes = if is_long { LONG_FILTER_SCRATCH / 2 } else { target.core.l3_bytes / 4 };
        let cells = (bytes / tile_bytes).min(2 * MOST_THREADS) / self.cell_tiles();
        let batch_cells = even_block(self.cells(), cells.max(self.batch_cells));
        let wide = Winograd { schedule: WinogradSchedule::Staged, batch_cells, ..self.clone() };
        wide.is_frugal(target).then_some(((tasks * 2 / 3).max(tasks.min(2)) as usize + 1, wide))
    }

    /// The tasks that share the panels of one block and point, when products are a stage.
    pub fn block_parts(&self) -> i64 {
        let tasks = self.points() * self.panels.blocks();
        ceil_div(2 * MOST_THREADS, tasks).min(self.panels.per_block)
    }

    /// A batch should stay in the second-level cache, but must be large enough to pay for
    /// streaming the transformed weights past it.
    fn wanted_tiles(&self, target: &Target, weight_bytes: f64) -> i64 {
        let tile_bytes =
            self.points() * (self.depth() + self.filter.outputs.min(BLOCK_OUTPUTS / 2)) * 4;
        let least = match weight_bytes * self.sheets() as f64 {
            bytes if bytes > target.core.l3_bytes as f64 => 6 * target.lanes(),
            bytes if bytes > target.core.l2_bytes as f64 / 3.0 => 9 * target.lanes() / 4,
            _ => FEWEST_TILES,
        };
        // A strip is one task, and shares the cache with the lines of its chain.
        let (room, share) = match self.filter.striping {
            Some(_) => (target.core.l2_bytes / 6, i64::MAX),
            None => {
                let tiles = self.cells() * self.cell_tiles() * self.sheets();
                (target.core.l2_bytes / 2, tiles / (2 * MOST_THREADS))
            }
        };
        (room / tile_bytes)
            .min(MOST_CACHED_TILES)
            .min(share)
            .max(least * if self.gradient { 2 } else { 1 })
    }

    fn strip(&self, target: &Target) -> StripSize {
        let band = self.input_band(1);
        let channel_bytes = band.words() * self.dot().channels() / band.pitch * 4;
        // A gradient's tasks have few cells, and make up for it with channels.
        let (most, room) =
            match self.gradient && channel_bytes * STRIP_CHANNELS <= target.core.l1_bytes {
                true => (GRADIENT_STRIP_CHANNELS, 2 * target.core.l1_bytes),
                false => (STRIP_CHANNELS, target.core.l1_bytes),
            };
        let channels =
            round_up(self.input_words().max(self.filter.outputs), target.lanes()).min(most);
        let cells = self.axes[ROW].cells.min(self.batch_cells);
        StripSize { cells: even_block(cells, room / (channel_bytes * channels)), channels }
    }

    /// Whether its scratch is in proportion. Each piece of a long filter has a spectrum of its own.
    pub fn is_frugal(&self, target: &Target) -> bool {
        let spectra = [self.depth(), self.filter.outputs]
            .map(|channels| self.spectrum(channels, target.lanes()).elements);
        let sums = if self.gradient {
            self.sweep().copies() * self.sheets() * self.sheet_weights()
        } else {
            0
        };
        self.pieces() <= FEW_PIECES || (spectra[0] + spectra[1] + sums) * 4 <= LONG_FILTER_SCRATCH
    }

    /// The longest chain of additions, whose error the inverse transform amplifies.
    fn longest_sum(&self) -> i64 {
        if !self.is_exact() && amplification(&self.axes, self.gradient) > 12.0 { 128 } else { 256 }
    }
}
