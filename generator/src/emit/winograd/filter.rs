//! The stages of a pass that applies the filter: the three steps in one task, or in a stage each.

use super::fallback::Fallback;
use super::outputs::Finish;
use super::points::Selection;
use super::room::{Room, Used};
use super::rounds::{product_stage, transform_stage};
use super::screen::Screen;
use super::sheet::{Batches, Sheet};
use super::verdicts::{Verdict, Verdicts};
use super::weights::PackedWeights;
use crate::emit::bindings::Bindings;
use crate::emit::direct;
use crate::emit::machine::{EmittedStage, Machine};
use crate::emit::place::Place;
use crate::emit::ranges::Ranges;
use crate::emit::schedule::{Stages, sequence};
use crate::int::Int;
use crate::plan::direct::Direct;
use crate::plan::winograd::Winograd;
use crate::problem::WinogradSchedule;

/// The steps of a pass that applies the filter.
struct Steps<'a> {
    plan: &'a Winograd,
    room: Room<'a>,
    weights: Place,
    fallback: Option<Fallback<'a>>,
    /// The elements of each kind of scratch that they take.
    shared: i64,
    local: i64,
}

pub fn stages(
    m: &mut Machine,
    plan: &Winograd,
    fallback: Option<&Direct>,
    bindings: &Bindings,
) -> Stages {
    let steps = Steps::new(m, plan, fallback, bindings);
    let sequence = match plan.schedule {
        WinogradSchedule::Staged => sequence(plan.batch_count() * plan.sheets(), steps.staged(m)),
        WinogradSchedule::Fused => {
            let grid = [plan.batch_count(), plan.sheets().into()];
            let (tasks, nanoseconds) = (&grid[0] * &grid[1], m.nanoseconds(plan.cycles.total()));
            let stage = m.stage("fused Winograd", tasks, nanoseconds, |m, index| {
                let [batch, sheet] = m.unravel(&index, grid);
                steps.fused(m, &batch, &sheet, None);
            });
            sequence(1, vec![stage])
        }
    };
    Stages { sequences: vec![sequence], shared: steps.shared, local: steps.local }
}

/// Computes these outputs of each phase, which are whole cells that follow one another. Returns
/// the elements of scratch that it takes.
pub fn strip(
    m: &mut Machine,
    plan: &Winograd,
    fallback: Option<&Direct>,
    bindings: &Bindings,
    outputs: &Ranges,
) -> i64 {
    let (steps, batches) =
        (Steps::new(m, plan, fallback, bindings), Batches::of_strip(m, plan, outputs));
    m.for_range(0, &batches.count, |m, batch| {
        m.for_range(0, plan.sheets(), |m, sheet| steps.fused(m, &batch, &sheet, Some(&batches)));
    });
    steps.local
}

impl<'a> Steps<'a> {
    fn new(
        m: &Machine,
        plan: &'a Winograd,
        fallback: Option<&'a Direct>,
        bindings: &'a Bindings<'a>,
    ) -> Self {
        let packed = PackedWeights::new(plan, fallback, &bindings.weights);
        let mut used = Used { bindings, shared: 0, local: 0 };
        let verdicts =
            fallback.map(|_| Verdicts(used.take(plan, Verdicts::elements(plan)).address()));
        let fallback_end = used.local + fallback.map_or(0, direct::scratch_elements);
        let band = used.take_band(plan);
        let fallback = packed.guard.zip(verdicts).map(|(guard, verdicts)| {
            let after_band = bindings.local.plus(used.local);
            let screen = Screen::new(plan, m.lanes(), &after_band, verdicts, guard.gains);
            used.local += screen.elements;
            // The rest of the task no longer needs the band and what follows it.
            let bindings =
                Bindings { weights: guard.plain, local: band.clone(), ..bindings.clone() };
            Fallback { screen, plan: guard.fallback, bindings }
        });
        Steps {
            plan,
            fallback,
            room: Room::new(plan, band, &mut used),
            weights: packed.transformed,
            shared: used.shared,
            local: used.local.max(fallback_end),
        }
    }

    fn screen(&self) -> Option<&Screen> {
        self.fallback.as_ref().map(|fallback| &fallback.screen)
    }

    fn verdicts(&self) -> Option<&Verdicts> {
        self.screen().map(|screen| &screen.verdicts)
    }

    /// Takes a batch of a sheet through all three. It is one of `batches`, or else of the whole sheet.
    fn fused(&self, m: &mut Machine, batch: &Int, sheet: &Int, batches: Option<&Batches>) {
        let Steps { plan, room, weights, fallback, .. } = self;
        let (epilogue, panels) = (room.bindings.epilogue.fetched(m), &plan.panels);
        let mut sheet = Sheet::new(m, plan, sheet);
        sheet.batches = batches.cloned().unwrap_or(sheet.batches);
        let cells = sheet.batch(m, batch);
        sheet.transform_inputs(m, &cells, room, self.screen());
        let finish = Finish { cells: &cells, verdicts: self.verdicts(), epilogue: &epilogue };
        let trusted = self.verdicts().map_or(1.into(), |it| it.any(m, &cells, Verdict::Trusted));
        m.for_range(0, trusted.min(1) * panels.blocks(), |m, block| {
            let points = 0.into()..plan.points().into();
            sheet.multiply(
                m,
                room,
                weights,
                Selection { batch, block: &block, points, part: None },
            );
            m.with_block_size(&block, panels.block_outputs(), plan.filter.outputs, |m, count| {
                let first = &block * panels.block_outputs();
                sheet.transform_outputs(m, &finish, room, &first, count);
            });
        });
        fallback.iter().for_each(|it| it.run(m, &sheet, &finish));
    }

    fn staged(&self, m: &mut Machine) -> Vec<EmittedStage> {
        let Steps { plan, room, weights, fallback, .. } = self;
        let inputs =
            transform_stage(m, plan, "input transform", plan.cycles.inputs, |m, sheet, cells| {
                sheet.transform_inputs(m, cells, room, self.screen());
            });
        let products = product_stage(m, plan, room, weights, self.verdicts());
        let outputs =
            transform_stage(m, plan, "output transform", plan.cycles.outputs, |m, sheet, cells| {
                let epilogue = &room.bindings.epilogue.fetched(m);
                let finish = Finish { cells, verdicts: self.verdicts(), epilogue };
                sheet.transform_outputs(m, &finish, room, &0.into(), plan.filter.outputs);
                fallback.iter().for_each(|it| it.run(m, sheet, &finish));
            });
        vec![inputs, products, outputs]
    }
}
