//! The stages of a direct weight gradient.

pub mod bias;
pub mod tile;

use std::ops::Range;

use tile::Contraction;

use super::band::Fill;
use super::machine::{Level, Machine};
use super::panels::{Direction, Part, first_block_output, for_panels, with_block_inputs};
use super::sweep::{Partials, for_boxes};
use super::transfer::{Place, View, clear};
use super::{Body, aligned, extents};
use crate::int::Int;
use crate::plan::filter::{AXES, ROW};
use crate::plan::gradient::Gradient;
use crate::plan::target::Target;
use crate::plan::walk::inside;

/// The index of `diff_weights` in `Args`.
pub const FIELD: usize = 2;

/// With `sums_bias`, the filter's output side is `diff_dst`, and is added up on the way.
pub fn body(m: &mut Machine, plan: &Gradient, sums_bias: bool) -> Body {
    let Gradient { filter, panels, pixels, .. } = plan;
    let (steps, sweep, channels) = (panels.steps(), pixels.sweep, &panels.channels);
    let weights =
        Partials { sweep, first: Place::new(m.shared()), step: aligned(panels.elements()) };
    let biases =
        bias::partials(sweep, weights.first.plus(weights.elements()), filter.output.channels);
    let input_band = Place::new(m.local());
    // A vector of slack lets tiles read whole vectors at the end.
    let input_elements = aligned(plan.band.elements() + m.lanes());
    let output_band = input_band.plus(input_elements);
    let output_band = (!plan.outputs_in_place).then_some((&output_band, panels.block_outputs()));

    let nanoseconds = Target::nanoseconds(plan.cycles) / sweep.rounds as f64;
    let add = m.stage("weight gradient", plan.tasks().iter().product(), nanoseconds, |m, index| {
        let (input, output) = (View::of(m, &filter.input), View::of(m, &filter.output));
        let [partition, set, block, chunk] = m.unravel(&index, plan.tasks());
        let sums = weights
            .of(&partition)
            .plus(&set * steps.set + &block * steps.block + &chunk * steps.chunk)
            .bound(m);
        clear(m, &sums, steps.chunk);
        let first_output = first_block_output(panels, &set, &block);
        let bias_sums = biases.of(&partition).plus(&first_output);
        let with_outputs = |m: &mut Machine, body: &mut dyn FnMut(&mut Machine, i64)| {
            m.with_block_size(&block, panels.block_outputs(), channels.set_outputs, body);
        };
        let with_bias = |m: &mut Machine, body: &mut dyn FnMut(&mut Machine, i64)| {
            if sums_bias {
                m.when_equal(&chunk, 0, |m| with_outputs(m, body));
            }
        };
        with_bias(m, &mut |m, count| clear(m, &bias_sums, count));
        for_boxes(m, pixels, &partition, |m, ranges| {
            let mut gradient = None;
            with_outputs(m, &mut |m, count| {
                gradient = Some(bias::box_view(
                    m,
                    &output,
                    (pixels, &ranges),
                    (&first_output, count),
                    output_band,
                ));
            });
            let gradient = gradient.expect("a block size");
            with_bias(m, &mut |m, count| {
                bias::add_pixels(m, &gradient, &extents(&ranges), &bias_sums, count)
            });
            m.with_block_size(&chunk, panels.chunk_inputs, filter.inputs, |m, inputs| {
                let first = &chunk * panels.chunk_inputs;
                with_block_inputs(
                    m,
                    panels,
                    (&set, &block),
                    (&first, inputs),
                    |m, first_channel, channels| {
                        let walks = &filter.walks;
                        let origin = std::array::from_fn(|axis| {
                            &ranges[axis].start * walks[axis].stride - walks[axis].pad
                        });
                        let fill = Fill {
                            band: &plan.band,
                            walks,
                            tensor: &input,
                            origin,
                            outputs: extents(&ranges),
                            first_channel,
                            channels,
                        };
                        fill.run(m, &input_band);
                    },
                );
                for_panels(m, panels, &block, |m, panel, outputs| {
                    let contraction = Contraction {
                        panels,
                        tile: &plan.tile,
                        group_outputs: filter.outputs,
                        input: input_band
                            .plus(&panel * (panels.vectors * channels.input_width))
                            .address(),
                        gradient: gradient.start.plus(&panel * panels.outputs()).address(),
                        sums: sums.plus(&panel * steps.panel).address(),
                        rows: plan.tile.depth(filter, channels, inputs),
                        row_step: row_step(plan),
                        outputs,
                        pixels: Vec::new(),
                    };
                    taps(m, plan, (&gradient, &ranges), 0, contraction);
                });
            });
        });
    });

    let grid = [channels.sets, panels.count(), panels.chunks()];
    let nanoseconds = Target::nanoseconds((weights.elements() + panels.elements()) as f64 / 4.0);
    let total =
        m.stage("add the partitions and unpack", grid.iter().product(), nanoseconds, |m, index| {
            let ([set, panel, chunk], plain) =
                (m.unravel(&index, grid), Place::new(m.tensor(FIELD)));
            let mut part =
                Part { set, panel: panel.clone(), outputs: 0, chunk: chunk.clone(), inputs: 0 };
            let offset = part.offset(m, panels);
            let total = weights.total(m, &offset, steps.panel);
            m.with_block_size(&panel, panels.outputs(), channels.set_outputs, |m, outputs| {
                m.with_block_size(&chunk, panels.chunk_inputs, filter.inputs, |m, inputs| {
                    (part.outputs, part.inputs) = (outputs, inputs);
                    part.transfer(m, filter, panels, (&plain, &total), Direction::Unpack);
                });
            });
        });
    let mut stages = vec![add, total];
    stages.extend(sums_bias.then(|| bias::total_stage(m, &biases, filter.output.channels)));
    Body {
        sequences: vec![(sweep.rounds, stages)],
        shared: weights.elements() + if sums_bias { biases.elements() } else { 0 },
        local: input_elements + output_band.map_or(0, |(_, room)| pixels.band(room).elements()),
    }
}

