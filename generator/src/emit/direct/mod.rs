//! The tasks of a direct kernel, and the chunks of their reduction.

pub mod compensation;
mod loops;
mod tile;

use std::ops::Range;

use super::band::{Fill, Window};
use super::epilogue::Epilogue;
use super::machine::Machine;
use super::panels::{first_block_input, first_block_output, with_block_inputs};
use super::tables::{Table, Tables};
use super::transfer::{Place, Treatment, View, clear_spare_lanes, move_pixels};
use super::{Body, aligned, bind_phase, extents, sequence, starts};
use crate::int::Int;
use crate::plan::direct::Direct;
use crate::plan::filter::{AXES, ROW};
use crate::plan::row::{Row, Rows};
use crate::plan::target::Target;

use crate::plan::walk::Phase;

struct Task<'a> {
    plan: &'a Direct,
    epilogue: &'a Epilogue<'a>,
    tables: &'a Tables<'a>,
    input: &'a View,
    /// The table of the task's phase, if sums need one.
    compensation: Option<Place>,
    /// The outputs of the task's phase, from the first of the tensor.
    output: View,
    /// The sums in scratch, indexed like `output`, from the task's first channel.
    sums: Option<View>,
    weights: Int,
    set: &'a Int,
    channel_block: &'a Int,
    phases: [Phase; AXES],
    outputs: [Range<Int>; AXES],
    /// The row's tiles with those of the task, if they are fixed.
    tiles: Option<(&'a Row, Range<Int>)>,
}

/// One part of the reduction.
struct Chunk {
    window: Window,
    weights: Int,
    /// The first input channel, as the window counts them.
    first_input: Int,
    inputs: i64,
    taps: [Range<Int>; AXES],
    /// Positive if there are chunks before this one.
    earlier: Int,
    /// Positive if there are chunks after this one.
    later: Int,
}

/// What a direct kernel reads and writes.
pub struct Operands<'a> {
    pub tables: &'a Tables<'a>,
    pub epilogue: &'a Epilogue<'a>,
    pub input: View,
    pub output: View,
    /// The address of the packed weights.
    pub weights: Int,
    /// The thread's, with room for [`scratch_elements`].
    pub scratch: Place,
}

/// A box of outputs of one stride phase, by one block of a set's channels.
pub struct Outputs<'a> {
    /// The index of the phase, and what it is along each axis.
    pub phase: Int,
    pub phases: [Phase; AXES],
    pub set: Int,
    pub channel_block: Int,
    /// Within the phase, and no more than the plan's block.
    pub pixels: [Range<Int>; AXES],
    /// The row's tiles with those of the box, if they are fixed.
    pub tiles: Option<(&'a Row, Range<Int>)>,
}

fn sums_elements(plan: &Direct) -> i64 {
    plan.sums().map_or(0, |sums| aligned(sums.axes[0] * plan.block[0]))
}

pub fn scratch_elements(plan: &Direct) -> i64 {
    sums_elements(plan) + plan.band.map_or(0, |band| band.words())
}

