//! Takes cells between a tensor and their values at the interpolation points, a strip at a time.

use std::ops::Range;

use super::{Scratch, Sheet};
use crate::emit::band::Fill;
use crate::emit::epilogue::Epilogue;
use crate::emit::linear::LinearMap;
use crate::emit::machine::Machine;
use crate::emit::transfer::{Place, Treatment, View, clear_spare_lanes, move_pixels};
use crate::int::{Int, ceil_div};
use crate::plan::band::Band;
use crate::plan::filter::{AXES, ROW, dense_strides};
use crate::plan::transform::{Matrix, Transform, transposed};

use crate::plan::winograd::Spectrum;

/// Some cells of a batch, with the spectrum of the whole batch.
pub struct Cells {
    pub range: Range<Int>,
    /// The batch's first cell.
    pub first: Int,
    pub place: Place,
    pub layout: Spectrum,
}

/// Neighbouring cells of one row, and some of their channels.
struct Strip {
    /// The first output along each axis.
    outputs: [Int; AXES],
    cells: Int,
    /// The first tile and channel in the spectrum.
    spectrum: Place,
    channel: Int,
    channels: i64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    /// From inputs to points.
    Inputs,
    /// From the gradients of outputs to points.
    Gradients,
    /// From points to outputs.
    Outputs,
}

