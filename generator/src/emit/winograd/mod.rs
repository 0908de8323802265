//! The stages of Winograd's algorithm: the same three steps, in one task or in a stage each.

mod products;
mod spectra;
mod weights;

use std::ops::Range;

use products::Point;
use spectra::Cells;
pub use weights::pack;

use super::epilogue::Epilogue;
use super::machine::Machine;
use super::prefetch::{Share, bind, divide};
use super::sweep::{Partials, batches};
use super::tables::Tables;
use super::transfer::{Place, clear};
use super::{Body, aligned, bind_phase, sequence};
use crate::emit::schedule::Stage;
use crate::int::{Int, ceil_div};
use crate::plan::ahead::Stream;
use crate::plan::filter::{AXES, ROW};
use crate::plan::target::Target;
use crate::plan::walk::Phase;
use crate::plan::winograd::{Spectrum, Winograd};
use crate::problem::WinogradSchedule;

/// The tasks that a staged transform is cut into, if there are cells enough. Short strips are
/// slower, so a gradient, which is staged on one thread too, takes half as many.
const TRANSFORM_TASKS: i64 = 64;

/// One group and stride phase.
struct Sheet<'a> {
    plan: &'a Winograd,
    index: Int,
    group: Int,
    phases: [Phase; AXES],
    /// Its cells along each axis, and in all.
    grid: [Int; AXES],
    cells: Int,
}

/// Where the steps keep a batch, and a strip of it.
struct Scratch<'a> {
    tables: &'a Tables<'a>,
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
        let grid = plan.cell_grid().map(|cells| m.bind(cells));
        let cells = m.bind(grid.iter().cloned().product::<Int>());
        Sheet { plan, index: index.clone(), group, phases, grid, cells }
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
            m.block((batch, plan.batch_count()), plan.batch_cells, &self.cells);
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
        (points, part): (Range<Int>, Option<&Int>),
    ) {
        let (plan, (inputs, input_layout), (outputs, output_layout)) =
            (self.plan, &scratch.inputs, &scratch.outputs);
        let first_channel = block * (plan.panels.block_outputs() * i64::from(scratch.all_outputs));
        let ahead = divide(&self.next_pixels(m, batch), block, plan.panels.blocks());
        let ahead = bind(m, &ahead);
        let at_points = |m: &mut Machine, cells: Int| {
            m.for_range(&points.start, &points.end, |m, point| {
                let mut ahead = divide(&ahead, &point, plan.points());
                let next = |(place, layout): &(Place, Spectrum)| {
                    Share::new(place.plus((&point + 1) * layout.point).address(), layout.point * 4)
                };
                ahead.push(next(&scratch.inputs));
                if plan.gradient && plan.panels.blocks() == 1 {
                    ahead.push(next(&scratch.outputs));
                }
                let busy = |m: &mut Machine, segment: &Int| self.is_busy(m, &point, segment);
                let point = Point {
                    ahead,
                    busy: &busy,
                    part,
                    earlier: if plan.schedule == WinogradSchedule::Staged {
                        batch.clone()
                    } else {
                        1.into()
                    },
                    plan,
                    block,
                    tiles: &cells * plan.cell_tiles(),
                    inputs: (inputs.plus(&point * input_layout.point), input_layout.tile),
                    outputs: (
                        outputs.plus(&point * output_layout.point + &first_channel),
                        output_layout.tile,
                    ),
                    weights: self.weights(weights, block, &point),
                };
                point.multiply(m);
            });
        };
        match self.cells.known() {
            Some(total) => m.with_block_size(batch, plan.batch_cells, total, |m, cells| {
                at_points(m, cells.into())
            }),
            None => {
                let cells = m.bind((&self.cells - batch * plan.batch_cells).min(plan.batch_cells));
                at_points(m, cells);
            }
        }
    }

    /// Positive unless the weights of a segment are zero at a point.
    fn is_busy(&self, m: &mut Machine, point: &Int, segment: &Int) -> Int {
        let (plan, axes) = (self.plan, &self.plan.axes);
        if !plan.skips() {
            return 1.into();
        }
        let points = m.unravel(point, axes.map(|axis| axis.transform.points()));
        let pieces = m.unravel(segment, axes.map(|axis| axis.pieces));
        let busy = (0..AXES)
            .filter(|&axis| axes[axis].busy_share(&plan.filter.walks[axis]) < 1.0)
            .map(|axis| {
                let before_last = Int::from(axes[axis].transform.points() - 1) - &points[axis];
                before_last.max(axes[axis].is_whole(&pieces[axis], &self.phases[axis].taps))
            });
        busy.reduce(|a, b| a.min(b)).unwrap_or(1.into())
    }

    /// The pixels that the transforms after a batch's products will touch. As a batch fills part of
    /// several rows of pixels, requests run a row of cells ahead.
    fn next_pixels(&self, m: &mut Machine, batch: &Int) -> Vec<Share> {
        let plan = self.plan;
        if plan.streams.is_empty() || plan.filter.groups > 1 {
            return Vec::new();
        }
        let at = m.unravel(&(batch * plan.batch_cells), self.grid.clone());
        let cell = plan.strip_outputs(1);
        let share = |stream: &Stream| {
            let cell_bytes = stream.region(cell.iter().product(), stream.tensor.channels).bytes;
            let rows: Int =
                (0..ROW).map(|axis| stream.offset(axis, &(&at[axis] * cell[axis]))).sum();
            let next_row =
                if cell[ROW - 1] > 1 { cell[ROW - 1] * stream.step_bytes(ROW - 1) } else { 0 };
            let batches = i64::from(plan.gradient || !stream.is_output);
            let start = m.tensor(stream.tensor.field)
                + rows
                + (&at[ROW] + batches * plan.batch_cells) * cell_bytes;
            Share::new(start + stream.lead + next_row, plan.batch_cells * cell_bytes)
        };
        plan.streams.iter().map(share).collect()
    }

    fn weights(&self, all: &Place, block: &Int, point: &Int) -> Place {
        let plan = self.plan;
        all.plus(
            &self.index * plan.sheet_weights()
                + (block * plan.points() + point) * plan.weight_point_step(),
        )
    }
}