fn row_step(plan: &Gradient) -> i64 {
    match plan.tile.spans_taps && plan.filter.inputs == 1 {
        true => plan.band.spans[ROW].per_tap * plan.band.pitch * 4,
        false => plan.panels.channels.step_inputs * 4,
    }
}

/// Loops over the taps from one axis inwards, each with the pixels of the box that it is valid for.
fn taps(
    m: &mut Machine,
    plan: &Gradient,
    (gradient, ranges): (&View, &[Range<Int>; AXES]),
    axis: usize,
    mut work: Contraction,
) {
    if axis == AXES {
        [work.input, work.gradient, work.sums] =
            [work.input, work.gradient, work.sums].map(|address| m.bind(address));
        return work.run(m);
    }
    let (walk, span) = (&plan.filter.walks[axis], &plan.band.spans[axis]);
    let (position, gradient_step) =
        (plan.band.strides().axes[axis] * 4, gradient.strides.axes[axis] * 4);
    let (count, together) =
        (&ranges[axis].end - &ranges[axis].start, axis == ROW && plan.tile.spans_taps);
    m.for_range(0, if together { 1 } else { walk.taps }, |m, tap| {
        let origin = &ranges[axis].start * walk.stride + &tap * walk.dilation - walk.pad;
        let valid = if together || !walk.is_padded() {
            0.into()..count
        } else {
            inside(&origin, walk.stride, &count, walk.inputs)
        };
        let first = m.bind(valid.start);
        work.input =
            work.input + &tap * (span.per_tap * position) + &first * (span.per_output * position);
        work.gradient = work.gradient + &first * gradient_step;
        work.sums =
            work.sums + tap * (plan.filter.tap_strides()[axis] * plan.panels.steps().tap * 4);
        work.pixels.push(Level::new(
            m.bind(valid.end - first),
            [span.per_output * position, gradient_step],
        ));
        taps(m, plan, (gradient, ranges), axis + 1, work);
    });
}
