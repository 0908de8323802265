//! The stages of a direct weight gradient.

pub mod bias;
pub mod tile;

use std::ops::Range;

use tile::{Contraction, RowSteps};

use super::band::{Fill, Window};
use super::machine::{Level, Machine};
use super::panels::{
    Direction, Part, first_block_input, first_block_output, for_panels, with_block_inputs,
};
use super::prefetch::{Share, bind, divide};
use super::sweep::{Partials, for_boxes};
use super::tables::Tables;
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
pub fn body(m: &mut Machine, tables: &Tables, plan: &Gradient, sums_bias: bool) -> Body {
    let Gradient { filter, panels, pixels, .. } = plan;
    let (steps, sweep, channels) = (panels.steps(), pixels.sweep, &panels.channels);
    let weights =
        Partials { sweep, first: Place::new(m.shared()), step: aligned(panels.elements()) };
    let biases =
        bias::partials(sweep, weights.first.plus(weights.elements()), filter.output.channels);
    let input_band = Place::new(m.local());
    // A vector of slack lets tiles read whole vectors at the end.
    let input_elements = plan.band.map_or(0, |band| aligned(band.words() + m.lanes()));
    let output_band = input_band.plus(input_elements);
    let output_band = (!plan.outputs_in_place).then_some((&output_band, panels.block_outputs()));

    let usual_pixels = pixels.block.iter().product();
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
                let walks = &filter.walks;
                let origin: [Int; AXES] = std::array::from_fn(|axis| {
                    &ranges[axis].start * walks[axis].stride - walks[axis].pad
                });
                let window = match &plan.band {
                    None => Window::in_place(&input.at(&origin), walks),
                    Some(band) => Window::in_band(band, &input_band),
                };
                let first_input = if plan.band.is_some() {
                    0.into()
                } else {
                    first_block_input(panels, &set, &block)
                };
                with_block_inputs(
                    m,
                    panels,
                    (&set, &block),
                    (&first, inputs),
                    |m, first_channel, channels| {
                        let (Some(band), origin) = (&plan.band, origin.clone()) else { return };
                        let fill = Fill {
                            band,
                            walks,
                            tensor: &input,
                            tables,
                            origin,
                            outputs: extents(&ranges),
                            first_channel,
                            channels,
                        };
                        fill.run(m, &input_band);
                    },
                );
                let ahead = plan.streams.iter().map(|stream| {
                    let (view, channel, channels) = match stream.is_output {
                        true => (&output, first_output.clone(), panels.block_outputs()),
                        false => (
                            &input,
                            first_block_input(panels, &set, &block) + &first,
                            panels.block_inputs(),
                        ),
                    };
                    let start = view
                        .every(stream.steps)
                        .at(&ranges.each_ref().map(|range| range.start.clone()))
                        .channel(&channel);
                    let region = stream.region(usual_pixels, channels);
                    let size =
                        if region.rows > 1 { region.rows * region.row_step } else { region.bytes };
                    Share { address: start.address() + stream.lead + size, region }
                });
                let ahead = bind(m, &ahead.collect::<Vec<_>>());
                for_panels(m, panels, &block, |m, panel, outputs| {
                    let contraction = Contraction {
                        panels,
                        tile: &plan.tile,
                        group_outputs: filter.outputs,
                        input: window
                            .start
                            .plus(&first_input + &panel * (panels.vectors * channels.input_width))
                            .address(),
                        gradient: gradient.start.plus(&panel * panels.outputs()).address(),
                        sums: sums.plus(&panel * steps.panel).address(),
                        rows: plan.tile.depth(filter, channels, inputs),
                        row_steps: row_steps(plan, &window),
                        edges: Vec::new(),
                        outputs,
                        pixels: Vec::new(),
                        usual_pixels,
                        earlier: 1.into(),
                        ahead: divide(&ahead, &panel, panels.per_block),
                    };
                    taps(m, plan, (&window, &gradient, &ranges), 0, contraction);
                });
            });
        });
    });

    let grid = [channels.sets, panels.count(), panels.chunks()];
    let nanoseconds = Target::nanoseconds((weights.elements() + panels.elements()) as f64 / 4.0);
    let total =
        m.stage("add the partitions and unpack", grid.iter().product(), nanoseconds, |m, index| {
            let ([set, panel, chunk], plain) = (
                m.unravel(&index, grid),
                Place::new(m.tensor(FIELD)).holding(filter.weights.element),
            );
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
    stages.extend(
        sums_bias.then(|| bias::total_stage(m, tables.problem, &biases, filter.output.channels)),
    );
    Body {
        sequences: vec![(sweep.rounds, stages)],
        shared: weights.elements() + if sums_bias { biases.elements() } else { 0 },
        local: input_elements + output_band.map_or(0, |(_, room)| pixels.band(room).words()),
    }
}

fn row_steps(plan: &Gradient, window: &Window) -> RowSteps {
    let per_tap = |axis: usize| window.tap_steps[axis];
    match plan.tile.spanned_axes {
        2 => RowSteps {
            bytes: per_tap(ROW),
            wrap: Some((plan.filter.walks[ROW].taps, per_tap(ROW - 1))),
        },
        1 if plan.filter.inputs == 1 => RowSteps { bytes: per_tap(ROW), wrap: None },
        _ => RowSteps { bytes: plan.panels.channels.step_inputs * 4, wrap: None },
    }
}

/// Loops over the taps from one axis inwards, each with the pixels of the box that it is valid for.
fn taps(
    m: &mut Machine,
    plan: &Gradient,
    (window, gradient, ranges): (&Window, &View, &[Range<Int>; AXES]),
    axis: usize,
    mut work: Contraction,
) {
    if axis == AXES {
        [work.input, work.gradient, work.sums] =
            [work.input, work.gradient, work.sums].map(|address| m.bind(address));
        work.ahead = bind(m, &work.ahead);
        return work.run(m);
    }
    let (walk, count) = (&plan.filter.walks[axis], &ranges[axis].end - &ranges[axis].start);
    let steps = [window.output_steps[axis], gradient.strides.axes[axis] * 4];
    let spanned = axis + plan.tile.spanned_axes >= AXES;
    let turns = if spanned { 1 } else { walk.taps };
    m.for_range(0, turns, |m, tap| {
        let valid = if !walk.is_padded() || spanned && plan.band.is_some() {
            0.into()..count
        } else if spanned {
            let phase = walk.phase(&0.into());
            let Range { start, end } = walk.interior(&phase);
            let edge = |pixel: i64| {
                let taps = walk.valid_taps(&phase, &pixel.into());
                (pixel - start, taps.start.offset..taps.end.offset)
            };
            work.edges = (0..start).chain(end..walk.outputs).map(edge).collect();
            start.into()..end.into()
        } else {
            let origin = &ranges[axis].start * walk.stride + &tap * walk.dilation - walk.pad;
            inside(&origin, walk.stride, &count, walk.inputs)
        };
        let first = m.bind(valid.start);
        work.input = work.input + &tap * window.tap_steps[axis] + &first * steps[0];
        work.gradient = work.gradient + &first * steps[1];
        work.sums =
            work.sums + &tap * (plan.filter.tap_strides()[axis] * plan.panels.steps().tap * 4);
        work.ahead = divide(&work.ahead, &tap, turns);
        work.pixels.push(Level::new(m.bind(valid.end - first), steps));
        taps(m, plan, (window, gradient, ranges), axis + 1, work);
    });
}