pub fn body(m: &mut Machine, tables: &Tables, plan: &Direct, weights: &Int) -> Body {
    let phases = plan.filter.walks.map(|walk| walk.phases());
    let sets = [plan.panels.channels.sets, plan.panels.blocks()];
    let grid = |boxes: [Int; AXES]| {
        let mut grid = [
            boxes.into_iter().product(),
            Int::from(sets[0] * sets[1]),
            phases.iter().product::<i64>().into(),
        ];
        grid.swap(0, usize::from(plan.channels_outer));
        grid
    };
    let tasks: Int = grid(plan.box_counts()).into_iter().product();
    let stage = m.stage("direct", tasks, Target::nanoseconds(plan.cycles), |m, index| {
        let operands = Operands {
            tables,
            epilogue: &Epilogue::new(m, tables).with_bias_first(plan.starts_from_bias()),
            input: View::of(m, &plan.filter.input),
            output: View::of(m, &plan.filter.output),
            weights: weights.clone(),
            scratch: Place::new(m.local()),
        };
        let boxes = plan.box_counts().map(|count| m.bind(count));
        let mut coordinates = m.unravel(&index, grid(boxes.clone()));
        coordinates.swap(0, usize::from(plan.channels_outer));
        let boxes = m.unravel(&coordinates[0], boxes);
        let [set, channel_block] = m.unravel(&coordinates[1], sets);
        let phase_indices = m.unravel(&coordinates[2], phases);

        let run = |m: &mut Machine, row_phase: Int, row: Option<&Row>| {
            let walks = &plan.filter.walks;
            let phases: [Phase; AXES] = std::array::from_fn(|axis| {
                bind_phase(
                    m,
                    &walks[axis],
                    if axis == ROW { &row_phase } else { &phase_indices[axis] },
                )
            });
            let mut pixels: [Range<Int>; AXES] = std::array::from_fn(|axis| {
                m.block(
                    (&boxes[axis], &plan.box_counts()[axis]),
                    plan.block[axis],
                    &phases[axis].outputs,
                )
            });
            let tiles = row.map(|row| {
                let tiles = m.block(
                    (&boxes[ROW], plan.boxes()[ROW]),
                    plan.block[ROW] / plan.tile.rows,
                    &row.tiles.into(),
                );
                pixels[ROW] = m.bind(row.start(&tiles.start))..m.bind(row.start(&tiles.end));
                (row, tiles)
            });
            let (phase, set, channel_block) =
                (coordinates[2].clone(), set.clone(), channel_block.clone());
            outputs(
                m,
                plan,
                &operands,
                Outputs { phase, phases, set, channel_block, pixels, tiles },
            );
        };
        match &plan.rows {
            Rows::General => run(m, phase_indices[ROW].clone(), None),
            Rows::Open => (0..phases[ROW]).for_each(|phase| {
                m.when_equal(&phase_indices[ROW], phase, |m| run(m, phase.into(), None));
            }),
            Rows::Fixed(rows) => (0..).zip(rows).for_each(|(phase, row)| {
                m.when_equal(&phase_indices[ROW], phase, |m| run(m, phase.into(), Some(row)));
            }),
        }
    });
    Body { sequences: vec![sequence(1, vec![stage])], shared: 0, local: scratch_elements(plan) }
}

/// Computes one box, which may be empty. The caller owns the loops over boxes.
pub fn outputs(m: &mut Machine, plan: &Direct, operands: &Operands, outputs: Outputs) {
    let Outputs { phase, phases, set, channel_block, pixels, tiles } = outputs;
    let (steps, first_outputs) =
        (plan.panels.steps(), phases.each_ref().map(|phase| phase.first_output.clone()));
    let sums = plan.sums().map(|strides| {
        View { start: operands.scratch.clone(), strides }
            .at(&pixels.each_ref().map(|range| &range.start * -1))
    });
    let task = Task {
        plan,
        epilogue: operands.epilogue,
        tables: operands.tables,
        compensation: (operands.tables.get(&Table::Compensation))
            .map(|table| table.plus(phase * plan.filter.output.channels)),
        input: &operands.input,
        output: (operands.output.at(&first_outputs))
            .every(plan.filter.walks.map(|walk| walk.output_step())),
        sums,
        weights: m.bind(&operands.weights + (&set * steps.set + &channel_block * steps.block) * 4),
        set: &set,
        channel_block: &channel_block,
        phases,
        outputs: pixels,
        tiles,
    };
    m.when_positive(&task.extents()[ROW], |m| {
        task.run(m, &operands.scratch.plus(sums_elements(plan)))
    });
}

