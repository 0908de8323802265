//! The tiles of a weight gradient: rows of weights by vectors, summed over pixels.

use crate::emit::machine::{Binary, Level, Machine, Memory, Vector};
use crate::emit::product::{Load, Product, multiply, zeros};
use crate::int::{Int, ceil_div};
use crate::plan::gradient::GradientTile;
use crate::plan::panels::Panels;
use crate::plan::tile::{Lanes, even_pieces};

/// Sums of the form `sums[row][output] += Σ input[pixel][row] × gradient[pixel][output]` for one panel.
pub struct Contraction<'a> {
    pub panels: &'a Panels,
    pub tile: &'a GradientTile,
    /// The output channels of a group, where vectors hold groups.
    pub group_outputs: i64,
    pub input: Int,
    pub gradient: Int,
    pub sums: Int,
    pub rows: i64,
    /// Bytes from one row's input to the next row's.
    pub row_step: i64,
    pub outputs: i64,
    /// The loops over pixels, which move the input and the gradient.
    pub pixels: Vec<Level<2>>,
}

impl Contraction<'_> {
    fn spreads(&self) -> bool {
        matches!(self.panels.channels.lanes, Lanes::Groups(2..))
            && self.panels.inputs * self.group_outputs > 1
    }

    pub fn run(&self, m: &mut Machine) {
        let mut first = 0;
        for (rows, count) in even_pieces(self.rows, self.tile.rows) {
            if self.spreads() {
                // Each row has a shuffle of its own.
                (0..count).for_each(|index| self.tile(m, &(first + index * rows).into(), rows));
            } else {
                m.for_range(0, count, |m, index| self.tile(m, &(index * rows + first), rows));
            }
            first += count * rows;
        }
    }

    fn tile(&self, m: &mut Machine, first: &Int, rows: i64) {
        let vectors = ceil_div(self.outputs, self.panels.channels.width);
        m.remark(format!("gradient tile of {rows} rows by {vectors} vectors"));
        let sums = zeros(m, rows * vectors);
        let mut outer = Level::simplify(self.pixels.clone());
        let row = outer.pop().unwrap_or(Level::new(1, [0; 2]));
        let unroll = self.tile.unroll;
        let turns = m.bind(row.count.floor_div(unroll));
        let loops = [(turns.clone(), unroll), (&row.count - turns * unroll, 1)];
        let start =
            if self.spreads() { self.input.clone() } else { &self.input + first * self.row_step };
        let pointers = [m.pointer(&start), m.pointer(&self.gradient)];
        m.nest(&outer, pointers.each_ref(), &mut |m| {
            for (count, pixels) in &loops {
                let level = Level::new(count, row.steps.map(|step| step.wrapping_mul(*pixels)));
                m.nest(&[level.clone()], pointers.each_ref(), &mut |m| {
                    let places: Vec<_> = (0..*pixels)
                        .map(|pixel| {
                            [0, 1].map(|i| pointers[i].at(row.steps[i].wrapping_mul(pixel)))
                        })
                        .collect();
                    places
                        .chunks(self.tile.held_pixels as usize)
                        .for_each(|held| self.step(m, held, first.offset, &sums));
                    [0.into(), 0.into()]
                });
                if count.known() == Some(1) {
                    pointers
                        .iter()
                        .zip(level.steps)
                        .for_each(|(pointer, step)| m.advance(pointer, &step.into()));
                }
            }
            row.steps.map(|step| &row.count * step)
        });
        let (row_bytes, lanes) = (self.panels.steps().input * 4, m.lanes());
        let totals = m.pointer(&(&self.sums + first * row_bytes));
        for (index, sum) in (0..).zip(&sums) {
            let at = totals.at(index / vectors * row_bytes + index % vectors * lanes * 4);
            m.update(Binary::Add, sum, at);
            m.store(at, sum, lanes);
        }
    }

    /// The products at a few pixels, each given by its input and its gradient.
    fn step(&self, m: &mut Machine, pixels: &[[Memory; 2]], first_row: i64, sums: &[Vector]) {
        let channels = &self.panels.channels;
        let vectors = ceil_div(self.outputs, channels.width);
        let mut products = Vec::new();
        for &[input, gradient] in pixels {
            for sum in 0..sums.len() {
                let (row, vector) = (sum as i64 / vectors, sum as i64 % vectors);
                let (at, outputs) = (
                    input.plus(row * self.row_step),
                    channels.width.min(self.outputs - vector * channels.width),
                );
                let gradient = gradient.plus(vector * channels.width * 4);
                let (streamed, held) = match channels.lanes {
                    Lanes::Outputs => (Load::Broadcast(at), Load::Lanes(gradient, outputs)),
                    // Lanes past the last channel go to sums that nothing reads.
                    Lanes::Inputs => (Load::Lanes(at, m.lanes()), Load::Broadcast(gradient)),
                    Lanes::Groups(_) => {
                        let (at, member) =
                            if self.spreads() { (input, first_row + row) } else { (at, 0) };
                        let (at, sizes) = (
                            at.plus(vector * channels.input_width * 4),
                            (self.panels.inputs, self.group_outputs),
                        );
                        (
                            Load::for_groups(m, at, outputs / self.group_outputs, sizes, member),
                            Load::Lanes(gradient, outputs),
                        )
                    }
                };
                products.push(Product { sum, streamed, held });
            }
        }
        multiply(m, sums, &products);
    }
}
