//! Applies the weights to one tensor to give the other: `forward` and `backward_data`.
//!
//! Rows are the output pixels of one stride phase, and terms are that phase's taps by the input
//! channels of a group. The packed parameters are each [`Parameter`](super::Parameter), then for each tile of columns the
//! [`LaneValues`] of every term, sorted by phase.

use core::ops::Range;
use core::slice;

use super::axis::{AxisPhase, Side, div_ceil, each, flatten, unflatten, volume};
use super::convolution::Convolution;
use super::extents::{LANES, ROWS, TERMS, TILE_ROWS};
use super::product::{ColumnSpan, Columns, InputShape, LaneValues, TaskScratch};
use super::tensor::PixelChannels;
use super::{flush, post_op};
use crate::link::Strip;
use crate::schedule::Task;

#[derive(Clone, Copy)]
pub struct FilterPass<'a> {
    convolution: &'a Convolution<'a>,
    input: Side,
    output: Side,
    columns: Columns,
}

/// An output pixel.
#[derive(Clone, Copy, Default)]
struct OutputPixel {
    place: PixelChannels,
    /// Where the first tap reads.
    origin: [i64; 3],
}

impl<'a> FilterPass<'a> {
    #[inline(always)]
    pub fn new(convolution: &'a Convolution<'a>, output: Side) -> Self {
        let input = if output == Side::Narrow { Side::Wide } else { Side::Narrow };
        Self { convolution, input, output, columns: Columns::new(convolution, output, input) }
    }

    pub fn packed_bytes(self) -> i64 {
        let tiles = if self.convolution.pool.is_some() { 0 } else { self.columns.tiles() };
        self.packed_index(tiles, 0) * size_of::<LaneValues>() as i64
    }

    pub fn packing_tasks(self) -> i64 {
        self.columns.spans() * volume(self.phase_counts())
    }

    pub fn tasks(self) -> i64 {
        self.packing_tasks() * self.row_blocks().0
    }

    #[inline(always)]
    fn phase_counts(self) -> [i64; 3] {
        each(|axis| self.convolution.axes[axis].phases(self.output))
    }

    #[inline(always)]
    fn phase(self, index: [i64; 3]) -> [AxisPhase; 3] {
        each(|axis| self.convolution.axes[axis].phase(self.output, index[axis]))
    }

    /// How many blocks the rows of a phase are cut into, and the rows of each.
    #[inline(always)]
    fn row_blocks(self) -> (i64, i64) {
        let (axes, phases) = (&self.convolution.axes, self.phase_counts());
        let pixels = volume(each(|axis| div_ceil(axes[axis].extent(self.output), phases[axis])));
        let tiles = div_ceil(self.convolution.batch * pixels, TILE_ROWS as i64);
        let blocks = div_ceil(tiles, (ROWS / TILE_ROWS) as i64);
        (blocks, div_ceil(tiles, blocks) * TILE_ROWS as i64)
    }

    /// The columns, the phase and the block of rows of a task. Packing has only the first block.
    #[inline(always)]
    fn decode(self, index: i64) -> (ColumnSpan, [AxisPhase; 3], i64) {
        let spans = self.columns.spans();
        let (block, phase) = unflatten(index / spans, self.phase_counts());
        (self.columns.span(index % spans), self.phase(phase), block)
    }

    /// The index among the packed [`LaneValues`] of a tile's term.
    #[inline(always)]
    fn packed_index(self, tile: i64, term: i64) -> i64 {
        let values =
            self.convolution.parameters.last().map_or(0, |last| last.start + last.channels);
        let parameters = div_ceil(values, (size_of::<LaneValues>() / size_of::<f64>()) as i64);
        parameters + tile * self.convolution.taps() * self.columns.depth + term
    }

    /// The number of terms that belong to phases before this one.
    #[inline(always)]
    fn earlier_terms(self, [outer, middle, inner]: &[AxisPhase; 3]) -> i64 {
        let [_, height, width] = each(|axis| self.convolution.axes[axis].kernel);
        let in_plane = middle.earlier_taps * width + middle.taps.count * inner.earlier_taps;
        (outer.earlier_taps * height * width + outer.taps.count * in_plane) * self.columns.depth
    }

