//! The tile, the chunks of the reduction, and how borders are met.

use super::cost::{BLOCK_OUTPUTS, cycles, reads_in_place, writes_in_place};
use crate::backend::Dot;
use crate::int::{ceil_div, round_up};
use crate::plan::ahead::Lookahead;
use crate::plan::band::{Band, pitch};
use crate::plan::cuts::{cheapest, even_block, fill_box, open_pieces};
use crate::plan::filter::{AXES, Filter, ROW, Strides};
use crate::plan::lanes::{Channels, Lanes};
use crate::plan::matrices;
use crate::plan::panels::Panels;
use crate::plan::row::{Row, Rows};
use crate::plan::target::{LONGEST_SUM, Target};
use crate::plan::tile::Tile;
use crate::problem::{Blocking, LoopOrder, TileSource};

/// The most phases along the row that get code of their own.
const MAX_FIXED_PHASES: i64 = 16;
/// The estimated code size from which borders are no longer specialised.
const BORDER_CODE_BYTES: i64 = 96 << 10;
/// The estimated code size that no plan exceeds. Routines and copies take the rest of the limit.
const MAX_CODE_BYTES: i64 = 128 << 10;

/// That of the blocks in a tile of matrices, one of which may copy its factors.
const MATRIX_CODE_BYTES: i64 = 3000;

/// The most pixels of a stray box, and the most steps in its innermost loop.
const STRAY_PIXELS: i64 = 192;
const STRAY_UNROLL: i64 = 4;

/// Steps that the deepest blocks divide.
const LONG_REDUCTION: i64 = 1 << 10;
/// The most rows of the tile that takes floats which cannot be split.
const UNSPLIT_ROWS: i64 = 8;

/// The longest sum that starts from the bias.
const MOST_TERMS_AFTER_BIAS: i64 = 128;

/// What a plan would like to fix in its code, if the shape allows.
#[derive(Clone, Copy)]
struct Specialise {
    /// The valid taps at each border, so that no band is needed.
    borders: bool,
    /// The tiles and taps of each phase along the row.
    phases: bool,
}

#[derive(Clone, Debug)]
pub struct Direct {
    pub filter: Filter,
    pub panels: Panels,
    pub tile: Tile,
    pub rows: Rows,
    /// The outputs of a task along each axis; along the row, a multiple of the tile.
    pub block: [i64; AXES],
    /// The taps along each axis in a chunk.
    pub chunk_taps: [i64; AXES],
    pub order: LoopOrder,
    /// Whether neighbouring tasks share weights rather than inputs.
    pub channels_outer: bool,
    pub band: Option<Band>,
    /// Whether finished sums go through scratch, because the output's layout cannot take the tile's vectors.
    pub staged_output: bool,
    /// The tensors in which tiles prefetch for the next box.
    pub lookaheads: Vec<Lookahead>,
    /// Whether tiles prefetch the next panel of weights.
    pub prefetches_weights: bool,
    /// The bytes of later layers' weights that a tile prefetches for each of its pixels.
    pub later_bytes: i64,
    /// Whether a tile asks for its own outputs before its reduction.
    pub prefetches_outputs: bool,
    pub cycles: f64,
}

