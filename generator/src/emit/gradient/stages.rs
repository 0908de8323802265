//! The stages of a direct weight gradient.

use std::ops::Range;

use super::bias;
use super::task::{GradientScratch, GradientTask, joined_channels};
use crate::emit::bindings::Bindings;
use crate::emit::machine::{EmittedStage, Machine};
use crate::emit::panels::{Direction, Part};
use crate::emit::place::Place;
use crate::emit::schedule::{Stages, aligned, sequence};
use crate::emit::sweep::Partials;
use crate::int::Int;
use crate::plan::gradient::Gradient;

/// Gives a positive number if the gradients that join these channels of the filter's input and output are wanted.
pub type Wanted<'a> = &'a dyn Fn(&mut Machine, [Range<Int>; 2]) -> Int;

/// If a bias gradient is bound, the filter's output side is `diff_dst`, and is added up on the way.
pub fn stages(m: &mut Machine, plan: &Gradient, bindings: &Bindings, wanted: Wanted) -> Stages {
    let (sweep, channels) = (&plan.pixels.sweep, plan.filter.output.channels);
    let weights = Partials {
        sweep: sweep.clone(),
        first: bindings.shared.clone(),
        step: aligned(plan.panels.elements()),
    };
    let biases = bindings
        .bias_gradient
        .as_ref()
        .map(|_| bias::partials(sweep, weights.first.plus(weights.elements()), channels));
    // A vector of slack lets tiles read whole vectors at the end.
    let input_words = plan.band.map_or(0, |band| aligned(band.words() + m.lanes()));
    let input_band = bindings.local.clone();
    let scratch =
        GradientScratch { weights, biases, output_band: input_band.plus(input_words), input_band };

    let nanoseconds = m.nanoseconds(plan.cycles) / sweep.planned_rounds as f64;
    let add = m.stage(
        "weight gradient",
        plan.tasks().iter().product::<i64>(),
        nanoseconds,
        |m, index| {
            let task = GradientTask::new(m, plan, bindings, &scratch, &index);
            let wanted = wanted(m, task.channels());
            m.when_positive(&wanted, |m| task.run(m));
        },
    );
    let mut stages = vec![add, total_stage(m, plan, &scratch.weights, &bindings.weights, wanted)];
    stages.extend(
        scratch
            .biases
            .iter()
            .zip(&bindings.bias_gradient)
            .map(|(biases, result)| bias::total_stage(m, biases, result, channels)),
    );
    Stages {
        sequences: vec![sequence(sweep.rounds(), stages)],
        shared: scratch.weights.elements() + scratch.biases.map_or(0, |biases| biases.elements()),
        local: input_words + plan.output_band.map_or(0, |band| band.words()),
    }
}

fn total_stage(
    m: &mut Machine,
    plan: &Gradient,
    partials: &Partials,
    result: &Place,
    wanted: Wanted,
) -> EmittedStage {
    let Gradient { filter, panels, .. } = plan;
    let grid = [panels.channels.sets, panels.count(), panels.chunks()];
    let nanoseconds = m.nanoseconds((partials.elements() + panels.elements()) as f64 / 4.0);
    m.stage(
        "add the partitions and unpack",
        grid.iter().product::<i64>(),
        nanoseconds,
        |m, index| {
            let plain = result.fetched(m);
            let [set, panel, chunk] = m.unravel(&index, grid);
            let wanted = wanted(
                m,
                joined_channels(panels, &set, &panel.floor_div(panels.per_block), &chunk),
            );
            m.when_positive(&wanted, |m| {
                let mut part =
                    Part { set, panel: panel.clone(), outputs: 0, chunk: chunk.clone(), inputs: 0 };
                let offset = part.offset(m, panels);
                let total = partials.total(m, &offset, panels.steps().panel);
                m.with_block_size(
                    &panel,
                    panels.outputs(),
                    panels.channels.set_outputs,
                    |m, outputs| {
                        m.with_block_size(
                            &chunk,
                            panels.chunk_inputs,
                            filter.inputs,
                            |m, inputs| {
                                (part.outputs, part.inputs) = (outputs, inputs);
                                part.transfer(m, filter, panels, &plain, &total, Direction::Unpack);
                            },
                        );
                    },
                );
            });
        },
    )
}
