//! The tiles of a weight gradient: rows of weights by vectors, summed over pixels.

use std::ops::Range;

use crate::emit::machine::{Level, Machine, Memory, Vector};
use crate::emit::prefetch::{Prefetcher, Share, divide};
use crate::emit::product::{Load, Product, accumulate, multiply, zeros};
use crate::int::{Int, ceil_div};
use crate::plan::arithmetic::Element;
use crate::plan::gradient::GradientTile;
use crate::plan::lanes::Lanes;
use crate::plan::panels::Panels;
use crate::plan::tile::even_pieces;

/// Sums of the form `sums[row][output] += Σ input[pixel][row] × gradient[pixel][output]` for one panel.
#[derive(Clone)]
pub struct Contraction<'a> {
    pub panels: &'a Panels,
    pub tile: &'a GradientTile,
    /// The output channels of a group, where vectors hold groups.
    pub group_outputs: i64,
    pub input: Int,
    pub gradient: Int,
    /// Of the input and the gradient. Only whole vectors may be narrow.
    pub formats: [Element; 2],
    pub sums: Int,
    pub rows: i64,
    pub row_steps: RowSteps,
    pub outputs: i64,
    /// The loops over pixels, which move the input and the gradient.
    pub pixels: Vec<Level<2>>,
    /// Pixels beside the innermost loop's, counted from its first, each with the rows of a line that it is valid for.
    pub edges: Vec<(i64, Range<i64>)>,
    /// 1 if the innermost loop is followed by a word of which only the first pixel counts, and else 0.
    /// The other input may be a NaN, which its zero gradient would pass on.
    pub half_words: Int,
    /// About how many pixels that is.
    pub usual_pixels: i64,
    /// Positive if the sums hold earlier terms. Otherwise they are overwritten.
    pub earlier: Int,
    pub ahead: Vec<Share>,
    /// Whether a tile asks for the next one's sums, because they do not stay in cache.
    pub prefetches_sums: bool,
}

/// Where each row's input lies.
#[derive(Clone)]
pub struct RowSteps {
    pub bytes: i64,
    /// If one tile holds several lines of taps: the rows of a line, and the bytes to the next line.
    pub wrap: Option<(i64, i64)>,
}

impl RowSteps {
    fn in_line(&self, row: i64) -> i64 {
        self.wrap.map_or(row, |(rows, _)| row % rows)
    }

    fn offset(&self, row: i64) -> i64 {
        self.wrap
            .map_or(row * self.bytes, |(rows, line)| row / rows * line + row % rows * self.bytes)
    }
}

