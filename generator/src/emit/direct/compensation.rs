//! What [`Dot::ByteQuad`] adds to each sum: minus the sum that an input of real zeros would give.
//!
//! Padding holds the same bytes as real zeros and no tap is skipped, so one value serves every
//! output of a channel and stride phase, at the borders too.

use crate::emit::bind_phase;
use crate::emit::machine::{Binary, Machine, Vector};
use crate::emit::panels::Part;
use crate::emit::product::{Load, Product, multiply, zeros};
use crate::emit::transfer::Place;
use crate::int::{Int, ceil_div};
use crate::plan::arithmetic::Dot;
use crate::plan::direct::Direct;
use crate::plan::filter::AXES;
use crate::plan::walk::Phase;

/// Fills `table` from the packed `weights` and the `zeros` of the input channels.
pub fn pack(m: &mut Machine, plan: &Direct, weights: &Place, input_zeros: &Place, table: &Place) {
    let Direct { filter, panels, .. } = plan;
    let (lanes, phase_counts) = (m.lanes(), filter.walks.map(|walk| walk.phases()));
    let grid = [phase_counts.iter().product(), filter.groups];
    m.for_range(0, grid[0] * grid[1], |m, index| {
        let [phase, set] = m.unravel(&index, grid);
        let at = m.unravel(&phase, phase_counts);
        let phases = std::array::from_fn(|axis| bind_phase(m, &filter.walks[axis], &at[axis]));
        m.for_pieces(&filter.outputs.into(), &[panels.outputs()], |m, first, outputs| {
            let sums = zeros(m, ceil_div(outputs, lanes));
            m.for_pieces(&filter.inputs.into(), &[panels.chunk_inputs], |m, input, inputs| {
                let (panel, chunk) =
                    (first.floor_div(panels.outputs()), input.floor_div(panels.chunk_inputs));
                let offset =
                    Part { set: set.clone(), panel, outputs, chunk, inputs }.offset(m, panels);
                m.for_range(0, ceil_div(inputs, 4), |m, word| {
                    let input = input_zeros.plus(&set * filter.inputs + &input + &word * 4);
                    add_taps(
                        m,
                        plan,
                        &phases,
                        0,
                        (&input, weights.plus(offset + word * panels.steps().input)),
                        &sums,
                    );
                });
            });
            let to = m.pointer(&table.plus(&index * filter.outputs + first).address());
            for (vector, sum) in (0..).zip(&sums) {
                let negated = m.load(0.0);
                m.update(Binary::SubInt, &negated, sum);
                m.store(to.at(vector * lanes * 4), &negated, lanes.min(outputs - vector * lanes));
            }
        });
    });
}

/// Loops over a phase's taps from one axis inwards.
fn add_taps(
    m: &mut Machine,
    plan: &Direct,
    phases: &[Phase; AXES],
    axis: usize,
    (input, weights): (&Place, Place),
    sums: &[Vector],
) {
    if let Some(phase) = phases.get(axis) {
        return m.for_range(0, &phase.taps, |m, tap| {
            let tap: Int = &phase.first_tap + tap * plan.filter.walks[axis].filter_step();
            let weights =
                weights.plus(tap * (plan.filter.tap_strides()[axis] * plan.panels.steps().tap));
            add_taps(m, plan, phases, axis + 1, (input, weights), sums);
        });
    }
    let (input, weights, lanes) =
        (m.pointer(&input.address()), m.pointer(&weights.address()), m.lanes());
    let product = |sum: usize| Product {
        sum,
        streamed: Load::Broadcast(input.at(0)),
        held: Load::Lanes(weights.at(sum as i64 * lanes * 4), lanes),
    };
    multiply(m, Dot::ByteQuad, sums, &(0..sums.len()).map(product).collect::<Vec<_>>());
}
