//! What a body is planned for, and what its parts cost there. The planner never asks the machine.

use super::cores::{self, Core};
use crate::backend::{self, Dot, Facts, Registers};
use crate::int::{ceil_div, gcd};
use crate::problem::{Caches, CoreName, Isa};

/// The longest chain of f32 additions that keeps the contract's bound with a wide margin.
pub const LONGEST_SUM: i64 = 2400;
pub const LINE_BYTES: i64 = 64;
/// Addresses this far apart share a set of the first-level cache.
const WAY_BYTES: i64 = 4096;

#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// What instructions there are.
    pub isa: Facts,
    /// How fast they run.
    pub core: Core,
}

/// The vector instructions in one step of a reduction.
pub struct StepCounts {
    pub sums: i64,
    pub products: i64,
    pub weights: i64,
    pub inputs: i64,
    /// What each input load loses to the first-level cache; see [`Target::miss_cycles`].
    pub miss_cycles: f64,
    pub shuffles: i64,
}

impl Target {
    /// For any instruction set but `portable`.
    pub fn new(isa: Isa, core: Option<CoreName>) -> Target {
        let facts = backend::facts(isa).expect("a vector instruction set");
        Target { isa: *facts, core: cores::costs(core, facts) }
    }

    pub fn with_caches(self, Caches { l1, l2, l3 }: Caches) -> Target {
        let core = Core {
            l1_bytes: l1.unwrap_or(self.core.l1_bytes),
            l2_bytes: l2.unwrap_or(self.core.l2_bytes),
            l3_bytes: l3.unwrap_or(self.core.l3_bytes),
            ..self.core
        };
        Target { core, ..self }
    }

    /// The registers for tiles of this product, with the temporary that it may take.
    pub fn registers(&self, dot: Dot) -> Registers {
        let temporaries = self.isa.registers.temporaries.max(i64::from(!self.isa.fuses(dot)));
        Registers { temporaries, ..self.isa.registers }
    }

    /// How many times as long as [`Target::step_cycles`] says a product takes.
    pub fn slowness(&self, dot: Dot) -> f64 {
        if dot == Dot::IntegerPair { self.isa.pair_multiplies as f64 } else { 1.0 }
    }

    pub fn lanes(&self) -> i64 {
        self.isa.registers.lanes
    }

    /// The loads of weights and of inputs in one step of a block product. By lane, a load of inputs
    /// serves several steps, but the weights are loaded again for rows that find no register.
    pub fn block_loads(&self, rows: i64, vectors: i64) -> (i64, i64) {
        if !self.isa.multiplies_by_lane {
            return (vectors, rows);
        }
        let held = (self.isa.registers.count - rows * vectors).max(1);
        (vectors * ceil_div(rows, held), ceil_div(rows, self.lanes()))
    }

    pub fn step_cycles(&self, step: StepCounts) -> f64 {
        let (costs, products) = (&self.core.step, step.products as f64);
        let arithmetic = (products + step.shuffles as f64 * costs.shuffle) / costs.multiply_ports;
        let loads = (step.weights + step.inputs) as f64 / costs.load_ports;
        let chain = (costs.latency + costs.latency_slack) * products / step.sums as f64;
        let weight_lines = (step.weights * self.lanes() * 4) as f64 / LINE_BYTES as f64;
        let repeats = if step.products > step.sums { costs.repeated_sums } else { 1.0 };
        let competing = (loads - costs.competition_from * arithmetic)
            .clamp(0.0, costs.competition_span * arithmetic);
        arithmetic.max(loads).max(chain).max(costs.weight_line * weight_lines) * repeats
            + costs.hidden_load * loads
            + costs.competition * competing
            + costs.hidden_weight_line * weight_lines
            + step.miss_cycles * step.inputs as f64
    }

    /// The cycles that each input load of a tile loses to misses. Vectors miss often, and broadcasts
    /// seldom, until the tile's `lines`, which are `stride` bytes apart, crowd into too few cache sets.
    pub fn miss_cycles(&self, vectors: bool, lines: i64, stride: i64) -> f64 {
        let costs = &self.core.misses;
        let room =
            self.core.l1_bytes / gcd(stride.rem_euclid(WAY_BYTES), WAY_BYTES).max(LINE_BYTES);
        let crowding = (lines as f64 / room as f64).min(costs.most_crowding);
        match vectors {
            true => costs.vector + (crowding - costs.vector_crowding).max(0.0),
            false => costs.crowded_broadcast * (crowding - 1.0).max(0.0),
        }
    }

    /// The cost of a tile beside its reduction. The next tile starts while the last stores wait, but
    /// only so many can, and fewer if it is too `short` to let those of the previous one finish.
    pub fn tile_cycles(&self, sums: i64, short: bool) -> f64 {
        let costs = &self.core.tile;
        let queued = if short { costs.queued_after_short } else { costs.queued_stores };
        costs.fixed + sums as f64 + costs.stalled_store * (sums - queued).max(0) as f64
    }

    /// The cycles of arithmetic and of the traffic that it mostly hides.
    pub fn overlapped(&self, arithmetic: f64, traffic: f64) -> f64 {
        arithmetic.max(traffic) + self.core.overlap * arithmetic.min(traffic)
    }

    /// What the first reading of some weights takes longer, when those of a whole model have passed
    /// through the caches since the last call. Packing about doubles those.
    pub fn cold_cycles(&self, bytes: f64, model_bytes: i64) -> f64 {
        let all = bytes.max(2.0 * model_bytes as f64).max(1.0);
        self.stream_cycles(all) * bytes / all - self.stream_cycles(bytes)
    }

    /// The cycles to read an array once more. The last-level cache keeps a part of one that it cannot hold.
    pub fn stream_cycles(&self, bytes: f64) -> f64 {
        let Core { l2_bytes, l3_bytes, bandwidth, .. } = self.core;
        if bytes <= l2_bytes as f64 / 2.0 {
            return bytes / bandwidth.l2;
        }
        let cached = bytes.min(l3_bytes as f64);
        cached / bandwidth.l3 + (bytes - cached) / bandwidth.memory
    }
}
