//! How large a direct kernel's tasks are, and what each fetches for the next.

use super::plan::Direct;
use crate::int::ceil_div;
use crate::plan::ahead::Lookahead;
use crate::plan::cuts::{MOST_IDLE, MOST_TASKS, TASK_NANOSECONDS, fill_box, idle_share};
use crate::plan::filter::{AXES, Filter};
use crate::plan::lanes::{FEWEST_PREFETCHING_INPUTS, Lanes};
use crate::plan::panels::Panels;
use crate::plan::target::Target;
use crate::problem::{Blocking, LoopOrder};

/// The threads of a model stay together, and so shorter tasks repay them.
const MODEL_TASK_NANOSECONDS: f64 = 1500.0;
/// The pixels that pay for a task's reading its weights.
const FEWEST_PIXELS: i64 = 48;
/// With more boxes than this, the first one's wait for a model's cold weights hardly counts.
const FEW_BOXES: i64 = 8;

impl Direct {
    /// Sizes a task so that its inputs and sums stay in the second-level cache.
    pub(super) fn size_tasks(&mut self, target: &Target, blocking: &Blocking) {
        let outputs = self.filter.walks.map(|walk| walk.phase_outputs());
        let filter = &self.filter;
        let strides = filter.volume(|walk| walk.input_step().min(walk.phase_taps()));
        let input_bytes = self.panels.block_inputs() * self.panels.channels.dot.input().bytes();
        let pixel_bytes = input_bytes as f64 * strides + 4.0 * self.panels.block_outputs() as f64;
        let fitting = (target.core.l2_bytes as f64 / 4.0 / pixel_bytes) as i64;
        let pixels = blocking.row_block.unwrap_or(fitting.min(1024)).min(32 * (fitting + 1));
        let fewest = match self.panels.channels.lanes {
            _ if self.panels.channels.reuses_lines(filter) => self.reused_pixels(),
            Lanes::Groups(_) => 1,
            _ => FEWEST_PIXELS,
        };
        let pixels = pixels.max(blocking.row_block.unwrap_or(fewest).min(fewest));
        self.channels_outer =
            (filter.taps() * filter.outputs) as f64 > filter.volume(|walk| walk.inputs);
        self.block = fill_box(outputs, pixels, self.tile.rows);
    }

    /// Rows of outputs enough to read most inputs only once, or all of a small image.
    fn reused_pixels(&self) -> i64 {
        let [.., above, row] = &self.filter.walks;
        let rows = 2 * (above.phase_taps() - 1) * above.tap_step() / above.input_step();
        let image = above.phase_outputs() * row.phase_outputs();
        if image <= 256 { image } else { rows.saturating_mul(row.phase_outputs()).clamp(1, 1024) }
    }

    /// Halves tasks, along the side that costs less to read again, until many threads can share them evenly.
    pub(super) fn split_tasks(&mut self, target: &Target, blocking: &Blocking, banded: bool) {
        let is_in_model = self.filter.weights.model_bytes > 0;
        let time = if is_in_model { MODEL_TASK_NANOSECONDS } else { TASK_NANOSECONDS };
        let wanted = (target.core.nanoseconds(self.cycles) / time).min(MOST_TASKS) as i64;
        let outputs = self.filter.walks.map(|walk| walk.phase_outputs());
        let by_pixels = self.panels.channels.writes_whole_pixels(&self.filter, target);
        let reuses = self.panels.channels.reuses_lines(&self.filter);
        // Each task fills its own band.
        let channel_cost = if banded || by_pixels && !reuses { 8 } else { 1 };
        // A thin filter's weights stay in cache from task to task.
        let is_thin = by_pixels && self.panels.channels.lanes == Lanes::Outputs;
        let fewest = if is_thin {
            self.tile.rows
        } else if reuses {
            self.reused_pixels()
        } else {
            FEWEST_PIXELS
        };
        while self.tasks() < wanted {
            let (pixels, channels) =
                (self.block.iter().product::<i64>(), self.panels.block_outputs());
            let block = fill_box(outputs, ceil_div(pixels, 2), self.tile.rows);
            let narrower = Panels::new(
                &self.filter,
                self.panels.channels,
                self.tile.vectors,
                target.lanes(),
                ceil_div(channels, 2),
                self.panels.chunk_inputs,
            );
            let fewer_pixels =
                blocking.row_block.is_none() && block != self.block && pixels >= 2 * fewest;
            let fewer_channels = blocking.channel_block.is_none()
                && narrower.per_block < self.panels.per_block
                && (channels >= 32 * channel_cost || is_in_model && channel_cost == 1);
            match (fewer_pixels, fewer_channels) {
                (true, true) if is_thin || reuses || pixels * channel_cost > 2 * channels => {
                    self.block = block
                }
                (_, true) => self.panels = narrower,
                (true, false) => self.block = block,
                (false, false) => break,
            }
        }
        if is_in_model && blocking.row_block.is_none() && (!banded || self.filter.taps() == 1) {
            self.even_out(2 * wanted);
        }
    }

