//! A tile's sums, and the two kinds of product that add to them.
//!
//! The backend decides where the sums lie and how a product is made. An emitter sees the sums only
//! at the end, as vectors.

use std::ops::Range;

use super::format::{Dot, Format};
use super::registers::{Memory, Vector};

/// The shape of a tile's sums.
#[derive(Clone, Copy, Debug)]
pub struct SumGrid {
    pub dot: Dot,
    pub rows: i64,
    /// In each row.
    pub vectors: i64,
    /// If the sums lie in matrix registers: the most steps of a block product, which takes all rows.
    /// It is fastest with just so many, and with those of a row side by side.
    pub matrix_depth: Option<i64>,
}

/// Sums that are being added up.
pub struct Sums {
    pub grid: SumGrid,
    /// The vector registers that hold them, row by row, if any do.
    pub(super) registers: Vec<Vector>,
    /// The rows that have been handed on.
    pub(super) taken: i64,
}

/// Some finished rows of sums.
pub struct SumRows {
    pub rows: Range<i64>,
    /// Row by row.
    pub vectors: Vec<Vector>,
}

/// A small matrix product: `sums[row][output] += Σ inputs[row][step] · weights[step][output]`.
///
/// Each entry is a word, the outputs of a step follow one another, and distances are in bytes.
#[derive(Clone, Debug)]
pub struct BlockProduct {
    /// The other rows keep their sums.
    pub rows: Range<i64>,
    /// No weight past them is read.
    pub outputs: i64,
    /// The steps.
    pub depth: i64,
    /// Those of row 0.
    pub inputs: Memory,
    pub row_stride: i64,
    pub input_stride: i64,
    pub weights: Memory,
    pub weight_stride: i64,
    /// Whether the inputs of the last step are loaded as [`Load::LowerHalf`].
    pub ends_in_half: bool,
}

/// `sums[row][vector] += streamed · held`, for tiles whose lanes have inputs of their own or whose
/// steps share inputs. Of the products of one step, the held factors are in registers together.
pub struct LaneProduct {
    pub row: i64,
    pub vector: i64,
    pub streamed: Load,
    pub held: Load,
}

/// How a factor gets into a vector.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Load {
    /// This many words.
    Lanes(Memory, i64),
    /// This many narrow elements.
    Widened(Memory, i64, Format),
    /// This many bytes, each less its word of a vector in memory.
    Differences(Memory, i64, Format, Memory),
    Broadcast(Memory),
    /// The same without the word's upper half, which may be a NaN that a zero weight would pass on.
    LowerHalf(Memory),
    /// Two words, over and over.
    Pair(Memory),
    /// This many words, with the index of the one for each lane.
    Spread(Memory, i64, Vec<u32>),
}

impl Sums {
    pub(super) fn at(&self, row: i64, vector: i64) -> &Vector {
        &self.registers[(row * self.grid.vectors + vector) as usize]
    }

    /// Hands on as many rows as fit `most` vectors, and at least one, if any are left.
    pub(super) fn take_rows(&mut self, most: i64) -> Option<SumRows> {
        let rows = self.next_rows(most)?;
        let count = (rows.end - rows.start) * self.grid.vectors;
        Some(SumRows { rows, vectors: self.registers.drain(..count as usize).collect() })
    }

    /// Counts those rows as handed on.
    pub(super) fn next_rows(&mut self, most: i64) -> Option<Range<i64>> {
        let count = (most / self.grid.vectors).max(1).min(self.grid.rows - self.taken);
        self.taken += count;
        (count > 0).then(|| self.taken - count..self.taken)
    }
}

impl BlockProduct {
    pub(super) fn input(&self, row: i64, step: i64) -> Memory {
        let of_step = self.inputs.plus(self.input_stride.wrapping_mul(step));
        of_step.plus(self.row_stride.wrapping_mul(row))
    }

    /// One vector of a step's weights.
    pub(super) fn weights(&self, step: i64, vector: i64, lanes: i64) -> Load {
        let (of_step, first) =
            (self.weights.plus(self.weight_stride.wrapping_mul(step)), vector * lanes);
        Load::Lanes(of_step.plus(first * 4), lanes.min(self.outputs - first))
    }
}

impl Load {
    pub fn elements(at: Memory, count: i64, format: Format) -> Load {
        if format.bytes() == 4 { Load::Lanes(at, count) } else { Load::Widened(at, count, format) }
    }

    pub fn broadcast(at: Memory, is_half: bool) -> Load {
        if is_half { Load::LowerHalf(at) } else { Load::Broadcast(at) }
    }
}