pub fn body(m: &mut Machine, tables: &Tables, plan: &Winograd, weights: &Place) -> Body {
    let staged = plan.schedule == WinogradSchedule::Staged;
    let all_outputs = staged || plan.gradient;
    let outputs = if all_outputs { plan.filter.outputs } else { plan.panels.block_outputs() };
    // If a point's inputs are used once, the next point's outputs can take their place in the cache.
    let overlaid = !all_outputs && plan.panels.blocks() == 1;
    let widths = if overlaid { [plan.depth().max(outputs); 2] } else { [plan.depth(), outputs] };
    let [input_layout, output_layout] = widths.map(|channels| plan.spectrum(channels, m.lanes()));
    let apart = if overlaid { output_layout.point } else { output_layout.elements };
    let partials = Partials {
        sweep: plan.sweep(),
        first: Place::new(m.shared()),
        step: plan.sheets() * plan.sheet_weights(),
    };
    let mut shared = if plan.gradient { partials.elements() } else { 0 };
    let mut local = aligned(plan.input_band(plan.strip.0).words().max(plan.output_band().words()));
    let (array, used) = if staged { (m.shared(), &mut shared) } else { (m.local(), &mut local) };
    let outputs = Place::new(array).plus(*used);
    *used += apart + input_layout.elements;
    let scratch = Scratch {
        tables,
        inputs: (outputs.plus(apart), input_layout),
        outputs: (outputs, output_layout),
        all_outputs,
        band: Place::new(m.local()),
    };

    let weights = if plan.gradient { &partials.first } else { weights };
    let mut sequences = vec![match (staged, plan.gradient) {
        (true, _) => (plan.batch_count() * plan.sheets(), staged_round(m, plan, &scratch, weights)),
        (false, true) => {
            (partials.sweep.rounds(), vec![fused_gradient(m, plan, &scratch, &partials)])
        }
        (false, false) => (1.into(), vec![fused(m, plan, &scratch, weights)]),
    }];
    if plan.gradient {
        let (stage, elements) = weights::unpack(m, plan, &partials);
        local = local.max(elements);
        if staged {
            sequences.push((1.into(), Vec::new()));
        }
        sequences.last_mut().expect("a sequence").1.push(stage);
    }
    let sequences = sequences.into_iter().map(|(rounds, stages)| sequence(rounds, stages));
    Body { sequences: sequences.collect(), shared, local }
}

