//! One tile of a direct kernel: its reduction over a chunk, and where its sums go.

use kernelgen_runtime::internal::portable::Pooling;

use super::pool::Folds;
use super::step::{Running, TapStep};
use super::task::{Chunk, Cursor, DirectTask, TileShape};
use crate::backend::{Cache, SumGrid, SumRows, VectorOp};
use crate::emit::epilogue::{Site, Sum, by_channel};
use crate::emit::machine::{Level, Machine};
use crate::emit::place::Place;
use crate::emit::post_ops::{Second, binary};
use crate::emit::prefetch::{Prefetcher, Share};
use crate::emit::product::unrolled;
use crate::emit::tables::ChannelTable;
use crate::int::{Int, ceil_div, gcd};
use crate::plan::ahead::Region;
use crate::plan::direct::Direct;
use crate::plan::filter::{ChannelBlock, ROW};
use crate::plan::lanes::Lanes;
use crate::plan::panels::Panels;
use crate::plan::target::LINE_BYTES;

/// Steps of the reduction over input channels that run the same code.
struct Depth {
    /// Loops over the input and the weights.
    levels: Vec<Level<2>>,
    offsets: [i64; 2],
    /// The input channels that a step takes.
    inputs: i64,
}

impl DirectTask<'_> {
    pub(super) fn tile(&self, m: &mut Machine, chunk: &Chunk, cursor: &Cursor, shape: &TileShape) {
        let Direct { filter, tile, panels: Panels { channels, .. }, .. } = self.plan;
        let vectors = ceil_div(shape.outputs, channels.width);
        m.remark(format!("tile of {} rows by {vectors} vectors", shape.rows));
        if self.plan.prefetches_outputs {
            m.when_positive(&(Int::from(1) - &chunk.later), |m| {
                self.prefetch_outputs(m, cursor, shape)
            });
        }
        if self.plan.subtracts_on_load() {
            self.stash_zero_points(m, cursor, vectors);
        }
        let matrix_depth = tile.matrix_depth(channels.steps(chunk.inputs), channels.dot);
        let grid = SumGrid { dot: channels.dot, rows: shape.rows, vectors, matrix_depth };
        let sums = match filter.pool {
            Some(pool) => Running::Pool(Folds::new(m, pool, grid)),
            None => Running::Products(self.bindings.epilogue.start(
                m,
                grid,
                &cursor.channel,
                channels.width,
            )),
        };
        let tap_steps = |axis: usize| self.tap_steps(&chunk.window, axis);
        let block_depth = if self.is_dense() { m.block_depth(grid) } else { 1 };
        let outer: Vec<_> =
            (0..ROW).map(|axis| Level::new(&cursor.taps[axis], tap_steps(axis))).collect();
        let pointers = [m.pointer(&cursor.input), m.pointer(&cursor.weights)];
        let steps = if channels.spreads(filter) { 1 } else { channels.steps(chunk.inputs) };
        let steps = ceil_div(steps, block_depth)
            * ceil_div(self.plan.chunk_taps.iter().product(), tile.held_taps);
        let ahead = Prefetcher::new(m, &self.shares(cursor, shape.rows), steps);
        let depths = self.depths(chunk, block_depth);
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
                let at_once = channels.steps(depth.inputs).min(block_depth);
                let further = unrolled(
                    m,
                    levels,
                    ceil_div(tile.unroll, at_once),
                    pointers.each_ref(),
                    &ahead,
                    &mut |m, offsets| {
                        let [input, weights] = [0, 1].map(|i| start[i].plus(offsets[i]));
                        let step = TapStep { run, inputs: depth.inputs, input, weights };
                        self.multiply(m, &chunk.window, shape, &step, &sums);
                    },
                );
                for (i, further) in further.into_iter().enumerate() {
                    let (known, rest) = further.split();
                    moved[i] = moved[i].wrapping_add(known);
                    m.advance(&pointers[i], &(rest * -1));
                }
            }
            moved.map(Int::from)
        });
        drop(ahead);
        drop(pointers);
        let deliver = |m: &mut Machine, finished| self.deliver(m, chunk, cursor, shape, finished);
        match sums {
            Running::Products(sums) => m.for_rows(sums, deliver),
            Running::Pool(Folds { vectors, .. }) => {
                deliver(m, SumRows { rows: 0..shape.rows, vectors })
            }
        }
    }

    /// Puts those of each vector's inputs where the reduction finds them without a register.
    fn stash_zero_points(&self, m: &mut Machine, cursor: &Cursor, vectors: i64) {
        let table =
            self.bindings.tables.get(ChannelTable::InputOffset).expect("it has a zero point");
        let first = m.pointer(&table.plus(&cursor.channel).address());
        for vector in 0..vectors {
            let zeros = m.load(first.at(vector * self.plan.panels.channels.width * 4));
            m.store(m.stash(vector), &zeros, m.lanes());
        }
    }

    /// Asks for the lines that the tile will write, so that its stores do not wait one after another.
    fn prefetch_outputs(&self, m: &mut Machine, cursor: &Cursor, shape: &TileShape) {
        let start = Place { element: cursor.output.clone(), ..self.output.start.clone() };
        let (first, bytes) = (m.pointer(&start.address()), start.format.bytes());
        for row in 0..shape.rows {
            let pixel = first.at(self.output.strides.axes[ROW].wrapping_mul(row * bytes));
            (0..shape.outputs * bytes)
                .step_by(LINE_BYTES as usize)
                .for_each(|at| m.prefetch(pixel.plus(at), Cache::First));
        }
    }

    /// The tile's share of the next panel, and of the pixels at its own place in the next box.
    fn shares(&self, cursor: &Cursor, rows: i64) -> Vec<Share> {
        let Direct { filter, panels, .. } = self.plan;
        let (mut shares, outputs) = (Vec::new(), filter.walks.map(|walk| walk.outputs));
        // The index of the tile's first pixel, after so many passes over all.
        let among_all = |passes: Int| {
            cursor.position.iter().zip(outputs).fold(passes, |outer, (at, all)| outer * all + at)
        };
        if self.plan.prefetches_weights {
            let panel = panels.steps().panel * 4;
            // Boxes that follow one another with the same panel share the next one among them.
            let is_kept = self.plan.channels_outer
                && filter.weights.model_bytes > 0
                && panels.per_block * self.plan.chunks() == 1
                && filter.walks.iter().all(|walk| walk.open.is_none());
            let (pixel, pixels) = match is_kept {
                true => (among_all(0.into()), outputs),
                false => (cursor.pixel.clone(), self.plan.block),
            };
            let per_pixel = ceil_div(panel, pixels.iter().product());
            shares.push(Share::new(&cursor.panel + panel + pixel * per_pixel, rows * per_pixel));
        }
        if self.plan.later_bytes > 0 {
            let first = self.bindings.weights.address();
            let share = among_all((&cursor.panel - &first).floor_div(panels.steps().panel * 4));
            let address = first + panels.elements() * 4 + share * self.plan.later_bytes;
            shares.push(Share::new(address, rows * self.plan.later_bytes));
        }
        let parts = self.plan.chunks() * panels.per_block;
        let (part, parts) = match self.plan.channels_outer {
            true => (cursor.part.clone(), parts),
            false => (&cursor.part + self.channel_block * parts, parts * panels.blocks()),
        };
        for (ahead, at) in self.plan.lookaheads.iter().zip(&cursor.ahead) {
            let region = Region {
                rows: ahead.steps[ROW - 1].min(filter.walks[ROW - 1].taps),
                row_step: ahead.tensor.strides.axes[ROW - 1] * ahead.tensor.format.bytes(),
                bytes: ceil_div(rows * ahead.step_bytes(ROW), parts),
            };
            let address = at + &part * region.bytes;
            let operands = ahead.is_output.then(|| self.bindings.epilogue.in_operands(&address));
            let addresses = [address].into_iter().chain(operands.into_iter().flatten());
            shares.extend(addresses.map(|address| Share { address, region }));
        }
        shares
    }

    fn depths(&self, chunk: &Chunk, block_depth: i64) -> Vec<Depth> {
        let Direct { filter, panels: Panels { channels, .. }, .. } = self.plan;
        let (strides, weight_step) = (&chunk.window.strides, self.plan.panels.steps().input * 4);
        let (bytes, per_step) = (chunk.window.start.format.bytes(), channels.step_inputs);
        let words = |inputs: i64, at_once: i64| {
            let steps =
                [strides.channel * per_step * bytes, weight_step].map(|step| step * at_once);
            (vec![Level::new(ceil_div(inputs, per_step * at_once), steps)], per_step * at_once)
        };
        // Whole units of channels come first, then the rest.
        let (unit, whole, rest) = match (channels.lanes, strides.block) {
            _ if channels.spreads(filter) => (chunk.inputs, (vec![], chunk.inputs), (vec![], 0)),
            (Lanes::Outputs, Some(ChannelBlock { channels: block, .. })) => {
                let at_once = gcd(ceil_div(block, per_step), block_depth);
                (block, words(block, at_once), words(chunk.inputs % block, 1))
            }
            _ => {
                let unit = per_step * block_depth;
                (unit, (vec![], unit), (vec![], chunk.inputs % unit))
            }
        };
        let steps = [strides.known_channel_offset(unit) * bytes, weight_step * unit / per_step];
        let units = chunk.inputs / unit;
        let levels = [vec![Level::new(units, steps)], whole.0].concat();
        let whole = (units > 0).then_some(Depth { levels, offsets: [0; 2], inputs: whole.1 });
        let rest =
            Depth { levels: rest.0, offsets: steps.map(|step| step * units), inputs: rest.1 };
        whole.into_iter().chain((chunk.inputs % unit > 0).then_some(rest)).collect()
    }

    /// Adds the sums of earlier chunks, and stores the result in scratch or in the output.
    fn deliver(
        &self,
        m: &mut Machine,
        chunk: &Chunk,
        cursor: &Cursor,
        shape: &TileShape,
        SumRows { rows, vectors }: SumRows,
    ) {
        let channels = &self.plan.panels.channels;
        let (vectors, width) = match channels.lanes {
            Lanes::Inputs => {
                let mut rest = vectors.into_iter();
                let folded = rows.clone().map(|_| {
                    m.fold_lanes(
                        channels.dot.addition(),
                        rest.by_ref().take(shape.outputs as usize).collect(),
                    )
                });
                (folded.collect(), shape.outputs)
            }
            Lanes::OutputPairs => {
                vectors.iter().for_each(|sums| m.sum_pairs(channels.dot.addition(), sums));
                (vectors, channels.width)
            }
            _ => (vectors, channels.width),
        };
        let strides = &self.output.strides;
        let places = rows.flat_map(|row| {
            (0..shape.outputs).step_by(width as usize).map(move |channel| (row, channel))
        });
        let (rows, sums): (Vec<i64>, Vec<Sum>) = places
            .zip(vectors)
            .map(|((row, channel), vector)| {
                let element = strides.channel_offset(&channel.into()) + row * strides.axes[ROW];
                (row, Sum { vector, element, channel, lanes: width.min(shape.outputs - channel) })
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
            m.when_equal(&chunk.earlier, 0, |m| {
                by_channel(m, &site, &sums, VectorOp::AddInt, table)
            });
        }
        m.when_positive(&chunk.earlier, |m| {
            let scratch = m.pointer(&cursor.sums);
            for (offset, sum) in kept() {
                let earlier = m.load_lanes(scratch.at(offset), sum.lanes);
                match self.plan.filter.pool {
                    Some(pool) => binary(m, pool.fold(), &sum.vector, Second::Loaded(earlier)),
                    None => m.update(channels.dot.addition(), &sum.vector, &earlier),
                }
            }
        });
        if let Some(Pooling::Mean { margins }) = self.plan.filter.pool {
            let sums = Vec::from_iter(rows.iter().copied().zip(&sums));
            m.when_positive(&(Int::from(1) - &chunk.later), |m| {
                self.divide(m, margins, cursor, &sums)
            });
        }
        let keeps = if self.plan.staged_output { 1.into() } else { chunk.later.clone() };
        m.branch(&keeps, |m, keeps| {
            if keeps {
                let scratch = m.pointer(&cursor.sums);
                kept()
                    .for_each(|(offset, sum)| m.store(scratch.at(offset), &sum.vector, sum.lanes));
            } else {
                self.bindings.epilogue.store(m, &site, &sums);
            }
        });
    }
}
