//! One tile of a direct kernel: its reduction over a chunk, and where its sums go.

use super::loops::Cursor;
use super::{Chunk, Task};
use crate::emit::band::Window;
use crate::emit::epilogue::{Site, Sum, by_channel};
use crate::emit::machine::{Binary, Level, Machine, Memory, Vector};
use crate::emit::prefetch::{LINE, Prefetcher, Share};
use crate::emit::product::{Load, Product, multiply, unrolled};
use crate::emit::transfer::Place;
use crate::int::{Int, ceil_div};
use crate::plan::ahead::Region;
use crate::plan::arithmetic::{Dot, Element};
use crate::plan::direct::Direct;
use crate::plan::filter::{Block, ROW};
use crate::plan::lanes::Lanes;
use crate::plan::panels::Panels;
use crate::plan::row::Run;

pub struct Shape<'a> {
    pub rows: i64,
    pub runs: &'a [Run],
    /// Output channels.
    pub outputs: i64,
}

/// Steps of the reduction over input channels that run the same code.
struct Depth {
    /// Loops over the input and the weights.
    levels: Vec<Level<2>>,
    offsets: [i64; 2],
    /// The input channels that a step takes.
    inputs: i64,
}

impl Task<'_> {
    pub(super) fn tile(&self, m: &mut Machine, chunk: &Chunk, cursor: &Cursor, shape: &Shape) {
        let Direct { filter, tile, panels: Panels { channels, .. }, .. } = self.plan;
        let vectors = ceil_div(shape.outputs, channels.width);
        m.remark(format!("tile of {} rows by {vectors} vectors", shape.rows));
        if self.plan.prefetches_outputs {
            m.when_positive(&(Int::from(1) - &chunk.later), |m| {
                self.prefetch_outputs(m, cursor, shape)
            });
        }
        let offsets: Vec<_> = (0..vectors).map(|vector| vector * channels.width).collect();
        let sums = self.epilogue.start(m, &cursor.channel, shape.rows, &offsets);
        let tap_bytes = self.plan.panels.steps().tap * 4;
        let tap_steps = |axis: usize| {
            let filter_taps =
                filter.walks[axis].filter_step().wrapping_mul(filter.tap_strides()[axis]);
            [chunk.window.tap_steps[axis], filter_taps.wrapping_mul(tap_bytes)]
        };

        let outer: Vec<_> =
            (0..ROW).map(|axis| Level::new(&cursor.taps[axis], tap_steps(axis))).collect();
        let pointers = [m.pointer(&cursor.input), m.pointer(&cursor.weights)];
        let steps = if channels.spreads(filter) { 1 } else { channels.steps(chunk.inputs) };
        let steps = steps * ceil_div(self.plan.chunk_taps.iter().product(), tile.held_taps);
        let ahead = Prefetcher::new(m, &self.shares(cursor, shape.rows), steps);
        let depths = self.depths(chunk);
        m.nest(&outer, pointers.each_ref(), &mut |m| {
            let mut moved = [0_i64; 2];
            for (run, depth) in
                shape.runs.iter().flat_map(|run| depths.iter().map(move |depth| (run, depth)))
            {
                let held = run.valid_rows.len() as i64;
                let batches =
                    Level::new(&run.batches, tap_steps(ROW).map(|step| step.wrapping_mul(held)));
                let start = [0, 1].map(|i| {
                    let skipped = tap_steps(ROW)[i]
                        .wrapping_mul(run.first_tap)
                        .wrapping_add(depth.offsets[i]);
                    pointers[i].at(skipped.wrapping_sub(moved[i]))
                });
                let levels = [batches].into_iter().chain(depth.levels.clone());
                let further = unrolled(
                    m,
                    levels,
                    tile.unroll,
                    (pointers.each_ref(), &ahead),
                    &mut |m, offsets| {
                        let at = [0, 1].map(|i| start[i].plus(offsets[i]));
                        self.step(
                            m,
                            &chunk.window,
                            (shape, run, depth.inputs),
                            (at, tap_steps(ROW)),
                            &sums,
                        );
                    },
                );
                for (i, further) in further.into_iter().enumerate() {
                    moved[i] = moved[i].wrapping_add(further.offset);
                    m.advance(&pointers[i], &(Int::from(further.offset) - further));
                }
            }
            moved.map(Int::from)
        });
        drop(ahead);
        drop(pointers);
        self.deliver(m, chunk, cursor, shape, sums);
    }

    /// Asks for the lines that the tile will write, so that its stores do not wait one after another.
    fn prefetch_outputs(&self, m: &mut Machine, cursor: &Cursor, shape: &Shape) {
        let start = Place { element: cursor.output.clone(), ..self.output.start.clone() };
        let (first, bytes) = (m.pointer(&start.address()), start.format.bytes());
        for row in 0..shape.rows {
            let pixel = first.at(self.output.strides.axes[ROW].wrapping_mul(row * bytes));
            (0..shape.outputs * bytes)
                .step_by(LINE as usize)
                .for_each(|at| m.prefetch_near(pixel.plus(at)));
        }
    }

    /// The tile's share of the next panel, and of the pixels at its own place in the next box.
    fn shares(&self, cursor: &Cursor, rows: i64) -> Vec<Share> {
        let Direct { filter, panels, .. } = self.plan;
        let mut shares = Vec::new();
        if self.plan.prefetches_weights {
            let panel = panels.steps().panel * 4;
            let per_pixel = ceil_div(panel, self.plan.block.iter().product());
            shares.push(Share::new(
                &cursor.panel + panel + &cursor.pixel * per_pixel,
                rows * per_pixel,
            ));
        }
        let parts = self.plan.chunks() * panels.per_block;
        let (part, parts) = match self.plan.channels_outer {
            true => (cursor.part.clone(), parts),
            false => (&cursor.part + self.channel_block * parts, parts * panels.blocks()),
        };
        for (stream, at) in self.plan.streams.iter().zip(&cursor.ahead) {
            let region = Region {
                rows: stream.steps[ROW - 1].min(filter.walks[ROW - 1].taps),
                row_step: stream.tensor.strides.axes[ROW - 1] * stream.tensor.element.bytes(),
                bytes: ceil_div(rows * stream.step_bytes(ROW), parts),
            };
            shares.push(Share { address: at + &part * region.bytes, region });
        }
        shares
    }

    fn depths(&self, chunk: &Chunk) -> Vec<Depth> {
        let Direct { filter, panels: Panels { channels, .. }, .. } = self.plan;
        let (strides, weight_step) = (&chunk.window.strides, self.plan.panels.steps().input * 4);
        let (bytes, per_step) = (chunk.window.start.format.bytes(), channels.step_inputs);
        let words = |inputs: i64| {
            vec![Level::new(
                ceil_div(inputs, per_step),
                [strides.channel * per_step * bytes, weight_step],
            )]
        };
        // Whole units of channels come first, then the rest.
        let (unit, whole, rest) = match (channels.lanes, strides.block) {
            _ if channels.spreads(filter) => (chunk.inputs, (vec![], chunk.inputs), (vec![], 0)),
            (Lanes::Outputs, Some(Block { channels: block, .. })) => {
                (block, (words(block), per_step), (words(chunk.inputs % block), per_step))
            }
            _ => (per_step, (vec![], per_step), (vec![], chunk.inputs % per_step)),
        };
        let steps = [strides.known_channel_offset(unit) * bytes, weight_step * unit / per_step];
        let units = chunk.inputs / unit;
        let levels = [vec![Level::new(units, steps)], whole.0].concat();
        let whole = (units > 0).then_some(Depth { levels, offsets: [0; 2], inputs: whole.1 });
        let rest =
            Depth { levels: rest.0, offsets: steps.map(|step| step * units), inputs: rest.1 };
        whole.into_iter().chain((chunk.inputs % unit > 0).then_some(rest)).collect()
    }

    /// The products of one batch of taps with `inputs` channels, at an input and its weights.
    fn step(
        &self,
        m: &mut Machine,
        window: &Window,
        (shape, run, inputs): (&Shape, &Run, i64),
        ([input, weights], [input_tap, weights_tap]): ([Memory; 2], [i64; 2]),
        sums: &[Vector],
    ) {
        let Direct { filter, panels: Panels { channels, .. }, .. } = self.plan;
        let (lanes, vectors) = (m.lanes(), ceil_div(shape.outputs, channels.width));
        let weight_step = self.plan.panels.steps().input * 4;
        let format = window.start.format;
        // A word of several channels is loaded as it is.
        let word = if channels.dot.channels() > 1 { Element::I32 } else { format };
        for member in 0..if channels.spreads(filter) { channels.steps(inputs) } else { 1 } {
            let mut products = Vec::new();
            for row in 0..shape.rows {
                for (tap, _) in
                    (0_i64..).zip(&run.valid_rows).filter(|(_, rows)| rows.contains(&row))
                {
                    let pixel = input
                        .plus(window.output_steps[ROW].wrapping_mul(row))
                        .plus(input_tap.wrapping_mul(tap));
                    for vector in 0..vectors {
                        let streamed = match channels.lanes {
                            Lanes::Outputs if channels.dot == Dot::Bf16Pair && inputs == 1 => {
                                Load::LowerHalf(pixel)
                            }
                            Lanes::Outputs => Load::Broadcast(pixel),
                            Lanes::OutputPairs => Load::Pair(pixel),
                            Lanes::Inputs => Load::elements(pixel, inputs, format),
                            Lanes::Groups(groups) => {
                                let at = pixel.plus(
                                    window
                                        .strides
                                        .known_channel_offset(vector * channels.input_width)
                                        * format.bytes(),
                                );
                                let groups =
                                    groups.min(shape.outputs / filter.outputs - vector * groups);
                                Load::for_groups(
                                    m,
                                    (at, word),
                                    groups,
                                    (channels.steps(filter.inputs), filter.outputs),
                                    member,
                                )
                            }
                        };
                        let at = weights
                            .plus(weights_tap.wrapping_mul(tap))
                            .plus(member * weight_step + vector * lanes * 4);
                        products.push(Product {
                            sum: (row * vectors + vector) as usize,
                            streamed,
                            held: Load::Lanes(at, lanes),
                        });
                    }
                }
            }
            multiply(m, channels.dot, sums, &products);
        }
    }

    /// Adds the sums of earlier chunks, and stores the result in scratch or in the output.
    fn deliver(
        &self,
        m: &mut Machine,
        chunk: &Chunk,
        cursor: &Cursor,
        shape: &Shape,
        vectors: Vec<Vector>,
    ) {
        let channels = &self.plan.panels.channels;
        let (vectors, width) = match channels.lanes {
            Lanes::Inputs => {
                let mut rest = vectors.into_iter();
                let rows = (0..shape.rows).map(|_| {
                    m.sum_lanes(
                        channels.dot.addition(),
                        rest.by_ref().take(shape.outputs as usize).collect(),
                    )
                });
                (rows.collect(), shape.outputs)
            }
            Lanes::OutputPairs => {
                vectors.iter().for_each(|sums| m.sum_pairs(channels.dot.addition(), sums));
                (vectors, channels.width)
            }
            _ => (vectors, channels.width),
        };
        let strides = &self.output.strides;
        let places = (0..shape.rows).flat_map(|row| {
            (0..shape.outputs).step_by(width as usize).map(move |channel| (row, channel))
        });
        let (rows, sums): (Vec<i64>, Vec<Sum>) = places
            .zip(vectors)
            .map(|((row, channel), vector)| {
                let element = row * strides.axes[ROW] + strides.known_channel_offset(channel);
                (
                    row,
                    Sum {
                        vector,
                        element: element.into(),
                        channel,
                        lanes: width.min(shape.outputs - channel),
                    },
                )
            })
            .unzip();
        let pitch = self.sums.as_ref().map_or(0, |sums| sums.strides.axes[ROW]);
        let kept =
            || rows.iter().zip(&sums).map(|(row, sum)| ((row * pitch + sum.channel) * 4, sum));
        let site = Site {
            element: cursor.output.clone(),
            channel: cursor.channel.clone(),
            across_channels: true,
        };
        if let Some(table) = &self.compensation {
            m.when_equal(&chunk.earlier, 0, |m| by_channel(m, &site, &sums, Binary::AddInt, table));
        }
        m.when_positive(&chunk.earlier, |m| {
            let scratch = m.pointer(&cursor.sums);
            for (offset, sum) in kept() {
                let earlier = m.load_lanes(scratch.at(offset), sum.lanes);
                m.update(channels.dot.addition(), &sum.vector, &earlier);
            }
        });
        let keeps = if self.plan.staged_output { 1.into() } else { chunk.later.clone() };
        m.branch(&keeps, |m, keeps| {
            if keeps {
                let scratch = m.pointer(&cursor.sums);
                kept()
                    .for_each(|(offset, sum)| m.store(scratch.at(offset), &sum.vector, sum.lanes));
            } else {
                self.epilogue.store(m, &site, &sums);
            }
        });
    }
}
