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

pub fn body(m: &mut Machine, tables: &Tables, plan: &Direct, weights: &Int) -> Body {
    let sums_elements = plan.sums().map_or(0, |sums| aligned(sums.axes[0] * plan.block[0]));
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
        let epilogue = Epilogue::new(m, tables).with_bias_first(plan.starts_from_bias());
        let input = View::of(m, &plan.filter.input);
        let output = View::of(m, &plan.filter.output);
        let boxes = plan.box_counts().map(|count| m.bind(count));
        let mut coordinates = m.unravel(&index, grid(boxes.clone()));
        coordinates.swap(0, usize::from(plan.channels_outer));
        let boxes = m.unravel(&coordinates[0], boxes);
        let [set, channel_block] = m.unravel(&coordinates[1], sets);
        let phase_indices = m.unravel(&coordinates[2], phases);
        let steps = plan.panels.steps();
        let weights = m.bind(weights + (&set * steps.set + &channel_block * steps.block) * 4);

        let run = |m: &mut Machine, row_phase: Int, row: Option<&Row>| {
            let walks = &plan.filter.walks;
            let phases: [Phase; AXES] = std::array::from_fn(|axis| {
                bind_phase(
                    m,
                    &walks[axis],
                    if axis == ROW { &row_phase } else { &phase_indices[axis] },
                )
            });
            let mut outputs: [Range<Int>; AXES] = std::array::from_fn(|axis| {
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
                outputs[ROW] = m.bind(row.start(&tiles.start))..m.bind(row.start(&tiles.end));
                (row, tiles)
            });
            let first_outputs = phases.each_ref().map(|phase| phase.first_output.clone());
            let output = output.at(&first_outputs).every(walks.map(|walk| walk.output_step()));
            let sums = plan.sums().map(|strides| {
                View { start: Place::new(m.local()), strides }
                    .at(&outputs.each_ref().map(|range| &range.start * -1))
            });
            let (epilogue, input, set, channel_block, weights) =
                (&epilogue, &input, &set, &channel_block, weights.clone());
            let compensation = tables
                .get(&Table::Compensation)
                .map(|table| table.plus(&coordinates[2] * plan.filter.output.channels));
            let task = Task {
                plan,
                epilogue,
                tables,
                compensation,
                input,
                output,
                sums,
                weights,
                set,
                channel_block,
                phases,
                outputs,
                tiles,
            };
            m.when_positive(&task.extents()[ROW], |m| {
                task.run(m, &Place::new(m.local()).plus(sums_elements))
            });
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
    let local = sums_elements + plan.band.map_or(0, |band| band.words());
    Body { sequences: vec![sequence(1, vec![stage])], shared: 0, local }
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
