//! Folds the inputs under a window, where a convolution would multiply them.

use core::ops::Range;

use super::axis::{FilterAxis, div_ceil, each, flatten, volume};
use super::extents::COLUMNS;
use super::post_op::Binary;
use super::tensor::{PixelChannels, StridedTensor};
use crate::schedule::Task;

/// What a pool makes of the inputs in a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    /// The greatest, or a NaN if there is one.
    Max,
    /// Their sum.
    Sum,
    /// Their sum over the number of taps that fall on the input or its margins.
    Mean {
        /// The positions before and after the input, along each of three axes.
        margins: [[i64; 2]; 3],
    },
}

impl Pooling {
    /// What joins two inputs.
    pub fn fold(self) -> Binary {
        if self == Self::Max { Binary::Max } else { Binary::Add }
    }

    /// Sets `results` from the channels at `place` of the window whose first tap is at `origin`.
    ///
    /// # Safety
    ///
    /// `task` holds `input`, which is the wide tensor of `axes` and has that image and those channels.
    #[inline(always)]
    pub(super) unsafe fn window(
        self,
        axes: &[FilterAxis; 3],
        input: &StridedTensor,
        task: &Task,
        place: PixelChannels,
        origin: [i64; 3],
        results: &mut [f64],
    ) {
        let [outer, middle, inner] = each(|axis| axes[axis].taps_within(origin[axis], [0, 0]));
        let values = &mut [0.0; COLUMNS][..results.len()];
        results.fill(self.fold().identity().into());
        for first in outer {
            for second in middle.clone() {
                for third in inner.clone() {
                    let taps = [first, second, third];
                    let position = each(|axis| origin[axis] + taps[axis] * axes[axis].dilation);
                    let pixel = flatten(position, each(|axis| axes[axis].wide));
                    // SAFETY: the caller's promise, and these taps fall on the input.
                    unsafe { input.load(task, PixelChannels { pixel, ..place }, values) };
                    self.fold().apply(results, values.iter().map(|&value| value.into()));
                }
            }
        }
        if let Self::Mean { margins } = self {
            let taps = each(|axis| axes[axis].taps_within(origin[axis], margins[axis]));
            let count = volume(taps.map(|taps| taps.end - taps.start)) as f64;
            results.iter_mut().for_each(|sum| *sum /= count);
        }
    }
}

impl FilterAxis {
    /// The taps that fall on the wide tensor or on these margins of it, if the first is at `origin`.
    #[inline(always)]
    fn taps_within(&self, origin: i64, [before, after]: [i64; 2]) -> Range<i64> {
        let reaching = |position| div_ceil(position - origin, self.dilation).clamp(0, self.kernel);
        reaching(-before)..reaching(self.wide + after)
    }
}