impl Direct {
    pub fn new(
        filter: Filter,
        target: &Target,
        blocking: &Blocking,
        epilogue_bytes: i64,
    ) -> Direct {
        let widest = filter.widest_dot(target);
        let options = Channels::options(&filter, target, widest)
            .into_iter()
            .chain(Channels::by_output_pairs(&filter, target, widest))
            .flat_map(|channels| {
                let tiles = Tile::options(&filter, &channels, target, blocking);
                tiles.into_iter().map(move |tile| (channels, tile))
            })
            .chain(Tile::in_matrices(&filter, target, blocking));
        let options =
            matrices::preferred(options.collect(), |it| it.1.matrices.is_some(), target, blocking);
        let (channels, mut tile) =
            cheapest(options, |(channels, tile)| cycles(&filter, channels, tile, target));
        let mut specialise = Specialise {
            borders: blocking.source != Some(TileSource::Band),
            phases: filter.walks[ROW].phases() <= MAX_FIXED_PHASES,
        };
        loop {
            let plan = Direct::with_tile(&filter, channels, tile, target, blocking, specialise);
            let bytes = plan.code_bytes(epilogue_bytes);
            if plan.band.is_none() && bytes > BORDER_CODE_BYTES {
                specialise.borders = false;
            } else if bytes <= MAX_CODE_BYTES {
                return plan;
            } else if tile.unroll > 1 {
                tile.unroll /= 2;
            } else if specialise.phases {
                specialise.phases = false;
            } else if tile.rows > 1 {
                tile.rows /= 2;
            } else {
                tile.vectors = ceil_div(tile.vectors, 2);
            }
        }
    }

    /// A plan in little code for boxes that lie anywhere, have up to `rows` rows, and belong to one
    /// group. Each output's bits are the same in any box.
    pub fn for_stray_boxes(filter: &Filter, target: &Target, rows: i64) -> Direct {
        let blocking = Blocking { channel_block: Some(256), ..Blocking::default() };
        let channels = Channels::by_outputs(filter, target.lanes(), filter.widest_dot(target));
        let tiles = Tile::options(filter, &channels, target, &blocking).into_iter();
        let mut tile = cheapest(tiles.filter(|tile| tile.held_taps == 1), |tile| {
            cycles(filter, &channels, tile, target)
        });
        tile.unroll = tile.unroll.min(STRAY_UNROLL);
        let mut plan = Direct::with_least_tasks(
            filter,
            channels,
            tile,
            target,
            &blocking,
            Specialise { borders: false, phases: false },
        );
        plan.size_tasks(target, &blocking);
        let (rows, pixels) =
            (even_block(rows, 8), plan.block.iter().product::<i64>().min(STRAY_PIXELS));
        plan.block = [1, 1, rows, round_up(ceil_div(pixels, rows), tile.rows)];
        plan.staged_output = true;
        plan.band = Some(plan.band());
        plan.prefetches_weights = plan.has_cold_panels(target);
        plan
    }

    fn with_tile(
        filter: &Filter,
        channels: Channels,
        tile: Tile,
        target: &Target,
        blocking: &Blocking,
        specialise: Specialise,
    ) -> Direct {
        let mut plan =
            Direct::with_least_tasks(filter, channels, tile, target, blocking, specialise);
        let banded = plan.band.is_some();
        plan.size_tasks(target, blocking);
        if filter.striping.is_none() {
            plan.split_tasks(target, blocking, banded);
        }
        plan.band = banded.then(|| plan.band());
        plan.choose_prefetches(target);
        plan
    }

    /// With tasks of one output.
    fn with_least_tasks(
        filter: &Filter,
        channels: Channels,
        tile: Tile,
        target: &Target,
        blocking: &Blocking,
        specialise: Specialise,
    ) -> Direct {
        let walk = &filter.walks[ROW];
        let (chunk_inputs, chunk_taps) = chunk(filter, &channels, &tile, target, blocking);
        let fixed = specialise.phases && chunk_taps[ROW] == walk.phase_taps();
        let rows = |padded| -> Option<Rows> {
            let row = |phase| Row::new(walk, phase, tile.rows, tile.held_taps, padded);
            match (fixed, walk.open.is_some() || filter.has_cut_row()) {
                (false, _) => None,
                (true, true) => Some(Rows::Open),
                (true, false) => {
                    (0..walk.phases()).map(row).collect::<Option<_>>().map(Rows::Fixed)
                }
            }
        };
        let bordered = if specialise.borders && reads_in_place(filter, &channels, &tile) {
            rows(false)
        } else {
            None
        };
        let banded = bordered.is_none();
        let by_pixels = channels.writes_whole_pixels(filter, target);
        let block_outputs =
            blocking.channel_block.unwrap_or(if by_pixels { 1024 } else { BLOCK_OUTPUTS });
        let panels = Panels::new(
            filter,
            channels,
            tile.vectors,
            target.lanes(),
            block_outputs,
            chunk_inputs,
        );
        let mut plan = Direct {
            filter: filter.clone(),
            panels,
            tile,
            rows: bordered.or_else(|| rows(true)).unwrap_or(Rows::General),
            block: [1; AXES],

            chunk_taps,
            order: blocking.order.unwrap_or(match by_pixels && !channels.reuses_lines(filter) {
                true => LoopOrder::ChannelsInner,
                false => LoopOrder::RowsInner,
            }),
            channels_outer: false,
            band: None,
            staged_output: !writes_in_place(filter, &channels, &tile),
            lookaheads: Vec::new(),
            prefetches_weights: false,
            later_bytes: 0,
            prefetches_outputs: false,
            cycles: cycles(filter, &channels, &tile, target),
        };
        plan.band = banded.then(|| plan.band());
        plan
    }

