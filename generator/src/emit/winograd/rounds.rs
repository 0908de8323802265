//! The stages of the staged schedule. Each round takes one batch of one sheet through them.

use super::points::Selection;
use super::room::Room;
use super::sheet::{Cells, Sheet};
use super::verdicts::{Verdict, Verdicts};
use crate::emit::machine::{EmittedStage, Machine};
use crate::emit::place::Place;
use crate::int::{Int, ceil_div};
use crate::plan::winograd::Winograd;

/// The tasks that a staged transform is cut into, if there are cells enough. Short strips are
/// slower, so a gradient, which is staged on one thread too, takes half as many.
const TRANSFORM_TASKS: i64 = 64;

/// `body` gets the round's sheet and batch, and its task.
fn round_stage(
    m: &mut Machine,
    plan: &Winograd,
    name: &str,
    tasks: i64,
    cycles: f64,
    body: impl FnOnce(&mut Machine, &Sheet, &Int, &Int),
) -> EmittedStage {
    let nanoseconds = m.nanoseconds(cycles) / (plan.sheets() * plan.batches()) as f64;
    m.stage(name, tasks, nanoseconds, |m, index| {
        let [sheet, batch] = m.unravel(&m.round(), [plan.sheets().into(), plan.batch_count()]);
        let sheet = Sheet::new(m, plan, &sheet);
        body(m, &sheet, &batch, &index);
    })
}

/// Such a stage whose tasks share the batch's cells.
pub fn transform_stage(
    m: &mut Machine,
    plan: &Winograd,
    name: &str,
    cycles: f64,
    body: impl FnOnce(&mut Machine, &Sheet, &Cells),
) -> EmittedStage {
    let share = ceil_div(plan.batch_cells, TRANSFORM_TASKS / if plan.gradient { 2 } else { 1 });
    round_stage(
        m,
        plan,
        name,
        ceil_div(plan.batch_cells, share),
        cycles,
        |m, sheet, batch, index| {
            let cells = sheet.batch(m, batch).share(m, index, share);
            body(m, sheet, &cells);
        },
    )
}

/// Such a stage for the products, which are left out if every cell is spoilt.
pub fn product_stage(
    m: &mut Machine,
    plan: &Winograd,
    room: &Room,
    weights: &Place,
    verdicts: Option<&Verdicts>,
) -> EmittedStage {
    let grid = [plan.panels.blocks(), plan.points(), plan.block_parts()];
    round_stage(
        m,
        plan,
        "products",
        grid.iter().product(),
        plan.cycles.products,
        |m, sheet, batch, index| {
            let trusted = verdicts.map_or(1.into(), |verdicts| {
                let cells = sheet.batch(m, batch);
                verdicts.any(m, &cells, Verdict::Trusted)
            });
            m.when_positive(&trusted, |m| {
                let [block, point, part] = m.unravel(index, grid);
                sheet.multiply(
                    m,
                    room,
                    weights,
                    Selection {
                        batch,
                        block: &block,
                        points: point.clone()..point + 1,
                        part: Some(&part),
                    },
                );
            });
        },
    )
}
