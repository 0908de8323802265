//! The stages of Winograd's algorithm: the same three steps, in one task or in a stage each.

mod audit;
mod fallback;
pub mod gradient;
mod products;
mod screen;
mod spectra;
mod strips;
mod weights;

use std::ops::Range;

use fallback::Fallback;
use products::Point;
use screen::{Screen, Verdict, Verdicts};
use strips::Cells;
pub use weights::Packed;

use super::epilogue::Epilogue;
use super::machine::Machine;
use super::prefetch::{Share, bind, divide};
use super::tables::Tables;
use super::transfer::Place;
use super::{Body, aligned, bind_phase, direct, sequence};
use crate::emit::schedule::Stage;
use crate::int::{Int, ceil_div};
use crate::plan::ahead::Stream;
use crate::plan::direct::Direct;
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
    /// The index of the phase, and what it is along each axis.
    phase: Int,
    phases: [Phase; AXES],
    /// Its cells along each axis, and in all.
    grid: [Int; AXES],
    cells: Int,
}

/// A batch's values at the interpolation points.
struct Spectra {
    place: Place,
    layout: Spectrum,
}

/// Where the steps keep a batch, and a strip of it.
struct Scratch<'a> {
    tables: &'a Tables<'a>,
    inputs: Spectra,
    outputs: Spectra,
    /// Whether `outputs` holds all channels, or else one block at a time.
    all_outputs: bool,
    band: Place,
}

/// The elements of scratch that are in use.
struct Used {
    shared: i64,
    local: i64,
}

impl<'a> Scratch<'a> {
    /// Puts the spectra after what is `used`, and adds them to it.
    fn new(
        m: &Machine,
        tables: &'a Tables,
        plan: &Winograd,
        band: Place,
        used: &mut Used,
    ) -> Scratch<'a> {
        let staged = plan.schedule == WinogradSchedule::Staged;
        let all_outputs = staged || plan.gradient;
        let outputs = if all_outputs { plan.filter.outputs } else { plan.panels.block_outputs() };
        // If a point's inputs are used once, the next point's outputs can take their place in the cache.
        let overlaid = !all_outputs && plan.panels.blocks() == 1;
        let widths =
            if overlaid { [plan.depth().max(outputs); 2] } else { [plan.depth(), outputs] };
        let [input_layout, output_layout] =
            widths.map(|channels| plan.spectrum(channels, m.lanes()));
        let apart = if overlaid { output_layout.point } else { output_layout.elements };
        let first = used.take(m, plan, apart + input_layout.elements);
        Scratch {
            tables,
            inputs: Spectra { place: first.plus(apart), layout: input_layout },
            outputs: Spectra { place: first, layout: output_layout },
            all_outputs,
            band,
        }
    }
}

impl Used {
    /// Room for something that lasts through a batch, and so is shared if the steps are stages.
    fn take(&mut self, m: &Machine, plan: &Winograd, elements: i64) -> Place {
        let (array, used) = match plan.schedule {
            WinogradSchedule::Staged => (m.shared(), &mut self.shared),
            WinogradSchedule::Fused => (m.local(), &mut self.local),
        };
        *used += elements;
        Place::new(array).plus(*used - elements)
    }

