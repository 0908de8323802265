//! Decides which cells Winograd's algorithm may compute, while their inputs are transformed.
//!
//! A tile is trusted if the [energy](crate::plan::leak) of all its inputs, each times its channel's
//! gain, is within a ratio of the plain energy of its weakest window, the inputs of one output. A NaN
//! or an infinity fails the comparison. Each verdict depends on its cell's inputs and the weights
//! alone, so strips and threads cannot change it.

use super::gains::Gains;
use super::room::Spectra;
use super::sheet::Sheet;
use super::strips::{Pixels, Strip};
use super::verdicts::Verdicts;
use crate::backend::{Argument, Compare, Pointer, Vector, VectorOp};
use crate::emit::machine::{Level, Machine};
use crate::emit::math::MAGNITUDE;
use crate::emit::place::Place;
use crate::emit::product::fold;
use crate::emit::schedule::aligned;
use crate::emit::transfer::clear;
use crate::int::{Int, round_up};
use crate::plan::band::Band;
use crate::plan::filter::{AXES, ROW, dense_strides};
use crate::plan::leak::{MAX_ENERGY, MIN_ENERGY};
use crate::plan::winograd::Winograd;

/// The pixels whose energies are summed across lanes together.
pub const QUAD: i64 = 4;

/// What the screen reads and writes.
pub struct Screen {
    pub verdicts: Verdicts,
    gains: Gains,
    band: Band,
    /// The energy of each pixel of the band, with its steps along each axis.
    energies: Place,
    steps: [i64; AXES],
    /// The same with the gains.
    weighted: Place,
    /// At each position of the row: the least energy of the windows that start there,
    windows: Place,
    /// the weighted energy that tiles read in that column,
    columns: Place,
    /// and 1 if a tile that starts there fails.
    failures: Place,
    /// The elements of scratch that it takes, from the end of the band.
    pub elements: i64,
}

impl Screen {
    /// With its scratch at `place`, which follows the band.
    pub fn new(
        plan: &Winograd,
        lanes: i64,
        place: &Place,
        verdicts: Verdicts,
        gains: Gains,
    ) -> Screen {
        let band = plan.input_band(plan.strip.cells);
        let mut positions = band.spans.map(|span| span.positions());
        positions[ROW] = round_up(positions[ROW], QUAD);
        let steps = dense_strides(positions, 1);
        // Loops run over whole quads and vectors. What they find past an end reaches no verdict.
        let (slack, row) = (aligned(QUAD * band.pitch), aligned(positions[ROW] + lanes));
        let [windows, columns, failures, energies] =
            [0, 1, 2, 3].map(|index| place.plus(slack + index * row));
        let weighted = energies.plus(steps[0]);
        let elements = slack + 5 * row + aligned(2 * steps[0]);
        Screen {
            verdicts,
            gains,
            band,
            energies,
            steps,
            weighted,
            windows,
            columns,
            failures,
            elements,
        }
    }

    /// See [`Gains::of`].
    pub fn gains(&self, sheet: &Sheet, channel: &Int) -> Place {
        self.gains.of(&sheet.index, channel)
    }

    /// Starts a strip.
    pub fn reset(&self, m: &mut Machine) {
        clear(m, &self.energies, 2 * self.steps[0]);
    }

