//! The one stage of a nest, whose tasks share the blocks of its outputs.

use super::site::Site;
use super::tile::tile;
use crate::emit::machine::{Machine, TaskMemory};
use crate::emit::schedule::{Stages, sequence};
use crate::int::{Int, Size};
use crate::plan::nest::NestPlan;

/// The sizes must be loaded if the nest is open.
pub fn stages(m: &mut Machine, plan: &NestPlan) -> Stages {
    let (problem, nest) = (&plan.problem, &plan.problem.nest);
    let volume =
        if problem.is_open() { Size::Output(0).into() } else { Int::from(problem.volume()) };
    let tasks = volume.ceil_div(plan.task_volume);
    let stage = m.stage("a nest", &tasks, plan.nanoseconds(), |m, task| {
        let given = Vec::from_iter((0..problem.given.len()).map(|index| m.given(index)));
        let field = |index: usize| (TaskMemory::new().fields + index as i64 * 8).load();
        let site = Site {
            plan,
            given: &given,
            starts: (0..nest.operands.len()).map(field).collect(),
            at: vec![0.into(); nest.extents.len()],
            row_loop: nest.kept - 2,
            lane_loop: nest.kept - 1,
            rows: 1,
            elements: 1,
        };
        let size = |index: usize| index.checked_sub(site.row_loop).map_or(1, |it| plan.block[it]);
        let counts = (0..nest.kept).map(|it| m.bind(site.int(nest.extents[it]).ceil_div(size(it))));
        let counts = Vec::from_iter(counts);
        let all = m.bind(counts.iter().cloned().product::<Int>());
        let share = m.bind(all.ceil_div(&tasks));
        let first = m.bind(task * &share);
        m.for_range(&first, (&first + share).min(all), |m, mut rest| {
            let mut site = site.clone();
            for index in (0..nest.kept).rev() {
                let outer: Int = counts[..index].iter().cloned().product();
                let [further, own] = m.unravel(&rest, [outer, counts[index].clone()]);
                (site, rest) = (site.moved(index, &(own * size(index))), further);
            }
            let site = site.bound(m);
            block(m, &site);
        });
    });
    Stages { sequences: vec![sequence(1, vec![stage])], shared: 0, local: 0 }
}

/// Covers the block that starts at a site with tiles.
fn block(m: &mut Machine, site: &Site) {
    let (plan, nest) = (site.plan, site.nest());
    let [rows, elements] = [0, 1].map(|side| {
        let (index, size) = (site.row_loop + side, plan.block[side]);
        let extent = site.int(nest.extents[index]);
        match extent.known() {
            Some(all) if all <= size || all % size == 0 => all.min(size).into(),
            _ => (extent - &site.at[index]).min(size),
        }
    });
    let sizes = |tile: i64, smaller: &[i64]| {
        Vec::from_iter([tile].into_iter().chain(smaller.iter().copied().filter(|&it| it < tile)))
    };
    let (heights, mut widths) =
        (sizes(plan.tile[0], &[1]), sizes(plan.tile[1], &[m.lanes(), 4, 1]));
    widths.dedup();
    m.for_pieces(&rows, &heights, |m, row, rows| {
        let site = site.moved(site.row_loop, &row).bound(m);
        m.for_pieces(&elements, &widths, |m, first, elements| {
            m.scope(|m| {
                let site = Site { rows, elements, ..site.moved(site.lane_loop, &first) };
                let site = if nest.folded().is_empty() { site } else { site.bound(m) };
                tile(m, &site)
            })
        });
    });
}
