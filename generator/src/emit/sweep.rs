//! The partial sums of a [`Sweep`]: which batches a task takes, and how partitions are added.

use std::ops::Range;

use super::machine::{Level, Machine};
use super::place::Place;
use super::ranges::Ranges;
use super::transfer::clear;
use crate::backend::{Format, Pointer, VectorOp};
use crate::int::Int;
use crate::plan::gradient::Pixels;
use crate::plan::sweep::Sweep;

/// Copies of an array of sums, one after another in shared scratch.
#[derive(Clone)]
pub struct Partials {
    pub sweep: Sweep,
    pub first: Place,
    /// Elements from one copy to the next.
    pub step: i64,
}

/// The batches of a partition in the current round, which may be none.
pub fn batches(m: &mut Machine, sweep: &Sweep, partition: &Int) -> Range<Int> {
    let (first, count) = sweep.round(&m.round());
    let count = m.bind(count);
    let share = m.bind(count.ceil_div(sweep.partitions));
    let bound = |partition: Int| &first + (partition * &share).min(&count);
    m.bind(bound(partition.clone()))..m.bind(bound(partition + 1))
}

/// Loops over some batches, and gives `body` the box of each and the number of those before it.
pub fn for_boxes(
    m: &mut Machine,
    pixels: &Pixels,
    batches: &Range<Int>,
    body: impl FnOnce(&mut Machine, Ranges, Int),
) {
    m.for_range(&batches.start, &batches.end, |m, batch| {
        let boxes = pixels.boxes();
        let at = m.unravel(&batch, boxes.clone());
        let ranges = std::array::from_fn(|axis| {
            m.block(&at[axis], &boxes[axis], pixels.block[axis], &pixels.walks[axis].output_count())
        });
        body(m, ranges, batch - &batches.start);
    });
}

/// Adds to `count` elements at `to` those at every point of a loop nest from `from`.
pub fn add_up(m: &mut Machine, from: &Place, levels: &[Level<1>], to: &Place, count: i64) {
    let lanes = m.lanes();
    m.for_pieces(&count.into(), &[8 * lanes], |m, first, count| {
        let parts: Vec<_> =
            (0..count).step_by(lanes as usize).map(|at| (at, lanes.min(count - at))).collect();
        let sums = m.zeros(parts.len() as i64);
        let add = |m: &mut Machine, pointer: &Pointer, format: Format| {
            for (sum, &(at, lanes)) in sums.iter().zip(&parts) {
                let term = m.load_elements(pointer.at(at * format.bytes()), lanes, format);
                m.update(VectorOp::Add, sum, &term);
            }
        };
        let (from, format) = (m.pointer(&from.plus(&first).address()), from.format);
        m.nest(&Level::simplify(levels.to_vec()), [&from], &mut |m| {
            add(m, &from, format);
            [0.into()]
        });
        let to = m.pointer(&to.plus(first).address());
        add(m, &to, Format::F32);
        sums.iter().zip(&parts).for_each(|(sum, &(at, lanes))| m.store(to.at(at * 4), sum, lanes));
    });
}

impl Partials {
    pub fn elements(&self) -> i64 {
        self.sweep.copies() * self.step
    }

    pub fn of(&self, partition: &Int) -> Place {
        self.first.plus((partition + i64::from(self.sweep.repeats())) * self.step)
    }

    /// Brings the total of `count` sums from `offset` up to date with this round, and returns where it is.
    pub fn total(&self, m: &mut Machine, offset: &Int, count: i64) -> Place {
        let total = self.first.plus(offset);
        if self.sweep.repeats() {
            m.when_equal(&m.round(), 0, |m| clear(m, &total, count));
        }
        if self.sweep.copies() > 1 {
            add_up(
                m,
                &total.plus(self.step),
                &[Level::new(self.sweep.copies() - 1, [self.step * 4])],
                &total,
                count,
            );
        }
        total
    }
}
