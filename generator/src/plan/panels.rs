//! Weights cut into the panels that tiles read, or that a gradient's tiles add to.

use super::cuts::even_block;
use super::filter::{Filter, dense_strides};
use super::lanes::{Channels, Lanes};
use crate::int::ceil_div;

#[derive(Clone, Copy, Debug)]
pub struct Panels {
    pub channels: Channels,
    /// The vectors of a panel.
    pub vectors: i64,
    /// The panels of a block, which is a task's share of a set.
    pub per_block: i64,
    /// Input channels of a group.
    pub inputs: i64,
    /// Those of them in a chunk.
    pub chunk_inputs: i64,
    /// Those that have weights.
    taps: i64,
    lanes: i64,
}

/// Elements between neighbours in packed weights, which lie in the order that tasks read them.
#[derive(Clone, Copy, Debug)]
pub struct PanelSteps {
    pub set: i64,
    pub block: i64,
    pub chunk: i64,
    pub panel: i64,
    pub tap: i64,
    /// One step of the reduction over input channels, which holds a panel's vectors.
    pub input: i64,
}

impl Panels {
    /// With blocks of at most about `block_outputs` channels.
    pub fn new(
        filter: &Filter,
        channels: Channels,
        vectors: i64,
        lanes: i64,
        block_outputs: i64,
        chunk_inputs: i64,
    ) -> Panels {
        let per_block = even_block(
            ceil_div(channels.vectors(), vectors),
            ceil_div(block_outputs.min(channels.set_outputs), vectors * channels.width),
        );
        Panels {
            channels,
            vectors,
            per_block,
            inputs: filter.inputs,
            chunk_inputs,
            taps: if filter.pool.is_some() { 0 } else { filter.taps() },
            lanes,
        }
    }

    /// The panels of a plain matrix of `inputs` rows, in one chunk.
    pub fn of_matrix(self, inputs: i64) -> Panels {
        Panels { inputs, chunk_inputs: inputs, taps: 1, ..self }
    }

    /// Output channels of a panel.
    pub fn outputs(&self) -> i64 {
        self.vectors * self.channels.width
    }

    /// The panels of a set.
    pub fn count(&self) -> i64 {
        ceil_div(self.channels.set_outputs, self.outputs())
    }

    pub fn blocks(&self) -> i64 {
        ceil_div(self.count(), self.per_block)
    }

    pub fn block_outputs(&self) -> i64 {
        (self.per_block * self.outputs()).min(self.channels.set_outputs)
    }

    /// Input channels that a block reads for one chunk.
    pub fn block_inputs(&self) -> i64 {
        match self.channels.lanes {
            Lanes::Groups(_) => (self.per_block * self.vectors * self.channels.input_width)
                .min(self.channels.set_inputs),
            _ => self.chunk_inputs,
        }
    }

    pub fn chunks(&self) -> i64 {
        ceil_div(self.inputs, self.chunk_inputs)
    }

    pub fn steps(&self) -> PanelSteps {
        let depth = self.channels.steps(self.chunk_inputs);
        let extents = [1, self.blocks(), self.chunks(), self.per_block, self.taps, depth];
        let [set, block, chunk, panel, tap, input] =
            dense_strides(extents, self.vectors * self.lanes);
        PanelSteps { set, block, chunk, panel, tap, input }
    }

    pub fn elements(&self) -> i64 {
        self.channels.sets * self.steps().set
    }
}
