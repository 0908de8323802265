//! Takes cells from a tensor to their values at the interpolation points, a strip at a time.
//!
//! The transform down each column of a strip comes first, so tiles that overlap share it. It reads
//! the tensor where it lies if it can, and otherwise a band. The transform along the row follows.

use std::ops::Range;

use super::room::{Room, Spectra};
use super::screen::{QUAD, Screen};
use super::sheet::{Cells, Sheet};
use super::strips::{Pixels, Slice};
use crate::backend::Format;
use crate::emit::band::Fill;
use crate::emit::linear::{LinearMap, Numbers};
use crate::emit::machine::{Level, Machine};
use crate::emit::place::{Place, View};
use crate::emit::transfer::clear;
use crate::int::Int;
use crate::plan::band::Band;
use crate::plan::filter::{AXES, ROW, Strides, dense_strides};
use crate::plan::transform::{Matrix, transposed};
use crate::plan::walk::{Walk, inside};

/// A tensor that is transformed: the inputs, or the gradients of the outputs.
struct Side<'a> {
    tensor: View,
    walks: [Walk; AXES],
    /// Where the first tap of the first output falls along each axis.
    origin: [Int; AXES],
    band: Band,
    /// Those of a group, and those of a word.
    channels: i64,
    per_word: i64,
    pieces: [i64; AXES],
    matrices: [Matrix; 2],
    spectra: &'a Spectra,
}

/// One vector of channels along a strip, for one tile and piece of the outer axes.
struct Line {
    /// At the first position of the row.
    start: Place,
    /// In elements.
    step: i64,
    lanes: i64,
}

