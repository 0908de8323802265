//! The loops over panels and pixels that take one chunk of a task to its tiles.

use std::ops::Range;

use super::task::{Chunk, Cursor, DirectTask, TileShape};
use crate::emit::machine::Machine;
use crate::emit::panels::for_panels;
use crate::emit::product::for_tiles;
use crate::int::Int;
use crate::plan::ahead::Lookahead;
use crate::plan::filter::{AXES, ROW, dense_strides};
use crate::plan::row::Run;
use crate::problem::LoopOrder;

/// Emits a tile with this many rows and these taps.
type TileBody<'a> = dyn FnMut(&mut Machine, &Cursor, i64, &[Run]) + 'a;

impl DirectTask<'_> {
    pub(super) fn chunk(&self, m: &mut Machine, chunk: &Chunk) {
        let mut cursor = Cursor {
            input: chunk.window.start.address(),
            weights: chunk.weights.clone(),
            output: self.output.start.element.clone(),
            sums: self.sums.as_ref().map_or(0.into(), |sums| sums.start.address()),
            channel: 0.into(),
            position: Default::default(),
            taps: Default::default(),
            ahead: self.plan.lookaheads.iter().map(|ahead| self.next_box(ahead)).collect(),
            pixel: 0.into(),
            panel: chunk.weights.clone(),
            part: &chunk.earlier * self.plan.panels.per_block,
        };
        self.start_taps(chunk, &mut cursor, ROW, &chunk.taps[ROW].start);
        match self.plan.order {
            LoopOrder::RowsInner => self.panels(m, chunk, &cursor, &mut |m, cursor, outputs| {
                self.pixels(m, chunk, cursor, 0, &mut |m, cursor, rows, runs| {
                    self.tile(m, chunk, cursor, &TileShape { rows, runs, outputs });
                });
            }),
            LoopOrder::ChannelsInner => {
                self.pixels(m, chunk, &cursor, 0, &mut |m, cursor, rows, runs| {
                    let cursor = cursor.bound(m);
                    self.panels(m, chunk, &cursor, &mut |m, cursor, outputs| {
                        self.tile(m, chunk, cursor, &TileShape { rows, runs, outputs });
                    });
                })
            }
        }
    }

    /// Where the next box starts in a tensor, as seen from the first output.
    fn next_box(&self, ahead: &Lookahead) -> Int {
        let (boxes, view) =
            (self.plan.boxes(), if ahead.is_output { &self.output } else { &self.bindings.input });
        let axis = (0..AXES).rfind(|&axis| boxes[axis] > 1).unwrap_or(ROW);
        view.start.address() + ahead.lead + self.plan.block[axis] * ahead.step_bytes(axis)
    }

    /// Moves the cursor to a tap of the phase along one axis.
    fn start_taps(&self, chunk: &Chunk, cursor: &mut Cursor, axis: usize, tap: &Int) {
        cursor.weights = &cursor.weights + &self.phases[axis].first_tap * self.tap_bytes(axis);
        self.skip_taps(chunk, cursor, axis, tap);
    }

    fn skip_taps(&self, chunk: &Chunk, cursor: &mut Cursor, axis: usize, taps: &Int) {
        let filter_taps = taps * self.plan.filter.walks[axis].filter_step();
        cursor.input = &cursor.input + taps * chunk.window.tap_steps[axis];
        cursor.weights = &cursor.weights + filter_taps * self.tap_bytes(axis);
    }

    /// From the packed weights of one tap of the filter to the next along an axis.
    fn tap_bytes(&self, axis: usize) -> i64 {
        self.plan.filter.tap_strides()[axis] * self.plan.panels.steps().tap * 4
    }

    /// Loops over the task's panels, and gives `body` the output channels of each.
    fn panels(
        &self,
        m: &mut Machine,
        chunk: &Chunk,
        cursor: &Cursor,
        body: &mut dyn FnMut(&mut Machine, &Cursor, i64),
    ) {
        let plan = self.plan;
        let width = plan.panels.outputs();
        let visit = |m: &mut Machine, panel: Int, outputs: i64| {
            let input = &chunk.first_input
                + &panel * (plan.tile.vectors * plan.panels.channels.input_width);
            let channel = self.first_output_channel() + &panel * width;
            let cursor = Cursor {
                input: &cursor.input
                    + chunk.window.strides.channel_offset(&input)
                        * chunk.window.start.format.bytes(),
                weights: &cursor.weights + &panel * plan.panels.steps().panel * 4,
                output: &cursor.output + self.output.strides.channel_offset(&channel),
                sums: &cursor.sums + &panel * (width * 4),
                channel,
                panel: &cursor.panel + &panel * (plan.panels.steps().panel * 4),
                part: &cursor.part + &panel,
                ..cursor.clone()
            };
            body(m, &cursor, outputs);
        };
        for_panels(m, &plan.panels, self.channel_block, visit);
    }

    /// Loops over the task's tiles from one axis inwards, and gives `body` the rows and taps of each.
    fn pixels(
        &self,
        m: &mut Machine,
        chunk: &Chunk,
        cursor: &Cursor,
        axis: usize,
        body: &mut TileBody,
    ) {
        let at = |cursor: &Cursor, q: &Int| self.moved(chunk, cursor, axis, q);
        let (outputs, taps) = (&self.outputs[axis], &chunk.taps[axis]);
        if axis < ROW {
            return m.for_range(&outputs.start, &outputs.end, |m, q| {
                let mut cursor = at(cursor, &q);
                let mut valid = self.plan.filter.walks[axis].valid_taps(&self.phases[axis], &q);
                if self.compensation.is_some() {
                    valid = taps.clone();
                } else if self.plan.tap_chunks()[axis] > 1 {
                    valid = valid.start.max(&taps.start).min(&taps.end)
                        ..valid.end.max(&taps.start).min(&taps.end);
                }
                let first = m.bind(valid.start);
                cursor.taps[axis] = m.bind(valid.end - &first);
                self.start_taps(chunk, &mut cursor, axis, &first);
                self.pixels(m, chunk, &cursor, axis + 1, body);
            });
        }
        let cursor = cursor.bound(m);
        let Some((row, tiles)) = &self.tiles else {
            return self.open_row(m, chunk, &cursor, body);
        };
        for segment in &row.segments {
            let Range { start, end } = segment.tiles;
            m.for_range(tiles.start.max(start), tiles.end.min(end), |m, tile| {
                let first = row.start(&start.into()) + (tile - start) * segment.rows;
                body(m, &at(&cursor, &first), segment.rows, &segment.runs);
            });
        }
    }

    /// The tiles of a row whose size is not known. Read in place, it falls into stretches of outputs with the same valid taps.
    fn open_row(&self, m: &mut Machine, chunk: &Chunk, cursor: &Cursor, body: &mut TileBody) {
        let (walk, phase, tile) = (&self.plan.filter.walks[ROW], &self.phases[ROW], self.plan.tile);
        let mut tiles = |m: &mut Machine, cursor: &Cursor, outputs: &Range<Int>, taps: Int| {
            for_tiles(m, &(&outputs.end - &outputs.start), tile.rows, |m, first, rows, _| {
                let runs = match taps.known() {
                    Some(taps) => Run::all(rows, taps, tile.held_taps),
                    None => vec![Run {
                        first_tap: 0,
                        batches: taps.clone(),
                        valid_rows: std::iter::once(0..rows).collect(),
                    }],
                };
                body(m, &self.moved(chunk, cursor, ROW, &(&outputs.start + first)), rows, &runs);
            });
        };
        let (outputs, taps) = (&self.outputs[ROW], &chunk.taps[ROW].end - &chunk.taps[ROW].start);
        if self.plan.band.is_some() || !walk.is_padded() {
            return tiles(m, cursor, outputs, taps);
        }
        m.for_stretches(outputs, |m, first| {
            let Range { start, end } = walk.valid_taps(phase, &first);
            let valid = m.bind(start)..m.bind(end);
            let stretch = first..m.bind(walk.next_change(phase, &valid, &outputs.end));
            let count = m.bind(&valid.end - &valid.start);
            m.branch(&(&taps - &count), |m, is_border| {
                let mut cursor = cursor.clone();
                if is_border {
                    self.skip_taps(chunk, &mut cursor, ROW, &valid.start);
                }
                tiles(m, &cursor, &stretch, if is_border { count.clone() } else { taps.clone() });
            });
            stretch.end
        });
    }

    /// The cursor at output `q` of an axis.
    fn moved(&self, chunk: &Chunk, cursor: &Cursor, axis: usize, q: &Int) -> Cursor {
        let mut position = cursor.position.clone();
        position[axis] = q.clone();
        Cursor {
            position,
            input: &cursor.input + chunk.window.output_offset(axis, q),
            output: &cursor.output + q * self.output.strides.axis_step(axis),
            sums: &cursor.sums
                + q * self.sums.as_ref().map_or(0, |sums| sums.strides.axes[axis] * 4),
            ahead: cursor
                .ahead
                .iter()
                .zip(&self.plan.lookaheads)
                .map(|(at, ahead)| at + ahead.offset(axis, q))
                .collect(),
            pixel: &cursor.pixel
                + (q - &self.outputs[axis].start) * dense_strides(self.plan.block, 1)[axis],
            ..cursor.clone()
        }
    }
}

impl Cursor {
    fn bound(&self, m: &mut Machine) -> Cursor {
        let [input, weights, output, sums, channel] =
            [&self.input, &self.weights, &self.output, &self.sums, &self.channel]
                .map(|int| m.bind(int));
        let ahead = self.ahead.iter().map(|at| m.bind(at)).collect();
        Cursor { input, weights, output, sums, channel, ahead, ..self.clone() }
    }
}
