//! The tiles of a weight gradient: rows of weights by vectors, summed over pixels.

use std::ops::Range;

use crate::backend::{BlockProduct, Format, LaneProduct, Load, Memory, SumGrid, Sums};
use crate::emit::machine::{Level, Machine};
use crate::emit::prefetch::{Prefetcher, Share, divide};
use crate::emit::product::{GroupLanes, accumulate};
use crate::int::{Int, ceil_div};
use crate::plan::cuts::{Pieces, even_pieces};
use crate::plan::gradient::GradientTile;
use crate::plan::lanes::Lanes;
use crate::plan::panels::Panels;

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
    pub formats: [Format; 2],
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

/// A few pixels of a tile's reduction.
#[derive(Clone)]
struct PixelStep<'a> {
    /// The input and the gradient of the first, and the bytes to those of the next.
    start: [Memory; 2],
    strides: [i64; 2],
    pixels: i64,
    /// Of the tile.
    first_row: &'a Int,
    /// The rows of each line that they count for.
    valid_rows: Range<i64>,
    /// Whether only the first pixel of each word counts.
    is_half: bool,
}

impl PixelStep<'_> {
    fn at(&self, pixel: i64) -> [Memory; 2] {
        [0, 1].map(|i| self.start[i].plus(self.strides[i].wrapping_mul(pixel)))
    }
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
        for Pieces { size: rows, count } in even_pieces(self.rows, self.tile.rows) {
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
        let matrix_depth = self.tile.is_in_matrices.then_some(self.tile.unroll);
        let sums = m.start_sums(SumGrid { dot: self.tile.dot, rows, vectors, matrix_depth }, None);
        let row_bytes = self.panels.steps().input * 4;
        let at_once =
            if self.is_dense() { m.block_depth(sums.grid) } else { self.tile.held_pixels };
        let totals = &self.sums + first * row_bytes;
        let mut shares = divide(&self.ahead, index, ceil_div(self.rows, self.tile.rows));
        if self.prefetches_sums {
            shares.push(Share::new(&totals + rows * row_bytes, rows * row_bytes));
        }
        let ahead = Prefetcher::new(m, &shares, self.usual_pixels / at_once);
        let mut outer = if self.edges.is_empty() && self.half_words.known() == Some(0) {
            Level::simplify(self.pixels.clone())
        } else {
            self.pixels.clone()
        };
        let row = outer.pop().unwrap_or(Level::new(1, [0; 2]));
        let unroll = self.tile.unroll;
        let turns = m.bind(row.count.floor_div(unroll));
        let loops = [
            (turns.clone(), unroll, false),
            (&row.count - turns * unroll, 1, false),
            (self.half_words.clone(), 1, true),
        ];
        let start = if self.spreads() {
            self.input.clone()
        } else {
            &self.input + first * self.row_steps.bytes
        };
        let pointers = [m.pointer(&start), m.pointer(&self.gradient)];
        m.nest(&outer, pointers.each_ref(), &mut |m| {
            let whole = PixelStep {
                start: pointers.each_ref().map(|pointer| pointer.at(0)),
                strides: row.steps,
                pixels: 1,
                first_row: first,
                valid_rows: 0..rows,
                is_half: false,
            };
            for (pixel, valid) in &self.edges {
                let edge = PixelStep {
                    start: whole.at(*pixel),
                    valid_rows: valid.clone(),
                    first_row: &0.into(),
                    ..whole
                };
                self.multiply(m, &edge, &sums);
            }
            for &(ref count, pixels, is_half) in &loops {
                let level = Level::new(count, row.steps.map(|step| step.wrapping_mul(pixels)));
                m.nest(std::slice::from_ref(&level), pointers.each_ref(), &mut |m| {
                    ahead.during(m, ceil_div(pixels, at_once) as usize, |m, index| {
                        let done = index as i64 * at_once;
                        let (start, pixels) = (whole.at(done), at_once.min(pixels - done));
                        self.multiply(
                            m,
                            &PixelStep { start, pixels, is_half, ..whole.clone() },
                            &sums,
                        )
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
        accumulate(m, sums, &totals, row_bytes, &self.earlier);
    }

    /// Whether each row takes one input for all its lanes, at even distances.
    fn is_dense(&self) -> bool {
        self.panels.channels.lanes == Lanes::Outputs
            && self.row_steps.wrap.is_none()
            && self.tile.held_pixels == 1
    }

    fn multiply(&self, m: &mut Machine, step: &PixelStep, sums: &Sums) {
        if !self.is_dense() {
            return m.multiply_lanes(sums, &self.lane_products(m, step, sums.grid));
        }
        let ([inputs, weights], [input_stride, weight_stride]) = (step.start, step.strides);
        let block = BlockProduct {
            rows: step.valid_rows.clone(),
            outputs: self.outputs,
            depth: step.pixels,
            inputs,
            row_stride: self.row_steps.bytes,
            input_stride,
            weights,
            weight_stride,
            ends_in_half: step.is_half,
        };
        m.multiply_block(sums, &block);
    }

    fn lane_products(&self, m: &Machine, step: &PixelStep, grid: SumGrid) -> Vec<LaneProduct> {
        let (channels, [input_format, format]) = (&self.panels.channels, self.formats);
        let product = |pixel: i64, row: i64, vector: i64| {
            let [input, gradient] = step.at(pixel);
            let own = input.plus(self.row_steps.offset(row));
            let outputs = channels.width.min(self.outputs - vector * channels.width);
            let gradient = gradient.plus(vector * channels.width * format.bytes());
            let (streamed, held) = match channels.lanes {
                Lanes::Outputs => {
                    (Load::broadcast(own, step.is_half), Load::Lanes(gradient, outputs))
                }
                Lanes::OutputPairs => unreachable!("only a filter that is applied pairs lanes"),
                // Lanes past the last channel go to sums that nothing reads.
                Lanes::Inputs => (Load::Lanes(own, m.lanes()), Load::Broadcast(gradient)),
                Lanes::Groups(_) => {
                    let (at, member) = match self.spreads() {
                        true => (input, step.first_row.expect_known() + row),
                        false => (own, 0),
                    };
                    let at = at.plus(vector * channels.input_width * input_format.bytes());
                    let groups = GroupLanes {
                        groups: outputs / self.group_outputs,
                        inputs: self.panels.inputs,
                        outputs: self.group_outputs,
                    };
                    (
                        groups.load(m, at, input_format, member),
                        Load::elements(gradient, outputs, format),
                    )
                }
            };
            LaneProduct { row, vector, streamed, held }
        };
        let mut products = Vec::new();
        for pixel in 0..step.pixels {
            for row in
                (0..grid.rows).filter(|&row| step.valid_rows.contains(&self.row_steps.in_line(row)))
            {
                products.extend((0..grid.vectors).map(|vector| product(pixel, row, vector)));
            }
        }
        products
    }
}
