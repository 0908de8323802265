//! The products of a batch at its interpolation points, and what they fetch ahead.

use std::ops::Range;

use super::products::Point;
use super::room::{Room, Spectra};
use super::sheet::{Batches, Sheet};
use crate::emit::bindings::Bindings;
use crate::emit::machine::Machine;
use crate::emit::place::Place;
use crate::emit::prefetch::{Share, bind, divide};
use crate::int::Int;
use crate::plan::ahead::Lookahead;
use crate::plan::filter::{AXES, ROW};
use crate::problem::WinogradSchedule;

/// Some of a sheet's products.
pub struct Selection<'a> {
    pub batch: &'a Int,
    /// Of output channels.
    pub block: &'a Int,
    pub points: Range<Int>,
    /// Which of the block's parts, if not all.
    pub part: Option<&'a Int>,
}

impl Sheet<'_> {
    /// `weights` are those of all sheets, or the sums of their gradients.
    pub fn multiply(
        &self,
        m: &mut Machine,
        room: &Room,
        weights: &Place,
        Selection { batch, block, points, part }: Selection,
    ) {
        let (plan, Room { inputs, outputs, .. }) = (self.plan, room);
        let first_channel = block * (plan.panels.block_outputs() * i64::from(room.all_outputs));
        let ahead = divide(&self.next_pixels(m, room.bindings, batch), block, plan.panels.blocks());
        let ahead = bind(m, &ahead);
        let at_points = |m: &mut Machine, cells: Int| {
            m.for_range(&points.start, &points.end, |m, point| {
                let mut ahead = divide(&ahead, &point, plan.points());
                let next = |Spectra { place, layout }: &Spectra| {
                    Share::new(place.plus((&point + 1) * layout.point).address(), layout.point * 4)
                };
                ahead.push(next(&room.inputs));
                if plan.gradient && plan.panels.blocks() == 1 {
                    ahead.push(next(&room.outputs));
                }
                let busy = |m: &mut Machine, segment: &Int| self.is_busy(m, &point, segment);
                let point = Point {
                    ahead,
                    busy: &busy,
                    part,
                    earlier: if plan.schedule == WinogradSchedule::Staged {
                        batch.clone()
                    } else {
                        1.into()
                    },
                    plan,
                    block,
                    tiles: &cells * plan.cell_tiles(),
                    inputs: inputs.place.plus(&point * inputs.layout.point),
                    input_pitch: inputs.layout.tile,
                    outputs: outputs.place.plus(&point * outputs.layout.point + &first_channel),
                    output_pitch: outputs.layout.tile,
                    weights: self.weights(weights, block, &point),
                };
                point.multiply(m);
            });
        };
        let Batches { cells, size, .. } = &self.batches;
        match cells.known().zip(size.known()) {
            Some((total, size)) => {
                m.with_block_size(batch, size, total, |m, cells| at_points(m, cells.into()))
            }
            None => {
                let cells = m.bind((cells - batch * size).min(size));
                at_points(m, cells);
            }
        }
    }

    /// Positive unless the weights of a segment are zero at a point.
    fn is_busy(&self, m: &mut Machine, point: &Int, segment: &Int) -> Int {
        let (plan, axes) = (self.plan, &self.plan.axes);
        if !plan.skips() {
            return 1.into();
        }
        let points = m.unravel(point, axes.map(|axis| axis.transform.points()));
        let pieces = m.unravel(segment, axes.map(|axis| axis.pieces));
        let busy = (0..AXES)
            .filter(|&axis| axes[axis].busy_share(&plan.filter.walks[axis]) < 1.0)
            .map(|axis| {
                let before_last = Int::from(axes[axis].transform.points() - 1) - &points[axis];
                before_last.max(axes[axis].is_whole(&pieces[axis], &self.phases[axis].taps))
            });
        busy.reduce(|a, b| a.min(b)).unwrap_or(1.into())
    }

    /// The pixels that the transforms after a batch's products will touch. As a batch fills part of
    /// several rows of pixels, requests run a row of cells ahead.
    fn next_pixels(&self, m: &mut Machine, bindings: &Bindings, batch: &Int) -> Vec<Share> {
        let plan = self.plan;
        if plan.lookaheads.is_empty() || plan.filter.groups > 1 {
            return Vec::new();
        }
        let Batches { first_cell, size, .. } = &self.batches;
        let at = m.unravel(&(first_cell + batch * size), self.grid.clone());
        let cell = plan.strip_outputs(1);
        let share = |ahead: &Lookahead| {
            let cell_bytes = ahead.region(cell.iter().product(), ahead.tensor.channels).bytes;
            let rows: Int =
                (0..ROW).map(|axis| ahead.offset(axis, &(&at[axis] * cell[axis]))).sum();
            let next_row =
                if cell[ROW - 1] > 1 { cell[ROW - 1] * ahead.step_bytes(ROW - 1) } else { 0 };
            let batches = i64::from(plan.gradient || !ahead.is_output);
            let start = bindings.side(ahead.is_output).start.fetched(m).address()
                + rows
                + (&at[ROW] + size * batches) * cell_bytes;
            Share::new(start + ahead.lead + next_row, plan.batch_cells * cell_bytes)
        };
        plan.lookaheads.iter().map(share).collect()
    }
}
