//! Computes the cells that the screen found spoilt with the direct method.

use super::Sheet;
use super::screen::{Verdict, Verdicts};
use super::strips::Cells;
use crate::emit::direct::{self, Outputs};
use crate::emit::epilogue::Epilogue;
use crate::emit::machine::Machine;
use crate::emit::tables::Tables;
use crate::emit::transfer::{Place, View};
use crate::int::Int;
use crate::plan::direct::Direct;
use crate::plan::filter::AXES;

pub struct Fallback<'a> {
    pub plan: &'a Direct,
    /// The address of its packed weights.
    pub weights: Int,
    /// Scratch of the thread, which the rest of the task no longer needs.
    pub scratch: Place,
}

impl Fallback<'_> {
    pub(super) fn run(
        &self,
        m: &mut Machine,
        sheet: &Sheet,
        (cells, verdicts): (&Cells, &Verdicts),
        (tables, epilogue): (&Tables, &Epilogue),
    ) {
        let (plan, spoilt) = (self.plan, verdicts.any(m, cells, Verdict::Spoilt));
        m.when_positive(&spoilt, |m| {
            m.remark("compute the spoilt cells directly");
            let operands = direct::Operands {
                tables,
                epilogue,
                input: View::of(m, &plan.filter.input),
                output: View::of(m, &plan.filter.output),
                weights: self.weights.clone(),
                scratch: self.scratch.clone(),
            };
            let only = Some((verdicts, Verdict::Spoilt));
            sheet.for_strips(m, cells, only, sheet.plan.batch_cells, |m, strip| {
                let extents = sheet.present_outputs(m, strip);
                let boxes: [Int; AXES] =
                    std::array::from_fn(|axis| m.bind(extents[axis].ceil_div(plan.block[axis])));
                m.for_range(0, plan.panels.blocks(), |m, channel_block| {
                    m.for_range(0, boxes.iter().cloned().product::<Int>(), |m, index| {
                        let at = m.unravel(&index, boxes.clone());
                        let pixels = std::array::from_fn(|axis| {
                            let within = m.block(
                                (&at[axis], &boxes[axis]),
                                plan.block[axis],
                                &extents[axis],
                            );
                            let first = &strip.outputs[axis];
                            m.bind(first + within.start)..m.bind(first + within.end)
                        });
                        let outputs = Outputs {
                            phase: sheet.phase.clone(),
                            phases: sheet.phases.clone(),
                            set: sheet.group.clone(),
                            channel_block,
                            pixels,
                            tiles: None,
                        };
                        direct::outputs(m, plan, &operands, outputs);
                    });
                });
            });
        });
    }
}