    /// The rows of a phase that come before a pixel at which a strip starts or ends.
    #[inline(always)]
    fn rows_before(self, phase: &[AxisPhase; 3], pixel: i64) -> i64 {
        let (image, at) =
            unflatten(pixel, each(|axis| self.convolution.axes[axis].extent(self.output)));
        let outputs = each(|axis| phase[axis].outputs);
        let before = each(|axis| div_ceil(at[axis] - outputs[axis].first, outputs[axis].step));
        let counts = each(|axis| outputs[axis].count);
        image * volume(counts) + flatten(before, counts)
    }

    /// Computes the task's block of rows, or else all blocks of a strip.
    ///
    /// # Safety
    ///
    /// As for [`execute`](super::execute).
    #[inline(always)]
    pub unsafe fn compute(self, task: &Task, strip: Option<Strip>) {
        let index = task.index as i64;
        for index in if strip.is_some() { 0..self.packing_tasks() } else { index..index + 1 } {
            let ((span, phase, block), size) = (self.decode(index), self.row_blocks().1);
            let all = self.convolution.batch * volume(each(|axis| phase[axis].outputs.count));
            // A block may have no rows in a phase that is shorter than the first.
            let rows = strip.map_or(block * size..all.min((block + 1) * size), |strip| {
                self.rows_before(&phase, strip.first)..self.rows_before(&phase, strip.end)
            });
            for first in rows.clone().step_by(size as usize) {
                // SAFETY: the caller's promise.
                unsafe { self.block(task, span, &phase, first..rows.end.min(first + size)) };
            }
        }
    }

    /// # Safety
    ///
    /// As for [`execute`](super::execute), and these outputs are the task's.
    #[inline(always)]
    unsafe fn block(self, task: &Task, span: ColumnSpan, phase: &[AxisPhase; 3], own: Range<i64>) {
        let Self { convolution, columns, .. } = self;
        let mut rows = [OutputPixel::default(); ROWS];
        let rows = self.rows(phase, own, span, &mut rows);
        // SAFETY: this thread's scratch is as large, aligned and initialised, and any bits will do.
        let block = unsafe { &mut *task.local.cast::<TaskScratch>() };
        if let Some(pool) = convolution.pool {
            let Convolution { axes, wide, .. } = convolution;
            let results = &mut block.sums[0][..span.count];
            for row in rows {
                // SAFETY: the input has the output's images and channels, and the row is the task's.
                unsafe {
                    pool.window(axes, wide, task, row.place, row.origin, results);
                    self.finish(task, row.place, results);
                }
            }
            return;
        }
        block.sums[..rows.len()].as_flattened_mut().fill(0.0);

        // Each product covers either whole taps or part of one.
        let (depth, room) = (columns.depth, (TERMS / columns.spread()) as i64);
        let (taps, taps_at_once) = (volume(each(|axis| phase[axis].taps.count)), room / depth);
        let shape =
            InputShape { rows: rows.len(), row_stride: TERMS, term_stride: columns.spread() };
        let mut term = 0;
        while term < taps * depth {
            let (first_tap, channel) = (term / depth, if depth > room { term % depth } else { 0 });
            let tap_count = taps_at_once.clamp(1, taps - first_tap);
            let channels = room.min(depth - channel);
            let values = channels as usize * columns.spread();
            for tap in 0..tap_count {
                let (_, at) = unflatten(first_tap + tap, each(|axis| phase[axis].taps.count));
                let shift = each(|axis| at[axis] * phase[axis].input_per_tap);
                for (row, inputs) in rows.iter().zip(block.inputs.chunks_exact_mut(TERMS)) {
                    let inputs = &mut inputs[tap as usize * values..][..values];
                    match self.input_pixel(row, shift) {
                        // SAFETY: the pixel and the channels are inside the input.
                        Some(pixel) => unsafe {
                            let place = PixelChannels { pixel, channel, ..row.place };
                            columns.load(span, convolution.tensor(self.input), task, place, inputs);
                        },
                        None => inputs.fill(0.0),
                    }
                }
            }
            let terms = tap_count * channels;
            for tile in 0..span.count.div_ceil(LANES) {
                let first = self.earlier_terms(phase) + term;
                let first = self.packed_index(span.earlier_tiles + tile as i64, first) as usize;
                // SAFETY: these terms are inside the packed parameters, which nothing writes now.
                let weights = unsafe {
                    slice::from_raw_parts(
                        task.packed.cast::<LaneValues>().add(first),
                        terms as usize,
                    )
                };
                block.multiply(columns, shape, weights, tile, task.subnormals);
            }
            term += terms;
        }

        for (row, sums) in rows.iter().zip(&mut block.sums) {
            // SAFETY: the row's outputs in this span belong to this task alone.
            unsafe { self.finish(task, row.place, &mut sums[..span.count]) };
        }
    }

