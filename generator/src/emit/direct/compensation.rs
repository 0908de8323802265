//! What a product of four bytes adds to each sum: minus the sum that an input of real zeros would give.
//!
//! Padding holds the same bytes as real zeros and no tap is skipped, so one value serves every
//! output of a channel and stride phase, at the borders too.

use crate::backend::{BlockProduct, SumGrid, SumRows, Sums, VectorOp};
use crate::emit::machine::Machine;
use crate::emit::panels::Part;
use crate::emit::place::Place;
use crate::emit::ranges::bind_phase;
use crate::int::{Int, ceil_div};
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
            let (dot, vectors) = (panels.channels.dot, ceil_div(outputs, lanes));
            let matrix_depth = plan.tile.matrix_depth(1, dot);
            let sums = m.start_sums(SumGrid { dot, rows: 1, vectors, matrix_depth }, None);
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
                        &input,
                        weights.plus(offset + word * panels.steps().input),
                        &sums,
                    );
                });
            });
            let to = m.pointer(&table.plus(&index * filter.outputs + first).address());
            m.for_rows(sums, |m, SumRows { vectors, .. }| {
                for (vector, sum) in (0..).zip(&vectors) {
                    let negated = m.load(0.0);
                    m.update(VectorOp::SubInt, &negated, sum);
                    m.store(
                        to.at(vector * lanes * 4),
                        &negated,
                        lanes.min(outputs - vector * lanes),
                    );
                }
            });
        });
    });
}

/// Loops over a phase's taps from one axis inwards.
fn add_taps(
    m: &mut Machine,
    plan: &Direct,
    phases: &[Phase; AXES],
    axis: usize,
    input: &Place,
    weights: Place,
    sums: &Sums,
) {
    if let Some(phase) = phases.get(axis) {
        return m.for_range(0, &phase.taps, |m, tap| {
            let tap: Int = &phase.first_tap + tap * plan.filter.walks[axis].filter_step();
            let weights =
                weights.plus(tap * (plan.filter.tap_strides()[axis] * plan.panels.steps().tap));
            add_taps(m, plan, phases, axis + 1, input, weights, sums);
        });
    }
    let [input, weights] = [input, &weights].map(|place| m.pointer(&place.address()));
    let word = BlockProduct {
        rows: 0..1,
        outputs: sums.grid.vectors * m.lanes(),
        depth: 1,
        inputs: input.at(0),
        row_stride: 0,
        input_stride: 0,
        weights: weights.at(0),
        weight_stride: 0,
        ends_in_half: false,
    };
    m.multiply_block(sums, &word);
}
