//! One task of a direct weight gradient, from its boxes of pixels down to its tiles.

use std::ops::Range;

use super::bias;
use super::tile::{Contraction, RowSteps};
use crate::backend::{Dot, Shift, VectorOp};
use crate::emit::band::{Fill, Window};
use crate::emit::bindings::Bindings;
use crate::emit::machine::{Level, Machine};
use crate::emit::panels::{first_block_input, first_block_output, for_panels, with_block_inputs};
use crate::emit::place::{Place, View};
use crate::emit::prefetch::{Share, bind, divide};
use crate::emit::ranges::{Ranges, extents, starts};
use crate::emit::sweep::{Partials, batches, for_boxes};
use crate::emit::tables::Tables;
use crate::emit::transfer::clear;
use crate::int::Int;
use crate::plan::ahead::Lookahead;
use crate::plan::band::Band;
use crate::plan::filter::{AXES, ROW};
use crate::plan::gradient::Gradient;
use crate::plan::lanes::Lanes;
use crate::plan::panels::Panels;
use crate::plan::walk::inside;

/// A box of pixels, with both of its sides ready to be read.
#[derive(Clone, Copy)]
struct PixelBox<'a> {
    window: &'a Window,
    gradient: &'a View,
    ranges: &'a Ranges,
}

pub struct GradientScratch {
    pub weights: Partials,
    pub biases: Option<Partials>,
    pub input_band: Place,
    pub output_band: Place,
}

pub struct GradientTask<'a> {
    plan: &'a Gradient,
    tables: &'a Tables,
    scratch: &'a GradientScratch,
    input: View,
    output: View,
    partition: Int,
    set: Int,
    block: Int,
    chunk: Int,
}

/// The input and output channels of one block and chunk. The last may reach past its group.
pub fn joined_channels(panels: &Panels, set: &Int, block: &Int, chunk: &Int) -> [Range<Int>; 2] {
    let input = first_block_input(panels, set, block) + chunk * panels.chunk_inputs;
    let output = first_block_output(panels, set, block);
    [input.clone()..input + panels.block_inputs(), output.clone()..output + panels.block_outputs()]
}