impl Task<'_> {
    fn extents(&self) -> [Int; AXES] {
        extents(&self.outputs)
    }

    fn starts(&self) -> [Int; AXES] {
        starts(&self.outputs)
    }

    fn first_output_channel(&self) -> Int {
        first_block_output(&self.plan.panels, self.set, self.channel_block)
    }

    fn run(&self, m: &mut Machine, band: &Place) {
        let plan = self.plan;
        let tap_chunks = plan.tap_chunks();
        let tap_chunk_count: i64 = tap_chunks.iter().product();
        m.for_range(0, tap_chunk_count, |m, tap_chunk| {
            let indices = m.unravel(&tap_chunk, tap_chunks);
            let taps: [Range<Int>; AXES] = std::array::from_fn(|axis| {
                m.block(
                    (&indices[axis], tap_chunks[axis]),
                    plan.chunk_taps[axis],
                    &self.phases[axis].taps,
                )
            });
            m.for_pieces(
                &plan.filter.inputs.into(),
                &[plan.panels.chunk_inputs],
                |m, first, inputs| {
                    let (window, first_input) = self.window(m, band, &taps, &first, inputs);
                    let index = first.floor_div(plan.panels.chunk_inputs);
                    let weights = &self.weights + &index * plan.panels.steps().chunk * 4;
                    let before_odd_chunk =
                        inputs == plan.panels.chunk_inputs && plan.filter.inputs % inputs != 0;
                    let earlier = &tap_chunk + index;
                    let later = match before_odd_chunk {
                        true => 1.into(),
                        false => Int::from(tap_chunk_count + plan.panels.chunks() - 2) - &earlier,
                    };
                    self.chunk(
                        m,
                        &Chunk {
                            window,
                            weights,
                            first_input,
                            inputs,
                            taps: taps.clone(),
                            earlier,
                            later,
                        },
                    );
                },
            );
        });

        let (output, channel) = (self.output.at(&self.starts()), self.first_output_channel());
        if let (true, Some(sums)) = (plan.staged_output, &self.sums) {
            m.remark("finish the sums");
            m.with_block_size(
                self.channel_block,
                plan.panels.block_outputs(),
                plan.panels.channels.set_outputs,
                |m, channels| {
                    let from = (&sums.at(&self.starts()), &0.into());
                    move_pixels(
                        m,
                        from,
                        (&output, &channel),
                        (&self.extents(), channels),
                        Some(Treatment::Finish(self.epilogue)),
                    );
                },
            );
        }
        if plan.filter.output.strides.block.is_some() {
            m.when_equal(
                &(self.set + self.channel_block),
                plan.panels.channels.sets + plan.panels.blocks() - 2,
                |m| {
                    clear_spare_lanes(m, &output, &self.extents(), plan.filter.output.channels);
                },
            );
        }
    }

    /// Makes a chunk's inputs ready. Returns them with the index there of the first channel.
    fn window(
        &self,
        m: &mut Machine,
        place: &Place,
        taps: &[Range<Int>; AXES],
        first: &Int,
        inputs: i64,
    ) -> (Window, Int) {
        let Direct { filter, panels, .. } = self.plan;
        let walks = &filter.walks;
        let Some(band) = &self.plan.band else {
            let view = self.input.at(&self.phases.each_ref().map(|phase| phase.origin.clone()));
            let window = Window::in_place(&view, walks);
            return (window, first_block_input(panels, self.set, self.channel_block) + first);
        };
        let mut origin: [Int; AXES] = std::array::from_fn(|axis| {
            let (walk, output, tap) = (&walks[axis], &self.outputs[axis].start, &taps[axis].start);
            &self.phases[axis].origin + output * walk.input_step() + tap * walk.tap_step()
        });
        let (mut walks, mut tensor, mut channels) = (*walks, self.input.clone(), inputs);
        if filter.joined_taps > 1 {
            (walks, tensor.strides) = filter.by_elements(band.element);
            (origin[ROW], channels) = (&origin[ROW] * filter.pixel_inputs(), 1);
        }
        with_block_inputs(
            m,
            panels,
            (self.set, self.channel_block),
            (first, channels),
            |m, first_channel, channels| {
                let (origin, outputs) = (Clone::clone(&origin), self.extents());
                Fill {
                    band,
                    walks: &walks,
                    tensor: &tensor,
                    origin,
                    outputs,
                    first_channel,
                    channels,
                    tables: self.tables,
                }
                .run(m, place);
            },
        );
        let mut window = Window::in_band(band, place);
        let before = |axis: usize| {
            &self.outputs[axis].start * (window.output_steps[axis] / band.element.bytes())
                + &taps[axis].start * (window.tap_steps[axis] / band.element.bytes())
        };
        window.start = window.start.plus((0..AXES).map(before).sum::<Int>() * -1);
        (window, 0.into())
    }
}
