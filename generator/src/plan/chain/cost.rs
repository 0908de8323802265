//! Estimates the cycles of a part, to compare ways of cutting a chain and sizes of strips.

use super::links::LinkPlan;
use super::strips;
use crate::plan::cuts::idle_share;
use crate::plan::method::Method;
use crate::plan::target::Target;

/// The threads whose waiting and repeated work count against a plan.
const THREADS: f64 = 1.5;
/// A model should also suit many threads. Their time without a strip counts for this much.
const IDLE_WEIGHT: f64 = 0.5;
/// The cycles to call a link for a strip, and those for which a thread waits between two stages.
const CALL_CYCLES: f64 = 400.0;
const STAGE_CYCLES: f64 = 3000.0;
/// The share of the second-level cache that a strip can fill before lines are lost.
const USABLE_CACHE: f64 = 0.6;
/// The pixels, or Winograd tiles, that the uneven end of a strip costs a link.
const RAGGED_ROWS: f64 = 1.5;
/// The multiply-adds of `portable` in a cycle.
const PORTABLE_PRODUCTS: f64 = 2.0;

impl LinkPlan {
    fn cycles(&self) -> f64 {
        let portable = || self.problem.flops() / 2.0 / PORTABLE_PRODUCTS;
        self.vectors.as_ref().map_or_else(portable, |plan| plan.cycles())
    }

    fn pixels(&self) -> f64 {
        let outputs = self.problem.axes.iter().map(|axis| axis.output as f64);
        self.problem.batch as f64 * outputs.product::<f64>()
    }

    /// Of its whole output.
    pub(super) fn output_bytes(&self) -> f64 {
        self.pixels() * self.pixel_bytes() as f64
    }

    /// Those that it reads for every strip.
    pub(super) fn weight_bytes(&self) -> f64 {
        4.0 * match self.method() {
            Some(Method::Direct(plan)) => plan.panels.elements() as f64,
            Some(Method::Winograd(plan, _)) => plan.sheets() as f64 * plan.sheet_weights() as f64,
            _ if self.problem.kind.pool().is_some() => 0.0,
            _ => self.problem.weights_shape().iter().product::<i64>() as f64,
        }
    }

    /// The outputs in a row of its register tile.
    fn row_pixels(&self) -> f64 {
        match self.method() {
            Some(Method::Winograd(plan, _)) => {
                plan.axes.iter().map(|axis| axis.transform.outputs as f64).product()
            }
            _ => 1.0,
        }
    }
}

/// The bytes that a thread goes through in one strip of a part.
fn footprint(part: &[LinkPlan]) -> f64 {
    let (input, strips) = (&part[0].problem.args()[0], strips::count(part) as f64);
    let stored = part.iter().filter(|link| !link.writes_lines()).map(LinkPlan::output_bytes);
    let ends = input.elements() as f64 * input.dtype.bytes() as f64 + stored.sum::<f64>();
    let kept = part.iter().map(|link| link.line_bytes() as f64 + link.weight_bytes());
    ends / strips + kept.sum::<f64>()
}

/// The cycles that a transfer of so many bytes loses when a cycle of `working_set` bytes keeps
/// them out of the second-level cache.
fn spill_cycles(target: &Target, bytes: f64, working_set: f64) -> f64 {
    let core = &target.core;
    let beyond = |capacity: f64| (2.0 * (1.0 - capacity / working_set)).clamp(0.0, 1.0);
    let from_l3 = beyond(USABLE_CACHE * core.l2_bytes as f64) / core.bandwidth.l3;
    let from_memory = beyond(core.l3_bytes as f64) / core.bandwidth.memory;
    bytes * (from_l3 + from_memory)
}

/// The cycles of a part, and of the cut after it if it `is_cut`.
pub fn cycles(part: &[LinkPlan], is_cut: bool, target: &Target) -> f64 {
    let work: f64 = part.iter().map(LinkPlan::cycles).sum();
    let last = &part[part.len() - 1];
    // A value that is written in any case is only read once more.
    let (value, passes) =
        (last.output_bytes(), if last.problem.embedding.is_stored { 1.0 } else { 2.0 });
    let cut = match is_cut {
        true => spill_cycles(target, passes * value, 2.0 * value) + THREADS * STAGE_CYCLES,
        false => 0.0,
    };
    if part.len() == 1 {
        return work + cut;
    }
    let (count, footprint) = (strips::count(part) as f64, footprint(part));
    let for_each_strip = part.iter().map(|link| {
        let ragged = link.cycles() / link.pixels() * link.row_pixels() * RAGGED_ROWS;
        // Tiles ask for their weights ahead, so most of that time is hidden.
        let weights = link.weight_bytes();
        let fetched = weights / target.core.bandwidth.l2 + spill_cycles(target, weights, footprint);
        let lines = if link.writes_lines() { 2.0 * link.output_bytes() / count } else { 0.0 };
        CALL_CYCLES
            + ragged
            + target.core.overlap * fetched
            + spill_cycles(target, lines, footprint)
    });
    let moved = 2.0 * strips::moved_bytes(part) / target.core.bandwidth.l2;
    let repeated = part.iter().zip(strips::repeated(part)).map(|(it, share)| it.cycles() * share);
    let for_each_thread = 0.5 * work / count + repeated.sum::<f64>();
    let is_in_model = part[0].problem.embedding.model_bytes > 0;
    let idle = if is_in_model { IDLE_WEIGHT * work * idle_share(count as i64) } else { 0.0 };
    work + cut + idle + count * (moved + for_each_strip.sum::<f64>()) + THREADS * for_each_thread
}
