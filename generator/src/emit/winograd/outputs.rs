//! Takes cells from their values at the interpolation points to the output, a strip at a time.

use super::room::Room;
use super::sheet::{Cells, Sheet};
use super::strips::Slice;
use super::verdicts::{Verdict, Verdicts};
use crate::backend::{Argument, Shift, Vector, VectorOp};
use crate::emit::epilogue::Epilogue;
use crate::emit::linear::{LinearMap, Numbers};
use crate::emit::machine::Machine;
use crate::emit::place::{Place, View};
use crate::emit::transfer::{Treatment, clear_spare_lanes, move_pixels};
use crate::int::{Int, ceil_div};
use crate::plan::band::Band;
use crate::plan::exact::Unscaling;
use crate::plan::filter::ROW;

/// Cells whose outputs are to be finished.
pub struct Finish<'a> {
    pub cells: &'a Cells,
    /// If they were screened.
    pub verdicts: Option<&'a Verdicts>,
    pub epilogue: &'a Epilogue<'a>,
}

impl Sheet<'_> {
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
                    self.transform_to_band(m, slice, &band, band_place);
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

    /// Transforms every tile of a slice, in whole vectors of channels.
    fn transform_to_band(&self, m: &mut Machine, slice: &Slice, band: &Band, place: &Place) {
        m.remark("transform a strip");
        let (plan, lanes, layout) = (self.plan, m.lanes(), slice.spectra.layout);
        let [outer, inner] = [plan.axes[ROW - 1], plan.axes[ROW]];
        let matrices = plan.transforms().map(|transform| transform.output_matrix());
        let map = LinearMap::new(m, matrices, Numbers::sums_of(plan.dot()), 0);
        let unscaling = Unscaling::new(plan.transforms());
        let [.., row, column] = band.strides().axes;
        m.for_range(0, plan.cell_tiles(), |m, tile| {
            let [down, along] = m.unravel(&tile, [outer.tiles, inner.tiles]);
            let pixels = m.bind(place.plus(down * row + along * column).address());
            let points = m.bind(slice.spectra.place.plus(tile * layout.tile).address());
            m.for_range(0, &slice.cells, |m, cell| {
                m.for_range(0, ceil_div(slice.channels, lanes), |m, vector| {
                    let [pixels, points] = [
                        (&pixels, inner.cell_outputs() * column),
                        (&points, plan.cell_tiles() * layout.tile),
                    ]
                    .map(|(first, step)| {
                        m.pointer(&(first + (&cell * step + &vector * lanes) * 4))
                    });
                    map.apply(
                        m,
                        |m, i, j| {
                            m.load(points.at((i * inner.transform.points() + j) * layout.point * 4))
                        },
                        |m, i, j, x| {
                            unscale(m, &x, unscaling);
                            let element = i * outer.tiles * row + j * inner.tiles * column;
                            m.store(pixels.at(element * 4), &x, lanes)
                        },
                    );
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