    /// Adds the energy of some channels of a strip. Only in a band may it have less than a quad of columns.
    pub fn measure(&self, m: &mut Machine, pixels: &Pixels, gains: &Place, channels: i64) {
        m.remark("measure the pixels");
        let Pixels { view, columns, .. } = pixels;
        let (format, steps) = (view.start.format, view.strides.axes);
        let (pitch, gains) = (steps[ROW] * format.bytes(), m.pointer(&gains.address()));
        let totals = |energies: &Pointer| [energies.at(0), energies.at(self.steps[0] * 4)];
        let add = |m: &mut Machine,
                   pixels: &Pointer,
                   energies: &Pointer,
                   earlier: Option<[Vector; 2]>| {
            let (mut plain, mut weighted) = (Vec::new(), Vec::new());
            for first in (0..channels).step_by(m.lanes() as usize) {
                let count = m.lanes().min(channels - first);
                let gains = m.load_lanes(gains.at(first * 4), count);
                for pixel in 0..QUAD as usize {
                    let at = pixels.at(pixel as i64 * pitch + first * format.bytes());
                    let square = m.load_elements(at, count, format);
                    m.update(VectorOp::Mul, &square, &square);
                    if first == 0 {
                        weighted.push(m.combine(VectorOp::Mul, &square, &gains));
                        plain.push(square);
                    } else {
                        m.mul_add(&weighted[pixel], &square, &gains);
                        m.update(VectorOp::Add, &plain[pixel], &square);
                    }
                }
            }
            let mut earlier = earlier.into_iter().flatten();
            for (sums, at) in [plain, weighted].into_iter().zip(totals(energies)) {
                let sums = m.fold_lanes(VectorOp::Add, sums);
                let earlier = earlier.next().unwrap_or_else(|| m.load_lanes(at, QUAD));
                m.update(VectorOp::Add, &sums, &earlier);
                m.store(at, &sums, QUAD);
            }
        };
        // The last quad ends with the row. It may overlap the one before, and so takes its totals first.
        let last = m.bind((&columns.end - QUAD).max(&columns.start));
        let quads = m.bind((&last - &columns.start).ceil_div(QUAD));
        let rows = [1, 2].map(|axis| self.band.spans[axis].positions());
        m.for_range(0, rows[0] * rows[1], |m, index| {
            let [deep, row] = m.unravel(&index, rows);
            let line = view.start.plus(deep * steps[1] + row * steps[2]);
            let pointers = |m: &mut Machine, column: &Int| {
                let energies = self.energies.plus(&index * self.steps[ROW - 1] + column);
                [line.plus(column * steps[ROW]), energies].map(|it| m.pointer(&it.address()))
            };
            let [last_pixels, last_energies] = pointers(m, &last);
            let earlier = totals(&last_energies).map(|at| m.load_lanes(at, QUAD));
            let [pixels, energies] = pointers(m, &columns.start);
            m.nest(
                &[Level::new(&quads, [QUAD * pitch, QUAD * 4])],
                [&pixels, &energies],
                &mut |m| {
                    add(m, &pixels, &energies, None);
                    [0.into(), 0.into()]
                },
            );
            add(m, &last_pixels, &last_energies, Some(earlier));
        });
    }

    /// Writes the verdicts of a strip whose channels have all been measured and transformed.
    pub fn judge(&self, m: &mut Machine, sheet: &Sheet, strip: &Strip, spectra: &Spectra) {
        m.remark("judge the cells");
        let [outer, inner] = [sheet.plan.axes[ROW - 1], sheet.plan.axes[ROW]];
        let (whole, present) = (sheet.whole_outputs(strip), sheet.present_outputs(m, strip));
        let verdict = |cell: &Int| &self.verdicts.0 + (&strip.index + cell) * 8;
        m.for_range(0, outer.tiles, |m, line| {
            let rows = m.bind((&present[ROW - 1] - &line).ceil_div(outer.tiles));
            let energies = self.energies.plus(&line * self.output_step(ROW - 1));
            self.find_windows(m, sheet, &energies, &rows, &present[ROW]);
            let weighted = self.weighted.plus(&line * self.output_step(ROW - 1));
            self.compare(m, sheet, &weighted, &whole[ROW]);
            m.for_range(0, &strip.cells, |m, cell| {
                let fails = m.any(&(0.into()..inner.tiles.into()), |_, tile| {
                    let position = (&cell * inner.cell_outputs() + tile) * self.output_step(ROW);
                    self.failures.plus(position).address().load().modulo(2)
                });
                m.when_equal(&line, 0, |m| m.store_word(&verdict(&cell), &0.into()));
                m.when_positive(&fails, |m| {
                    let spoilt = self.has_values(m, sheet.plan, spectra, &(&strip.index + &cell));
                    m.store_word(&verdict(&cell), &spoilt.min(1));
                });
            });
        });
    }

    /// Fills `windows` from `rows` outputs of a line of tiles. Those past the row's `outputs` are not weak.
    fn find_windows(
        &self,
        m: &mut Machine,
        sheet: &Sheet,
        energies: &Place,
        rows: &Int,
        outputs: &Int,
    ) {
        let (plan, lanes) = (sheet.plan, m.lanes());
        let taps = (1..AXES).map(|axis| {
            let taps = plan.filter.walks[axis].common_taps().map(Int::from);
            Level::new(taps.unwrap_or(sheet.phases[axis].taps.clone()), [self.tap_step(axis) * 4])
        });
        let row_step = plan.axes[ROW - 1].tiles * self.output_step(ROW - 1);
        let end = m.bind(self.starts(outputs));
        self.for_vectors(m, &end, |m, position| {
            let weakest = m.load(f32::INFINITY);
            m.for_range(0, rows, |m, row| {
                let first = energies.plus(row * row_step + &position);
                let window = fold(m, VectorOp::Add, &first.address(), taps.clone(), lanes);
                m.update(VectorOp::Min, &weakest, &window);
            });
            store(m, &self.windows.plus(position), &weakest);
        });
        let cell = plan.axes[ROW].cell_outputs();
        let missing = outputs.ceil_div(cell) * cell - outputs;
        self.for_vectors(m, &(missing * self.output_step(ROW)), |m, position| {
            let strong = m.load(f32::INFINITY);
            store(m, &self.windows.plus(&end + position), &strong);
        });
    }

