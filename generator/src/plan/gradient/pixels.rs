//! The boxes of pixels that a gradient sums over, and the bias gradient, which needs no more.

use crate::int::{Int, ceil_div};
use crate::plan::band::Band;
use crate::plan::cuts::fill_box;
use crate::plan::filter::{AXES, Filter, FilterSide};
use crate::plan::sweep::{PARTITION_TERMS, Sweep, WANTED_TASKS};
use crate::plan::target::{LONGEST_SUM, Target};
use crate::plan::walk::Walk;
use crate::problem::{Op, Problem};

/// The most channels of either side that a task takes.
pub const MOST_CHANNELS: i64 = 256;
/// The fewest pixels of a box that need not stay in the first-level cache.
pub const FEWEST_PIXELS: i64 = 64;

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
    pub tensor: FilterSide,
    /// Whether that is the filter's output side.
    pub is_output: bool,
    pub pixels: Pixels,
    pub block_channels: i64,
    pub cycles: f64,
}

impl Pixels {
    /// With boxes of about `volume` whose rows are a multiple of `unit`, and at most this many partitions.
    pub(super) fn new(walks: [Walk; AXES], volume: i64, unit: i64, partitions: i64) -> Pixels {
        let extents = walks.map(|walk| walk.outputs);
        let block = fill_box(extents, volume.min(LONGEST_SUM), unit);
        let planned = (0..AXES).map(|axis| ceil_div(extents[axis], block[axis])).product();
        let boxes = (0..AXES).map(|axis| walks[axis].blocks(block[axis])).product();
        let partitions = partitions.min(extents.iter().product::<i64>() / PARTITION_TERMS);
        Pixels { walks, block, sweep: Sweep::new(planned, boxes, partitions) }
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
        let block_channels = tensor.channels.min(MOST_CHANNELS);
        let volume = (target.core.l1_bytes / 8 / block_channels).max(16);
        let pixels = Pixels::new(
            walks,
            volume,
            1,
            ceil_div(WANTED_TASKS, ceil_div(tensor.channels, block_channels)),
        );
        let vectors = walks.iter().map(|walk| walk.outputs).product::<i64>()
            * ceil_div(tensor.channels, target.lanes());
        BiasPass {
            tensor,
            is_output: problem.op == Op::Conv,
            pixels,
            block_channels,
            cycles: target.core.copies.bias * vectors as f64,
        }
    }
}
