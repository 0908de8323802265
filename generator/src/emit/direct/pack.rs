//! Packs plain weights into the order of [`Direct::weight_steps`].

use crate::emit::machine::Machine;
use crate::emit::transfer::{Dim, Place, Transfer};
use crate::int::{Int, ceil_div};
use crate::plan::direct::Direct;
use crate::plan::tile::Lanes;

/// Returns the bytes that the packed weights take.
pub fn pack(m: &mut Machine, plan: &Direct, plain: &Place, packed: &Place) -> i64 {
    let Direct { filter, channels, .. } = plan;
    let (lanes, weights) = (m.lanes(), filter.weights);
    let [set_step, block_step, chunk_step, panel_step, tap_step, depth_step] =
        plan.weight_steps(lanes).map(|bytes| bytes / 4);
    let taps = Dim::new(filter.taps(), 1, tap_step);
    let panel = |m: &mut Machine, from: Place, to: Place, first: Int, outputs: i64, inputs: i64| {
        match channels.lanes {
            Lanes::Outputs => {
                let dims = [
                    Dim::new(outputs, weights.output, 1),
                    Dim::new(inputs, weights.input, depth_step),
                    taps.clone(),
                ];
                Transfer::copy(from.plus(first * weights.output), to).run(m, dims);
            }
            Lanes::Inputs => m.for_pieces(&inputs.into(), &[lanes], |m, input, count| {
                let from = from.plus(&first * weights.output + &input * weights.input);
                let dims = [
                    Dim::new(outputs, weights.output, lanes),
                    Dim::new(count, weights.input, 1),
                    taps.clone(),
                ];
                Transfer::copy(from, to.plus(input.floor_div(lanes) * depth_step)).run(m, dims);
            }),
            Lanes::Groups(_) => {
                m.for_pieces(&outputs.into(), &[channels.width], |m, output, count| {
                    let from =
                        from.plus((&first + &output).floor_div(filter.outputs) * weights.group);
                    let dims = [
                        Dim::new(count / filter.outputs, weights.group, filter.outputs),
                        Dim::new(filter.outputs, weights.output, 1),
                        Dim::new(inputs, weights.input, depth_step),
                        taps.clone(),
                    ];
                    Transfer::copy(from, to.plus(output.floor_div(channels.width) * lanes))
                        .run(m, dims);
                })
            }
        }
    };
    m.for_range(0, channels.sets, |m, set| {
        m.for_pieces(&channels.set_outputs.into(), &[plan.panel_outputs()], |m, first, outputs| {
            let panels = ceil_div(channels.set_outputs, plan.panel_outputs());
            let [block, index] = m.unravel(
                &first.floor_div(plan.panel_outputs()),
                [ceil_div(panels, plan.panels), plan.panels],
            );
            m.for_pieces(&filter.inputs.into(), &[plan.chunk_inputs], |m, input, inputs| {
                let from = plain.plus(&set * weights.group + &input * weights.input);
                let chunk = input.floor_div(plan.chunk_inputs);
                let to = packed.plus(
                    &set * set_step
                        + &block * block_step
                        + chunk * chunk_step
                        + &index * panel_step,
                );
                panel(m, from, to, first.clone(), outputs, inputs);
            });
        });
    });
    channels.sets * set_step * 4
}