    /// Takes fewer pixels in a task, down to a tile's, until many threads get equal shares of up to `most`.
    fn even_out(&mut self, most: i64) {
        let outputs = self.filter.walks.map(|walk| walk.phase_outputs());
        let (mut pixels, mut best) =
            (self.block.iter().product::<i64>(), (f64::INFINITY, self.block));
        while self.tasks() <= most {
            let idle = idle_share(self.tasks());
            best = if idle < best.0 { (idle, self.block) } else { best };
            if idle <= MOST_IDLE || pixels <= self.tile.rows {
                break;
            }
            pixels = (pixels * 3 / 4).max(self.tile.rows);
            self.block = fill_box(outputs, pixels, self.tile.rows);
        }
        self.block = best.1;
    }

    /// Whether tiles should prefetch the next panel. A phase reads only a fraction of each.
    pub(super) fn has_cold_panels(&self, target: &Target) -> bool {
        self.filter.volume(|walk| walk.phases()) == 1.0
            && self.order == LoopOrder::RowsInner
            && (self.panels.elements() * 8 > target.core.l2_bytes
                || self.filter.weights.model_bytes > target.core.l2_bytes
                    && self.filter.striping.is_none()
                    && self.panels.channels.lanes == Lanes::Outputs
                    && self.boxes().iter().product::<i64>() <= FEW_BOXES)
    }

    pub(super) fn choose_prefetches(&mut self, target: &Target) {
        // A phase writes a fraction of each row.
        let whole = self.filter.volume(|walk| walk.phases()) == 1.0;
        self.prefetches_weights = self.has_cold_panels(target);
        let Filter { output, inputs, weights, .. } = self.filter;
        if whole && self.panels.elements() > 0 && !self.splits() {
            let own = 4.0 * self.panels.elements() as f64;
            let spare = self.cycles * target.core.bandwidth.memory - own;
            let panels = (self.panels.elements() / self.panels.steps().panel) as f64;
            let shares = panels * self.filter.volume(|walk| walk.outputs);
            self.later_bytes = (spare.clamp(0.0, weights.later_bytes as f64) / shares) as i64;
        }
        let output_bytes = self.filter.tensor_bytes(true);
        self.prefetches_outputs =
            matches!(self.panels.channels.lanes, Lanes::Outputs | Lanes::OutputPairs)
                && !self.staged_output
                && !output.is_cached
                && output.strides.is_channels_last()
                && inputs >= FEWEST_PREFETCHING_INPUTS
                && output_bytes > target.core.l2_bytes as f64 / 2.0;
        if self.panels.channels.sets == 1 && self.boxes() != [1; AXES] {
            let whole_pixels = whole && (!self.channels_outer || self.panels.blocks() == 1);
            self.lookaheads = Lookahead::both(&self.filter, target);
            self.lookaheads.retain(|ahead| whole_pixels || !ahead.is_output);
            self.lookaheads.extend(Lookahead::of_planes(&self.filter, target));
        }
    }

    fn tasks(&self) -> i64 {
        let phases: i64 = self.filter.walks.iter().map(|walk| walk.phases()).product();
        self.panels.channels.sets
            * self.panels.blocks()
            * self.boxes().iter().product::<i64>()
            * phases
    }
}
