//! A sheet, and its cells.

use std::ops::Range;

use crate::emit::machine::Machine;
use crate::emit::place::Place;
use crate::emit::ranges::bind_phase;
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
    /// Its cells along each axis, and in all.
    pub grid: [Int; AXES],
    pub cells: Int,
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
        Sheet { plan, index: index.clone(), group, phase, phases, grid, cells }
    }

    /// The cells of a batch.
    pub fn batch(&self, m: &mut Machine, batch: &Int) -> Cells {
        let range = m.block(batch, self.plan.batch_count(), self.plan.batch_cells, &self.cells);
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
