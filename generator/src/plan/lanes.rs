//! What the lanes of a tile's vectors hold.

use super::filter::{Filter, ROW};
use super::target::{LINE_BYTES, Target};
use crate::backend::Dot;
use crate::int::ceil_div;

/// The input channels whose reduction hides a tile's requests for its outputs.
pub const FEWEST_PREFETCHING_INPUTS: i64 = 16;
/// The outputs of a row whose inputs stay in the first-level cache until the next row.
const LONGEST_REUSED_ROW: i64 = 64;

/// What the lanes of an accumulator hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lanes {
    /// Output channels of one group, which all take the same input.
    Outputs,
    /// Half as many, each in two lanes that take input channels in turns. This fills half a vector.
    OutputPairs,
    /// All output channels of this many groups.
    Groups(i64),
    /// Parts of one output's sum, by input channel. This fills the lanes of layers with few outputs.
    Inputs,
}

/// How channels map to vectors. A set is a run of channels that is cut into panels, and a panel is
/// the width of a tile.
#[derive(Clone, Copy, Debug)]
pub struct Channels {
    pub lanes: Lanes,
    pub dot: Dot,
    pub sets: i64,
    pub set_inputs: i64,
    pub set_outputs: i64,
    /// Output channels of a vector.
    pub width: i64,
    /// Input channels that belong to a vector, or 0 if vectors share their inputs.
    pub input_width: i64,
    /// Input channels that one step of the reduction takes for each output.
    pub step_inputs: i64,
}

impl Channels {
    pub fn by_outputs(filter: &Filter, lanes: i64, dot: Dot) -> Channels {
        let Filter { groups: sets, inputs: set_inputs, outputs: set_outputs, .. } = *filter;
        Channels {
            lanes: Lanes::Outputs,
            dot,
            sets,
            set_inputs,
            set_outputs,
            width: lanes,
            input_width: 0,
            step_inputs: dot.channels(),
        }
    }

    /// If the outputs of a group fit a vector, and its inputs too, in whole words.
    fn by_groups(filter: &Filter, lanes: i64, dot: Dot) -> Option<Channels> {
        let Filter { groups, inputs, outputs, .. } = *filter;
        let sharing = (lanes / ceil_div(inputs, dot.channels()).max(outputs)).min(groups);
        let has_groups = groups > 1 || filter.pool.is_some();
        (has_groups && sharing > 0 && inputs % dot.channels() == 0).then_some(Channels {
            lanes: Lanes::Groups(sharing),
            dot,
            sets: 1,
            set_inputs: groups * inputs,
            set_outputs: groups * outputs,
            width: sharing * outputs,
            input_width: sharing * inputs,
            step_inputs: dot.channels(),
        })
    }

    /// If the last vector of a few outputs would be half empty, and the inputs fill pairs of words.
    pub fn by_output_pairs(filter: &Filter, target: &Target, dot: Dot) -> Option<Channels> {
        let lanes = target.lanes();
        let (width, step_inputs) = (lanes / 2, 2 * dot.channels());
        let serves = target.isa.broadcasts_pairs
            && (filter.groups == 1 || filter.outputs > lanes)
            && filter.outputs < 4 * lanes
            && (1..=width).contains(&(filter.outputs % lanes))
            && filter.inputs % step_inputs == 0
            && !filter.is_compensated(dot);
        let whole = Channels::by_outputs(filter, lanes, dot);
        serves.then_some(Channels { lanes: Lanes::OutputPairs, width, step_inputs, ..whole })
    }

    /// The mappings that can serve a filter in any pass. Lanes of inputs cannot use the `widest` dot product.
    pub fn options(filter: &Filter, target: &Target, widest: Dot) -> Vec<Channels> {
        let (lanes, dot) = (target.lanes(), filter.single_dot());
        let Filter { inputs, outputs, .. } = *filter;
        let by_outputs = Channels::by_outputs(filter, lanes, widest);
        let mut options = Vec::from_iter(Channels::by_groups(filter, lanes, dot));
        if options.is_empty() || inputs > 1 && widest != dot {
            options.push(by_outputs);
        }
        if widest != dot {
            // Only lanes of outputs have a compensation.
            let wide = if filter.is_compensated(widest) { Dot::IntegerPair } else { widest };
            options.extend(Channels::by_groups(filter, lanes, wide));
        }
        if outputs < lanes && inputs > outputs {
            options.push(Channels {
                lanes: Lanes::Inputs,
                dot,
                width: 1,
                step_inputs: lanes,
                ..by_outputs
            });
        }
        options
    }

    /// Whether inputs are shuffled into their groups' lanes, which unrolls the reduction over them.
    pub fn spreads(&self, filter: &Filter) -> bool {
        matches!(self.lanes, Lanes::Groups(2..)) && self.steps(filter.inputs) * filter.outputs > 1
    }

    /// Whether each lane takes one input channel of its own, so that whole vectors can be widened as they are loaded.
    pub fn is_depthwise(&self, filter: &Filter) -> bool {
        matches!(self.lanes, Lanes::Groups(2..)) && filter.inputs * filter.outputs == 1
    }

    /// The steps of the reduction that take this many input channels.
    pub fn steps(&self, inputs: i64) -> i64 {
        ceil_div(inputs, self.step_inputs)
    }

    /// Whether a panel is best taken over all its pixels at once, since each input is a whole cache
    /// line that the next rows of outputs need again.
    pub fn reuses_lines(&self, filter: &Filter) -> bool {
        matches!(self.lanes, Lanes::Groups(2..))
            && !self.spreads(filter)
            && self.input_width * filter.input.format.bytes() >= LINE_BYTES
            && filter.taps() > filter.walks[ROW].taps
            && filter.walks[ROW].phase_outputs() <= LONGEST_REUSED_ROW
    }

    /// Whether tiles do so little for each output that they are best run in the order of memory: those
    /// whose lanes are groups, and those of a thin filter that is wide but fits the first-level cache.
    pub fn writes_whole_pixels(&self, filter: &Filter, target: &Target) -> bool {
        let terms = filter.inputs * filter.taps();
        matches!(self.lanes, Lanes::Groups(_))
            || filter.inputs < FEWEST_PREFETCHING_INPUTS
                && filter.outputs >= 128
                && filter.output.strides.is_channels_last()
                && terms.saturating_mul(filter.outputs) <= target.core.l1_bytes * 3 / 16
    }

    /// A factor on the misses of a tile this wide. Neighbouring lines are fetched together, and
    /// spread over the cache's sets.
    pub fn miss_share(&self, filter: &Filter, target: &Target, vectors: i64) -> f64 {
        let costs = &target.core.misses;
        if self.reuses_lines(filter) {
            costs.reused_lines / (vectors as f64).powf(costs.reused_lines_power)
        } else {
            1.0
        }
    }

    /// The shuffles that loading this many inputs takes.
    pub fn shuffles(&self, filter: &Filter, target: &Target, inputs: i64) -> i64 {
        match self.lanes {
            _ if self.spreads(filter) => inputs,
            Lanes::Outputs | Lanes::Groups(1) => inputs * target.isa.broadcast_shuffles,
            _ => 0,
        }
    }

    /// The input channels that add one term to the chain of a lane's sum.
    pub fn sum_inputs(&self) -> i64 {
        if self.dot == Dot::Bf16Pair { self.step_inputs / 2 } else { self.step_inputs }
    }

    pub fn vectors(&self) -> i64 {
        ceil_div(self.set_outputs, self.width)
    }
}
