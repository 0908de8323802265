//! The stages of a direct weight gradient.

pub mod bias;
mod task;
pub mod tile;

use std::ops::Range;

use task::{Scratch, Task};

use super::machine::Machine;
use super::panels::{Direction, Part, first_block_input, first_block_output};
use super::sweep::Partials;
use super::tables::Tables;
use super::transfer::Place;
use super::{Body, aligned, sequence};
use crate::emit::schedule::Stage;
use crate::int::Int;
use crate::plan::gradient::Gradient;
use crate::plan::panels::Panels;
use crate::plan::target::Target;

/// The index of `diff_weights` in `Args`.
pub const FIELD: usize = 2;

/// Gives a positive number if the gradients that join these channels of the filter's input and output are wanted.
pub type Wanted<'a> = &'a dyn Fn(&mut Machine, [Range<Int>; 2]) -> Int;

/// It leaves the first `reserved` elements of shared scratch alone. With `sums_bias`, the filter's
/// output side is `diff_dst`, and is added up on the way.
pub fn body(
    m: &mut Machine,
    tables: &Tables,
    plan: &Gradient,
    sums_bias: bool,
    reserved: i64,
    wanted: Wanted,
) -> Body {
    let (sweep, channels) = (&plan.pixels.sweep, plan.filter.output.channels);
    let weights = Partials {
        sweep: sweep.clone(),
        first: Place::new(m.shared()).plus(reserved),
        step: aligned(plan.panels.elements()),
    };
    let biases =
        sums_bias.then(|| bias::partials(sweep, weights.first.plus(weights.elements()), channels));
    // A vector of slack lets tiles read whole vectors at the end.
    let input_words = plan.band.map_or(0, |band| aligned(band.words() + m.lanes()));
    let input_band = Place::new(m.local());
    let scratch =
        Scratch { weights, biases, output_band: input_band.plus(input_words), input_band };

    let nanoseconds = Target::nanoseconds(plan.cycles) / sweep.planned_rounds as f64;
    let add = m.stage(
        "weight gradient",
        plan.tasks().iter().product::<i64>(),
        nanoseconds,
        |m, index| {
            let task = Task::new(m, plan, tables, &scratch, &index);
            let wanted = wanted(m, task.channels());
            m.when_positive(&wanted, |m| task.run(m));
        },
    );
    let mut stages = vec![add, total_stage(m, plan, &scratch.weights, wanted)];
    stages.extend(
        scratch.biases.iter().map(|biases| bias::total_stage(m, tables.problem, biases, channels)),
    );
    Body {
        sequences: vec![sequence(sweep.rounds(), stages)],
        shared: reserved
            + scratch.weights.elements()
            + scratch.biases.map_or(0, |biases| biases.elements()),
        local: input_words + plan.output_band.map_or(0, |band| band.words()),
    }
}

/// The input and output channels of one block and chunk. The last may reach past its group.
fn joined_channels(panels: &Panels, set: &Int, block: &Int, chunk: &Int) -> [Range<Int>; 2] {
    let input = first_block_input(panels, set, block) + chunk * panels.chunk_inputs;
    let output = first_block_output(panels, set, block);
    [input.clone()..input + panels.block_inputs(), output.clone()..output + panels.block_outputs()]
}

fn total_stage(m: &mut Machine, plan: &Gradient, partials: &Partials, wanted: Wanted) -> Stage {
    let Gradient { filter, panels, .. } = plan;
    let grid = [panels.channels.sets, panels.count(), panels.chunks()];
    let nanoseconds = Target::nanoseconds((partials.elements() + panels.elements()) as f64 / 4.0);
    m.stage(
        "add the partitions and unpack",
        grid.iter().product::<i64>(),
        nanoseconds,
        |m, index| {
            let plain = Place::new(m.tensor(FIELD)).holding(filter.weights.element);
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
                                part.transfer(
                                    m,
                                    filter,
                                    panels,
                                    (&plain, &total),
                                    Direction::Unpack,
                                );
                            },
                        );
                    },
                );
            });
        },
    )
}
