//! Depthwise filters between `nchw` tensors, a plane at a time. A plane is one channel of an image.
//!
//! The lanes of a vector are neighbouring pixels of a row, so nothing is transposed or copied. With
//! a stride, the lanes between two outputs are computed too, and dropped.

use std::ops::Range;

use super::band::Span;
use super::cuts::{MOST_TASKS, TASK_NANOSECONDS, cheapest, fill_box, whole_pieces};
use super::direct::Direct;
use super::filter::{Filter, FilterSide, ROW};
use super::grid::{TileSize, grid_cycles, sizes};
use super::target::{LINE_BYTES, StepCounts, Target};
use super::walk::Walk;
use crate::backend::Dot;
use crate::int::ceil_div;
use crate::problem::{Blocking, TileSource};

/// The axis above the row.
pub const COLUMN: usize = ROW - 1;

/// Past these the direct method takes over.
const MOST_TAPS: i64 = 128;
const MOST_STRIDE: i64 = 2;
const MOST_DISTANCE: i64 = 1 << 12;
const MOST_BORDER_TILES: i64 = 4;
const MOST_CODE_BYTES: i64 = 96 << 10;

/// The registers that hold neither sums nor weights: an input, and what moves or multiplies it.
const SPARE_VECTORS: i64 = 3;
/// A nearer prefetch comes too late.
const LEAST_LEAD_BYTES: i64 = 2048;
const REQUEST_CYCLES: f64 = 1.5;

#[derive(Clone, Debug)]
pub struct Planes {
    pub filter: Filter,
    /// The rows of a tile, and the vectors in each.
    pub rows: i64,
    pub vectors: i64,
    /// The outputs of a vector.
    pub width: i64,
    /// Down a plane, and along its rows.
    pub covers: [Cover; 2],
    /// The output channels of a task, and its tiles in each cover.
    pub block: [i64; 3],
    /// How far ahead a tile asks for inputs, and for outputs, if it does. In bytes.
    pub leads: [Option<i64>; 2],
    pub cycles: f64,
}

/// The tiles along one axis.
#[derive(Clone, Debug)]
pub struct Cover {
    /// The outputs of each but the last.
    pub size: i64,
    pub tiles: i64,
    /// Those that run the same code. A tile that meets a border is alone.
    pub stretches: Vec<Range<i64>>,
}

impl Cover {
    fn new(walk: &Walk, size: i64) -> Option<Cover> {
        let (tiles, interior) =
            (ceil_div(walk.outputs, size), walk.interior(&walk.phase(&0.into())));
        let first = ceil_div(interior.start, size);
        let inner = first..(interior.end / size).max(first);
        if tiles - (inner.end - inner.start) > MOST_BORDER_TILES {
            return None;
        }
        let alone = |tiles: Range<i64>| tiles.map(|tile| tile..tile + 1);
        let stretches = alone(0..inner.start).chain([inner.clone()]).chain(alone(inner.end..tiles));
        Some(Cover { size, tiles, stretches: stretches.filter(|it| !it.is_empty()).collect() })
    }
}

impl Planes {
    /// `None` for any other filter, and if the blocking asks for a band.
    pub fn new(
        filter: &Filter,
        target: &Target,
        blocking: &Blocking,
        epilogue_bytes: i64,
    ) -> Option<Planes> {
        if blocking.source == Some(TileSource::Band) || !suits(filter) {
            return None;
        }
        let [.., column, row] = &filter.walks;
        let width = target.lanes() / row.input_step();
        let work = TileSize { rows: column.outputs, vectors: ceil_div(row.outputs, width) };
        let registers = target.registers(Dot::Float);
        let room = registers.count - column.taps - SPARE_VECTORS;
        let plan = |TileSize { rows, vectors }| {
            let covers = [Cover::new(column, rows)?, Cover::new(row, vectors * width)?];
            let tile = |rows, vectors| tile_cycles(filter, target, TileSize { rows, vectors });
            let plane = grid_cycles(
                whole_pieces(work.rows, rows),
                whole_pieces(work.vectors, vectors),
                tile,
            );
            let cycles = plane * (filter.walks[0].outputs * filter.output.channels) as f64;
            let (filter, block) = (filter.clone(), [1; 3]);
            Some(Planes { filter, rows, vectors, width, covers, block, leads: [None; 2], cycles })
        };
        let options: Vec<_> = (sizes(registers, blocking, work).into_iter())
            .filter(|size| size.rows * size.vectors <= room)
            .filter_map(plan)
            .filter(|plan| plan.code_bytes(epilogue_bytes) <= MOST_CODE_BYTES)
            .collect();
        let mut plan = (!options.is_empty()).then(|| cheapest(options, |plan| plan.cycles))?;
        plan.size_tasks(target);
        plan.leads = [false, true].map(|is_output| plan.lead(target, is_output));
        Some(plan)
    }

