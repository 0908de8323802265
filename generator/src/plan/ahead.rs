//! Which parts of a tensor a task prefetches for the one that follows it.
//!
//! Tiles touch a few channels of many pixels, which hardware prefetchers follow badly, and copies
//! have no arithmetic to hide a miss behind. Work moves through a tensor in its own order, so the
//! next box is taken to be the stretch of memory after this one. A wrong guess costs only time.

use super::filter::{AXES, Filter, FilterSide, ROW};
use super::target::Target;
use crate::int::Int;

/// Each plane takes requests of its own.
const MOST_PLANES: i64 = 4;

/// Rows of contiguous bytes.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    pub rows: i64,
    pub row_step: i64,
    pub bytes: i64,
}

/// A channels-last tensor, or a plane, that is not in cache.
#[derive(Clone, Copy, Debug)]
pub struct Lookahead {
    pub tensor: FilterSide,
    pub is_output: bool,
    /// Its positions from one output of a phase to the next.
    pub steps: [i64; AXES],
    /// The bytes from an output's own position to the furthest that it adds to those of earlier outputs.
    pub lead: i64,
}

impl Region {
    pub fn flat(bytes: i64) -> Region {
        Region { rows: 1, row_step: 0, bytes }
    }
}

impl Lookahead {
    /// Those of a filter's input and output that are worth prefetching.
    pub fn both(filter: &Filter, target: &Target) -> Vec<Lookahead> {
        let side = |tensor: FilterSide, is_output: bool| {
            // A filter that narrows to a few channels takes inputs faster than the last-level cache gives them unasked.
            let narrows = !is_output && filter.inputs >= 64 && filter.outputs <= 4 * target.lanes();
            let cached = if narrows { target.core.l2_bytes } else { target.core.l3_bytes / 6 };
            let large = filter.tensor_bytes(is_output) > cached as f64;
            let served = large && !tensor.is_cached && tensor.strides.is_channels_last();
            served.then(|| Lookahead::new(filter, is_output)).flatten()
        };
        [side(filter.input, false), side(filter.output, true)].into_iter().flatten().collect()
    }

    /// One for each plane of an image that a model's caller brings, and that no cache holds yet.
    pub fn of_planes(filter: &Filter, target: &Target) -> Vec<Lookahead> {
        let FilterSide { strides, channels, format, .. } = filter.input;
        let served = filter.weights.model_bytes > 0
            && channels <= MOST_PLANES
            && strides.channel > 1
            && strides.has_known_channels()
            && filter.tensor_bytes(false) > target.core.l1_bytes as f64;
        let planes = (0..channels).take_while(|_| served).map_while(|plane| {
            let mut own = Lookahead::new(filter, false)?;
            own.lead += plane * strides.channel * format.bytes();
            Some(own)
        });
        planes.collect()
    }

    /// `None` if outputs lie too far apart in it.
    fn new(filter: &Filter, is_output: bool) -> Option<Lookahead> {
        let tensor = if is_output { filter.output } else { filter.input };
        let steps =
            filter.walks.map(|walk| if is_output { walk.output_step() } else { walk.input_step() });
        let leads = (0..ROW).filter(|_| !is_output).map(|axis| {
            let walk = &filter.walks[axis];
            // A stream's history moves the start as well.
            let (origin, _history) = walk.phase(&0.into()).origin.split();
            let last = origin + (walk.phase_taps() - 1) * walk.tap_step();
            (last + 1 - steps[axis])
                .max(0)
                .wrapping_mul(tensor.strides.axes[axis] * tensor.format.bytes())
        });
        let lead = leads.fold(0, i64::wrapping_add);
        steps.iter().all(|&step| step <= 4).then_some(Lookahead { tensor, is_output, steps, lead })
    }

    /// The bytes from the first output to one along an axis.
    pub fn offset(&self, axis: usize, output: &Int) -> Int {
        output
            * (self.tensor.strides.axis_step(axis)
                * (self.steps[axis] * self.tensor.format.bytes()))
    }

    /// The bytes from one output to the next along an axis, at the planned sizes.
    pub fn step_bytes(&self, axis: usize) -> i64 {
        self.steps[axis] * self.tensor.strides.axes[axis] * self.tensor.format.bytes()
    }

    /// The memory of this many outputs, for `channels` channels of each pixel.
    pub fn region(&self, outputs: i64, channels: i64) -> Region {
        let (pixels, pitch) = (
            outputs * self.steps.iter().product::<i64>(),
            self.tensor.channels * self.tensor.format.bytes(),
        );
        match channels == self.tensor.channels {
            true => Region::flat(pixels.saturating_mul(pitch).min(1 << 40)),
            false => Region {
                rows: pixels,
                row_step: pitch,
                bytes: channels * self.tensor.format.bytes(),
            },
        }
    }
}
