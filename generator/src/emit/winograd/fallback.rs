//! Computes the cells that the screen found spoilt with the direct method.

use super::outputs::Finish;
use super::screen::Screen;
use super::sheet::Sheet;
use super::verdicts::Verdict;
use crate::emit::bindings::Bindings;
use crate::emit::direct::{self, OutputBox};
use crate::emit::machine::Machine;
use crate::int::Int;
use crate::plan::direct::Direct;
use crate::plan::filter::AXES;

pub struct Fallback<'a> {
    pub screen: Screen,
    pub plan: &'a Direct,
    /// With its own packed weights and scratch.
    pub bindings: Bindings<'a>,
}

impl Fallback<'_> {
    pub fn run(&self, m: &mut Machine, sheet: &Sheet, &Finish { cells, epilogue, .. }: &Finish) {
        let verdicts = &self.screen.verdicts;
        let (plan, spoilt) = (self.plan, verdicts.any(m, cells, Verdict::Spoilt));
        m.when_positive(&spoilt, |m| {
            m.remark("compute the spoilt cells directly");
            let bindings = Bindings {
                epilogue: epilogue.clone(),
                input: self.bindings.input.fetched(m),
                output: self.bindings.output.fetched(m),
                ..self.bindings.clone()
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
                            let within =
                                m.block(&at[axis], &boxes[axis], plan.block[axis], &extents[axis]);
                            let first = &strip.outputs[axis];
                            m.bind(first + within.start)..m.bind(first + within.end)
                        });
                        let outputs = OutputBox {
                            phase: sheet.phase.clone(),
                            phases: sheet.phases.clone(),
                            set: sheet.group.clone(),
                            channel_block,
                            pixels,
                            tiles: None,
                        };
                        direct::outputs(m, plan, &bindings, outputs);
                    });
                });
            });
        });
    }
}
