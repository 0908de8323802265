//! Loops over panels of weights, and moves them between the plain and the packed order.

use super::machine::Machine;
use super::place::Place;
use super::transfer::{Dim, Transfer, Treatment};
use crate::int::Int;
use crate::plan::filter::Filter;
use crate::plan::lanes::Lanes;
use crate::plan::panels::Panels;

/// One panel of one chunk.
pub struct Part {
    pub set: Int,
    /// Its index in the set.
    pub panel: Int,
    pub outputs: i64,
    pub chunk: Int,
    pub inputs: i64,
}

#[derive(Clone, Copy)]
pub enum Direction<'a> {
    /// With the table of what each output channel's weights lose.
    Pack(Option<&'a Place>),
    Unpack,
}

/// Loops over a block's panels, and gives `body` the index in the block and the output channels of each.
pub fn for_panels(
    m: &mut Machine,
    panels: &Panels,
    block: &Int,
    mut body: impl FnMut(&mut Machine, Int, i64),
) {
    let (width, total, per_block) =
        (panels.outputs(), panels.channels.set_outputs, panels.per_block);
    let whole = Int::from(total / width) - block * per_block;
    let count =
        if total % (per_block * width) == 0 { per_block.into() } else { whole.min(per_block) };
    m.for_range(0, count, |m, panel| body(m, panel, width));
    if total % width != 0 {
        let last = (panels.count() - 1) % per_block;
        m.when_equal(block, panels.blocks() - 1, |m| body(m, last.into(), total % width));
    }
}

/// Gives `body` the first input channel that a block reads for a chunk of `inputs` channels from
/// `first`, and how many it reads.
pub fn with_block_inputs(
    m: &mut Machine,
    panels: &Panels,
    set: &Int,
    block: &Int,
    first: &Int,
    inputs: i64,
    mut body: impl FnMut(&mut Machine, Int, i64),
) {
    let first = first_block_input(panels, set, block) + first;
    match panels.channels.lanes {
        Lanes::Groups(_) => m.with_block_size(
            block,
            panels.block_inputs(),
            panels.channels.set_inputs,
            |m, inputs| {
                body(m, first.clone(), inputs);
            },
        ),
        _ => body(m, first, inputs),
    }
}

pub fn first_block_input(panels: &Panels, set: &Int, block: &Int) -> Int {
    set * panels.channels.set_inputs
        + block * (panels.block_inputs() * panels.channels.input_width.min(1))
}

pub fn first_block_output(panels: &Panels, set: &Int, block: &Int) -> Int {
    set * panels.channels.set_outputs + block * panels.block_outputs()
}

pub fn pack(
    m: &mut Machine,
    filter: &Filter,
    panels: &Panels,
    plain: &Place,
    packed: &Place,
    offsets: Option<&Place>,
) {
    m.for_range(0, panels.channels.sets, |m, set| {
        m.for_pieces(
            &panels.channels.set_outputs.into(),
            &[panels.outputs()],
            |m, first, outputs| {
                m.for_pieces(&panels.inputs.into(), &[panels.chunk_inputs], |m, input, inputs| {
                    let (panel, chunk) =
                        (first.floor_div(panels.outputs()), input.floor_div(panels.chunk_inputs));
                    let part = Part { set: set.clone(), panel, outputs, chunk, inputs };
                    let packed = packed.plus(part.offset(m, panels));
                    part.transfer(m, filter, panels, plain, &packed, Direction::Pack(offsets));
                });
            },
        );
    });
}

impl Part {
    /// Where it lies in the packed weights.
    pub fn offset(&self, m: &mut Machine, panels: &Panels) -> Int {
        let steps = panels.steps();
        let [block, index] = m.unravel(&self.panel, [panels.blocks(), panels.per_block]);
        m.bind(
            &self.set * steps.set
                + block * steps.block
                + &self.chunk * steps.chunk
                + index * steps.panel,
        )
    }

    /// Moves it between the plain weights and its own packed place.
    pub fn transfer(
        &self,
        m: &mut Machine,
        filter: &Filter,
        panels: &Panels,
        plain: &Place,
        packed: &Place,
        direction: Direction,
    ) {
        let (lanes, weights, steps, width) =
            (m.lanes(), filter.weights, panels.steps(), panels.channels.width);
        let plain = plain
            .plus(&self.set * weights.group + &self.chunk * (panels.chunk_inputs * weights.input));
        let first = &self.panel * panels.outputs();
        let (dot, channel) =
            (panels.channels.dot, &self.set * panels.channels.set_outputs + &first);
        // Steps are in words, and a word of the packed weights may hold several.
        let (packed, per_word) = (packed.holding(dot.weight()), dot.channels());
        let size = panels.channels.step_inputs;
        let run = |m: &mut Machine, plain: Place, packed: Place, channel: &Int, dims: &[Dim]| {
            let taps = Dim::new(filter.taps(), filter.joined_taps, steps.tap * per_word);
            let dims = dims.iter().cloned().chain([taps]);
            match direction {
                Direction::Pack(offsets) => {
                    let treatment =
                        offsets.map(|table| (Treatment::Subtract(table), channel.clone()));
                    Transfer { treatment, ..Transfer::copy(plain, packed) }.run(m, dims);
                }
                Direction::Unpack => Transfer::copy(packed, plain)
                    .run(m, dims.map(|dim| Dim::new(dim.count, dim.to, dim.from))),
            }
        };
        let outputs =
            |count: i64, step: i64| Dim { channels: 1, ..Dim::new(count, weights.output, step) };
        // Loops over whole and partial steps of the reduction, whose input channels lie side by side.
        let by_steps =
            |m: &mut Machine, plain: Place, packed: &Place, channel: &Int, outer: &[Dim]| {
                let step = steps.input * per_word;
                if filter.joined_taps > 1 {
                    return m.for_range(0, self.inputs, |m, input| {
                        let [tap, own] =
                            m.unravel(&input, [filter.joined_taps, filter.pixel_inputs()]);
                        let packed = packed.plus(input.floor_div(size) * step + input.modulo(size));
                        run(m, plain.plus(own * weights.input + tap), packed, channel, outer);
                    });
                }
                let whole = self.inputs / size;
                for (first, count, inputs) in [(0, whole, size), (whole, 1, self.inputs % size)] {
                    let inner = [
                        Dim::new(count, size * weights.input, step),
                        Dim::new(inputs, weights.input, 1),
                    ];
                    let (plain, packed) =
                        (plain.plus(first * size * weights.input), packed.plus(first * step));
                    if count * inputs > 0 {
                        run(m, plain, packed, channel, &[outer, &inner].concat());
                    }
                }
            };
        match panels.channels.lanes {
            Lanes::Groups(_) => m.for_pieces(&self.outputs.into(), &[width], |m, output, count| {
                let groups = Dim {
                    channels: filter.outputs,
                    ..Dim::new(count / filter.outputs, weights.group, filter.outputs * per_word)
                };
                let plain =
                    plain.plus((&first + &output).floor_div(filter.outputs) * weights.group);
                let packed = packed.plus(output.floor_div(width) * (lanes * per_word));
                let outer = [groups, outputs(filter.outputs, per_word)];
                by_steps(m, plain, &packed, &(&channel + &output), &outer);
            }),
            _ => {
                let plain = plain.plus(&first * weights.output);
                by_steps(m, plain, &packed, &channel, &[outputs(self.outputs, size)]);
            }
        }
    }
}
