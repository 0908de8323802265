//! One box of outputs, and the chunks of its reduction.

use std::ops::Range;

use super::task::{Chunk, DirectTask};
use crate::emit::band::{Fill, Window};
use crate::emit::bindings::Bindings;
use crate::emit::machine::Machine;
use crate::emit::panels::{first_block_input, with_block_inputs};
use crate::emit::place::{Place, View};
use crate::emit::ranges::Ranges;
use crate::emit::schedule::aligned;
use crate::emit::tables::ChannelTable;
use crate::emit::transfer::{Treatment, clear_spare_lanes, move_pixels};
use crate::int::Int;
use crate::plan::direct::Direct;
use crate::plan::filter::{AXES, ROW};
use crate::plan::row::Row;
use crate::plan::walk::Phase;

/// A box of outputs of one stride phase, by one block of a set's channels.
pub struct OutputBox<'a> {
    /// The index of the phase, and what it is along each axis.
    pub phase: Int,
    pub phases: [Phase; AXES],
    pub set: Int,
    pub channel_block: Int,
    /// Within the phase, and no more than the plan's block.
    pub pixels: Ranges,
    /// The row's tiles with those of the box, if they are fixed.
    pub tiles: Option<(&'a Row, Range<Int>)>,
}

fn sums_elements(plan: &Direct) -> i64 {
    plan.sums().map_or(0, |sums| aligned(sums.axes[0] * plan.block[0]))
}

pub fn scratch_elements(plan: &Direct) -> i64 {
    sums_elements(plan)
        + plan.band.map_or(0, |band| band.words().saturating_mul(1 + i64::from(plan.splits())))
}

/// Computes one box, which may be empty. The caller owns the loops over boxes, and
/// lends [`scratch_elements`] of local scratch.
pub fn outputs(m: &mut Machine, plan: &Direct, bindings: &Bindings, outputs: OutputBox) {
    let OutputBox { phase, phases, set, channel_block, pixels, tiles } = outputs;
    let (steps, first_outputs) =
        (plan.panels.steps(), phases.each_ref().map(|phase| phase.first_output.clone()));
    let sums = plan.sums().map(|strides| {
        View { start: bindings.local.clone(), strides }
            .at(&pixels.each_ref().map(|range| &range.start * -1))
    });
    let task = DirectTask {
        plan,
        bindings,
        compensation: (bindings.tables.get(ChannelTable::Compensation))
            .map(|table| table.plus(phase * plan.filter.output.channels)),
        output: (bindings.output.at(&first_outputs))
            .every(plan.filter.walks.map(|walk| walk.output_step())),
        sums,
        weights: m.bind(
            bindings.weights.address() + (&set * steps.set + &channel_block * steps.block) * 4,
        ),
        set: &set,
        channel_block: &channel_block,
        phases,
        outputs: pixels,
        tiles,
    };
    m.when_positive(&task.extents()[ROW], |m| {
        task.run(m, &bindings.local.plus(sums_elements(plan)))
    });
}

impl DirectTask<'_> {
    fn run(&self, m: &mut Machine, band: &Place) {
        let plan = self.plan;
        let tap_chunks = plan.tap_chunks();
        let tap_chunk_count: i64 = tap_chunks.iter().product();
        m.for_range(0, tap_chunk_count, |m, tap_chunk| {
            let indices = m.unravel(&tap_chunk, tap_chunks);
            let taps: Ranges = std::array::from_fn(|axis| {
                m.block(
                    &indices[axis],
                    tap_chunks[axis],
                    plan.chunk_taps[axis],
                    &self.phases[axis].taps,
                )
            });
            m.for_pieces(
                &plan.filter.inputs.into(),
                &[plan.panels.chunk_inputs],
                |m, first, inputs| {
                    let (window, first_input, unsplit) =
                        self.window(m, band, &taps, &first, inputs);
                    let index = first.floor_div(plan.panels.chunk_inputs);
                    let weights = &self.weights + &index * plan.panels.steps().chunk * 4;
                    let before_odd_chunk =
                        inputs == plan.panels.chunk_inputs && plan.filter.inputs % inputs != 0;
                    let earlier = &tap_chunk + index;
                    let later = match before_odd_chunk {
                        true => 1.into(),
                        false => Int::from(tap_chunk_count + plan.panels.chunks() - 2) - &earlier,
                    };
                    let taps = taps.clone();
                    let chunk =
                        Chunk { window, weights, first_input, inputs, taps, earlier, later };
                    m.when_positive(&unsplit, |m| self.unsplit_chunk(m, &chunk));
                    self.chunk(m, &Chunk { earlier: &chunk.earlier + unsplit, ..chunk });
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
                    move_pixels(
                        m,
                        sums.at(&self.starts()).starting_at(&0.into()),
                        output.starting_at(&channel),
                        &self.extents(),
                        channels,
                        Some(Treatment::Finish(&self.bindings.epilogue)),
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

    /// Makes a chunk's inputs ready. Returns them with the index there of the first channel, and a
    /// number that is 1 if some of them could not be split, and else 0.
    fn window(
        &self,
        m: &mut Machine,
        place: &Place,
        taps: &Ranges,
        first: &Int,
        inputs: i64,
    ) -> (Window, Int, Int) {
        let Direct { filter, panels, .. } = self.plan;
        let walks = &filter.walks;
        let Some(band) = &self.plan.band else {
            let view =
                self.bindings.input.at(&self.phases.each_ref().map(|phase| phase.origin.clone()));
            let window = Window::in_place(&view, walks);
            return (
                window,
                first_block_input(panels, self.set, self.channel_block) + first,
                0.into(),
            );
        };
        let mut origin: [Int; AXES] = std::array::from_fn(|axis| {
            let (walk, output, tap) = (&walks[axis], &self.outputs[axis].start, &taps[axis].start);
            &self.phases[axis].origin + output * walk.input_step() + tap * walk.tap_step()
        });
        let (mut walks, mut tensor, mut channels) = (*walks, self.bindings.input.clone(), inputs);
        if filter.joined_taps > 1 {
            (walks, tensor.strides) = filter.by_elements(band.format);
            (origin[ROW], channels) = (&origin[ROW] * filter.pixel_inputs(), 1);
        }
        let (outputs, tables) = (self.extents(), self.bindings.tables);
        let fill = |first_channel: Int, channels: i64| Fill {
            band,
            walks: &walks,
            tensor: &tensor,
            origin: Clone::clone(&origin),
            outputs: outputs.clone(),
            first_channel,
            channels,
            tables,
        };
        with_block_inputs(
            m,
            panels,
            self.set,
            self.channel_block,
            first,
            channels,
            |m, first, count| fill(first, count).run(m, place),
        );
        let unsplit = match self.plan.splits() {
            true => self.split_band(m, &fill(0.into(), inputs), place),
            false => 0.into(),
        };
        let mut window = Window::in_band(band, place);
        let before = |axis: usize| {
            &self.outputs[axis].start * (window.output_steps[axis] / band.format.bytes())
                + &taps[axis].start * (window.tap_steps[axis] / band.format.bytes())
        };
        window.start = window.start.plus((0..AXES).map(before).sum::<Int>() * -1);
        (window, 0.into(), unsplit)
    }
}
