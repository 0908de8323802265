//! A plan, and the counts and layouts that follow from it.

use crate::backend::Dot;
use crate::int::{Int, ceil_div, round_up};
use crate::plan::ahead::Lookahead;
use crate::plan::band::{Band, pitch};
use crate::plan::filter::{AXES, Filter, ROW};
use crate::plan::gradient::GradientTile;
use crate::plan::leak;
use crate::plan::panels::Panels;
use crate::plan::sweep::{PARTITION_TERMS, Sweep, WANTED_TASKS};
use crate::plan::tiling::{AxisTiling, amplification, transforms};
use crate::plan::transform::Transform;
use crate::plan::walk::Walk;
use crate::problem::WinogradSchedule;

#[derive(Clone, Debug)]
pub struct Winograd {
    pub filter: Filter,
    pub axes: [AxisTiling; AXES],
    /// Whether this is a weight gradient.
    pub gradient: bool,
    pub schedule: WinogradSchedule,
    /// The cells of a batch.
    pub batch_cells: i64,
    pub strip: StripSize,
    /// The rows of a product's register tile.
    pub rows: i64,
    pub unroll: i64,
    /// Those of one point, whose inputs are the depth.
    pub panels: Panels,
    /// The depth that is multiplied, or left out for its zero weights, as a whole: all, or a piece's.
    pub segment: i64,
    pub chunk_depth: i64,
    pub lookaheads: Vec<Lookahead>,
    pub cycles: Cycles,
}

/// What is transformed together.
#[derive(Clone, Copy, Debug)]
pub struct StripSize {
    /// Along the row.
    pub cells: i64,
    /// In words.
    pub channels: i64,
}

/// Estimates for a whole call.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cycles {
    pub inputs: f64,
    pub products: f64,
    pub outputs: f64,
    /// Of the inverse transform of a weight gradient.
    pub weights: f64,
    /// Of the check of a weight gradient's borders.
    pub audit: f64,
    /// Of the pass over a whole tensor that comes before it.
    pub spread: f64,
}

/// Steps in elements of values by point, tile and channel.
#[derive(Clone, Copy, Debug)]
pub struct Spectrum {
    pub point: i64,
    pub tile: i64,
    pub elements: i64,
}

impl Cycles {
    pub fn total(&self) -> f64 {
        self.inputs + self.products + self.outputs + self.weights + self.audit + self.spread
    }
}

impl Winograd {
    /// The ratio of energies up to which its results are trusted; see [`leak`].
    pub fn trusted_ratio(&self) -> f32 {
        leak::trusted_ratio(amplification(&self.axes, self.gradient))
    }

    /// How the values at a point are multiplied. Each is a word.
    pub fn dot(&self) -> Dot {
        self.panels.channels.dot
    }

    /// Whether it is on integers, and so needs no check for outliers.
    pub fn is_exact(&self) -> bool {
        self.dot().is_integer()
    }

    pub fn transforms(&self) -> [Transform; 2] {
        transforms(&self.axes)
    }

    /// The words that hold the input channels of a group.
    pub fn input_words(&self) -> i64 {
        self.filter.inputs / self.dot().channels()
    }

    pub(super) fn product(&self, figure: impl Fn(&AxisTiling) -> i64) -> i64 {
        self.axes.iter().map(figure).product()
    }

    pub(super) fn busy_share(&self) -> f64 {
        self.axes.iter().zip(&self.filter.walks).map(|(axis, walk)| axis.busy_share(walk)).product()
    }

    /// Whether products leave out the pieces whose weights are zero at a point.
    pub fn skips(&self) -> bool {
        self.segment == self.input_words() && self.busy_share() < 1.0
    }

    pub fn points(&self) -> i64 {
        self.product(|axis| axis.transform.points())
    }

    /// The pieces of the filter.
    pub fn pieces(&self) -> i64 {
        self.product(|axis| axis.pieces)
    }

    pub fn depth(&self) -> i64 {
        self.pieces() * self.input_words()
    }

    /// The cells of a call along each axis.
    pub fn cell_grid(&self) -> [Int; AXES] {
        std::array::from_fn(|axis| self.filter.walks[axis].blocks(self.axes[axis].cell_outputs()))
    }

