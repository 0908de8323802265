//! Which positions and taps meet along a spatial axis.

use core::ops::Range;

/// One of the two tensors that have pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// `dst` of a `conv`, `src` of a `deconv`, or its gradient.
    Narrow,
    /// The other one.
    Wide,
}

/// Tap `k` joins narrow position `i` with wide position `i × stride + k × dilation − padding`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FilterAxis {
    /// The extent of the narrow tensor.
    pub narrow: i64,
    /// The extent of the wide tensor.
    pub wide: i64,
    /// The number of taps.
    pub kernel: i64,
    /// Positive.
    pub stride: i64,
    /// Positive.
    pub dilation: i64,
    /// At the beginning; a negative one crops.
    pub padding: i64,
}

/// The numbers `first + i × step` for `i` below `count`.
#[derive(Clone, Copy)]
pub struct Series {
    pub first: i64,
    pub step: i64,
    pub count: i64,
}

impl Series {
    #[inline(always)]
    pub fn at(self, index: i64) -> i64 {
        self.first + index * self.step
    }
}

/// Outputs that all use the same taps. The `i`th of them reads, through the `j`th of these, the
/// input at `inputs.at(i) + j × input_per_tap`, or zero if that lies outside.
#[derive(Clone, Copy)]
pub struct AxisPhase {
    pub outputs: Series,
    pub taps: Series,
    /// With the taps of all phases sorted by phase, the number that precede these.
    pub earlier_taps: i64,
    pub inputs: Series,
    pub input_per_tap: i64,
}

impl FilterAxis {
    #[inline(always)]
    pub(super) fn extent(&self, side: Side) -> i64 {
        match side {
            Side::Narrow => self.narrow,
            Side::Wide => self.wide,
        }
    }

    #[inline(always)]
    pub(super) fn wide_position(&self, narrow: i64, tap: i64) -> i64 {
        narrow * self.stride + tap * self.dilation - self.padding
    }

    /// The narrow positions that `tap` joins with a position inside the wide tensor.
    #[inline(always)]
    pub(super) fn reached_by(&self, tap: i64) -> Range<i64> {
        let first_at = |wide| div_ceil(wide - self.wide_position(0, tap), self.stride);
        first_at(0).clamp(0, self.narrow)..first_at(self.wide).clamp(0, self.narrow)
    }

    /// The number of phases when the `output` side is computed. The first has the most outputs.
    #[inline(always)]
    pub(super) fn phases(&self, output: Side) -> i64 {
        match output {
            Side::Narrow => 1,
            Side::Wide => self.stride.min(self.wide),
        }
    }

    #[inline(always)]
    pub(super) fn phase(&self, output: Side, index: i64) -> AxisPhase {
        let Self { narrow, kernel, stride, dilation, padding, .. } = *self;
        match output {
            Side::Narrow => AxisPhase {
                outputs: Series { first: 0, step: 1, count: narrow },
                taps: Series { first: 0, step: 1, count: kernel },
                earlier_taps: 0,
                inputs: Series { first: -padding, step: stride, count: narrow },
                input_per_tap: dilation,
            },
            Side::Wide => self.wide_phase(index),
        }
    }

    /// The wide positions that leave the remainder `index` when divided by the stride.
    fn wide_phase(&self, index: i64) -> AxisPhase {
        let Self { wide, kernel, stride, dilation, .. } = *self;
        let distance = |tap| index - self.wide_position(0, tap);
        // Taps this far apart reach the same phase.
        let step = (1..kernel).find(|taps| taps * dilation % stride == 0).unwrap_or(kernel);
        let found = (0..step).find(|&tap| distance(tap) % stride == 0);
        let first = found.unwrap_or(0);
        let count = div_ceil(wide - index, stride);
        AxisPhase {
            outputs: Series { first: index, step: stride, count },
            taps: Series {
                first,
                step,
                count: found.map_or(0, |_| div_ceil(kernel - first, step)),
            },
            earlier_taps: first * (kernel / step) + first.min(kernel % step),
            inputs: Series { first: distance(first) / stride, step: 1, count },
            input_per_tap: -(step * dilation / stride),
        }
    }
}

/// One value for each axis.
#[inline(always)]
pub fn each<T>(value: impl Fn(usize) -> T) -> [T; 3] {
    [value(0), value(1), value(2)]
}

#[inline(always)]
pub fn volume(extents: [i64; 3]) -> i64 {
    extents[0] * extents[1] * extents[2]
}

/// The row-major index of `position` in a box.
#[inline(always)]
pub fn flatten(position: [i64; 3], extents: [i64; 3]) -> i64 {
    (position[0] * extents[1] + position[1]) * extents[2] + position[2]
}

/// In a row of boxes, the box that holds `index` and the position within it.
#[inline(always)]
pub fn unflatten(index: i64, extents: [i64; 3]) -> (i64, [i64; 3]) {
    // Unsigned division by a constant is shorter.
    let split = |index: u64, axis: usize| {
        (index / extents[axis] as u64, (index % extents[axis] as u64) as i64)
    };
    let (index, inner) = split(index as u64, 2);
    let (index, middle) = split(index, 1);
    let (index, outer) = split(index, 0);
    (index as i64, [outer, middle, inner])
}

/// `i64::div_ceil`, which is not stable, for a positive divisor.
#[inline(always)]
pub fn div_ceil(dividend: i64, divisor: i64) -> i64 {
    (dividend + divisor - 1).div_euclid(divisor)
}
