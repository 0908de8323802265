//! Cuts the outputs of a direct kernel into boxes: the tasks of its one stage, or those of a strip.

use super::outputs::{OutputBox, outputs, scratch_elements};
use crate::emit::bindings::Bindings;
use crate::emit::machine::Machine;
use crate::emit::ranges::{Ranges, bind_phase, extents, starts};
use crate::emit::schedule::{Stages, sequence};
use crate::int::Int;
use crate::plan::direct::Direct;
use crate::plan::filter::{AXES, ROW};
use crate::plan::row::{Row, Rows};
use crate::plan::walk::Phase;

/// The boxes that cover some outputs of each phase.
struct Grid<'a> {
    plan: &'a Direct,
    first: [Int; AXES],
    /// Absent if it covers all.
    ends: Option<[Int; AXES]>,
    boxes: [Int; AXES],
}

pub fn stages(m: &mut Machine, plan: &Direct, bindings: &Bindings) -> Stages {
    let boxes = std::array::from_fn(|axis| plan.filter.walks[axis].blocks(plan.block[axis]));
    let grid = Grid { plan, first: Default::default(), ends: None, boxes };
    let stage = m.stage("direct", grid.tasks(), m.nanoseconds(plan.cycles), |m, index| {
        let bindings = fetched(m, plan, bindings);
        grid.task(m, &bindings, &index);
    });
    Stages { sequences: vec![sequence(1, vec![stage])], shared: 0, local: scratch_elements(plan) }
}

/// Computes these outputs of each phase. Returns the elements of scratch that it takes.
pub fn strip(m: &mut Machine, plan: &Direct, bindings: &Bindings, outputs: &Ranges) -> i64 {
    let extents = extents(outputs);
    let boxes = std::array::from_fn(|axis| m.bind(extents[axis].ceil_div(plan.block[axis])));
    let ends = Some(outputs.each_ref().map(|range| range.end.clone()));
    let (grid, bindings) =
        (Grid { plan, first: starts(outputs), ends, boxes }, fetched(m, plan, bindings));
    m.for_range(0, grid.tasks(), |m, index| grid.task(m, &bindings, &index));
    scratch_elements(plan)
}

fn fetched<'a>(m: &mut Machine, plan: &Direct, bindings: &Bindings<'a>) -> Bindings<'a> {
    let mut bindings = bindings.fetched(m);
    bindings.epilogue = bindings.epilogue.with_bias_first(plan.starts_from_bias());
    bindings
}

impl Grid<'_> {
    /// The boxes, the blocks of channels and the phases, with the first two in the plan's order.
    fn shape(&self, boxes: [Int; AXES]) -> [Int; 3] {
        let Direct { filter, panels, channels_outer, .. } = self.plan;
        let mut shape = [
            boxes.into_iter().product(),
            Int::from(panels.channels.sets * panels.blocks()),
            filter.walks.iter().map(|walk| walk.phases()).product::<i64>().into(),
        ];
        shape.swap(0, usize::from(*channels_outer));
        shape
    }

    fn tasks(&self) -> Int {
        self.shape(self.boxes.clone()).into_iter().product()
    }

    fn task(&self, m: &mut Machine, bindings: &Bindings, index: &Int) {
        let plan = self.plan;
        let phases = plan.filter.walks.map(|walk| walk.phases());
        let boxes = self.boxes.each_ref().map(|count| m.bind(count));
        let mut coordinates = m.unravel(index, self.shape(boxes.clone()));
        coordinates.swap(0, usize::from(plan.channels_outer));
        let boxes = m.unravel(&coordinates[0], boxes);
        let sets = [plan.panels.channels.sets, plan.panels.blocks()];
        let [set, channel_block] = m.unravel(&coordinates[1], sets);
        let phase_indices = m.unravel(&coordinates[2], phases);

        let run = |m: &mut Machine, row_phase: Int, row: Option<&Row>| {
            let walks = &plan.filter.walks;
            let phases: [Phase; AXES] = std::array::from_fn(|axis| {
                bind_phase(
                    m,
                    &walks[axis],
                    if axis == ROW { &row_phase } else { &phase_indices[axis] },
                )
            });
            let mut pixels: Ranges = std::array::from_fn(|axis| {
                let (first, all) = (&self.first[axis], &phases[axis].outputs);
                let total =
                    self.ends.as_ref().map_or(all.clone(), |ends| ends[axis].min(all)) - first;
                let own = m.block(&boxes[axis], &self.boxes[axis], plan.block[axis], &total);
                match self.ends {
                    Some(_) => m.bind(first + own.start)..m.bind(first + own.end),
                    None => own,
                }
            });
            let tiles = row.map(|row| {
                let tiles = m.block(
                    &boxes[ROW],
                    plan.boxes()[ROW],
                    plan.block[ROW] / plan.tile.rows,
                    &row.tiles.into(),
                );
                pixels[ROW] = m.bind(row.start(&tiles.start))..m.bind(row.start(&tiles.end));
                (row, tiles)
            });
            let (phase, set, channel_block) =
                (coordinates[2].clone(), set.clone(), channel_block.clone());
            outputs(
                m,
                plan,
                bindings,
                OutputBox { phase, phases, set, channel_block, pixels, tiles },
            );
        };
        match &plan.rows {
            Rows::General => run(m, phase_indices[ROW].clone(), None),
            Rows::Open => (0..phases[ROW]).for_each(|phase| {
                m.when_equal(&phase_indices[ROW], phase, |m| run(m, phase.into(), None));
            }),
            Rows::Fixed(rows) => (0..).zip(rows).for_each(|(phase, row)| {
                m.when_equal(&phase_indices[ROW], phase, |m| run(m, phase.into(), Some(row)));
            }),
        }
    }
}
