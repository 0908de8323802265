//! The stages of a weight gradient under Winograd's algorithm.

use super::audit::Audit;
use super::{Scratch, Sheet, Used, product_stage, transform_stage, weights};
use crate::emit::machine::Machine;
use crate::emit::schedule::Stage;
use crate::emit::sweep::{Partials, batches};
use crate::emit::tables::Tables;
use crate::emit::transfer::{Place, clear};
use crate::emit::{Body, gradient, sequence};
use crate::plan::gradient::Gradient;
use crate::plan::target::Target;
use crate::plan::winograd::Winograd;
use crate::problem::WinogradSchedule;

/// Computes all gradients, audits them, and computes the spoilt ones again with `fallback`.
pub fn body(m: &mut Machine, tables: &Tables, plan: &Winograd, fallback: &Gradient) -> Body {
    let audit = Audit::new(plan, m.shared(), weights::unpack_grid(plan).iter().product());
    let partials = Partials {
        sweep: plan.sweep(),
        first: Place::new(m.shared()).plus(audit.elements()),
        step: plan.sheets() * plan.sheet_weights(),
    };
    let mut used = Used { shared: audit.elements() + partials.elements(), local: 0 };
    let band = used.take_band(m, plan);
    let scratch = Scratch::new(m, tables, plan, band, &mut used);
    let (unpack, unpack_elements) = weights::unpack(m, plan, &partials, &audit);
    let sequences = match plan.schedule {
        WinogradSchedule::Staged => vec![
            sequence(
                plan.batch_count() * plan.sheets(),
                staged(m, plan, &scratch, &partials.first),
            ),
            sequence(1, vec![unpack, audit.stage(m)]),
        ],
        WinogradSchedule::Fused => vec![
            sequence(partials.sweep.rounds(), vec![fused(m, plan, &scratch, &partials), unpack]),
            sequence(1, vec![audit.stage(m)]),
        ],
    };
    let again =
        gradient::body(m, tables, fallback, false, audit.elements(), &|m, [inputs, outputs]| {
            audit.is_spoilt(m, &inputs, &outputs)
        });
    Body { sequences, shared: used.shared, local: used.local.max(unpack_elements) }.then(again)
}

fn fused(m: &mut Machine, plan: &Winograd, scratch: &Scratch, partials: &Partials) -> Stage {
    let grid = [partials.sweep.partitions, plan.sheets()];
    let nanoseconds =
        Target::nanoseconds(plan.cycles.total()) / partials.sweep.planned_rounds as f64;
    m.stage("fused Winograd gradient", grid[0] * grid[1], nanoseconds, |m, index| {
        let [partition, sheet] = m.unravel(&index, grid);
        let (sheet, sums) = (Sheet::new(m, plan, &sheet), partials.of(&partition));
        clear(m, &sheet.weights(&sums, &0.into(), &0.into()), plan.sheet_weights());
        let batches = batches(m, &partials.sweep, &partition);
        m.for_range(batches.start, batches.end, |m, batch| {
            let cells = sheet.batch(m, &batch);
            sheet.transform_inputs(m, &cells, scratch, None);
            sheet.transform_gradients(m, &cells, scratch);
            m.for_range(0, plan.panels.blocks(), |m, block| {
                let points = 0.into()..plan.points().into();
                sheet.multiply(m, scratch, &sums, (&batch, &block), (points, None));
            });
        });
    })
}

fn staged(m: &mut Machine, plan: &Winograd, scratch: &Scratch, sums: &Place) -> Vec<Stage> {
    let inputs =
        transform_stage(m, plan, "input transform", plan.cycles.inputs, |m, sheet, cells| {
            sheet.transform_inputs(m, cells, scratch, None);
        });
    let outputs =
        transform_stage(m, plan, "gradient transform", plan.cycles.outputs, |m, sheet, cells| {
            sheet.transform_gradients(m, cells, scratch);
        });
    vec![inputs, outputs, product_stage(m, plan, scratch, sums, None)]
}