    /// Room for the band of either side.
    fn take_band(&mut self, m: &Machine, plan: &Winograd) -> Place {
        let band = Place::new(m.local()).plus(self.local);
        self.local +=
            aligned(plan.input_band(plan.strip.0).words().max(plan.output_band().words()));
        band
    }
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
        Sheet { plan, index: index.clone(), group, phase, phases, grid, cells }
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
        let (plan, Scratch { inputs, outputs, .. }) = (self.plan, scratch);
        let first_channel = block * (plan.panels.block_outputs() * i64::from(scratch.all_outputs));
        let ahead = divide(&self.next_pixels(m, batch), block, plan.panels.blocks());
        let ahead = bind(m, &ahead);
        let at_points = |m: &mut Machine, cells: Int| {
            m.for_range(&points.start, &points.end, |m, point| {
                let mut ahead = divide(&ahead, &point, plan.points());
                let next = |Spectra { place, layout }: &Spectra| {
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
                    inputs: (inputs.place.plus(&point * inputs.layout.point), inputs.layout.tile),
                    outputs: (
                        outputs.place.plus(&point * outputs.layout.point + &first_channel),
                        outputs.layout.tile,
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

/// The steps of a pass that applies the filter.
struct Steps<'a> {
    plan: &'a Winograd,
    scratch: Scratch<'a>,
    weights: &'a Place,
    screen: Screen,
    fallback: Fallback<'a>,
}

/// The body of a pass that applies the filter.
pub fn body(
    m: &mut Machine,
    tables: &Tables,
    plan: &Winograd,
    fallback: &Direct,
    packed: &Packed,
) -> Body {
    let mut used = Used { shared: 0, local: 0 };
    let verdicts = Verdicts(used.take(m, plan, Verdicts::elements(plan)).address());
    let fallback_end = used.local + direct::scratch_elements(fallback);
    let band = used.take_band(m, plan);
    let after_band = Place::new(m.local()).plus(used.local);
    let screen = Screen::new(plan, m.lanes(), &after_band, verdicts, packed.ratio.clone());
    used.local += screen.elements;
    let steps = Steps {
        plan,
        fallback: Fallback {
            plan: fallback,
            weights: packed.plain.address(),
            scratch: band.clone(),
        },
        scratch: Scratch::new(m, tables, plan, band, &mut used),
        weights: &packed.transformed,
        screen,
    };
    let sequence = match plan.schedule {
        WinogradSchedule::Staged => sequence(plan.batch_count() * plan.sheets(), steps.staged(m)),
        WinogradSchedule::Fused => sequence(1, vec![steps.fused(m)]),
    };
    Body { sequences: vec![sequence], shared: used.shared, local: used.local.max(fallback_end) }
}

impl Steps<'_> {
    fn fused(&self, m: &mut Machine) -> Stage {
        let Steps { plan, scratch, weights, screen, .. } = self;
        let (grid, panels) = ([plan.batch_count(), plan.sheets().into()], &plan.panels);
        let nanoseconds = Target::nanoseconds(plan.cycles.total());
        m.stage("fused Winograd", &grid[0] * &grid[1], nanoseconds, |m, index| {
            let ([batch, sheet], epilogue) =
                (m.unravel(&index, grid.clone()), Epilogue::new(m, scratch.tables));
            let sheet = Sheet::new(m, plan, &sheet);
            let cells = sheet.batch(m, &batch);
            sheet.transform_inputs(m, &cells, scratch, Some(screen));
            let trusted = screen.verdicts.any(m, &cells, Verdict::Trusted);
            m.for_range(0, trusted.min(1) * panels.blocks(), |m, block| {
                let points = 0.into()..plan.points().into();
                sheet.multiply(m, scratch, weights, (&batch, &block), (points, None));
                m.with_block_size(
                    &block,
                    panels.block_outputs(),
                    plan.filter.outputs,
                    |m, count| {
                        let channels = (&(&block * panels.block_outputs()), count);
                        sheet.transform_outputs(
                            m,
                            (&cells, &screen.verdicts),
                            scratch,
                            channels,
                            &epilogue,
                        );
                    },
                );
            });
            self.fallback.run(m, &sheet, (&cells, &screen.verdicts), (scratch.tables, &epilogue));
        })
    }

    fn staged(&self, m: &mut Machine) -> Vec<Stage> {
        let Steps { plan, scratch, weights, screen, .. } = self;
        let inputs =
            transform_stage(m, plan, "input transform", plan.cycles.inputs, |m, sheet, cells| {
                sheet.transform_inputs(m, cells, scratch, Some(screen));
            });
        let products = product_stage(m, plan, scratch, weights, Some(&screen.verdicts));
        let outputs =
            transform_stage(m, plan, "output transform", plan.cycles.outputs, |m, sheet, cells| {
                let (epilogue, cells) =
                    (Epilogue::new(m, scratch.tables), (cells, &screen.verdicts));
                sheet.transform_outputs(
                    m,
                    cells,
                    scratch,
                    (&0.into(), plan.filter.outputs),
                    &epilogue,
                );
                self.fallback.run(m, sheet, cells, (scratch.tables, &epilogue));
            });
        vec![inputs, products, outputs]
    }
}

/// A stage of the round that takes one batch of one sheet through. `body` gets those and its task.
fn round_stage(
    m: &mut Machine,
    plan: &Winograd,
    name: &str,
    tasks: i64,
    cycles: f64,
    body: impl FnOnce(&mut Machine, &Sheet, &Int, &Int),
) -> Stage {
    let nanoseconds = Target::nanoseconds(cycles) / (plan.sheets() * plan.batches()) as f64;
    m.stage(name, tasks, nanoseconds, |m, index| {
        let [sheet, batch] = m.unravel(&m.round(), [plan.sheets().into(), plan.batch_count()]);
        let sheet = Sheet::new(m, plan, &sheet);
        body(m, &sheet, &batch, &index);
    })
}

/// Such a stage whose tasks share the batch's cells.
fn transform_stage(
    m: &mut Machine,
    plan: &Winograd,
    name: &str,
    cycles: f64,
    body: impl FnOnce(&mut Machine, &Sheet, &Cells),
) -> Stage {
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
fn product_stage(
    m: &mut Machine,
    plan: &Winograd,
    scratch: &Scratch,
    weights: &Place,
    verdicts: Option<&Verdicts>,
) -> Stage {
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
                    scratch,
                    weights,
                    (batch, &block),
                    (point.clone()..point + 1, Some(&part)),
                );
            });
        },
    )
}