    /// The cells of a sheet in a call.
    pub(super) fn cell_count(&self) -> Int {
        self.cell_grid().into_iter().product()
    }

    /// The batches of a sheet in a call.
    pub fn batch_count(&self) -> Int {
        self.cell_count().ceil_div(self.batch_cells)
    }

    /// The cells of a sheet, at the planned sizes.
    pub fn cells(&self) -> i64 {
        self.product(|axis| axis.cells)
    }

    pub fn cell_tiles(&self) -> i64 {
        self.product(|axis| axis.tiles)
    }

    /// The tiles of a whole batch.
    pub fn batch_tiles(&self) -> i64 {
        self.batch_cells * self.cell_tiles()
    }

    /// The batches of a sheet, at the planned sizes.
    pub fn batches(&self) -> i64 {
        ceil_div(self.cells(), self.batch_cells)
    }

    pub fn sheets(&self) -> i64 {
        self.filter.groups * self.filter.walks.iter().map(|walk| walk.phases()).product::<i64>()
    }

    /// The outputs along each axis of a strip of this many cells.
    pub fn strip_outputs(&self, cells: i64) -> [i64; AXES] {
        std::array::from_fn(|axis| {
            self.axes[axis].cell_outputs() * if axis == ROW { cells } else { 1 }
        })
    }

    pub fn input_band(&self, cells: i64) -> Band {
        let taps = self.axes.map(|axis| axis.pieces * axis.transform.taps);
        Band::new(&self.filter.walks, self.strip_outputs(cells), taps, self.strip.channels)
            .holding(self.strip.channels * self.dot().channels(), self.dot().input())
    }

    pub fn output_band(&self) -> Band {
        let outputs = self.strip_outputs(self.strip.cells);
        Band::new(&outputs.map(Walk::pointwise), outputs, [1; AXES], self.strip.channels)
    }

    /// Whether there is a transform down the columns.
    pub fn has_columns(&self) -> bool {
        self.axes[ROW - 1].transform != Transform::NONE
    }

    /// The room for one vector of channels of a strip, after the transform down its columns.
    pub fn column_words(&self) -> i64 {
        let bands = [self.input_band(self.strip.cells), self.output_band()];
        let [inputs, outputs] = bands.map(|band| band.spans[ROW].positions());
        let column = self.axes[ROW - 1].transform.points() * self.panels.channels.width;
        if self.has_columns() { inputs.max(outputs) * column } else { 0 }
    }

    /// The layout of a batch with this many channels. Points lie an odd number of cache lines apart.
    pub fn spectrum(&self, channels: i64, lanes: i64) -> Spectrum {
        let tile = pitch(round_up(channels, lanes));
        let point = odd_lines(self.batch_tiles() * tile);
        Spectrum { point, tile, elements: point * self.points() }
    }

    /// Elements between the points of one block of weights, which lie `[sheet][block][point][panel]`.
    pub fn weight_point_step(&self) -> i64 {
        odd_lines(self.panels.steps().block)
    }

    pub fn sheet_weights(&self) -> i64 {
        self.panels.blocks() * self.points() * self.weight_point_step()
    }

    /// How a gradient's batches are added up. A staged one has a single copy of the sums.
    pub fn sweep(&self) -> Sweep {
        let most = self.cells() * self.cell_tiles() / (PARTITION_TERMS / 4);
        let fused = self.schedule == WinogradSchedule::Fused;
        Sweep::new(
            self.batches(),
            self.batch_count(),
            if fused { ceil_div(WANTED_TASKS / 2, self.sheets()).min(most) } else { 1 },
        )
    }

    pub fn gradient_tile(&self) -> GradientTile {
        let (rows, vectors, unroll) = (self.rows, self.panels.vectors, self.unroll);
        GradientTile {
            dot: Dot::Float,
            rows,
            vectors,
            spanned_axes: 0,
            held_pixels: 1,
            unroll,
            is_in_matrices: false,
        }
    }
}

fn odd_lines(elements: i64) -> i64 {
    (ceil_div(elements, 16) | 1) * 16
}