fn fused(m: &mut Machine, plan: &Winograd, scratch: &Scratch, weights: &Place) -> Stage {
    let (grid, panels) = ([plan.batch_count(), plan.sheets().into()], &plan.panels);
    m.stage(
        "fused Winograd",
        &grid[0] * &grid[1],
        Target::nanoseconds(plan.cycles.total()),
        |m, index| {
            let ([batch, sheet], epilogue) =
                (m.unravel(&index, grid.clone()), Epilogue::new(m, scratch.tables));
            let sheet = Sheet::new(m, plan, &sheet);
            let [inputs, outputs] = [&scratch.inputs, &scratch.outputs]
                .map(|spectrum| sheet.cells(m, &batch, None, spectrum));
            sheet.transform_inputs(m, &inputs, scratch);
            m.for_range(0, panels.blocks(), |m, block| {
                sheet.multiply(
                    m,
                    scratch,
                    weights,
                    (&batch, &block),
                    (0.into()..plan.points().into(), None),
                );
                m.with_block_size(
                    &block,
                    panels.block_outputs(),
                    plan.filter.outputs,
                    |m, channels| {
                        sheet.transform_outputs(
                            m,
                            &outputs,
                            scratch,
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
    let nanoseconds =
        Target::nanoseconds(plan.cycles.total()) / partials.sweep.planned_rounds as f64;
    m.stage("fused Winograd gradient", grid[0] * grid[1], nanoseconds, |m, index| {
        let [partition, sheet] = m.unravel(&index, grid);
        let (sheet, sums) = (Sheet::new(m, plan, &sheet), partials.of(&partition));
        clear(m, &sheet.weights(&sums, &0.into(), &0.into()), plan.sheet_weights());
        let batches = batches(m, &partials.sweep, &partition);
        m.for_range(batches.start, batches.end, |m, batch| {
            let [inputs, outputs] = [&scratch.inputs, &scratch.outputs]
                .map(|spectrum| sheet.cells(m, &batch, None, spectrum));
            sheet.transform_inputs(m, &inputs, scratch);
            sheet.transform_gradients(m, &outputs, scratch);
            m.for_range(0, plan.panels.blocks(), |m, block| {
                sheet.multiply(
                    m,
                    scratch,
                    &sums,
                    (&batch, &block),
                    (0.into()..plan.points().into(), None),
                );
            });
        });
    })
}

/// The stages that take one batch of one sheet through.
fn staged_round(
    m: &mut Machine,

    plan: &Winograd,
    scratch: &Scratch,
    weights: &Place,
) -> Vec<Stage> {
    let rounds = [plan.sheets().into(), plan.batch_count()];
    let mut stage =
        |name: &str, tasks: i64, cycles: f64, body: &dyn Fn(&mut Machine, &Sheet, &Int, &Int)| {
            m.stage(
                name,
                tasks,
                Target::nanoseconds(cycles) / (plan.sheets() * plan.batches()) as f64,
                |m, index| {
                    let [sheet, batch] = m.unravel(&m.round(), rounds.clone());
                    let sheet = Sheet::new(m, plan, &sheet);
                    body(m, &sheet, &batch, &index);
                },
            )
        };
    let share = ceil_div(plan.batch_cells, TRANSFORM_TASKS / if plan.gradient { 2 } else { 1 });
    let shares = ceil_div(plan.batch_cells, share);
    let inputs = stage("input transform", shares, plan.cycles.inputs, &|m, sheet, batch, index| {
        let cells = sheet.cells(m, batch, Some((index, share)), &scratch.inputs);
        sheet.transform_inputs(m, &cells, scratch);
    });
    let grid = [plan.panels.blocks(), plan.points(), plan.block_parts()];
    let products = stage(
        "products",
        grid.iter().product(),
        plan.cycles.products,
        &|m, sheet, batch, index| {
            let [block, point, part] = m.unravel(index, grid);
            sheet.multiply(
                m,
                scratch,
                weights,
                (batch, &block),
                (point.clone()..point + 1, Some(&part)),
            );
        },
    );
    let outputs =
        stage("output transform", shares, plan.cycles.outputs, &|m, sheet, batch, index| {
            let cells = sheet.cells(m, batch, Some((index, share)), &scratch.outputs);
            if plan.gradient {
                return sheet.transform_gradients(m, &cells, scratch);
            }
            let epilogue = Epilogue::new(m, scratch.tables);
            sheet.transform_outputs(
                m,
                &cells,
                scratch,
                (&0.into(), plan.filter.outputs),
                &epilogue,
            );
        });
    if plan.gradient { vec![inputs, outputs, products] } else { vec![inputs, products, outputs] }
}
