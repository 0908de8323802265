//! The Winograd tiles that can cover a filter, and which of them keep the contract's bound.

use super::cuts::even_block;
use super::exact::is_exact;
use super::filter::{AXES, Filter, ROW};
use super::transform::Transform;
use super::walk::Walk;
use crate::int::{Int, ceil_div};

/// The largest error that was seen is about 2e-6 times the amplification, so this keeps half of the bound free.
const MAX_AMPLIFICATION: f64 = 25.0;
const MAX_CELL_TILES: i64 = 64;
const MAX_PHASES: f64 = 64.0;
const MAX_PIECES: i64 = 128;

#[derive(Clone, Copy, Debug)]
pub struct AxisTiling {
    pub transform: Transform,
    pub pieces: i64,
    /// The taps from one of a piece to its next. A tile moves one input at a time only through those
    /// that are a stride apart, so this many pieces interleave.
    pub spacing: i64,
    /// The tiles that interleave in a cell.
    pub tiles: i64,
    /// At the planned sizes.
    pub cells: i64,
}

impl AxisTiling {
    fn new(walk: &Walk, transform: Transform) -> AxisTiling {
        let tiles = if transform == Transform::NONE { 1 } else { walk.tap_step() };
        let cells = ceil_div(walk.phase_outputs(), transform.outputs * tiles);
        let spacing = if transform == Transform::NONE { 1 } else { walk.input_step() };
        let pieces = spacing * ceil_div(walk.phase_taps(), spacing * transform.taps);
        AxisTiling { transform, pieces, spacing, tiles, cells }
    }

    /// The first tap of a piece.
    pub fn first_tap(&self, piece: &Int) -> Int {
        piece + piece.floor_div(self.spacing) * (self.spacing * (self.transform.taps - 1))
    }

    pub fn cell_outputs(&self) -> i64 {
        self.transform.outputs * self.tiles
    }

    /// Positive if a piece has its last tap, in a phase of this many. The last point is that tap's alone.
    pub fn is_whole(&self, piece: &Int, taps: &Int) -> Int {
        taps - self.first_tap(piece) - self.spacing * (self.transform.taps - 1)
    }

    /// The share of all pieces and points whose weights are not zero for want of a tap.
    pub fn busy_share(&self, walk: &Walk) -> f64 {
        let whole = |phase: i64| {
            let taps = walk.phase(&phase.into()).taps;
            (0..self.pieces)
                .filter(|&piece| self.is_whole(&piece.into(), &taps).expect_known() > 0)
                .count()
        };
        let whole = (0..walk.phases()).map(whole).sum::<usize>() as f64
            / (walk.phases() * self.pieces) as f64;
        1.0 - (1.0 - whole) / self.transform.points() as f64
    }

    /// The transforms worth comparing: for each number of points, the most outputs with the taps cut evenly.
    fn options(walk: &Walk, outputs: Option<i64>, is_exact: bool) -> Vec<AxisTiling> {
        let (taps, points) = (overlapping_taps(walk), Transform::most_points(is_exact));
        let mut options = Vec::new();
        if walk.tap_step() <= MAX_CELL_TILES {
            for piece in (2..points.min(taps + 1)).filter(|&piece| piece == even_block(taps, piece))
            {
                let sizes = (2..=points + 1 - piece)
                    .filter(|size| outputs.is_none_or(|wanted| *size <= wanted));
                options.extend(sizes.map(|outputs| {
                    AxisTiling::new(walk, Transform { outputs, taps: piece, is_exact })
                }));
            }
        }
        options.push(AxisTiling::new(walk, Transform::NONE));
        options
    }
}

/// The most taps that can meet one input, from outputs of one phase. A transform saves only among these.
fn overlapping_taps(walk: &Walk) -> i64 {
    ceil_div(walk.phase_taps(), walk.input_step())
}

/// Integers are transformed and multiplied in pairs of input channels.
fn has_odd_integers(filter: &Filter) -> bool {
    filter.input.format.is_integer() && filter.inputs % 2 != 0
}

/// What the algorithm needs and the filter lacks, if it has no tilings.
pub fn unmet_need(filter: &Filter) -> Option<String> {
    if !tilings(filter, None).is_empty() {
        return None;
    }
    let overlapping = || filter.walks[ROW - 1..].iter().filter(|walk| overlapping_taps(walk) > 1);
    Some(if filter.pool.is_some() {
        "weights, and a pool has none".to_owned()
    } else if has_odd_integers(filter) {
        "an even number of `in_channels` in each group, since `dtype` has integers".to_owned()
    } else if overlapping().next().is_none() {
        "a `kernel_size` above the `stride` along one of the last two axes".to_owned()
    } else if filter.volume(|walk| walk.phases()) > MAX_PHASES {
        format!("a `stride` whose product over the axes is at most {MAX_PHASES} in this pass")
    } else if overlapping().all(|walk| walk.tap_step() > MAX_CELL_TILES) {
        format!("a `dilation` of at most {MAX_CELL_TILES}")
    } else {
        format!("a smaller `kernel_size`: this filter falls into more than {MAX_PIECES} pieces")
    })
}

/// Every way to transform the last two axes, with at most `most_outputs` along each.
pub fn tilings(filter: &Filter, most_outputs: Option<i64>) -> Vec<[AxisTiling; AXES]> {
    if filter.pool.is_some()
        || has_odd_integers(filter)
        || filter.volume(|walk| walk.phases()) > MAX_PHASES
    {
        return Vec::new();
    }
    let plain = filter.walks.each_ref().map(|walk| AxisTiling::new(walk, Transform::NONE));
    let is_exact = filter.input.format.is_integer();
    let along =
        |axis: usize| AxisTiling::options(&filter.walks[axis], most_outputs, is_exact).into_iter();
    let tilings = along(ROW - 1)
        .flat_map(|outer| along(ROW).map(move |inner| [plain[0], plain[1], outer, inner]));
    let product = |axes: &[AxisTiling; AXES], figure: fn(&AxisTiling) -> i64| {
        axes.iter().map(figure).product::<i64>()
    };
    tilings
        .filter(|axes| product(axes, |axis| axis.transform.points()) > 1)
        .filter(|axes| {
            product(axes, |axis| axis.tiles) <= MAX_CELL_TILES
                && product(axes, |axis| axis.pieces) <= MAX_PIECES
        })
        .collect()
}

/// Those of the last two axes.
pub fn transforms(axes: &[AxisTiling; AXES]) -> [Transform; 2] {
    [ROW - 1, ROW].map(|axis| axes[axis].transform)
}

pub fn amplification(axes: &[AxisTiling; AXES], gradient: bool) -> f64 {
    transforms(axes).iter().map(|it| it.amplification(gradient)).product()
}

/// The bound is relative to the results, which padding makes smaller and errors not. The same goes
/// for the empty part of a gradient's tiles.
pub fn is_accurate(filter: &Filter, axes: &[AxisTiling; AXES], gradient: bool) -> bool {
    if filter.input.format.is_integer() {
        return is_exact(filter, transforms(axes));
    }
    let used = |(walk, axis): (&Walk, &AxisTiling)| {
        walk.outputs as f64 / (axis.cells * axis.cell_outputs()) as f64
    };
    let tiles_used: f64 =
        if gradient { filter.walks.iter().zip(axes).map(used).product() } else { 1.0 };
    amplification(axes, gradient) <= MAX_AMPLIFICATION * (filter.fill() * tiles_used).sqrt()
}