    /// The tasks of one image, along the sides of [`Planes::block`].
    pub fn blocks(&self) -> [i64; 3] {
        let [column, row] = &self.covers;
        let extents = [self.filter.output.channels, column.tiles, row.tiles];
        std::array::from_fn(|side| ceil_div(extents[side], self.block[side]))
    }

    fn size_tasks(&mut self, target: &Target) {
        let Filter { walks, output, .. } = &self.filter;
        let extents =
            [walks[0].outputs, output.channels, self.covers[0].tiles, self.covers[1].tiles];
        let tasks =
            (target.core.nanoseconds(self.cycles) / TASK_NANOSECONDS).clamp(1.0, MOST_TASKS);
        let tiles = (extents.iter().product::<i64>() as f64 / tasks).ceil() as i64;
        let [_, block @ ..] = fill_box(extents, tiles, 1);
        self.block = block;
    }

    /// That reaches the next row of tiles, if the tensor does not stay in the second-level cache.
    fn lead(&self, target: &Target, is_output: bool) -> Option<i64> {
        let (filter, column) = (&self.filter, &self.filter.walks[COLUMN]);
        let (side, rows) = match is_output {
            true => (&filter.output, self.rows),
            false => {
                (&filter.input, self.rows.saturating_mul(column.input_step()).min(column.inputs))
            }
        };
        let (bytes, room) = (side.format.bytes(), target.core.l2_bytes / 2);
        let below = if column.outputs > 1 { rows * side.strides.axes[COLUMN] * bytes } else { 0 };
        (filter.tensor_bytes(is_output) > room as f64)
            .then(|| below.clamp(LEAST_LEAD_BYTES, room.max(LEAST_LEAD_BYTES)))
    }

    /// Whether it should take less time than the direct method, which transposes both tensors.
    pub fn beats(&self, direct: &Direct, target: &Target) -> bool {
        let filter = &self.filter;
        let elements = filter.volume(|walk| walk.inputs) * filter.input.channels as f64
            + filter.volume(|walk| walk.outputs) * filter.output.channels as f64;
        self.cycles
            < direct.cycles + target.core.copies.transpose * elements / target.lanes() as f64
    }

    /// An upper estimate.
    fn code_bytes(&self, epilogue_bytes: i64) -> i64 {
        let [.., column, row] = &self.filter.walks;
        let loads = Span::new(column, self.rows, column.taps).positions() * self.vectors;
        let sums = self.rows * self.vectors;
        let step = loads * 60 + (sums * 10 + 12) * column.taps;
        let tiles: usize = self.covers.iter().map(|cover| cover.stretches.len()).product();
        tiles as i64 * (row.taps * step + sums * (40 + epilogue_bytes) + 400)
    }
}

fn suits(filter: &Filter) -> bool {
    let [_, depth, column, row] = &filter.walks;
    let is_planar = |side: &FilterSide| {
        side.strides.channel > 1 && !side.strides.is_stretched(0) && !side.format.is_integer()
    };
    let is_plain = |walk: &Walk| {
        let distances = [walk.stride, walk.dilation, walk.pad.abs()];
        walk.output_step() == 1
            && walk.open.is_none()
            && distances.iter().all(|&distance| distance <= MOST_DISTANCE)
    };
    filter.inputs == 1
        && filter.groups > 1
        && is_planar(&filter.input)
        && is_planar(&filter.output)
        // A lane over padding is multiplied by its zero.
        && !filter.crops
        && *depth == Walk::pointwise(1)
        && is_plain(column)
        && is_plain(row)
        && filter.taps() <= MOST_TAPS
        && row.input_step() <= MOST_STRIDE
}

/// A step takes one column of the filter. Most of its inputs cross a cache line, and count twice.
fn tile_cycles(filter: &Filter, target: &Target, TileSize { rows, vectors }: TileSize) -> f64 {
    let ([.., column, row], sums) = (&filter.walks, rows * vectors);
    let inputs = 2 * Span::new(column, rows, column.taps).positions() * vectors + column.taps;
    let products = sums * column.taps;
    let step = StepCounts { sums, products, weights: 0, inputs, miss_cycles: 0.0, shuffles: 0 };
    // A tile asks for each line of a large input, however little of it it takes.
    let bytes = filter.input.format.bytes();
    let is_large = filter.tensor_bytes(false) > target.core.l2_bytes as f64;
    let lines = Span::new(column, rows, column.taps).positions()
        * ceil_div(vectors * target.lanes() * bytes, LINE_BYTES);
    let requests = if is_large { REQUEST_CYCLES * lines as f64 } else { 0.0 };
    row.taps as f64 * target.step_cycles(step) + target.tile_cycles(sums, false) + requests
}
