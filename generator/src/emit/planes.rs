//! A depthwise filter between `nchw` tensors, with neighbouring pixels in the lanes.

use std::collections::BTreeMap;
use std::ops::Range;

use super::bindings::Bindings;
use super::epilogue::{Site, Sum};
use super::machine::Machine;
use super::place::Place;
use super::schedule::{Stages, sequence};
use super::transfer::{Dim, Transfer};
use crate::backend::{Argument, Cache, Memory, Vector};
use crate::int::{Int, ceil_div};
use crate::plan::filter::ROW;
use crate::plan::planes::{COLUMN, Cover, Planes};
use crate::plan::target::LINE_BYTES;
use crate::plan::walk::Walk;

/// Copies the weights as `f32` in their plain order, and returns their words.
pub fn pack(m: &mut Machine, plan: &Planes, plain: &Place, packed: &Place) -> i64 {
    let words = plan.filter.output.channels * plan.filter.taps();
    Transfer::copy(plain.clone(), packed.clone()).run(m, [Dim::new(words, 1, 1)]);
    words
}

pub fn stages(m: &mut Machine, plan: &Planes, bindings: &Bindings) -> Stages {
    let (filter, blocks) = (&plan.filter, plan.blocks());
    let images = filter.walks[0].output_count();
    let tasks = &images * blocks.iter().product::<i64>();
    let stage = m.stage("planes", tasks, m.nanoseconds(plan.cycles), |m, index| {
        let bindings = Bindings { weights: bindings.weights.fetched(m), ..bindings.fetched(m) };
        let [image, block] =
            m.unravel(&index, [images.clone(), blocks.iter().product::<i64>().into()]);
        let block = m.unravel(&block, blocks);
        let [down, along] = &plan.covers;
        let totals = [filter.output.channels, down.tiles, along.tiles];
        let [channels, rows, columns] = std::array::from_fn(|side| {
            m.block(&block[side], blocks[side], plan.block[side], &totals[side].into())
        });
        let corner = [image, 0.into(), 0.into(), 0.into()];
        m.for_range(&channels.start, &channels.end, |m, channel| {
            let group = channel.floor_div(filter.outputs);
            let plane = Plane {
                plan,
                bindings: &bindings,
                input: bindings.input.at(&corner).channel(&group).bound(m),
                output: m.bind(bindings.output.at(&corner).channel(&channel).element),
                channel,
            };
            for_sides(m, &filter.walks[COLUMN], down, &rows, |m, rows| {
                for_sides(m, &filter.walks[ROW], along, &columns, |m, columns| {
                    plane.tile(m, rows, columns)
                });
            });
        });
    });
    Stages { sequences: vec![sequence(1, vec![stage])], shared: 0, local: 0 }
}

/// One output channel of one image.
struct Plane<'a> {
    plan: &'a Planes,
    bindings: &'a Bindings<'a>,
    input: Place,
    /// Its first element.
    output: Int,
    channel: Int,
}

/// A tile along one axis.
struct Side<'a> {
    walk: &'a Walk,
    first_output: Int,
    outputs: i64,
    /// The input under the first tap of the first output.
    first_input: Int,
    /// The inputs that exist, counted from that one, for every tile that runs this code.
    present: Range<i64>,
}

/// Loops over some tiles of a cover.
fn for_sides(
    m: &mut Machine,
    walk: &Walk,
    cover: &Cover,
    tiles: &Range<Int>,
    mut body: impl FnMut(&mut Machine, &Side),
) {
    let origin = walk.phase(&0.into()).origin;
    let input = |tile: Int| &origin + tile * (cover.size * walk.input_step());
    for Range { start, end } in cover.stretches.iter().cloned() {
        let [first, last] = [start, end - 1].map(|tile| input(tile.into()).expect_known());
        m.for_range(tiles.start.max(start), tiles.end.min(end), |m, tile| {
            let side = Side {
                walk,
                first_output: &tile * cover.size,
                outputs: cover.size.min(walk.outputs - start * cover.size),
                first_input: input(tile),
                present: -first..walk.inputs - last,
            };
            body(m, &side);
        });
    }
}

impl Side<'_> {
    fn input(&self, output: i64, tap: i64) -> i64 {
        output * self.walk.input_step() + tap * self.walk.tap_step()
    }

    /// Where a tap lies in the weights.
    fn filter_tap(&self, tap: i64) -> i64 {
        self.walk.phase(&0.into()).first_tap.expect_known() + tap * self.walk.filter_step()
    }

    /// Each input that exists, with the outputs and taps that meet it.
    fn meetings(&self) -> BTreeMap<i64, Vec<(i64, i64)>> {
        let mut meetings = BTreeMap::<_, Vec<_>>::new();
        for output in 0..self.outputs {
            for tap in 0..self.walk.taps {
                meetings.entry(self.input(output, tap)).or_default().push((output, tap));
            }
        }
        meetings.retain(|input, _| self.present.contains(input));
        meetings
    }
}

