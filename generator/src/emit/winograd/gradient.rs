//! The stages of a weight gradient under Winograd's algorithm.

use super::audit::Audit;
use super::points::Selection;
use super::room::{Room, Used};
use super::rounds::{product_stage, transform_stage};
use super::sheet::Sheet;
use super::weights;
use crate::emit::bindings::Bindings;
use crate::emit::gradient;
use crate::emit::machine::{EmittedStage, Machine};
use crate::emit::place::Place;
use crate::emit::schedule::{Stages, sequence};
use crate::emit::sweep::{Partials, batches};
use crate::emit::transfer::clear;
use crate::plan::gradient::Gradient;
use crate::plan::winograd::Winograd;
use crate::problem::WinogradSchedule;

/// Computes all gradients, audits them, and computes the spoilt ones again with `fallback`.
pub fn stages(
    m: &mut Machine,
    plan: &Winograd,
    fallback: &Gradient,
    bindings: &Bindings,
) -> Stages {
    let audit = Audit::new(plan, bindings, weights::unpack_grid(plan).iter().product());
    let partials = Partials {
        sweep: plan.sweep(),
        first: bindings.shared.plus(audit.elements()),
        step: plan.sheets() * plan.sheet_weights(),
    };
    let mut used = Used { bindings, shared: audit.elements() + partials.elements(), local: 0 };
    let band = used.take_band(plan);
    let room = Room::new(plan, band, &mut used);
    let (unpack, unpack_elements) = weights::unpack(m, plan, bindings, &partials, &audit);
    let sequences = match plan.schedule {
        WinogradSchedule::Staged => vec![
            sequence(plan.batch_count() * plan.sheets(), staged(m, plan, &room, &partials.first)),
            sequence(1, [unpack].into_iter().chain(audit.stages(m)).collect()),
        ],
        WinogradSchedule::Fused => vec![
            sequence(partials.sweep.rounds(), vec![fused(m, plan, &room, &partials), unpack]),
            sequence(1, audit.stages(m)),
        ],
    };
    // The verdicts must outlive the stages that read them.
    let rest = Bindings { shared: partials.first, bias_gradient: None, ..bindings.clone() };
    let mut again = gradient::stages(m, fallback, &rest, &|m, [inputs, outputs]| {
        audit.is_spoilt(m, &inputs, &outputs)
    });
    again.shared += audit.elements();
    Stages { sequences, shared: used.shared, local: used.local.max(unpack_elements) }.then(again)
}

fn fused(m: &mut Machine, plan: &Winograd, room: &Room, partials: &Partials) -> EmittedStage {
    let grid = [partials.sweep.partitions, plan.sheets()];
    let nanoseconds = m.nanoseconds(plan.cycles.total()) / partials.sweep.planned_rounds as f64;
    m.stage("fused Winograd gradient", grid[0] * grid[1], nanoseconds, |m, index| {
        let [partition, sheet] = m.unravel(&index, grid);
        let (sheet, sums) = (Sheet::new(m, plan, &sheet), partials.of(&partition));
        clear(m, &sheet.weights(&sums, &0.into(), &0.into()), plan.sheet_weights());
        let batches = batches(m, &partials.sweep, &partition);
        m.for_range(batches.start, batches.end, |m, batch| {
            let cells = sheet.batch(m, &batch);
            sheet.transform_inputs(m, &cells, room, None);
            sheet.transform_gradients(m, &cells, room);
            m.for_range(0, plan.panels.blocks(), |m, block| {
                let points = 0.into()..plan.points().into();
                sheet.multiply(
                    m,
                    room,
                    &sums,
                    Selection { batch: &batch, block: &block, points, part: None },
                );
            });
        });
    })
}

fn staged(m: &mut Machine, plan: &Winograd, room: &Room, sums: &Place) -> Vec<EmittedStage> {
    let inputs =
        transform_stage(m, plan, "input transform", plan.cycles.inputs, |m, sheet, cells| {
            sheet.transform_inputs(m, cells, room, None);
        });
    let outputs =
        transform_stage(m, plan, "gradient transform", plan.cycles.outputs, |m, sheet, cells| {
            sheet.transform_gradients(m, cells, room);
        });
    vec![inputs, outputs, product_stage(m, plan, room, sums, None)]
}