    /// The band for a chunk of a task.
    fn band(&self) -> Band {
        let Direct { filter, panels, block, chunk_taps, .. } = self;
        let (inputs, format) = (panels.block_inputs(), panels.channels.dot.input());
        match filter.joined_taps {
            1 => Band::new(&filter.walks, *block, *chunk_taps, inputs).holding(inputs, format),
            _ => filter.joined_band(*block, *chunk_taps, format),
        }
    }

    /// Whether tiles take the zero point from each input as they load it.
    pub fn subtracts_on_load(&self) -> bool {
        let is_depthwise = self.panels.channels.is_depthwise(&self.filter);
        is_depthwise && self.filter.input.has_zero_point && self.band.is_none()
    }

    pub fn splits(&self) -> bool {
        self.panels.channels.dot == Dot::SplitFloat
    }

    /// If it splits floats, the plan in little code that takes a band and panels of the same shapes unsplit.
    pub fn unsplit(&self) -> Option<Direct> {
        let mut plan = self.splits().then(|| self.clone())?;
        let rows = self.tile.rows.min(UNSPLIT_ROWS);
        plan.tile = Tile { rows, unroll: 1, matrices: None, ..self.tile };
        plan.panels.channels.dot = Dot::Float;
        (plan.rows, plan.lookaheads, plan.prefetches_weights) = (Rows::General, Vec::new(), false);
        Some(plan)
    }

    /// Boxes along each axis, at the planned sizes.
    pub fn boxes(&self) -> [i64; AXES] {
        std::array::from_fn(|axis| {
            ceil_div(self.filter.walks[axis].phase_outputs(), self.block[axis])
        })
    }

    pub fn tap_chunks(&self) -> [i64; AXES] {
        std::array::from_fn(|axis| {
            ceil_div(self.filter.walks[axis].phase_taps(), self.chunk_taps[axis])
        })
    }

    /// The taps along an axis whose inputs a box may read, whether or not its phase has them.
    pub fn read_taps(&self, axis: usize) -> i64 {
        self.tap_chunks()[axis] * self.chunk_taps[axis]
    }

    pub fn chunks(&self) -> i64 {
        self.panels.chunks() * self.tap_chunks().iter().product::<i64>()
    }

    /// Whether sums start from the bias, which saves a short reduction a good share of its work.
    /// Every term is then rounded at the size of the bias, so a long one adds it last.
    pub fn starts_from_bias(&self) -> bool {
        let (channels, taps) = (&self.panels.channels, self.chunk_taps.iter().product::<i64>());
        self.sums().is_none()
            && matches!(channels.lanes, Lanes::Outputs | Lanes::Groups(_))
            && !channels.dot.is_integer()
            && self.filter.inputs * taps <= MOST_TERMS_AFTER_BIAS
    }