impl Sheet<'_> {
    /// A `screen` judges the cells on the way.
    pub fn transform_inputs(
        &self,
        m: &mut Machine,
        cells: &Cells,
        room: &Room,
        screen: Option<&Screen>,
    ) {
        m.remark("transform the inputs");
        let plan = self.plan;
        let side = Side {
            tensor: room.bindings.input.fetched(m),
            walks: plan.filter.walks,
            origin: self.phases.each_ref().map(|phase| phase.origin.clone()),
            band: plan.input_band(plan.strip.cells),
            channels: plan.filter.inputs,
            per_word: plan.dot().channels(),
            pieces: plan.axes.map(|axis| axis.pieces),
            matrices: plan.transforms().map(|transform| transform.input_matrix()),
            spectra: &room.inputs,
        };
        self.transform_side(m, &side, cells, room, screen);
    }

    pub fn transform_gradients(&self, m: &mut Machine, cells: &Cells, room: &Room) {
        m.remark("transform the gradients");
        let plan = self.plan;
        let side = Side {
            tensor: room.bindings.output.fetched(m),
            walks: plan.filter.walks.map(|walk| walk.over_outputs()),
            origin: Default::default(),
            band: plan.output_band(),
            channels: plan.filter.outputs,
            per_word: 1,
            pieces: [1; AXES],
            matrices: plan.transforms().map(|transform| transposed(&transform.output_matrix())),
            spectra: &room.outputs,
        };
        self.transform_side(m, &side, cells, room, None);
    }

    fn transform_side(
        &self,
        m: &mut Machine,
        side: &Side,
        cells: &Cells,
        room: &Room,
        screen: Option<&Screen>,
    ) {
        let Side { tensor, walks, band, per_word, .. } = side;
        self.for_strips(m, cells, None, self.plan.strip.cells, |m, strip| {
            screen.inspect(|screen| screen.reset(m));
            let origin = std::array::from_fn(|axis| {
                m.bind(&side.origin[axis] + &strip.outputs[axis] * walks[axis].input_step())
            });
            let (outputs, span) = (self.whole_outputs(strip), band.spans[ROW]);
            let length = m.bind(span.positions_for(&outputs[ROW]));
            let columns = inside(&origin[ROW], span.step, &length, walks[ROW].input_count());
            let columns = m.bind(columns.start)..m.bind(columns.end);
            let is_in_place = m.bind(self.lies_in_place(side, &origin, &columns, &length));
            self.for_slices(m, strip, side.spectra, side.channels / per_word, |m, slice| {
                let first_channel = &self.group * side.channels + &slice.channel * *per_word;
                let channels = slice.channels * per_word;
                m.branch(&is_in_place, |m, is_in_place| {
                    let (view, columns) = if is_in_place {
                        let View { start, strides } =
                            tensor.at(&origin).every(band.spans.map(|span| span.step));
                        let start = start.plus(&first_channel).bound(m);
                        (View { start, strides }, columns.clone())
                    } else {
                        let fill = Fill {
                            tables: room.bindings.tables,
                            band,
                            walks,
                            tensor,
                            origin: origin.clone(),
                            outputs: outputs.clone(),
                            first_channel: first_channel.clone(),
                            channels,
                        };
                        fill.run(m, &room.band);
                        (in_words(band, &room.band), 0.into()..length.clone())
                    };
                    let pixels = Pixels { view, columns, length: length.clone() };
                    screen.inspect(|screen| {
                        screen.measure(m, &pixels, &screen.gains(self, &slice.channel), channels)
                    });
                    self.transform_slice(m, side, slice, &pixels, &room.columns);
                });
            });
            screen.inspect(|screen| screen.judge(m, self, strip, side.spectra));
        });
    }

    /// Positive if a strip needs no band. Only the transform down the columns can skip padding.
    fn lies_in_place(
        &self,
        Side { tensor, walks, band, .. }: &Side,
        origin: &[Int; AXES],
        columns: &Range<Int>,
        length: &Int,
    ) -> Int {
        let is_even = |axis: usize| {
            let span = band.spans[axis];
            let is_near = span.step <= walks[axis].inputs && !tensor.strides.is_stretched(axis);
            span.copies == 1 && (span.length == 1 || is_near)
        };
        if self.plan.is_exact() || !tensor.strides.is_channels_last() || !(0..AXES).all(is_even) {
            return 0.into();
        }
        let rows = (1..ROW).map(|axis| {
            let last = &origin[axis] + (band.spans[axis].length - 1) * band.spans[axis].step;
            (&origin[axis] + 1).min(walks[axis].input_count() - last)
        });
        let fewest = if self.plan.has_columns() { QUAD.into() } else { length.max(QUAD) };
        rows.fold(&columns.end - &columns.start + 1 - fewest, |all, own| all.min(own))
    }

    /// Transforms every tile of a slice, with room for its transformed `columns`.
    fn transform_slice(
        &self,
        m: &mut Machine,
        side: &Side,
        slice: &Slice,
        pixels: &Pixels,
        columns: &Place,
    ) {
        m.remark("transform a strip");
        let (plan, spans, steps) = (self.plan, side.band.spans, pixels.view.strides.axes);
        let [outer, inner] = [plan.axes[ROW - 1], plan.axes[ROW]];
        let (lanes, layout) = (m.lanes(), slice.spectra.layout);
        let column = outer.transform.points() * lanes;
        if plan.has_columns() {
            let Pixels { columns: Range { start, end }, length, .. } = pixels;
            for (first, count) in [(0.into(), start.clone()), (end.clone(), length - end)] {
                m.when_positive(&count, |m| {
                    clear(m, &columns.plus(first * column), &count * column)
                });
            }
        }
        let map = LinearMap::new(m, side.matrices.clone(), Numbers::factors_of(plan.dot()), 0);
        let depths = dense_strides(side.pieces, plan.input_words());
        let lines = [side.pieces[1], side.pieces[2], outer.tiles];
        m.for_range(0, lines.iter().product::<i64>(), |m, index| {
            let [deep, piece, tile] = m.unravel(&index, lines);
            let row = self.first_tap(side, ROW - 1, &piece) + &tile * spans[ROW - 1].per_output;
            let pixel = self.first_tap(side, 1, &deep) * steps[1] + row * steps[ROW - 1];
            let point = deep * depths[1] + piece * depths[2] + tile * (inner.tiles * layout.tile);
            let (pixel, point) =
                (pixels.view.start.plus(pixel).bound(m), slice.spectra.place.plus(point).bound(m));
            m.for_pieces(&slice.channels.into(), &[lanes], |m, channel, count| {
                let mut line = Line { start: pixel.plus(&channel), step: steps[ROW], lanes: count };
                if plan.has_columns() {
                    let down = outer.tiles * spans[ROW - 1].per_output * steps[ROW - 1];
                    let to = Line { start: columns.clone(), step: column, lanes };
                    transform_columns(m, &map, [&line, &to], down, &pixels.columns);
                    line = to;
                }
                // The next piece follows the last channel at once; otherwise filler does.
                let stored = if side.pieces == [1; AXES] { lanes } else { count };
                m.for_range(0, side.pieces[ROW], |m, piece| {
                    let start = line.start.plus(self.first_tap(side, ROW, &piece) * line.step);
                    let line = Line { start, step: line.step * spans[ROW].per_output, ..line };
                    let to = point.plus(piece * depths[ROW] + &channel);
                    self.transform_rows(m, &map, slice, &line, &to, stored);
                });
            });
        });
    }

    /// Takes a line, whose step is from one output to the next, to so many lanes of its points.
    fn transform_rows(
        &self,
        m: &mut Machine,
        map: &LinearMap,
        slice: &Slice,
        line: &Line,
        points: &Place,
        lanes: i64,
    ) {
        let [outer, inner] = [self.plan.axes[ROW - 1], self.plan.axes[ROW]];
        let (format, layout) = (line.start.format, slice.spectra.layout);
        let (step, tile, point) = (line.step * format.bytes(), layout.tile * 4, layout.point * 4);
        let levels = Level::simplify([
            Level::new(&slice.cells, [inner.cell_outputs() * step, self.plan.cell_tiles() * tile]),
            Level::new(inner.tiles, [step, tile]),
            Level::new(outer.transform.points(), [m.lanes() * 4, inner.transform.points() * point]),
        ]);
        let [from, to] = [&line.start, points].map(|place| m.pointer(&place.address()));
        m.nest(&levels, [&from, &to], &mut |m| {
            map.along(
                m,
                1,
                |m, j| m.load_elements(from.at(j * inner.tiles * step), line.lanes, format),
                |m, j, x| m.store(to.at(j * point), &x, lanes),
            );
            [0.into(), 0.into()]
        });
    }

    /// The position in the band of a piece's first tap.
    fn first_tap(&self, side: &Side, axis: usize, piece: &Int) -> Int {
        self.plan.axes[axis].first_tap(piece) * side.band.spans[axis].per_tap
    }
}

/// Transforms some columns of a line, whose pixels are `down` elements apart, to whole vectors that
/// follow one another.
fn transform_columns(
    m: &mut Machine,
    map: &LinearMap,
    lines: [&Line; 2],
    down: i64,
    Range { start, end }: &Range<Int>,
) {
    let (format, lanes) = (lines[0].start.format, lines.map(|line| line.lanes));
    let steps = lines.map(|line| line.step * line.start.format.bytes());
    let [from, to] = lines.map(|line| m.pointer(&line.start.plus(start * line.step).address()));
    m.nest(&[Level::new(end - start, steps)], [&from, &to], &mut |m| {
        map.along(
            m,
            0,
            |m, i| m.load_elements(from.at(i * down * format.bytes()), lanes[0], format),
            |m, i, x| m.store(to.at(i * lanes[1] * 4), &x, lanes[1]),
        );
        [0.into(), 0.into()]
    });
}

/// A band as words, whatever they hold.
fn in_words(band: &Band, place: &Place) -> View {
    let strides = band.strides();
    let axes = strides.axes.map(|step| step * band.format.bytes() / 4);
    View { start: place.holding(Format::F32), strides: Strides { axes, ..strides } }
}
