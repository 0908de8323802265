//! What each level of a direct kernel's loops hands to the next.

use std::ops::Range;

use crate::emit::band::Window;
use crate::emit::bindings::Bindings;
use crate::emit::panels::first_block_output;
use crate::emit::place::{Place, View};
use crate::emit::ranges::{Ranges, extents, starts};
use crate::int::Int;
use crate::plan::direct::Direct;
use crate::plan::filter::{AXES, ROW};
use crate::plan::row::{Row, Run};
use crate::plan::walk::Phase;

/// One box of outputs.
#[derive(Clone)]
pub struct DirectTask<'a> {
    pub plan: &'a Direct,
    pub bindings: &'a Bindings<'a>,
    /// The table of the task's phase, if sums need one.
    pub compensation: Option<Place>,
    /// The outputs of the task's phase, from the first of the tensor.
    pub output: View,
    /// The sums in scratch, indexed like `output`, from the task's first channel.
    pub sums: Option<View>,
    pub weights: Int,
    pub set: &'a Int,
    pub channel_block: &'a Int,
    pub phases: [Phase; AXES],
    pub outputs: Ranges,
    /// The row's tiles with those of the task, if they are fixed.
    pub tiles: Option<(&'a Row, Range<Int>)>,
}

/// One part of the reduction.
#[derive(Clone)]
pub struct Chunk {
    pub window: Window,
    pub weights: Int,
    /// The first input channel, as the window counts them.
    pub first_input: Int,
    pub inputs: i64,
    pub taps: Ranges,
    /// Positive if there are chunks before this one.
    pub earlier: Int,
    /// Positive if there are chunks after this one.
    pub later: Int,
}

/// What the loops around a tile have chosen.
#[derive(Clone)]
pub struct Cursor {
    pub input: Int,
    pub weights: Int,
    /// An element of the output.
    pub output: Int,
    pub sums: Int,
    pub channel: Int,
    /// The first output, along each axis of its phase.
    pub position: [Int; AXES],
    /// The taps along each outer axis.
    pub taps: [Int; ROW],
    /// The tile's place in the next box, in each of the plan's lookaheads.
    pub ahead: Vec<Int>,
    /// The index of that pixel in the box.
    pub pixel: Int,
    /// The panel's weights, from their first tap.
    pub panel: Int,
    /// The index of the panel and chunk among those that share the tile's pixels.
    pub part: Int,
}

pub struct TileShape<'a> {
    pub rows: i64,
    pub runs: &'a [Run],
    /// Output channels.
    pub outputs: i64,
}

impl DirectTask<'_> {
    pub fn extents(&self) -> [Int; AXES] {
        extents(&self.outputs)
    }

    pub fn starts(&self) -> [Int; AXES] {
        starts(&self.outputs)
    }

    pub fn first_output_channel(&self) -> Int {
        first_block_output(&self.plan.panels, self.set, self.channel_block)
    }
}
