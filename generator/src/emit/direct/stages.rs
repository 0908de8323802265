//! The one stage of a direct kernel, whose tasks are boxes of outputs.

use super::outputs::{OutputBox, outputs, scratch_elements};
use crate::emit::bindings::Bindings;
use crate::emit::machine::Machine;
use crate::emit::ranges::{Ranges, bind_phase};
use crate::emit::schedule::{Stages, sequence};
use crate::int::Int;
use crate::plan::direct::Direct;
use crate::plan::filter::{AXES, ROW};
use crate::plan::row::{Row, Rows};
use crate::plan::walk::Phase;

pub fn stages(m: &mut Machine, plan: &Direct, bindings: &Bindings) -> Stages {
    let phases = plan.filter.walks.map(|walk| walk.phases());
    let sets = [plan.panels.channels.sets, plan.panels.blocks()];
    let grid = |boxes: [Int; AXES]| {
        let mut grid = [
            boxes.into_iter().product(),
            Int::from(sets[0] * sets[1]),
            phases.iter().product::<i64>().into(),
        ];
        grid.swap(0, usize::from(plan.channels_outer));
        grid
    };
    let tasks: Int = grid(plan.box_counts()).into_iter().product();
    let stage = m.stage("direct", tasks, m.nanoseconds(plan.cycles), |m, index| {
        let mut bindings = bindings.fetched(m);
        bindings.epilogue = bindings.epilogue.with_bias_first(plan.starts_from_bias());
        let boxes = plan.box_counts().map(|count| m.bind(count));
        let mut coordinates = m.unravel(&index, grid(boxes.clone()));
        coordinates.swap(0, usize::from(plan.channels_outer));
        let boxes = m.unravel(&coordinates[0], boxes);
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
                m.block(
                    &boxes[axis],
                    &plan.box_counts()[axis],
                    plan.block[axis],
                    &phases[axis].outputs,
                )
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
                &bindings,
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
    });
    Stages { sequences: vec![sequence(1, vec![stage])], shared: 0, local: scratch_elements(plan) }
}
