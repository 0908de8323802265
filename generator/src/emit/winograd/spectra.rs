//! Takes cells between a tensor and their values at the interpolation points, a strip at a time.

use super::room::{Room, Spectra};
use super::screen::Screen;
use super::sheet::{Cells, Sheet};
use super::strips::Strip;
use super::verdicts::{Verdict, Verdicts};
use crate::backend::{Argument, Shift, Vector, VectorOp};
use crate::emit::band::Fill;
use crate::emit::epilogue::Epilogue;
use crate::emit::linear::{LinearMap, Numbers};
use crate::emit::machine::Machine;
use crate::emit::place::{Place, View};
use crate::emit::transfer::{Treatment, clear_spare_lanes, move_pixels};
use crate::int::{Int, ceil_div};
use crate::plan::band::Band;
use crate::plan::exact::Unscaling;
use crate::plan::filter::{AXES, ROW, dense_strides};
use crate::plan::transform::{Matrix, Transform, transposed};

/// Cells whose outputs are to be finished.
pub struct Finish<'a> {
    pub cells: &'a Cells,
    /// If they were screened.
    pub verdicts: Option<&'a Verdicts>,
    pub epilogue: &'a Epilogue<'a>,
}

/// The channels of a strip that go through the band together. A word of integer inputs counts as one.
struct Slice<'a> {
    strip: &'a Strip,
    /// From its first tile and channel.
    spectra: Spectra,
    channel: Int,
    channels: i64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Transformed {
    /// From inputs to points.
    Inputs,
    /// From the gradients of outputs to points.
    Gradients,
    /// From points to outputs.
    Outputs,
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
        let (band_place, tables) = (&room.band, room.bindings.tables);
        m.remark("transform the inputs");
        let (filter, band) = (&self.plan.filter, self.plan.input_band(self.plan.strip.cells));
        let (walks, tensor) = (&filter.walks, &room.bindings.input.fetched(m));
        self.for_strips(m, cells, None, self.plan.strip.cells, |m, strip| {
            screen.inspect(|screen| screen.reset(m));
            self.for_slices(m, strip, &room.inputs, self.plan.input_words(), |m, slice| {
                let origin = std::array::from_fn(|axis| {
                    &self.phases[axis].origin + &strip.outputs[axis] * walks[axis].input_step()
                });
                let per_word = self.plan.dot().channels();
                let first_channel = &self.group * filter.inputs + &slice.channel * per_word;
                let channels = slice.channels * per_word;
                let outputs = self.whole_outputs(strip);
                let row = outputs[ROW].clone();
                Fill {
                    tables,
                    band: &band,
                    walks,
                    tensor,
                    origin,
                    outputs,
                    first_channel,
                    channels,
                }
                .run(m, band_place);
                screen.inspect(|screen| {
                    screen.measure(
                        m,
                        band_place,
                        &row,
                        &screen.gains(self, &slice.channel),
                        channels,
                    )
                });
                self.map_slice(m, slice, &band, band_place, Transformed::Inputs);
            });
            screen.inspect(|screen| screen.judge(m, self, strip, &room.inputs));
        });
    }

    pub fn transform_gradients(&self, m: &mut Machine, cells: &Cells, room: &Room) {
        let (band_place, tables) = (&room.band, room.bindings.tables);
        m.remark("transform the gradients");
        let (filter, band) = (&self.plan.filter, self.plan.output_band());
        let (walks, tensor) =
            (&filter.walks.map(|walk| walk.over_outputs()), &room.bindings.output.fetched(m));
        self.for_strips(m, cells, None, self.plan.strip.cells, |m, strip| {
            self.for_slices(m, strip, &room.outputs, filter.outputs, |m, slice| {
                let (first_channel, channels) =
                    (&self.group * filter.outputs + &slice.channel, slice.channels);
                let (origin, outputs) = (strip.outputs.clone(), self.whole_outputs(strip));
                Fill {
                    tables,
                    band: &band,
                    walks,
                    tensor,
                    origin,
                    outputs,
                    first_channel,
                    channels,
                }
                .run(m, band_place);
                self.map_slice(m, slice, &band, band_place, Transformed::Gradients);
            });
        });
    }

    /// Finishes `channels` output channels of the group, from `first`, which the spectra start
    /// with. It leaves the spoilt cells untouched.
    pub fn transform_outputs(
        &self,
        m: &mut Machine,
        &Finish { cells, verdicts, epilogue }: &Finish,
        room: &Room,
        first: &Int,
        channels: i64,
    ) {
        let band_place = &room.band;
        m.remark("transform the outputs");
        let (filter, band) = (&self.plan.filter, self.plan.output_band());
        let output = room
            .bindings
            .output
            .fetched(m)
            .at(&self.phases.each_ref().map(|phase| phase.first_output.clone()));
        let output = output.every(filter.walks.map(|walk| walk.output_step()));
        self.for_strips(
            m,
            cells,
            verdicts.map(|verdicts| (verdicts, Verdict::Trusted)),
            self.plan.strip.cells,
            |m, strip| {
                let pixels = self.present_outputs(m, strip);
                self.for_slices(m, strip, &room.outputs, channels, |m, slice| {
                    self.map_slice(m, slice, &band, band_place, Transformed::Outputs);
                    let from = View { start: band_place.clone(), strides: band.strides() };
                    let (to, channel) = (
                        output.at(&strip.outputs),
                        &self.group * filter.outputs + first + &slice.channel,
                    );
                    move_pixels(
                        m,
                        from.starting_at(&0.into()),
                        to.starting_at(&channel),
                        &pixels,
                        slice.channels,
                        Some(Treatment::Finish(epilogue)),
                    );
                    if to.strides.block.is_some() {
                        let total = filter.output.channels;
                        m.when_equal(&channel, total - slice.channels, |m| {
                            clear_spare_lanes(m, &to, &pixels, total)
                        });
                    }
                });
            },
        );
    }

    fn for_slices(
        &self,
        m: &mut Machine,
        strip: &Strip,
        &Spectra { ref place, layout }: &Spectra,
        channels: i64,
        mut body: impl FnMut(&mut Machine, &Slice),
    ) {
        let place = place.plus(&strip.index * (self.plan.cell_tiles() * layout.tile)).bound(m);
        m.for_pieces(&channels.into(), &[self.plan.strip.channels], |m, channel, channels| {
            let spectra = Spectra { place: place.plus(&channel), layout };
            body(m, &Slice { strip, spectra, channel, channels });
        });
    }

    /// Transforms every tile of a slice, between its band and the spectra.
    fn map_slice(
        &self,
        m: &mut Machine,
        slice: &Slice,
        band: &Band,
        band_place: &Place,
        side: Transformed,
    ) {
        let layout = slice.spectra.layout;
        let (plan, lanes) = (self.plan, m.lanes());
        let matrix = |transform: Transform| -> Matrix {
            match side {
                Transformed::Inputs => transform.input_matrix(),
                Transformed::Gradients => transposed(&transform.output_matrix()),
                Transformed::Outputs => transform.output_matrix(),
            }
        };
        m.remark("transform a strip");
        let [outer, inner] = [plan.axes[ROW - 1], plan.axes[ROW]];
        let numbers = match side {
            Transformed::Outputs => Numbers::sums_of(plan.dot()),
            _ => Numbers::factors_of(plan.dot()),
        };
        let map = LinearMap::new(m, plan.transforms().map(matrix), numbers, 0);
        let unscaling = Unscaling::new(plan.transforms());
        let positions = band.strides().axes.map(|step| step * band.format.bytes() / 4);
        let per_output: [i64; AXES] =
            std::array::from_fn(|axis| band.spans[axis].per_output * positions[axis]);
        let pieces =
            if side == Transformed::Inputs { plan.axes.map(|axis| axis.pieces) } else { [1; AXES] };
        let in_band = |i: i64, j: i64| {
            (i * outer.tiles * per_output[ROW - 1] + j * inner.tiles * per_output[ROW]) * 4
        };
        let in_spectrum = |i: i64, j: i64| (i * inner.transform.points() + j) * layout.point * 4;
        let grid = [pieces[1], pieces[2], pieces[3], outer.tiles, inner.tiles];
        m.for_range(0, grid.iter().product::<i64>(), |m, index| {
            let at = m.unravel(&index, grid);

            let taps: Int = (1..AXES)
                .map(|axis| {
                    plan.axes[axis].first_tap(&at[axis - 1])
                        * (band.spans[axis].per_tap * positions[axis])
                })
                .sum();
            let depth: Int = (1..AXES)
                .map(|axis| &at[axis - 1] * dense_strides(pieces, plan.input_words())[axis])
                .sum();
            let pixels = m.bind(
                band_place
                    .plus(taps + &at[3] * per_output[ROW - 1] + &at[4] * per_output[ROW])
                    .address(),
            );
            let points = m.bind(
                slice
                    .spectra
                    .place
                    .plus(depth + (&at[3] * inner.tiles + &at[4]) * layout.tile)
                    .address(),
            );
            m.for_range(0, &slice.strip.cells, |m, cell| {
                // The next piece follows the last channel at once; otherwise filler does.
                let exact = pieces != [1; AXES];
                let channels =
                    if exact { slice.channels } else { ceil_div(slice.channels, lanes) * lanes };
                m.for_pieces(&channels.into(), &[lanes], |m, channel, count| {
                    let pixels = m.pointer(
                        &(&pixels
                            + (&cell * (inner.cell_outputs() * per_output[ROW]) + &channel) * 4),
                    );
                    let points = m.pointer(
                        &(&points + (&cell * (plan.cell_tiles() * layout.tile) + channel) * 4),
                    );
                    let (pixel, point) =
                        (|i, j| pixels.at(in_band(i, j)), |i, j| points.at(in_spectrum(i, j)));
                    match side {
                        Transformed::Outputs => map.apply(
                            m,
                            |m, i, j| m.load(point(i, j)),
                            |m, i, j, x| {
                                unscale(m, &x, unscaling);
                                m.store(pixel(i, j), &x, count)
                            },
                        ),
                        _ => map.apply(
                            m,
                            |m, i, j| m.load(pixel(i, j)),
                            |m, i, j, x| m.store(point(i, j), &x, count),
                        ),
                    }
                });
            });
        });
    }
}

fn unscale(m: &mut Machine, x: &Vector, Unscaling { factor, shift }: Unscaling) {
    if factor != 1 {
        m.update(VectorOp::MulInt, x, Argument::Bits(factor));
    }
    if shift != 0 {
        m.shift(Shift::RightSigned, x, x, shift);
    }
}