impl<'a> GradientTask<'a> {
    pub fn new(
        m: &mut Machine,
        plan: &'a Gradient,
        bindings: &Bindings<'a>,
        scratch: &'a GradientScratch,
        index: &Int,
    ) -> GradientTask<'a> {
        let (input, output) = (bindings.input.fetched(m), bindings.output.fetched(m));
        let [partition, set, block, chunk] = m.unravel(index, plan.tasks());
        GradientTask {
            plan,
            tables: bindings.tables,
            scratch,
            input,
            output,
            partition,
            set,
            block,
            chunk,
        }
    }

    /// The channels of the filter's two sides that its sums join.
    pub fn channels(&self) -> [Range<Int>; 2] {
        joined_channels(&self.plan.panels, &self.set, &self.block, &self.chunk)
    }

    fn first_input(&self) -> Int {
        let [inputs, _] = self.channels();
        inputs.start
    }

    fn first_output(&self) -> Int {
        let [_, outputs] = self.channels();
        outputs.start
    }

    fn with_outputs(&self, m: &mut Machine, body: impl FnMut(&mut Machine, i64)) {
        let panels = &self.plan.panels;
        m.with_block_size(&self.block, panels.block_outputs(), panels.channels.set_outputs, body);
    }

    /// The tasks of the first chunk also add up the bias gradient of their channels.
    fn with_bias_sums(&self, m: &mut Machine, mut body: impl FnMut(&mut Machine, &Place, i64)) {
        if let Some(biases) = &self.scratch.biases {
            let sums = biases.of(&self.partition).plus(self.first_output());
            m.when_equal(&self.chunk, 0, |m| {
                self.with_outputs(m, |m, count| body(m, &sums, count))
            });
        }
    }

    pub fn run(&self, m: &mut Machine) {
        let Gradient { filter, panels, pixels, .. } = self.plan;
        let steps = panels.steps();
        let offset = &self.set * steps.set + &self.block * steps.block + &self.chunk * steps.chunk;
        let sums = self.scratch.weights.of(&self.partition).plus(offset).bound(m);
        let batches = batches(m, &pixels.sweep, &self.partition);
        // The first box overwrites the sums, unless some are filler that no tile has.
        let is_dense = panels.channels.lanes == Lanes::Outputs
            && filter.inputs % panels.chunk_inputs == 0
            && filter.outputs % (panels.per_block * panels.outputs()) == 0;
        let overwritten = (&batches.end - &batches.start) * i64::from(is_dense);
        m.when_equal(&overwritten, 0, |m| clear(m, &sums, steps.chunk));
        self.with_bias_sums(m, clear);
        for_boxes(m, pixels, &batches, |m, ranges, earlier| {
            let gradient = self.gradient(m, &ranges);
            let ahead: Vec<_> =
                self.plan.lookaheads.iter().map(|ahead| self.next_box(ahead, &ranges)).collect();
            let ahead = bind(m, &ahead);
            m.with_block_size(&self.chunk, panels.chunk_inputs, filter.inputs, |m, inputs| {
                let window = self.window(m, &ranges, inputs);
                for_panels(m, panels, &self.block, |m, panel, outputs| {
                    let own_inputs = &panel * (panels.vectors * panels.channels.input_width);
                    let work = Contraction {
                        panels,
                        tile: &self.plan.tile,
                        group_outputs: filter.outputs,
                        input: window.start.plus(own_inputs).address(),
                        gradient: gradient.start.plus(&panel * panels.outputs()).address(),
                        formats: [window.start.format, gradient.start.format],
                        sums: sums.plus(&panel * steps.panel).address(),
                        rows: self.plan.tile.depth(filter, &panels.channels, inputs),
                        row_steps: self.row_steps(&window),
                        outputs,
                        pixels: Vec::new(),
                        edges: Vec::new(),
                        half_words: 0.into(),
                        usual_pixels: pixels.volume() / self.plan.tile.dot.channels(),
                        earlier: if is_dense { earlier.clone() } else { 1.into() },
                        ahead: divide(&ahead, &panel, panels.per_block),
                        prefetches_sums: self.plan.prefetches_sums,
                    };
                    self.taps(
                        m,
                        PixelBox { window: &window, gradient: &gradient, ranges: &ranges },
                        0,
                        work,
                    );
                });
            });
        });
    }

    /// Makes the box's output side ready, from its first pixel and the task's first channel.
    fn gradient(&self, m: &mut Machine, ranges: &Ranges) -> View {
        let (plan, place) = (self.plan, &self.scratch.output_band);
        let mut view = self.output.at(&starts(ranges));
        view.start = view.channel(&self.first_output());
        if let Some(band) = &plan.output_band {
            let walks = &plan.pixels.walks;
            self.with_outputs(m, |m, channels| {
                let (origin, outputs, first_channel) =
                    (starts(ranges), self.whole_words(ranges), self.first_output());
                Fill {
                    band,
                    walks,
                    tensor: &self.output,
                    origin,
                    outputs,
                    first_channel,
                    channels,
                    tables: self.tables,
                }
                .run(m, place);
            });
            view = View { start: place.clone(), strides: band.strides() };
        }
        self.with_bias_sums(m, |m, sums, count| {
            bias::add_pixels(m, &view, &extents(ranges), sums, count)
        });
        plan.output_band.inspect(|band| self.pair_pixels(m, band, place));
        view
    }

    /// Makes the box's inputs ready, from the task's first channel.
    fn window(&self, m: &mut Machine, ranges: &Ranges, inputs: i64) -> Window {
        let (Gradient { filter, panels, .. }, place) = (self.plan, &self.scratch.input_band);
        let walks = &filter.walks;
        let origin = || {
            std::array::from_fn(|axis| &ranges[axis].start * walks[axis].stride - walks[axis].pad)
        };
        let Some(band) = &self.plan.band else {
            let view = self.input.at(&origin());
            return Window::in_place(
                &View { start: view.channel(&self.first_input()), ..view },
                walks,
            );
        };
        with_block_inputs(
            m,
            panels,
            &self.set,
            &self.block,
            &(&self.chunk * panels.chunk_inputs),
            inputs,
            |m, first_channel, channels| {
                let (origin, outputs) = (origin(), self.whole_words(ranges));
                Fill {
                    band,
                    walks,
                    tensor: &self.input,
                    origin,
                    outputs,
                    first_channel,
                    channels,
                    tables: self.tables,
                }
                .run(m, place);
            },
        );
        self.pair_pixels(m, band, place);
        Window::in_band(band, place)
    }

    /// The extents of a box, with its rows filled up to whole pairs if pixels are paired.
    fn whole_words(&self, ranges: &Ranges) -> [Int; AXES] {
        let (mut extents, per_word) = (extents(ranges), self.plan.tile.dot.channels());
        extents[ROW] = extents[ROW].ceil_div(per_word) * per_word;
        extents
    }

    /// Turns each f32 of a band, which came from a bf16, into a pair of itself and its
    /// counterpart for the next output along the row.
    fn pair_pixels(&self, m: &mut Machine, band: &Band, place: &Place) {
        if self.plan.tile.dot != Dot::Bf16Pair {
            return;
        }
        m.remark("pair the pixels");
        let next = band.spans[ROW].per_output * band.pitch;
        m.for_pieces(&(band.words() - next).into(), &[4 * m.lanes()], |m, first, count| {
            let words = m.pointer(&place.plus(first).address());
            for at in (0..count).step_by(m.lanes() as usize) {
                let lanes = m.lanes().min(count - at);
                let [own, partner] =
                    [at, at + next].map(|at| m.load_lanes(words.at(at * 4), lanes));
                m.shift(Shift::Right, &own, &own, 16);
                m.update(VectorOp::Or, &own, &partner);
                m.store(words.at(at * 4), &own, lanes);
            }
        });
    }

    fn next_box(&self, ahead: &Lookahead, ranges: &Ranges) -> Share {
        let panels = &self.plan.panels;
        let (view, channel, channels) = match ahead.is_output {
            true => (&self.output, self.first_output(), panels.block_outputs()),
            false => (&self.input, self.first_input(), panels.block_inputs()),
        };
        let start = view.every(ahead.steps).at(&starts(ranges)).channel(&channel);
        let region = ahead.region(self.plan.pixels.volume(), channels);
        let size = if region.rows > 1 { region.rows * region.row_step } else { region.bytes };
        Share { address: start.address() + ahead.lead + size, region }
    }

    fn row_steps(&self, window: &Window) -> RowSteps {
        let (Gradient { filter, panels, tile, .. }, taps) = (self.plan, window.tap_steps);
        match tile.spanned_axes {
            2 => RowSteps { bytes: taps[ROW], wrap: Some((filter.walks[ROW].taps, taps[ROW - 1])) },
            1 if filter.inputs == 1 => RowSteps { bytes: taps[ROW], wrap: None },
            _ => RowSteps { bytes: panels.channels.step_inputs * 4, wrap: None },
        }
    }

    /// Loops over the taps from one axis inwards, each with the pixels of the box that it is valid for.
    fn taps(
        &self,
        m: &mut Machine,
        pixels @ PixelBox { window, gradient, ranges }: PixelBox,
        axis: usize,
        mut work: Contraction,
    ) {
        let plan = self.plan;
        if axis == AXES {
            [work.input, work.gradient, work.sums] =
                [work.input, work.gradient, work.sums].map(|address| m.bind(address));
            work.ahead = bind(m, &work.ahead);
            return work.run(m);
        }
        let (walk, count) = (&plan.filter.walks[axis], &ranges[axis].end - &ranges[axis].start);
        let per_word = if axis == ROW { plan.tile.dot.channels() } else { 1 };
        let steps = [
            window.output_steps[axis],
            gradient.strides.axes[axis] * gradient.start.format.bytes(),
        ]
        .map(|step| step.wrapping_mul(per_word));
        let spanned = axis + plan.tile.spanned_axes >= AXES;
        if spanned && axis < ROW && plan.band.is_none() && walk.is_padded() {
            return self.lines(m, pixels, steps, &work);
        }
        let turns = if spanned { 1 } else { walk.taps };
        m.for_range(0, turns, |m, tap| {
            let valid = if per_word > 1 && walk.outputs % per_word != 0 && !walk.is_pointwise() {
                work.half_words = m.bind(count.modulo(per_word));
                0.into()..count.floor_div(per_word)
            } else if !walk.is_padded() || per_word > 1 || spanned && plan.band.is_some() {
                0.into()..count.ceil_div(per_word)
            } else if spanned {
                let phase = walk.phase(&0.into());
                let Range { start, end } = walk.interior(&phase);
                let edge = |pixel: i64| {
                    let taps = walk.valid_taps(&phase, &pixel.into());
                    (pixel - start, taps.start.expect_known()..taps.end.expect_known())
                };
                work.edges = (0..start).chain(end..walk.outputs).map(edge).collect();
                start.into()..end.into()
            } else {
                let origin = &ranges[axis].start * walk.stride + &tap * walk.dilation - walk.pad;
                inside(&origin, walk.stride, &count, walk.inputs)
            };
            let (first, tap_bytes) = (m.bind(valid.start), plan.panels.steps().tap * 4);
            work.input = work.input + &tap * window.tap_steps[axis] + &first * steps[0];
            work.gradient = work.gradient + &first * steps[1];
            work.sums = work.sums + &tap * (plan.filter.tap_strides()[axis] * tap_bytes);
            work.ahead = divide(&work.ahead, &tap, turns);
            work.pixels.push(Level::new(m.bind(valid.end - first), steps));
            self.taps(m, pixels, axis + 1, work);
        });
    }

    /// For a tile that holds several lines of taps and reads in place: each edge row of the box with
    /// the lines that it is valid for, and the rows between them with all.
    fn lines(
        &self,
        m: &mut Machine,
        pixels @ PixelBox { window, ranges, .. }: PixelBox,
        steps: [i64; 2],
        work: &Contraction,
    ) {
        let ([.., walk, row], within) = (&self.plan.filter.walks, &ranges[ROW - 1]);
        let phase = walk.phase(&0.into());
        let interior = walk.interior(&phase);
        let edges = (0..interior.start).chain(interior.end..walk.outputs).map(|at| at..at + 1);
        for outputs in edges.chain([interior.clone()]).filter(|outputs| !outputs.is_empty()) {
            let Range { start: tap, end } = walk.valid_taps(&phase, &outputs.start.into());
            let first = m.bind(within.start.max(outputs.start) - &within.start);
            let count = m.bind(within.end.min(outputs.end) - &within.start - &first);
            let mut work = work.clone();
            work.rows = (end - &tap).expect_known() * row.taps;
            work.input = work.input + &tap * window.tap_steps[ROW - 1] + &first * steps[0];
            work.gradient = work.gradient + &first * steps[1];
            work.sums = work.sums + tap * (row.taps * self.plan.panels.steps().tap * 4);
            let own = divide(&work.ahead, &first, self.plan.pixels.block[ROW - 1]);
            work.ahead.iter_mut().zip(own).for_each(|(share, own)| share.address = own.address);
            work.pixels.push(Level::new(&count, steps));
            m.when_positive(&(count * work.rows), |m| self.taps(m, pixels, ROW, work));
        }
    }
}
