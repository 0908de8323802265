//! The stages of a pass that applies the filter: the three steps in one task, or in a stage each.

use super::fallback::Fallback;
use super::points::Selection;
use super::room::{Room, Used};
use super::rounds::{product_stage, transform_stage};
use super::screen::Screen;
use super::sheet::Sheet;
use super::spectra::Finish;
use super::verdicts::{Verdict, Verdicts};
use super::weights::PackedWeights;
use crate::emit::bindings::Bindings;
use crate::emit::direct;
use crate::emit::machine::{EmittedStage, Machine};
use crate::emit::place::Place;
use crate::emit::schedule::{Stages, sequence};
use crate::plan::direct::Direct;
use crate::plan::winograd::Winograd;
use crate::problem::WinogradSchedule;

/// The steps of a pass that applies the filter.
struct Steps<'a> {
    plan: &'a Winograd,
    room: Room<'a>,
    weights: &'a Place,
    screen: Screen,
    fallback: Fallback<'a>,
}

pub fn stages(m: &mut Machine, plan: &Winograd, fallback: &Direct, bindings: &Bindings) -> Stages {
    let packed = PackedWeights::new(plan, fallback, &bindings.weights);
    let mut used = Used { bindings, shared: 0, local: 0 };
    let verdicts = Verdicts(used.take(plan, Verdicts::elements(plan)).address());
    let fallback_end = used.local + direct::scratch_elements(fallback);
    let band = used.take_band(plan);
    let after_band = bindings.local.plus(used.local);
    let screen = Screen::new(plan, m.lanes(), &after_band, verdicts, packed.gains.clone());
    used.local += screen.elements;
    let steps = Steps {
        plan,
        fallback: Fallback {
            plan: fallback,
            // The rest of the task no longer needs the band and what follows it.
            bindings: Bindings {
                weights: packed.plain.clone(),
                local: band.clone(),
                ..bindings.clone()
            },
        },
        room: Room::new(plan, band, &mut used),
        weights: &packed.transformed,
        screen,
    };
    let sequence = match plan.schedule {
        WinogradSchedule::Staged => sequence(plan.batch_count() * plan.sheets(), steps.staged(m)),
        WinogradSchedule::Fused => sequence(1, vec![steps.fused(m)]),
    };
    Stages { sequences: vec![sequence], shared: used.shared, local: used.local.max(fallback_end) }
}

impl Steps<'_> {
    fn fused(&self, m: &mut Machine) -> EmittedStage {
        let Steps { plan, room, weights, screen, .. } = self;
        let (grid, panels) = ([plan.batch_count(), plan.sheets().into()], &plan.panels);
        let nanoseconds = m.nanoseconds(plan.cycles.total());
        m.stage("fused Winograd", &grid[0] * &grid[1], nanoseconds, |m, index| {
            let ([batch, sheet], epilogue) =
                (m.unravel(&index, grid.clone()), room.bindings.epilogue.fetched(m));
            let sheet = Sheet::new(m, plan, &sheet);
            let cells = sheet.batch(m, &batch);
            sheet.transform_inputs(m, &cells, room, Some(screen));
            let finish = Finish { cells: &cells, verdicts: &screen.verdicts, epilogue: &epilogue };
            let trusted = screen.verdicts.any(m, &cells, Verdict::Trusted);
            m.for_range(0, trusted.min(1) * panels.blocks(), |m, block| {
                let points = 0.into()..plan.points().into();
                sheet.multiply(
                    m,
                    room,
                    weights,
                    Selection { batch: &batch, block: &block, points, part: None },
                );
                m.with_block_size(
                    &block,
                    panels.block_outputs(),
                    plan.filter.outputs,
                    |m, count| {
                        let first = &block * panels.block_outputs();
                        sheet.transform_outputs(m, &finish, room, &first, count);
                    },
                );
            });
            self.fallback.run(m, &sheet, &finish);
        })
    }

    fn staged(&self, m: &mut Machine) -> Vec<EmittedStage> {
        let Steps { plan, room, weights, screen, .. } = self;
        let inputs =
            transform_stage(m, plan, "input transform", plan.cycles.inputs, |m, sheet, cells| {
                sheet.transform_inputs(m, cells, room, Some(screen));
            });
        let products = product_stage(m, plan, room, weights, Some(&screen.verdicts));
        let outputs =
            transform_stage(m, plan, "output transform", plan.cycles.outputs, |m, sheet, cells| {
                let epilogue = &room.bindings.epilogue.fetched(m);
                let finish = Finish { cells, verdicts: &screen.verdicts, epilogue };
                sheet.transform_outputs(m, &finish, room, &0.into(), plan.filter.outputs);
                self.fallback.run(m, sheet, &finish);
            });
        vec![inputs, products, outputs]
    }
}
