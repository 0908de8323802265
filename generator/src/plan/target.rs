//! What the planner assumes of the cores that run an instruction set. It never asks the machine.

use super::arithmetic::Dot;
use crate::int::gcd;
use crate::problem::{Caches, Isa, Registers};

const CYCLES_PER_NANOSECOND: f64 = 3.0;
const LATENCY: f64 = 4.0;
const L2_LINE_CYCLES: f64 = 2.4;

/// The longest chain of f32 additions that keeps the contract's bound with a wide margin.
pub const LONGEST_SUM: i64 = 2400;

#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub isa: Isa,
    pub registers: Registers,
    pub l1_bytes: i64,
    pub l2_bytes: i64,
    /// The share of the last-level cache that one kernel can count on.
    pub l3_bytes: i64,
    /// Multiply-adds in a loop body that is long enough to hide the loop's own instructions.
    pub unrolled_products: i64,
}

/// The vector instructions in one step of a reduction.
pub struct Step {
    pub sums: i64,
    pub products: i64,
    pub weights: i64,
    pub inputs: i64,
    /// What each input load loses to the first-level cache; see [`Target::miss_cycles`].
    pub miss_cycles: f64,
    pub shuffles: i64,
}

impl Target {
    pub fn new(isa: Isa) -> Target {
        let registers = Registers::of(isa).expect("a vector instruction set");
        let l2_bytes = if registers.lanes == 16 { 1 << 20 } else { 512 << 10 };
        Target {
            isa,
            registers,
            l1_bytes: 32 << 10,
            l2_bytes,
            l3_bytes: 12 << 20,
            unrolled_products: 100,
        }
    }

    pub fn with_caches(self, caches: Caches) -> Target {
        let Caches { l1, l2, l3 } = caches;
        Target {
            l1_bytes: l1.unwrap_or(self.l1_bytes),
            l2_bytes: l2.unwrap_or(self.l2_bytes),
            l3_bytes: l3.unwrap_or(self.l3_bytes),
            ..self
        }
    }

    pub fn has_bf16(&self) -> bool {
        self.isa == Isa::Avx512Bf16
    }

    pub fn has_vnni(&self) -> bool {
        matches!(self.isa, Isa::Avx2Vnni | Isa::Avx512Vnni | Isa::Avx512Bf16)
    }

    /// The same, with the temporary that integer products need without VNNI.
    pub fn computing(&self, dot: Dot) -> Target {
        let temporaries =
            self.registers.temporaries.max(i64::from(dot.is_integer() && !self.has_vnni()));
        Target { registers: Registers { temporaries, ..self.registers }, ..*self }
    }

    pub fn lanes(&self) -> i64 {
        self.registers.lanes
    }

    /// Two multiply-adds and two loads issue each cycle. A step that only just meets these limits
    /// loses a little to each, so every load and a short dependence distance cost something.
    pub fn step_cycles(&self, step: Step) -> f64 {
        let products = step.products as f64;
        let arithmetic = (products + step.shuffles as f64 / 2.0) / 2.0;
        let loads = (step.weights + step.inputs) as f64 / 2.0;
        let chain = (LATENCY + 0.4) * products / step.sums as f64;
        let weight_lines = (step.weights * self.lanes()) as f64 / 16.0;
        let misses = step.miss_cycles * step.inputs as f64;
        // Products into the same sum follow one another closely when a step has several.
        let crowding = if step.products > step.sums { 1.08 } else { 1.0 };
        arithmetic.max(loads).max(chain).max(L2_LINE_CYCLES * weight_lines) * crowding
            + 0.04 * loads
            + 0.5 * (loads - 0.8 * arithmetic).clamp(0.0, 0.3 * arithmetic)
            + 0.06 * weight_lines
            + misses
    }

    /// The cycles that each input load of a tile loses to misses. Vectors miss often, and broadcasts
    /// seldom, until the tile's `lines`, which are `stride` bytes apart, crowd into too few cache sets.
    pub fn miss_cycles(&self, vectors: bool, lines: i64, stride: i64) -> f64 {
        let room = self.l1_bytes / gcd(stride.rem_euclid(4096), 4096).max(64);
        let crowding = (lines as f64 / room as f64).min(5.0);
        if vectors { 0.4 + (crowding - 0.7).max(0.0) } else { 0.5 * (crowding - 1.0).max(0.0) }
    }

    /// The cost of a tile beside its reduction. The next tile starts while the last stores wait, but
    /// only so many can, and fewer if it is too `short` to let those of the previous one finish.
    pub fn tile_cycles(&self, sums: i64, short: bool) -> f64 {
        let queued = if short { 12 } else { 20 };
        8.0 + sums as f64 + 3.0 * (sums - queued).max(0) as f64
    }

    /// The cycles to read an array once more, from the cache level that it fits.
    pub fn stream_cycles(&self, bytes: f64) -> f64 {
        let bytes_per_cycle = match bytes {
            _ if bytes <= self.l2_bytes as f64 / 2.0 => 32.0,
            _ if bytes <= self.l3_bytes as f64 => 14.0,
            _ if self.lanes() == 16 => 7.5,
            _ => 4.5,
        };
        bytes / bytes_per_cycle
    }

    /// What Winograd's algorithm takes, as a share of the estimate. Cores with AVX-512 have the
    /// stores and caches to hide more of its traffic.
    pub fn winograd_cost(&self) -> f64 {
        if self.lanes() == 16 { 0.78 } else { 1.0 }
    }

    pub fn nanoseconds(cycles: f64) -> f64 {
        cycles / CYCLES_PER_NANOSECOND
    }
}