impl Sheet<'_> {
    pub(super) fn transform_inputs(&self, m: &mut Machine, cells: &Cells, scratch: &Scratch) {
        let (band_place, tables) = (&scratch.band, scratch.tables);
        m.remark("transform the inputs");
        let (filter, band) = (&self.plan.filter, self.plan.input_band(self.plan.strip.0));
        let (walks, tensor) = (&filter.walks, &View::of(m, &filter.input));
        self.for_strips(m, cells, filter.inputs, |m, strip| {
            let origin = std::array::from_fn(|axis| {
                &self.phases[axis].origin + &strip.outputs[axis] * walks[axis].input_step()
            });
            let (first_channel, channels) =
                (&self.group * filter.inputs + &strip.channel, strip.channels);
            Fill {
                tables,
                band: &band,
                walks,
                tensor,
                origin,
                outputs: self.whole_outputs(strip),
                first_channel,
                channels,
            }
            .run(m, band_place);
            self.map_strip(m, strip, (&band, band_place), cells.layout, Side::Inputs);
        });
    }

    pub(super) fn transform_gradients(&self, m: &mut Machine, cells: &Cells, scratch: &Scratch) {
        let (band_place, tables) = (&scratch.band, scratch.tables);
        m.remark("transform the gradients");
        let (filter, band) = (&self.plan.filter, self.plan.output_band());
        let (walks, tensor) =
            (&filter.walks.map(|walk| walk.over_outputs()), &View::of(m, &filter.output));
        self.for_strips(m, cells, filter.outputs, |m, strip| {
            let (first_channel, channels) =
                (&self.group * filter.outputs + &strip.channel, strip.channels);
            let (origin, outputs) = (strip.outputs.clone(), self.whole_outputs(strip));
            Fill { tables, band: &band, walks, tensor, origin, outputs, first_channel, channels }
                .run(m, band_place);
            self.map_strip(m, strip, (&band, band_place), cells.layout, Side::Gradients);
        });
    }

    /// Finishes `channels` output channels of the group, from `first`, which the spectrum starts with.
    pub(super) fn transform_outputs(
        &self,
        m: &mut Machine,
        cells: &Cells,
        scratch: &Scratch,
        (first, channels): (&Int, i64),
        epilogue: &Epilogue,
    ) {
        let band_place = &scratch.band;
        m.remark("transform the outputs");
        let (filter, band) = (&self.plan.filter, self.plan.output_band());
        let output = View::of(m, &filter.output)
            .at(&self.phases.each_ref().map(|phase| phase.first_output.clone()));
        let output = output.every(filter.walks.map(|walk| walk.output_step()));
        self.for_strips(m, cells, channels, |m, strip| {
            self.map_strip(m, strip, (&band, band_place), cells.layout, Side::Outputs);
            let whole = self.whole_outputs(strip);
            let pixels = std::array::from_fn(|axis| match self.phases[axis].outputs.known() {
                Some(outputs)
                    if outputs
                        == self.plan.axes[axis].cells * self.plan.axes[axis].cell_outputs() =>
                {
                    whole[axis].clone()
                }
                _ => m.bind(
                    (&self.phases[axis].outputs - &strip.outputs[axis]).min(&whole[axis]).max(0),
                ),
            });
            let from = View { start: band_place.clone(), strides: band.strides() };
            let (to, channel) =
                (output.at(&strip.outputs), &self.group * filter.outputs + first + &strip.channel);
            move_pixels(
                m,
                (&from, &0.into()),
                (&to, &channel),
                (&pixels, strip.channels),
                Some(Treatment::Finish(epilogue)),
            );
            if to.strides.block.is_some() {
                let total = filter.output.channels;
                m.when_equal(&channel, total - strip.channels, |m| {
                    clear_spare_lanes(m, &to, &pixels, total)
                });
            }
        });
    }

    /// The outputs that a strip's cells span, whether or not the tensor has them.
    fn whole_outputs(&self, strip: &Strip) -> [Int; AXES] {
        let cell = self.plan.strip_outputs(1);
        std::array::from_fn(
            |axis| if axis == ROW { &strip.cells * cell[axis] } else { cell[axis].into() },
        )
    }

    fn for_strips(
        &self,
        m: &mut Machine,
        cells: &Cells,
        channels: i64,
        mut body: impl FnMut(&mut Machine, &Strip),
    ) {
        let plan = self.plan;
        let (grid, (strip_cells, strip_channels)) = (&self.grid, plan.strip);
        let (range, width) = (&cells.range, &grid[ROW]);
        m.for_range(range.start.floor_div(width), range.end.ceil_div(width), |m, row| {
            let [batch, depth, height] = m.unravel(&row, [&grid[0], &grid[1], &grid[2]]);
            let start = m.bind((&range.start - &row * width).max(0));
            let end = m.bind((&range.end - &row * width).min(width));
            m.for_range(0, (&end - &start).ceil_div(strip_cells), |m, index| {
                let column = m.bind(&start + index * strip_cells);
                let count = m.bind((&end - &column).min(strip_cells));
                let tile = (&row * width + &column - &cells.first) * plan.cell_tiles();
                let spectrum = cells.place.plus(tile * cells.layout.tile).bound(m);
                let at = [batch.clone(), depth.clone(), height.clone(), column];
                let outputs: [Int; AXES] =
                    std::array::from_fn(|axis| &at[axis] * plan.axes[axis].cell_outputs());
                m.for_pieces(&channels.into(), &[strip_channels], |m, channel, channels| {
                    let spectrum = spectrum.plus(&channel);
                    body(
                        m,
                        &Strip {
                            outputs: outputs.clone(),
                            cells: count.clone(),
                            spectrum,
                            channel,
                            channels,
                        },
                    );
                });
            });
        });
    }

    /// Transforms every tile of a strip, between its band and the spectrum.
    fn map_strip(
        &self,
        m: &mut Machine,
        strip: &Strip,
        (band, band_place): (&Band, &Place),
        layout: Spectrum,
        side: Side,
    ) {
        let (plan, lanes) = (self.plan, m.lanes());
        let matrix = |transform: Transform| -> Matrix {
            match side {
                Side::Inputs => transform.input_matrix(),
                Side::Gradients => transposed(&transform.output_matrix()),
                Side::Outputs => transform.output_matrix(),
            }
        };
        m.remark("transform a strip");
        let [outer, inner] = [plan.axes[ROW - 1], plan.axes[ROW]];
        let map = LinearMap::new(m, [matrix(outer.transform), matrix(inner.transform)], 0);
        let positions = band.strides().axes;
        let per_output: [i64; AXES] =
            std::array::from_fn(|axis| band.spans[axis].per_output * positions[axis]);
        let pieces =
            if side == Side::Inputs { plan.axes.map(|axis| axis.pieces) } else { [1; AXES] };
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
                .map(|axis| &at[axis - 1] * dense_strides(pieces, plan.filter.inputs)[axis])
                .sum();
            let pixels = m.bind(
                band_place
                    .plus(taps + &at[3] * per_output[ROW - 1] + &at[4] * per_output[ROW])
                    .address(),
            );
            let points = m.bind(
                strip
                    .spectrum
                    .plus(depth + (&at[3] * inner.tiles + &at[4]) * layout.tile)
                    .address(),
            );
            m.for_range(0, &strip.cells, |m, cell| {
                // The next piece follows the last channel at once; otherwise filler does.
                let exact = pieces != [1; AXES];
                let channels =
                    if exact { strip.channels } else { ceil_div(strip.channels, lanes) * lanes };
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
                        Side::Outputs => map.apply(
                            m,
                            |m, i, j| m.load(point(i, j)),
                            |m, i, j, x| m.store(pixel(i, j), &x, count),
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
