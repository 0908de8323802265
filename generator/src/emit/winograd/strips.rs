//! The loop that takes a batch's cells a strip at a time.

use std::ops::Range;

use super::room::Spectra;
use super::sheet::{Cells, Sheet};
use super::verdicts::{Verdict, Verdicts};
use crate::emit::machine::Machine;
use crate::emit::place::View;
use crate::int::Int;
use crate::plan::filter::{AXES, ROW};

/// Neighbouring cells of one row.
pub struct Strip {
    /// The first output along each axis.
    pub outputs: [Int; AXES],
    pub cells: Int,
    /// The cells of the batch before it.
    pub index: Int,
}

/// The channels of a strip that are transformed together. A word of integer inputs counts as one.
pub struct Slice {
    pub cells: Int,
    /// From its first tile and channel.
    pub spectra: Spectra,
    pub channel: Int,
    pub channels: i64,
}

/// The pixels of a slice, by their positions in its band.
pub struct Pixels {
    pub view: View,
    /// The positions of the row that can be read. The others are padding.
    pub columns: Range<Int>,
    /// The positions of the row that its cells span.
    pub length: Int,
}

impl Sheet<'_> {
    /// Covers `cells`, or only those with one verdict, with strips of at most `most`.
    pub fn for_strips(
        &self,
        m: &mut Machine,
        cells: &Cells,
        only: Option<(&Verdicts, Verdict)>,
        most: i64,
        body: impl FnOnce(&mut Machine, &Strip),
    ) {
        let (grid, range, width) = (&self.grid, &cells.range, &self.grid[ROW]);
        m.for_range(range.start.floor_div(width), range.end.ceil_div(width), |m, row| {
            let [batch, depth, height] = m.unravel(&row, [&grid[0], &grid[1], &grid[2]]);
            let before = m.bind(&row * width);
            let start = m.bind((&range.start - &before).max(0));
            let end = m.bind((&range.end - &before).min(width));
            let before = before - &cells.first;
            m.for_stretches(&(start..end.clone()), |m, column| {
                let mut stop = m.bind((&column + most).min(&end));
                if let Some((verdicts, wanted)) = only {
                    stop = m.first_where(&(column.clone()..stop), |_, column| {
                        verdicts.is(&(&before + column), wanted.opposite())
                    });
                }
                let at = [batch, depth, height, column.clone()];
                let strip = Strip {
                    outputs: std::array::from_fn(|axis| {
                        &at[axis] * self.plan.axes[axis].cell_outputs()
                    }),
                    cells: m.bind(&stop - &column),
                    index: m.bind(&before + &column),
                };
                m.when_positive(&strip.cells, |m| body(m, &strip));
                stop.max(column + 1)
            });
        });
    }

    /// Covers so many channels of a strip with slices.
    pub fn for_slices(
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
            body(m, &Slice { cells: strip.cells.clone(), spectra, channel, channels });
        });
    }

    /// The outputs that a strip's cells span, whether or not the tensor has them.
    pub fn whole_outputs(&self, strip: &Strip) -> [Int; AXES] {
        let cell = self.plan.strip_outputs(1);
        std::array::from_fn(
            |axis| if axis == ROW { &strip.cells * cell[axis] } else { cell[axis].into() },
        )
    }

    /// Those of them that the tensor has.
    pub fn present_outputs(&self, m: &mut Machine, strip: &Strip) -> [Int; AXES] {
        let whole = self.whole_outputs(strip);
        std::array::from_fn(|axis| {
            let (outputs, tiling) = (&self.phases[axis].outputs, self.plan.axes[axis]);
            match outputs.known() == Some(tiling.cells * tiling.cell_outputs()) {
                true => whole[axis].clone(),
                false => m.bind((outputs - &strip.outputs[axis]).min(&whole[axis]).max(0)),
            }
        })
    }
}
