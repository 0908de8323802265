//! A sheet, and its cells.

use std::ops::Range;

use crate::emit::machine::Machine;
use crate::emit::place::Place;
use crate::emit::ranges::{Ranges, bind_phase};
use crate::int::Int;
use crate::plan::filter::AXES;
use crate::plan::walk::Phase;
use crate::plan::winograd::Winograd;

/// One group and stride phase.
pub struct Sheet<'a> {
    pub plan: &'a Winograd,
    pub index: Int,
    pub group: Int,
    /// The index of the phase, and what it is along each axis.
    pub phase: Int,
    pub phases: [Phase; AXES],
    /// Its cells along each axis.
    pub grid: [Int; AXES],
    pub batches: Batches,
}

/// The cells of a sheet that are to be computed, in batches.
#[derive(Clone)]
pub struct Batches {
    pub first_cell: Int,
    pub cells: Int,
    pub count: Int,
    /// The cells of each but the last, which are no more than the plan's.
    pub size: Int,
}

/// Some cells of a batch, numbered through the sheet.
pub struct Cells {
    pub range: Range<Int>,
    /// The batch's first cell.
    pub first: Int,
}

impl<'a> Sheet<'a> {
    pub fn new(m: &mut Machine, plan: &'a Winograd, index: &Int) -> Sheet<'a> {
        let walks = &plan.filter.walks;
        let [group, phase] =
            m.unravel(index, [plan.filter.groups, plan.sheets() / plan.filter.groups]);
        let at = m.unravel(&phase, walks.map(|walk| walk.phases()));
        let phases = std::array::from_fn(|axis| bind_phase(m, &walks[axis], &at[axis]));
        let grid = plan.cell_grid().map(|cells| m.bind(cells));
        let cells = m.bind(grid.iter().cloned().product::<Int>());
        let (count, size) = (plan.batch_count(), plan.batch_cells.into());
        let batches = Batches { first_cell: 0.into(), cells, count, size };
        Sheet { plan, index: index.clone(), group, phase, phases, grid, batches }
    }

    /// The cells of a batch.
    pub fn batch(&self, m: &mut Machine, batch: &Int) -> Cells {
        let Batches { first_cell, cells, count, size } = &self.batches;
        let range = match (first_cell.known(), size.known()) {
            (Some(0), Some(size)) => m.block(batch, count, size, cells),
            _ => {
                let bound = |batch: Int| first_cell + (batch * size).min(cells);
                m.bind(bound(batch.clone()))..m.bind(bound(batch + 1))
            }
        };
        Cells { first: range.start.clone(), range }
    }

    /// The weights of one block at one point, among all.
    pub fn weights(&self, all: &Place, block: &Int, point: &Int) -> Place {
        let plan = self.plan;
        all.plus(
            &self.index * plan.sheet_weights()
                + (block * plan.points() + point) * plan.weight_point_step(),
        )
    }
}

impl Batches {
    /// The cells that hold a strip's outputs, in batches of even size.
    pub fn of_strip(m: &mut Machine, plan: &Winograd, outputs: &Ranges) -> Batches {
        let grid = plan.cell_grid();
        let cell_of = |output: fn(&Range<Int>) -> Int| {
            (0..AXES).fold(Int::from(0), |outer, axis| {
                outer * &grid[axis]
                    + output(&outputs[axis]).floor_div(plan.axes[axis].cell_outputs())
            })
        };
        let first_cell = m.bind(cell_of(|range| range.start.clone()));
        let cells = m.bind(cell_of(|range| &range.end - 1) + 1 - &first_cell);
        let count = m.bind(cells.ceil_div(plan.batch_cells));
        let size = m.bind(cells.ceil_div(&count));
        Batches { first_cell, cells, count, size }
    }
}

impl Cells {
    /// Share `index` of them, where each has `size`.
    pub fn share(&self, m: &mut Machine, index: &Int, size: i64) -> Cells {
        let bound = |index: Int| (&self.range.start + index * size).min(&self.range.end);
        Cells {
            range: m.bind(bound(index.clone()))..m.bind(bound(index + 1)),
            first: self.first.clone(),
        }
    }
}
