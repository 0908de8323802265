//! Estimates the cycles of a plan.

use super::plan::{Cycles, Winograd};
use crate::int::ceil_div;
use crate::plan::target::Target;
use crate::plan::transform::Transform;

/// A vector of fewer lanes has less traffic in proportion.
const TRAFFIC_LANES: i64 = 8;

impl Winograd {
    pub(super) fn estimate(
        &self,
        target: &Target,
        product_cycles: f64,
        weight_bytes: f64,
    ) -> Cycles {
        let costs = &target.core.winograd;
        let (points, sheets) = (self.points() as f64, self.sheets() as f64);
        let tiles = self.cells() as f64 * self.cell_tiles() as f64 * sheets;
        let passes =
            self.axes.iter().filter(|axis| axis.transform != Transform::NONE).count() as f64;
        // A value at a point costs its share of the pixels, of each pass, and of the traffic of a vector.
        // That traffic is cheap for a transform along one axis of tensors that stay in cache.
        let bytes = 4.0
            * self.filter.volume(|walk| walk.outputs)
            * (self.filter.input.channels + self.filter.output.channels) as f64;
        let cached = passes == 1.0 && sheets == 1.0 && bytes <= target.core.l2_bytes as f64;
        let per_vector = points
            * (passes
                + (costs.value
                    + costs.traffic * target.lanes().min(TRAFFIC_LANES) as f64
                        / TRAFFIC_LANES as f64)
                    * if cached { costs.cached } else { 1.0 });
        let vectors = |channels: i64| ceil_div(channels, target.lanes()) as f64;
        let pieces = self.pieces() as f64;
        let large = (points / costs.strided_points).max(1.0);
        let strided =
            if self.product(|axis| axis.spacing) > 1 { costs.strided * large } else { 1.0 };
        let busy = if self.skips() { self.busy_share() } else { 1.0 };
        let products = tiles * points * product_cycles * busy * target.slowness(self.dot());
        // A shorter call than planned still reads all the weights.
        let spare = if self.cell_count().known().is_none() { 1.0 } else { 0.0 };
        let traffic = target.stream_cycles(weight_bytes * sheets)
            * busy
            * (self.batches() as f64 + spare)
            * if self.gradient { 2.0 } else { 1.0 }
            + target.cold_cycles(weight_bytes * sheets * busy, self.filter.weights.model_bytes);
        let inverse = weight_bytes * sheets / 4.0 / target.lanes() as f64
            * (costs.inverse + self.sweep().copies()) as f64;
        let transformed = tiles * if self.is_exact() { costs.exact } else { 1.0 };
        let cycles = [
            transformed
                * (per_vector * vectors(self.input_words()) * pieces * strided + costs.input_tile),
            target.overlapped(products, traffic),
            transformed * (per_vector * vectors(self.filter.outputs) + costs.output_tile),
            inverse + 2.0 * target.stream_cycles(weight_bytes * sheets),
        ];
        let share = costs.share * if self.gradient { costs.gradient_share } else { 1.0 };
        let [inputs, products, outputs, weights] = cycles.map(|part| part * share);
        let forward = Cycles { inputs, products, outputs, ..Cycles::default() };
        let audit = self.filter.border_pixels() * vectors(self.filter.input.channels) * costs.audit;
        let spread = self.filter.volume(|walk| walk.outputs)
            * vectors(self.filter.output.channels)
            * costs.audit;
        if self.gradient { Cycles { weights, audit, spread, ..forward } } else { forward }
    }
}