impl Plane<'_> {
    fn tile(&self, m: &mut Machine, rows: &Side, columns: &Side) {
        let Planes { filter, width, .. } = self.plan;
        let vectors = ceil_div(columns.outputs, *width);
        m.remark(format!("tile of {} rows by {vectors} vectors", rows.outputs));
        let sums = m.zeros(rows.outputs * vectors);
        self.multiply(m, rows, columns, &sums);

        let (pitch, stride) = (filter.output.strides.axes[COLUMN], columns.walk.input_step());
        if stride > 1 {
            let kept = Vec::from_iter((0..m.lanes()).map(|lane| (lane % width * stride) as u32));
            sums.iter().for_each(|sum| m.rearrange(sum, &kept));
        }
        // A whole vector is quicker to store, where the tile's later ones replace its spare lanes.
        let spans_rows = columns.outputs == pitch;
        let sums = (0..).zip(sums).map(|(index, vector): (i64, _)| {
            let (row, first) = (index / vectors, index % vectors * width);
            let left = columns.outputs - first;
            let room = left + if spans_rows { (rows.outputs - 1 - row) * pitch } else { 0 };
            let lanes = if room >= m.lanes() { m.lanes() } else { left.min(*width) };
            Sum { vector, element: (row * pitch + first).into(), channel: 0, lanes }
        });
        let site = Site {
            element: &self.output + &rows.first_output * pitch + &columns.first_output,
            channel: self.channel.clone(),
            across_channels: false,
        };
        let sums = Vec::from_iter(sums);
        if let Some(lead) = self.plan.leads[1] {
            let output =
                Place { element: site.element.clone(), ..self.bindings.output.start.clone() };
            let ahead = m.pointer(&(output.address() + lead));
            let mut lines = Vec::from_iter(
                sums.iter().map(|sum| sum.element.expect_known() * output.format.bytes()),
            );
            lines.dedup_by_key(|at| *at / LINE_BYTES);
            lines.into_iter().for_each(|at| m.prefetch(ahead.at(at), Cache::First));
        }
        self.bindings.epilogue.store(m, &site, &sums);
    }

    /// Holds one column of the filter at a time, so that the rows of the tile share each load.
    fn multiply(&self, m: &mut Machine, rows: &Side, columns: &Side, sums: &[Vector]) {
        let Planes { filter, width, .. } = self.plan;
        let (pitch, bytes) = (filter.input.strides.axes[COLUMN], self.input.format.bytes());
        let corner = self.input.plus(&rows.first_input * pitch + &columns.first_input);
        let input = m.pointer(&corner.address());
        let weights =
            m.pointer(&self.bindings.weights.plus(&self.channel * filter.taps()).address());
        let (meetings, vectors) = (rows.meetings(), ceil_div(columns.outputs, *width));
        for column in 0..columns.walk.taps {
            let held = Vec::from_iter((0..rows.walk.taps).map(|tap| {
                let tap = rows.filter_tap(tap) * columns.walk.taps + columns.filter_tap(column);
                m.load(Argument::Broadcast(weights.at(tap * 4)))
            }));
            for (row, meetings) in &meetings {
                for vector in 0..vectors {
                    let (start, first) =
                        (input.at(row * pitch * bytes), columns.input(vector * width, column));
                    let starts_line = vector * m.lanes() * bytes % LINE_BYTES == 0;
                    if let (Some(lead), 0, true) = (self.plan.leads[0], column, starts_line) {
                        m.prefetch(start.plus(first * bytes + lead), Cache::First);
                    }
                    // Lanes that no output takes may hold the start of the next row.
                    let used = (columns.outputs - vector * width).min(*width);
                    let last = first + (used - 1) * columns.walk.input_step();
                    let runs_on = first >= columns.present.start
                        && last < columns.present.end
                        && (rows.present.end - 1 - row).saturating_mul(pitch) >= m.lanes();
                    let present = if runs_on { first..i64::MAX } else { columns.present.clone() };
                    let Some(pixels) = self.pixels(m, start, first, &present) else {
                        continue;
                    };
                    for &(output, tap) in meetings {
                        m.mul_add(
                            &sums[(output * vectors + vector) as usize],
                            &pixels,
                            &held[tap as usize],
                        );
                    }
                }
            }
        }
    }

    /// A vector of a row's inputs from `first` on, with zeros for the absent ones, unless all are.
    fn pixels(
        &self,
        m: &mut Machine,
        row: Memory,
        first: i64,
        present: &Range<i64>,
    ) -> Option<Vector> {
        let (lanes, format) = (m.lanes(), self.input.format);
        let read = first.max(present.start)..(first + lanes).min(present.end);
        if read.is_empty() {
            return None;
        }
        let pixels =
            m.load_elements(row.plus(read.start * format.bytes()), read.end - read.start, format);
        if read.start > first {
            // The lanes past those that were read are zero, and come round to the front.
            let turned =
                (0..lanes).map(|lane| (lane + first - read.start).rem_euclid(lanes) as u32);
            m.rearrange(&pixels, &Vec::from_iter(turned));
        }
        Some(pixels)
    }
}
