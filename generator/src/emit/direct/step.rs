//! The products in one step of a direct tile's reduction.

use super::pool::Folds;
use super::task::{DirectTask, TileShape};
use crate::backend::{BlockProduct, Dot, Format, LaneProduct, Load, Memory, SumGrid, Sums};
use crate::emit::band::Window;
use crate::emit::machine::Machine;
use crate::emit::product::GroupLanes;
use crate::int::ceil_div;
use crate::plan::direct::Direct;
use crate::plan::filter::ROW;
use crate::plan::lanes::Lanes;
use crate::plan::panels::Panels;
use crate::plan::row::Run;

/// One batch of taps with some input channels.
pub struct TapStep<'a> {
    pub run: &'a Run,
    pub inputs: i64,
    /// That of the first row, tap and channel.
    pub input: Memory,
    pub weights: Memory,
}

/// What a tile has so far.
pub enum Running {
    Products(Sums),
    Pool(Folds),
}

impl DirectTask<'_> {
    /// Whether a tile's rows each take one input for all their lanes, a tap at a time.
    pub fn is_dense(&self) -> bool {
        self.plan.panels.channels.lanes == Lanes::Outputs && self.plan.tile.held_taps == 1
    }

    /// The products of a dense tile.
    fn block_product(
        &self,
        m: &Machine,
        window: &Window,
        step: &TapStep,
        grid: SumGrid,
    ) -> BlockProduct {
        let Direct { panels, .. } = self.plan;
        let per_word = panels.channels.step_inputs;
        BlockProduct {
            rows: step.run.valid_rows[0].clone(),
            outputs: grid.vectors * m.lanes(),
            depth: ceil_div(step.inputs, per_word),
            inputs: step.input,
            row_stride: window.output_steps[ROW],
            input_stride: window.strides.channel * per_word * window.start.format.bytes(),
            weights: step.weights,
            weight_stride: panels.steps().input * 4,
            ends_in_half: grid.dot == Dot::Bf16Pair && step.inputs % per_word != 0,
        }
    }

    /// Those of any other tile, with input `member` of each group.
    fn lane_products(
        &self,
        m: &Machine,
        window: &Window,
        shape: &TileShape,
        step: &TapStep,
        member: i64,
    ) -> Vec<LaneProduct> {
        let Direct { filter, panels: Panels { channels, .. }, .. } = self.plan;
        let (lanes, format) = (m.lanes(), window.start.format);
        let streamed = |pixel: Memory, vector: i64| match channels.lanes {
            Lanes::Outputs => {
                Load::broadcast(pixel, channels.dot == Dot::Bf16Pair && step.inputs == 1)
            }
            Lanes::OutputPairs => Load::Pair(pixel),
            Lanes::Inputs => Load::elements(pixel, step.inputs, format),
            Lanes::Groups(groups) => {
                let first = window.strides.known_channel_offset(vector * channels.input_width);
                let groups = GroupLanes {
                    groups: groups.min(shape.outputs / filter.outputs - vector * groups),
                    inputs: channels.steps(filter.inputs),
                    outputs: filter.outputs,
                };
                // A word of several channels is loaded as it is.
                let word = if channels.dot.channels() > 1 { Format::I32 } else { format };
                let at = pixel.plus(first * format.bytes());
                match self.plan.subtracts_on_load() {
                    true => Load::Differences(at, groups.groups, format, m.stash(vector)),
                    false => groups.load(m, at, word, member),
                }
            }
        };
        let [input_tap, weights_tap] = self.tap_steps(window, ROW);
        let (weights, mut products) =
            (step.weights.plus(member * self.plan.panels.steps().input * 4), Vec::new());
        for row in 0..shape.rows {
            let taps = (0_i64..).zip(&step.run.valid_rows).filter(|(_, rows)| rows.contains(&row));
            for (tap, _) in taps {
                let pixel = step
                    .input
                    .plus(window.output_steps[ROW].wrapping_mul(row))
                    .plus(input_tap.wrapping_mul(tap));
                let weights = weights.plus(weights_tap.wrapping_mul(tap));
                products.extend((0..ceil_div(shape.outputs, channels.width)).map(|vector| {
                    let held = Load::Lanes(weights.plus(vector * lanes * 4), lanes);
                    LaneProduct { row, vector, streamed: streamed(pixel, vector), held }
                }));
            }
        }
        products
    }

    pub fn multiply(
        &self,
        m: &mut Machine,
        window: &Window,
        shape: &TileShape,
        step: &TapStep,
        running: &Running,
    ) {
        let sums = match running {
            Running::Products(sums) => sums,
            Running::Pool(folds) => {
                let products = self.lane_products(m, window, shape, step, 0);
                return folds.take(m, &products, self.plan.filter.taps() == 1);
            }
        };
        if self.is_dense() {
            return m.multiply_block(sums, &self.block_product(m, window, step, sums.grid));
        }
        let Direct { filter, panels: Panels { channels, .. }, .. } = self.plan;
        for member in 0..if channels.spreads(filter) { channels.steps(step.inputs) } else { 1 } {
            m.multiply_lanes(sums, &self.lane_products(m, window, shape, step, member));
        }
    }

    /// The bytes from one tap of the phase to the next along an axis, in the inputs and in the weights.
    pub fn tap_steps(&self, window: &Window, axis: usize) -> [i64; 2] {
        let Direct { filter, panels, .. } = self.plan;
        let taps = filter.walks[axis].filter_step().wrapping_mul(filter.tap_strides()[axis]);
        [window.tap_steps[axis], taps.wrapping_mul(panels.steps().tap * 4)]
    }
}
