//! The gradients of the weights and of the bias.
//!
//! A task has one tap. Rows are wide channels, columns are narrow channels, and terms are the
//! pixels that the tap joins. Padding is left out, since zero times a NaN would spread it.

use super::axis::{Side, div_ceil, each, flatten, unflatten, volume};
use super::convolution::Convolution;
use super::extents::{COLUMNS, LANES, ROWS, TERMS};
use super::flush;
use super::product::{Columns, InputShape, LaneValues, TaskScratch};
use super::tensor::PixelChannels;
use crate::dtype::DType;
use crate::schedule::{Subnormals, Task};

/// The fields of `Args` that follow the two inputs.
const DIFF_WEIGHTS: usize = 2;
const DIFF_BIAS: usize = 3;

/// A task's scratch.
#[repr(C)]
pub struct Workspace {
    /// The narrow tensor, for each tile of columns.
    factors: [[LaneValues; TERMS]; COLUMNS / LANES],
    block: TaskScratch,
}

#[derive(Clone, Copy)]
pub struct GradientPass<'a> {
    convolution: &'a Convolution<'a>,
    columns: Columns,
}

impl<'a> GradientPass<'a> {
    #[inline(always)]
    pub fn new(convolution: &'a Convolution<'a>) -> Self {
        Self { convolution, columns: Columns::new(convolution, Side::Narrow, Side::Wide) }
    }

    /// The spans of columns, the blocks of rows and the taps.
    #[inline(always)]
    fn grid(self) -> [i64; 3] {
        [self.columns.spans(), div_ceil(self.columns.depth, ROWS as i64), self.convolution.taps()]
    }

    pub fn tasks(self) -> i64 {
        volume(self.grid())
    }

    pub fn bias_tasks(self, side: Side) -> i64 {
        div_ceil(self.convolution.tensor(side).channels, COLUMNS as i64)
    }

    /// # Safety
    ///
    /// As for [`execute`](super::execute).
    #[inline(always)]
    pub unsafe fn compute(self, task: &Task) {
        let Self { convolution, columns } = self;
        let axes = &convolution.axes;
        let (_, [span, row_block, tap]) = unflatten(task.index as i64, self.grid());
        let (span, first_row) = (columns.span(span), row_block * ROWS as i64);
        let rows = (columns.depth - first_row).min(ROWS as i64) as usize;
        let (_, tap_at) = unflatten(tap, each(|axis| axes[axis].kernel));
        let reached = each(|axis| axes[axis].reached_by(tap_at[axis]));
        let counts = each(|axis| reached[axis].end - reached[axis].start);
        // SAFETY: this thread's scratch is as large, aligned and initialised, and any bits will do.
        let Workspace { factors, block } = unsafe { &mut *task.local.cast() };
        let factors = &mut factors[..span.count.div_ceil(LANES)];
        block.sums[..rows].as_flattened_mut().fill(0.0);

        let shape = InputShape { rows, row_stride: 1, term_stride: rows * columns.spread() };
        let pixels = convolution.batch * volume(counts);
        for first in (0..div_ceil(pixels, TERMS as i64)).map(|index| index * TERMS as i64) {
            let terms = (pixels - first).min(TERMS as i64) as usize;
            for term in 0..terms {
                let (image, at) = unflatten(first + term as i64, counts);
                let narrow = each(|axis| reached[axis].start + at[axis]);
                let wide = each(|axis| axes[axis].wide_position(narrow[axis], tap_at[axis]));

                let pixel = flatten(wide, each(|axis| axes[axis].wide));
                let place = PixelChannels { image, pixel, channel: first_row };
                let inputs = &mut block.inputs[term * shape.term_stride..][..shape.term_stride];
                // SAFETY: the tap reaches this pixel, and the rows are channels of a group.
                unsafe { columns.load(span, &convolution.wide, task, place, inputs) };

                let pixel = flatten(narrow, each(|axis| axes[axis].narrow));
                for (tile, factor) in factors.iter_mut().enumerate() {
                    let place =
                        PixelChannels { image, pixel, channel: span.first + (tile * LANES) as i64 };
                    let (lanes, count) = (&mut factor[term].0, span.count - tile * LANES);
                    *lanes = [0.0; LANES];
                    // SAFETY: the pixel and the span are inside the narrow tensor.
                    unsafe { convolution.narrow.load(task, place, &mut lanes[..count.min(LANES)]) };
                }
            }
            for (tile, factor) in factors.iter().enumerate() {
                // The factor was flushed when it was loaded.
                block.multiply(columns, shape, &factor[..terms], tile, Subnormals::Keep);
            }
        }

        flush::results(task, block.sums[..rows].as_flattened_mut());
        for column in 0..span.count {
            let (group, narrow) = columns.locate(span, column);
            for (sums, wide) in block.sums[..rows].iter().zip(first_row..) {
                let index = convolution.weight_index(group, narrow, wide, tap);
                // SAFETY: the index is in range, and no other task has these channels and tap.
                unsafe { convolution.weights.write(task, DIFF_WEIGHTS, index, sums[column]) };
            }
        }
    }

    /// Sums up to [`COLUMNS`] channels of `side` over all pixels.
    ///
    /// # Safety
    ///
    /// As for [`execute`](super::execute).
    #[inline(always)]
    pub unsafe fn sum_bias(self, side: Side, dtype: DType, task: &Task) {
        let (tensor, first) = (self.convolution.tensor(side), task.index * COLUMNS);
        let count = COLUMNS.min(tensor.channels as usize - first);
        let (mut sums, mut values) = ([0.0; COLUMNS], [0.0; COLUMNS]);
        for image in 0..self.convolution.batch {
            for pixel in 0..volume(each(|axis| self.convolution.axes[axis].extent(side))) {
                let place = PixelChannels { image, pixel, channel: first as i64 };
                // SAFETY: the pixel and the channels are inside the tensor.
                unsafe { tensor.load(task, place, &mut values[..count]) };
                for (sum, &value) in sums.iter_mut().zip(&values[..count]) {
                    *sum += f64::from(value);
                }
            }
        }
        flush::results(task, &mut sums);
        for (channel, &sum) in (first..).zip(&sums[..count]) {
            // SAFETY: the channel is in range and belongs to this task alone.
            unsafe { dtype.write(task, DIFF_BIAS, channel, sum) };
        }
    }
}
