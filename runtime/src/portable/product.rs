//! The matrix product inside every task, and how output channels are cut into its columns.

use super::axis::{Side, div_ceil};
use super::convolution::Convolution;
use super::extents::{COLUMNS, LANES, ROWS, TERMS, TILE_ROWS};
use super::flush;
use super::tensor::{PixelChannels, StridedTensor};
use crate::schedule::{Subnormals, Task};

/// One term of the right-hand factor, for a tile's columns.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct LaneValues(pub [f32; LANES]);

/// A task's scratch.
#[repr(C)]
pub struct TaskScratch {
    /// The left-hand factor.
    pub inputs: [f32; ROWS * TERMS],
    pub sums: [[f64; COLUMNS]; ROWS],
}

/// How the channels of the side that supplies the columns are cut into tasks.
#[derive(Clone, Copy)]
pub struct Columns {
    /// Whether each column has an input of its own. Groups with one input channel and few outputs
    /// share tiles in that way; otherwise a task stays within a group.
    lanewise: bool,
    /// Columns in a group.
    width: i64,
    /// Input channels in a group.
    pub depth: i64,
    channels: i64,
}

/// The columns of one task.
#[derive(Clone, Copy)]
pub struct ColumnSpan {
    pub first: i64,
    pub count: usize,
    /// The number of tiles in a row of all earlier spans.
    pub earlier_tiles: i64,
}

/// The size of [`TaskScratch::inputs`], and where its values are.
#[derive(Clone, Copy)]
pub struct InputShape {
    pub rows: usize,
    pub row_stride: usize,
    pub term_stride: usize,
}

impl Columns {
    #[inline(always)]
    pub fn new(convolution: &Convolution, columns: Side, inputs: Side) -> Self {
        let (width, depth) = (convolution.width(columns), convolution.width(inputs));
        let lanewise = convolution.groups > 1 && depth == 1 && width < LANES as i64 / 2;
        Self { lanewise, width, depth, channels: convolution.tensor(columns).channels }
    }

    /// The values that an input takes up in [`TaskScratch::inputs`].
    #[inline(always)]
    pub fn spread(self) -> usize {
        if self.lanewise { LANES } else { 1 }
    }

    /// The length of the runs of channels that no span crosses, and of a whole span.
    #[inline(always)]
    fn cut(self) -> (i64, i64) {
        if self.lanewise { (self.channels, LANES as i64) } else { (self.width, COLUMNS as i64) }
    }

    #[inline(always)]
    pub fn spans(self) -> i64 {
        let (run, span) = self.cut();
        self.channels / run * div_ceil(run, span)
    }

    /// The number of tiles in a row of all spans.
    pub fn tiles(self) -> i64 {
        let (run, _) = self.cut();
        self.channels / run * div_ceil(run, LANES as i64)
    }

    #[inline(always)]
    pub fn span(self, index: i64) -> ColumnSpan {
        let (run, span) = self.cut();
        let (earlier_runs, start) =
            (index / div_ceil(run, span), index % div_ceil(run, span) * span);
        ColumnSpan {
            first: earlier_runs * run + start,
            count: span.min(run - start) as usize,
            earlier_tiles: earlier_runs * div_ceil(run, LANES as i64) + start / LANES as i64,
        }
    }

    /// The group of a column, and its channel within that.
    #[inline(always)]
    pub fn locate(self, span: ColumnSpan, column: usize) -> (i64, i64) {
        let channel = span.first + column as i64;
        (channel / self.width, channel % self.width)
    }

    /// Fills `values` with the inputs of `span` at `place`, whose channel counts within a group.
    ///
    /// # Safety
    ///
    /// As for [`StridedTensor::load`].
    #[inline(always)]
    pub unsafe fn load(
        self,
        span: ColumnSpan,
        tensor: &StridedTensor,
        task: &Task,
        place: PixelChannels,
        values: &mut [f32],
    ) {
        let of = |column| PixelChannels {
            channel: self.locate(span, column).0 * self.depth + place.channel,
            ..place
        };
        // SAFETY: the caller's promise.
        unsafe {
            if !self.lanewise || self.width == 1 && span.count == LANES {
                tensor.load(task, of(0), values);
            } else {
                for column in 0..span.count {
                    tensor.load(task, of(column), &mut values[column..=column]);
                }
                values[span.count..].fill(0.0);
            }
        }
    }
}

impl TaskScratch {
    /// Adds the product of the inputs and `factor` to the sums in the `tile`th [`LANES`] columns.
    /// `subnormals` applies to `factor`.
    pub fn multiply(
        &mut self,
        columns: Columns,
        shape: InputShape,
        factor: &[LaneValues],
        tile: usize,
        subnormals: Subnormals,
    ) {
        // Few weights are subnormal, and looking for them costs less than flushing them for each row.
        let any = |found, LaneValues(lanes): &LaneValues| {
            lanes.iter().fold(found, |found, x| found | x.is_subnormal())
        };
        let flushes = subnormals == Subnormals::Flush && factor.iter().fold(false, any);
        let InputShape { rows, row_stride, term_stride } = shape;
        for first in (0..rows).step_by(TILE_ROWS) {
            // Rows past the end repeat the last one, and are dropped.
            let inputs = core::array::from_fn(|row| {
                &self.inputs[(first + row).min(rows - 1) * row_stride..]
            });
            let products = match (columns.lanewise, flushes) {
                (true, false) => multiply_tile::<LANES, false>(inputs, term_stride, factor),
                (true, true) => multiply_tile::<LANES, true>(inputs, term_stride, factor),
                (false, false) => multiply_tile::<1, false>(inputs, term_stride, factor),
                (false, true) => multiply_tile::<1, true>(inputs, term_stride, factor),
            };
            for (sums, products) in self.sums[first..rows].iter_mut().zip(&products) {
                for (sum, &product) in sums[tile * LANES..][..LANES].iter_mut().zip(products) {
                    *sum += f64::from(product);
                }
            }
        }
    }
}

/// The innermost loop. It stands alone so that no caller can disturb its vectorisation.
#[inline(never)]
fn multiply_tile<const SPREAD: usize, const FLUSHES: bool>(
    inputs: [&[f32]; TILE_ROWS],
    term_stride: usize,
    factor: &[LaneValues],
) -> [[f32; LANES]; TILE_ROWS] {
    let end = factor.len().saturating_sub(1) * term_stride + SPREAD;
    assert!(inputs.iter().all(|row| row.len() >= end));
    let mut sums = [[0.0; LANES]; TILE_ROWS];
    for (term, LaneValues(factor)) in factor.iter().enumerate() {
        // Without this copy, the compiler leaves much of the loop scalar for wasm32.
        let factor = if FLUSHES { factor.map(flush::operand) } else { *factor };
        for row in 0..TILE_ROWS {
            for lane in 0..LANES {
                // SAFETY: the index is below `end`.
                let input =
                    unsafe { inputs[row].get_unchecked(term * term_stride + lane % SPREAD) };
                sums[row][lane] += input * factor[lane];
            }
        }
    }
    sums
}