    #[inline(always)]
    fn rows<'r>(
        self,
        phase: &[AxisPhase; 3],
        indices: Range<i64>,
        span: ColumnSpan,
        rows: &'r mut [OutputPixel],
    ) -> &'r [OutputPixel] {
        let counts = each(|axis| phase[axis].outputs.count);
        let extents = each(|axis| self.convolution.axes[axis].extent(self.output));
        let rows = &mut rows[..(indices.end - indices.start) as usize];
        for (row, index) in rows.iter_mut().zip(indices) {
            let (image, at) = unflatten(index, counts);
            let pixel = flatten(each(|axis| phase[axis].outputs.at(at[axis])), extents);
            row.place = PixelChannels { image, pixel, channel: span.first };
            row.origin = each(|axis| phase[axis].inputs.at(at[axis]));
        }
        rows
    }

    /// The pixel that lies `shift` from a row's origin, unless it is padding.
    #[inline(always)]
    fn input_pixel(self, row: &OutputPixel, shift: [i64; 3]) -> Option<i64> {
        let extents = each(|axis| self.convolution.axes[axis].extent(self.input));
        let position = each(|axis| row.origin[axis] + shift[axis]);
        let inside = each(|axis| (position[axis] as u64) < extents[axis] as u64);
        (inside[0] && inside[1] && inside[2]).then(|| flatten(position, extents))
    }

    /// Applies the post-ops and stores.
    ///
    /// # Safety
    ///
    /// As for [`StridedTensor::store`](super::StridedTensor::store) on the output.
    #[inline(always)]
    unsafe fn finish(self, task: &Task, place: PixelChannels, sums: &mut [f64]) {
        // SAFETY: the caller's promise; the parameters and the operands have the output's channels.
        unsafe {
            post_op::apply(&self.convolution.post_ops, task, place, sums);
            flush::results(task, sums);
            self.convolution.tensor(self.output).store(task, place, sums);
        }
    }
}

/// Packs the weights of one span and phase.
///
/// # Safety
///
/// As for [`execute`](super::execute).
pub unsafe fn pack_weights(convolution: &Convolution, output: Side, task: &Task) {
    let filter = FilterPass::new(convolution, output);
    let (span, phase, _) = filter.decode(task.index as i64);
    let (counts, depth) = (each(|axis| phase[axis].taps.count), filter.columns.depth);
    // SAFETY: an earlier stage packed it, for every output channel.
    let zero_points =
        convolution.weights_zero_point.map(|of| unsafe { of.values(task, span.first, span.count) });
    for index in 0..volume(counts) {
        let (_, at) = unflatten(index, counts);
        let position = each(|axis| phase[axis].taps.at(at[axis]));
        let tap = flatten(position, each(|axis| convolution.axes[axis].kernel));
        for column in 0..span.count {
            let (group, own) = filter.columns.locate(span, column);
            let zero_point = zero_points.map_or(0.0, |values| values[column]);
            let tile = span.earlier_tiles + (column / LANES) as i64;
            let first = filter.packed_index(tile, filter.earlier_terms(&phase) + index * depth);
            for input in 0..depth {
                let from = match output {
                    Side::Narrow => convolution.weight_index(group, own, input, tap),
                    Side::Wide => convolution.weight_index(group, input, own, tap),
                };
                let to = (first + input) as usize * LANES + column % LANES;
                // SAFETY: the weights are the first field, and both indices are in range.
                unsafe {
                    let weight = convolution.weights.read(task, 0, from) - zero_point;
                    task.packed.cast::<f32>().add(to).write(weight as f32);
                }
            }
        }
    }
}
