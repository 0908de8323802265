//! The stages of a direct weight gradient.

pub mod bias;
mod task;
pub mod tile;

use task::{Scratch, Task};

use super::machine::Machine;
use super::panels::{Direction, Part};
use super::sweep::Partials;
use super::tables::Tables;
use super::transfer::Place;
use super::{Body, aligned, sequence};
use crate::emit::schedule::Stage;
use crate::plan::gradient::Gradient;
use crate::plan::target::Target;

/// The index of `diff_weights` in `Args`.
pub const FIELD: usize = 2;

/// With `sums_bias`, the filter's output side is `diff_dst`, and is added up on the way.
pub fn body(m: &mut Machine, tables: &Tables, plan: &Gradient, sums_bias: bool) -> Body {
    let (sweep, channels) = (&plan.pixels.sweep, plan.filter.output.channels);
    let weights = Partials {
        sweep: sweep.clone(),
        first: Place::new(m.shared()),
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
            Task::new(m, plan, tables, &scratch, &index).run(m);
        },
    );
    let mut stages = vec![add, total_stage(m, plan, &scratch.weights)];
    stages.extend(
        scratch.biases.iter().map(|biases| bias::total_stage(m, tables.problem, biases, channels)),
    );
    Body {
        sequences: vec![sequence(sweep.rounds(), stages)],
        shared: scratch.weights.elements() + scratch.biases.map_or(0, |biases| biases.elements()),
        local: input_words + plan.output_band.map_or(0, |band| band.words()),
    }
}

fn total_stage(m: &mut Machine, plan: &Gradient, partials: &Partials) -> Stage {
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
            let mut part =
                Part { set, panel: panel.clone(), outputs: 0, chunk: chunk.clone(), inputs: 0 };
            let offset = part.offset(m, panels);
            let total = partials.total(m, &offset, panels.steps().panel);
            m.with_block_size(
                &panel,
                panels.outputs(),
                panels.channels.set_outputs,
                |m, outputs| {
                    m.with_block_size(&chunk, panels.chunk_inputs, filter.inputs, |m, inputs| {
                        (part.outputs, part.inputs) = (outputs, inputs);
                        part.transfer(m, filter, panels, (&plain, &total), Direction::Unpack);
                    });
                },
            );
        },
    )
}