    /// Fills `failures` for a line of tiles that span `outputs`.
    fn compare(&self, m: &mut Machine, sheet: &Sheet, energies: &Place, outputs: &Int) {
        let (axes, lanes) = (&sheet.plan.axes, m.lanes());
        let within_tile = |axis: usize, count: i64| {
            Level::new(count, [axes[axis].tiles * self.output_step(axis) * 4])
        };
        // An input counts once for each piece of the filter that reads it.
        let reads = |axis: usize| {
            let (tiling, tap) = (axes[axis], self.tap_step(axis) * 4);
            [
                Level::new(
                    tiling.pieces / tiling.spacing,
                    [tiling.spacing * tiling.transform.taps * tap],
                ),
                Level::new(tiling.spacing, [tap]),
                within_tile(axis, tiling.transform.points()),
            ]
        };
        let columns = match self.steps[0] == self.steps[ROW - 1] {
            true => energies,
            false => {
                self.for_vectors(m, &self.filled(outputs), |m, position| {
                    let first = energies.plus(&position).address();
                    let column = fold(m, VectorOp::Add, &first, (1..ROW).flat_map(reads), lanes);
                    store(m, &self.columns.plus(position), &column);
                });
                &self.columns
            }
        };
        let (ratio, inner) = (broadcast(m, &self.gains.ratio), axes[ROW]);
        let tiles = outputs - (inner.cell_outputs() - inner.tiles);
        self.for_vectors(m, &self.starts(&tiles), |m, position| {
            let total =
                fold(m, VectorOp::Add, &columns.plus(&position).address(), reads(ROW), lanes);
            let windows = [within_tile(ROW, inner.transform.outputs)];
            let allowed =
                fold(m, VectorOp::Min, &self.windows.plus(&position).address(), windows, lanes);
            m.update(VectorOp::Sub, &allowed, MIN_ENERGY);
            m.update(VectorOp::Mul, &allowed, &ratio);
            let (bound, fails) = (m.load(MAX_ENERGY), m.load(0.0));
            m.update(VectorOp::Min, &bound, &allowed);
            m.select(&fails, Compare::NotLess.of(&total, &bound), Argument::Bits(1));
            store(m, &self.failures.plus(position), &fails);
        });
    }

    /// Positive unless a cell's products are all zero, as they are over silence. Its energy cannot tell that from underflow.
    fn has_values(&self, m: &mut Machine, plan: &Winograd, spectra: &Spectra, cell: &Int) -> Int {
        let (lanes, layout) = (m.lanes(), spectra.layout);
        let bits = broadcast(m, &self.gains.ratio);
        m.update(VectorOp::Sub, &bits, &bits);
        let first = spectra.place.plus(cell * (plan.cell_tiles() * layout.tile));
        let (whole, rest) = (plan.depth() / lanes, plan.depth() % lanes);
        for (start, vectors, count) in [(0, whole, lanes), (whole * lanes, 1, rest)] {
            if vectors * count > 0 {
                let levels = [
                    (plan.points(), layout.point),
                    (plan.cell_tiles(), layout.tile),
                    (vectors, lanes),
                ];
                let levels = levels.map(|(count, step)| Level::new(count, [step * 4]));
                let values = fold(m, VectorOp::Or, &first.plus(start).address(), levels, count);
                m.update(VectorOp::Or, &bits, &values);
            }
        }
        m.update(VectorOp::And, &bits, MAGNITUDE);
        m.any_bit(bits)
    }

    fn for_vectors(&self, m: &mut Machine, positions: &Int, body: impl FnOnce(&mut Machine, Int)) {
        let lanes = m.lanes();
        m.for_range(0, positions.ceil_div(lanes), |m, vector| body(m, vector * lanes));
    }

    /// The positions of the band's row, up to the last that this many outputs read.
    fn filled(&self, outputs: &Int) -> Int {
        self.band.spans[ROW].positions_for(outputs)
    }

    /// The same up to the first tap of the last output.
    fn starts(&self, outputs: &Int) -> Int {
        ((outputs - 1) * self.output_step(ROW) + 1).max(0)
    }

    fn output_step(&self, axis: usize) -> i64 {
        self.band.spans[axis].per_output * self.steps[axis]
    }

    fn tap_step(&self, axis: usize) -> i64 {
        self.band.spans[axis].per_tap * self.steps[axis]
    }
}

fn broadcast(m: &mut Machine, place: &Place) -> Vector {
    let pointer = m.pointer(&place.address());
    m.load(Argument::Broadcast(pointer.at(0)))
}

fn store(m: &mut Machine, place: &Place, vector: &Vector) {
    let pointer = m.pointer(&place.address());
    m.store(pointer.at(0), vector, m.lanes());
}