impl Contraction<'_> {
    fn spreads(&self) -> bool {
        matches!(self.panels.channels.lanes, Lanes::Groups(2..))
            && self.panels.inputs * self.group_outputs > 1
    }

    pub fn run(&self, m: &mut Machine) {
        let (mut first, mut tiles) = (0, 0);
        for (rows, count) in even_pieces(self.rows, self.tile.rows) {
            let tile = |m: &mut Machine, index: Int| {
                self.tile(m, &(&index * rows + first), rows, &(index + tiles))
            };
            if self.spreads() {
                // Each row has a shuffle of its own.
                (0..count).for_each(|index| tile(m, index.into()));
            } else {
                m.for_range(0, count, tile);
            }
            (first, tiles) = (first + count * rows, tiles + count);
        }
    }

    fn tile(&self, m: &mut Machine, first: &Int, rows: i64, index: &Int) {
        let vectors = ceil_div(self.outputs, self.panels.channels.width);
        m.remark(format!("gradient tile of {rows} rows by {vectors} vectors"));
        let sums = zeros(m, rows * vectors);
        let (row_bytes, lanes) = (self.panels.steps().input * 4, m.lanes());
        let totals = &self.sums + first * row_bytes;
        let mut shares = divide(&self.ahead, index, ceil_div(self.rows, self.tile.rows));
        if self.prefetches_sums {
            shares.push(Share::new(&totals + rows * row_bytes, rows * row_bytes));
        }
        let ahead = Prefetcher::new(m, &shares, self.usual_pixels / self.tile.held_pixels);
        let mut outer = if self.edges.is_empty() && self.half_words.known() == Some(0) {
            Level::simplify(self.pixels.clone())
        } else {
            self.pixels.clone()
        };
        let row = outer.pop().unwrap_or(Level::new(1, [0; 2]));
        let unroll = self.tile.unroll;
        let turns = m.bind(row.count.floor_div(unroll));
        let loops = [
            (turns.clone(), unroll, Load::Broadcast as fn(Memory) -> Load),
            (&row.count - turns * unroll, 1, Load::Broadcast),
            (self.half_words.clone(), 1, Load::LowerHalf),
        ];
        let start = if self.spreads() {
            self.input.clone()
        } else {
            &self.input + first * self.row_steps.bytes
        };
        let pointers = [m.pointer(&start), m.pointer(&self.gradient)];
        m.nest(&outer, pointers.each_ref(), &mut |m| {
            let place =
                |pixel: i64| [0, 1].map(|i| pointers[i].at(row.steps[i].wrapping_mul(pixel)));
            for (pixel, valid) in &self.edges {
                self.step(m, &[place(*pixel)], (0, valid), &sums, Load::Broadcast);
            }
            for (count, pixels, broadcast) in &loops {
                let level = Level::new(count, row.steps.map(|step| step.wrapping_mul(*pixels)));
                m.nest(std::slice::from_ref(&level), pointers.each_ref(), &mut |m| {
                    let places: Vec<_> = (0..*pixels).map(place).collect();
                    let held: Vec<_> = places.chunks(self.tile.held_pixels as usize).collect();
                    ahead.during(m, held.len(), |m, index| {
                        self.step(m, held[index], (first.offset, &(0..rows)), &sums, *broadcast)
                    });
                    [0.into(), 0.into()]
                });
                if count.known() == Some(1) {
                    pointers
                        .iter()
                        .zip(level.steps)
                        .for_each(|(pointer, step)| m.advance(pointer, &step.into()));
                }
            }
            row.steps.map(|step| (&row.count + &self.half_words) * step)
        });
        drop((pointers, ahead));
        let place = |sum: i64| sum / vectors * row_bytes + sum % vectors * lanes * 4;
        accumulate(m, &sums, (&totals, place), &self.earlier);
    }

    /// The products at a few pixels, each given by its input and its gradient.
    fn step(
        &self,
        m: &mut Machine,
        pixels: &[[Memory; 2]],
        (first_row, valid): (i64, &Range<i64>),
        sums: &[Vector],
        broadcast: fn(Memory) -> Load,
    ) {
        let channels = &self.panels.channels;
        let vectors = ceil_div(self.outputs, channels.width);
        let ([input_format, format], mut products) = (self.formats, Vec::new());
        for &[input, gradient] in pixels {
            for sum in (0..sums.len())
                .filter(|&sum| valid.contains(&self.row_steps.in_line(sum as i64 / vectors)))
            {
                let (row, vector) = (sum as i64 / vectors, sum as i64 % vectors);
                let (at, outputs) = (
                    input.plus(self.row_steps.offset(row)),
                    channels.width.min(self.outputs - vector * channels.width),
                );
                let gradient = gradient.plus(vector * channels.width * format.bytes());
                let (streamed, held) = match channels.lanes {
                    Lanes::Outputs => (broadcast(at), Load::Lanes(gradient, outputs)),
                    Lanes::OutputPairs => unreachable!("only a filter that is applied pairs lanes"),
                    // Lanes past the last channel go to sums that nothing reads.
                    Lanes::Inputs => (Load::Lanes(at, m.lanes()), Load::Broadcast(gradient)),
                    Lanes::Groups(_) => {
                        let (at, member) =
                            if self.spreads() { (input, first_row + row) } else { (at, 0) };
                        let (at, sizes) = (
                            at.plus(vector * channels.input_width * input_format.bytes()),
                            (self.panels.inputs, self.group_outputs),
                        );
                        (
                            Load::for_groups(
                                m,
                                (at, input_format),
                                outputs / self.group_outputs,
                                sizes,
                                member,
                            ),
                            Load::elements(gradient, outputs, format),
                        )
                    }
                };
                products.push(Product { sum, streamed, held });
            }
        }
        multiply(m, self.tile.dot, sums, &products);
    }
}