    /// Where a task keeps its sums, if it needs to.
    pub fn sums(&self) -> Option<Strides> {
        let strides = Strides::channels_last(self.block, pitch(self.panels.block_outputs()));
        (self.staged_output || self.chunks() > 1 || self.splits()).then_some(strides)
    }

    /// An upper estimate of the tiles' code.
    fn code_bytes(&self, epilogue_bytes: i64) -> i64 {
        let Direct { filter, panels, tile, .. } = self;
        let channels = &panels.channels;
        let spread = if channels.spreads(filter) { channels.steps(filter.inputs) } else { 1 };
        let steps =
            (ceil_div(filter.inputs, spread) * filter.walks[ROW].phase_taps()).min(tile.unroll);
        let product = if filter.pool.is_some() { 64 } else { 14 };
        let tile_bytes = |rows: i64, runs: i64| {
            let sums = rows * tile.vectors;
            let step = spread * tile.held_taps * (sums * product + rows * 12 + tile.vectors * 10);
            let reduction = match tile.matrices {
                Some(_) => MATRIX_CODE_BYTES * (tile.unroll / 16 + 1),
                None => (steps + steps / 2 + 1) * step,
            };
            runs * reduction + sums * (20 + epilogue_bytes) + 400
        };
        let pieces =
            |runs| open_pieces(tile.rows).iter().map(|&rows| tile_bytes(rows, runs)).sum::<i64>();
        let walk = &filter.walks[ROW];
        let tiles = match &self.rows {
            Rows::Fixed(rows) => {
                let segments = rows.iter().flat_map(|row| &row.segments);
                segments.map(|segment| tile_bytes(segment.rows, segment.runs.len() as i64)).sum()
            }
            Rows::Open => {
                let borders = i64::from(self.band.is_none() && walk.is_padded());
                walk.phases() * (pieces(tile.held_taps.min(2)) + borders * pieces(1) + 4000)
            }
            Rows::General => pieces(tile.held_taps.min(2)),
        };
        let variants =
            |total: i64, block: i64| if total > block && total % block != 0 { 2 } else { 1 };
        tiles
            * variants(channels.set_outputs, self.panels.outputs())
            * variants(filter.inputs, self.panels.chunk_inputs)
            + self.unsplit().map_or(0, |plan| plan.code_bytes(0))
    }
}

/// The input channels and taps of a chunk: a panel of it should leave most of the second-level cache free.
fn chunk(
    filter: &Filter,
    channels: &Channels,
    tile: &Tile,
    target: &Target,
    blocking: &Blocking,
) -> (i64, [i64; AXES]) {
    let taps = filter.walks.map(|walk| walk.phase_taps());
    let all_taps: i64 = taps.iter().product();
    // The bound is relative to the results, which padding makes smaller. Chunks are added in a
    // chain too, so none is shorter than the square root of the whole sum.
    let shortest = (ceil_div(filter.inputs, channels.sum_inputs()) * all_taps).isqrt().max(32);
    let longest = ((LONGEST_SUM as f64 * (2.0 * filter.fill()).min(1.0)) as i64).max(shortest);
    let inputs = if matches!(channels.lanes, Lanes::Groups(_)) || filter.joined_taps > 1 {
        filter.inputs
    } else {
        let unit = (channels.step_inputs
            * tile.matrix_depth(LONG_REDUCTION, channels.dot).unwrap_or(1))
        .max(16);
        let steps = target.core.l2_bytes / 6 / (tile.vectors * target.lanes() * 4 * all_taps);
        let wanted = blocking.reduction_block.unwrap_or(steps * channels.step_inputs);
        let most = wanted.clamp(
            shortest / all_taps * channels.sum_inputs(),
            longest / all_taps * channels.sum_inputs(),
        );
        match filter.inputs <= most {
            true => filter.inputs,
            false => (even_block(ceil_div(filter.inputs, unit), (most / unit).max(1)) * unit)
                .min(filter.inputs),
        }
    };
    let steps = ceil_div(inputs, channels.sum_inputs());
    (inputs, fill_box(taps, longest / steps, 1))
}
