//! The stages of Winograd's algorithm: the same three steps, in one task or in a stage each.

mod products;
mod spectra;
mod weights;

use std::ops::Range;

use kernelgen_runtime::internal::Stage;
use products::Point;
use spectra::Cells;
pub use weights::pack;

use super::epilogue::Epilogue;
use super::machine::Machine;
use super::sweep::{Partials, for_batches};
use super::transfer::{Place, clear};
use super::{Body, aligned, bind_phase};
use crate::int::{Int, ceil_div};
use crate::plan::filter::AXES;
use crate::plan::target::Target;
use crate::plan::walk::Phase;
use crate::plan::winograd::{Spectrum, Winograd};
use crate::problem::{Problem, WinogradSchedule};

/// The tasks that a staged transform is cut into, if there are cells enough.
const TRANSFORM_TASKS: i64 = 16;

/// One group and stride phase.
struct Sheet<'a> {
    plan: &'a Winograd,
    index: Int,
    group: Int,
    phases: [Phase; AXES],
}

/// Where the steps keep a batch, and a strip of it.
struct Scratch {
    inputs: (Place, Spectrum),
    outputs: (Place, Spectrum),
    /// Whether `outputs` holds all channels, or else one block at a time.
    all_outputs: bool,
    band: Place,
}

impl<'a> Sheet<'a> {
    fn new(m: &mut Machine, plan: &'a Winograd, index: &Int) -> Sheet<'a> {
        let walks = &plan.filter.walks;
        let [group, phase] =
            m.unravel(index, [plan.filter.groups, plan.sheets() / plan.filter.groups]);
        let at = m.unravel(&phase, walks.map(|walk| walk.phases()));
        let phases = std::array::from_fn(|axis| bind_phase(m, &walks[axis], &at[axis]));
        Sheet { plan, index: index.clone(), group, phases }
    }

    /// The cells of a batch, or the `share` of them given by an index and a size.
    fn cells(
        &self,
        m: &mut Machine,
        batch: &Int,
        share: Option<(&Int, i64)>,
        (place, layout): &(Place, Spectrum),
    ) -> Cells {
        let plan = self.plan;
        let Range { start: first, end } =
            m.block((batch, plan.batches()), plan.batch_cells, &plan.cells().into());
        let range = match share {
            Some((index, size)) => {
                m.bind((&first + index * size).min(&end))
                    ..m.bind((&first + index * size + size).min(&end))
            }
            None => first.clone()..end,
        };
        Cells { range, first, place: place.clone(), layout: *layout }
    }

    /// The products of a block of channels at some points.
    fn multiply(
        &self,
        m: &mut Machine,
        scratch: &Scratch,
        weights: &Place,
        (batch, block): (&Int, &Int),
        points: Range<Int>,
    ) {
        let (plan, (inputs, input_layout), (outputs, output_layout)) =
            (self.plan, &scratch.inputs, &scratch.outputs);
        let first_channel = block * (plan.panels.block_outputs() * i64::from(scratch.all_outputs));
        m.with_block_size(batch, plan.batch_cells, plan.cells(), |m, cells| {
            m.for_range(&points.start, &points.end, |m, point| {
                let point = Point {
                    plan,
                    block,
                    tiles: cells * plan.cell_tiles(),
                    inputs: (inputs.plus(&point * input_layout.point), input_layout.tile),
                    outputs: (
                        outputs.plus(&point * output_layout.point + &first_channel),
                        output_layout.tile,
                    ),
                    weights: self.weights(weights, block, &point),
                };
                point.multiply(m);
            });
        });
    }

    fn weights(&self, all: &Place, block: &Int, point: &Int) -> Place {
        let plan = self.plan;
        all.plus(
            &self.index * plan.sheet_weights()
                + (block * plan.points() + point) * plan.weight_point_step(),
        )
    }
}

pub fn body(m: &mut Machine, problem: &Problem, plan: &Winograd, weights: &Place) -> Body {
    let staged = plan.schedule == WinogradSchedule::Staged;
    let all_outputs = staged || plan.gradient;
    let outputs = if all_outputs { plan.filter.outputs } else { plan.panels.block_outputs() };
    let (input_layout, output_layout) =
        (plan.spectrum(plan.depth(), m.lanes()), plan.spectrum(outputs, m.lanes()));
    let partials = Partials {
        sweep: plan.sweep(),
        first: Place::new(m.shared()),
        step: plan.sheets() * plan.sheet_weights(),
    };
    let mut shared = if plan.gradient { partials.elements() } else { 0 };
    let mut local =
        aligned(plan.input_band(plan.strip.0).elements().max(plan.output_band().elements()));
    let (array, used) = if staged { (m.shared(), &mut shared) } else { (m.local(), &mut local) };
    let inputs = Place::new(array).plus(*used);
    *used += input_layout.elements + output_layout.elements;
    let scratch = Scratch {
        outputs: (inputs.plus(input_layout.elements), output_layout),
        inputs: (inputs, input_layout),
        all_outputs,
        band: Place::new(m.local()),
    };

    let weights = if plan.gradient { &partials.first } else { weights };
    let mut sequences = vec![match (staged, plan.gradient) {
        (true, _) => {
            (plan.sheets() * plan.batches(), staged_round(m, problem, plan, &scratch, weights))
        }
        (false, true) => {
            (partials.sweep.rounds, vec![fused_gradient(m, plan, &scratch, &partials)])
        }
        (false, false) => (1, vec![fused(m, problem, plan, &scratch, weights)]),
    }];
    if plan.gradient {
        let (stage, elements) = weights::unpack(m, plan, &partials);
        local = local.max(elements);
        if staged {
            sequences.push((1, Vec::new()));
        }
        sequences.last_mut().expect("a sequence").1.push(stage);
    }
    Body { sequences, shared, local }
}

fn fused(
    m: &mut Machine,
    problem: &Problem,
    plan: &Winograd,
    scratch: &Scratch,
    weights: &Place,
) -> Stage {
    let (grid, panels) = ([plan.batches(), plan.sheets()], &plan.panels);
    m.stage(
        "fused Winograd",
        grid[0] * grid[1],
        Target::nanoseconds(plan.cycles.total()),
        |m, index| {
            let ([batch, sheet], epilogue) = (m.unravel(&index, grid), Epilogue::new(m, problem));
            let sheet = Sheet::new(m, plan, &sheet);
            let [inputs, outputs] = [&scratch.inputs, &scratch.outputs]
                .map(|spectrum| sheet.cells(m, &batch, None, spectrum));
            sheet.transform_inputs(m, &inputs, &scratch.band);
            m.for_range(0, panels.blocks(), |m, block| {
                sheet.multiply(
                    m,
                    scratch,
                    weights,
                    (&batch, &block),
                    0.into()..plan.points().into(),
                );
                m.with_block_size(
                    &block,
                    panels.block_outputs(),
                    plan.filter.outputs,
                    |m, channels| {
                        sheet.transform_outputs(
                            m,
                            &outputs,
                            &scratch.band,
                            (&(&block * panels.block_outputs()), channels),
                            &epilogue,
                        );
                    },
                );
            });
        },
    )
}

fn fused_gradient(
    m: &mut Machine,
    plan: &Winograd,
    scratch: &Scratch,
    partials: &Partials,
) -> Stage {
    let grid = [partials.sweep.partitions, plan.sheets()];
    let nanoseconds = Target::nanoseconds(plan.cycles.total()) / partials.sweep.rounds as f64;
    m.stage("fused Winograd gradient", grid[0] * grid[1], nanoseconds, |m, index| {
        let [partition, sheet] = m.unravel(&index, grid);
        let (sheet, sums) = (Sheet::new(m, plan, &sheet), partials.of(&partition));
        clear(m, &sheet.weights(&sums, &0.into(), &0.into()), plan.sheet_weights());
        for_batches(m, &partials.sweep, &partition, |m, batch| {
            let [inputs, outputs] = [&scratch.inputs, &scratch.outputs]
                .map(|spectrum| sheet.cells(m, &batch, None, spectrum));
            sheet.transform_inputs(m, &inputs, &scratch.band);
            sheet.transform_gradients(m, &outputs, &scratch.band);
            m.for_range(0, plan.panels.blocks(), |m, block| {
                sheet.multiply(m, scratch, &sums, (&batch, &block), 0.into()..plan.points().into());
            });
        });
    })
}

/// The stages that take one batch of one sheet through.
fn staged_round(
    m: &mut Machine,
    problem: &Problem,
    plan: &Winograd,
    scratch: &Scratch,
    weights: &Place,
) -> Vec<Stage> {
    let rounds = [plan.sheets(), plan.batches()];
    let mut stage =
        |name: &str, tasks: i64, cycles: f64, body: &dyn Fn(&mut Machine, &Sheet, &Int, &Int)| {
            m.stage(
                name,
                tasks,
                Target::nanoseconds(cycles) / (rounds[0] * rounds[1]) as f64,
                |m, index| {
                    let [sheet, batch] = m.unravel(&m.round(), rounds);
                    let sheet = Sheet::new(m, plan, &sheet);
                    body(m, &sheet, &batch, &index);
                },
            )
        };
    let share = ceil_div(plan.batch_cells, TRANSFORM_TASKS).max(plan.strip.0.min(2));
    let shares = ceil_div(plan.batch_cells, share);
    let inputs = stage("input transform", shares, plan.cycles.inputs, &|m, sheet, batch, index| {
        let cells = sheet.cells(m, batch, Some((index, share)), &scratch.inputs);
        sheet.transform_inputs(m, &cells, &scratch.band);
    });
    let grid = [plan.panels.blocks(), plan.points()];
    let products =
        stage("products", grid[0] * grid[1], plan.cycles.products, &|m, sheet, batch, index| {
            let [block, point] = m.unravel(index, grid);
            if plan.gradient {
                m.when_equal(batch, 0, |m| {
                    clear(m, &sheet.weights(weights, &block, &point), plan.weight_point_step())
                });
            }
            sheet.multiply(m, scratch, weights, (batch, &block), point.clone()..point + 1);
        });
    let outputs =
        stage("output transform", shares, plan.cycles.outputs, &|m, sheet, batch, index| {
            let cells = sheet.cells(m, batch, Some((index, share)), &scratch.outputs);
            if plan.gradient {
                return sheet.transform_gradients(m, &cells, &scratch.band);
            }
            let epilogue = Epilogue::new(m, problem);
            sheet.transform_outputs(
                m,
                &cells,
                &scratch.band,
                (&0.into(), plan.filter.outputs),
                &epilogue,
            );
        });
    if plan.gradient { vec![inputs, outputs, products] } else { vec![inputs, products, outputs] }
}
