//! One spatial axis of a convolution, and the arithmetic of its extents.

/// One spatial axis. Tap `k` joins position `i` of the narrow tensor (`dst` of a `conv`, `src` of
/// a `deconv`) with position `i × stride + k × dilation − pad_begin` of the wide one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    /// The extent of `src`.
    pub input: i64,
    /// The extent of `dst`, which accounts for end padding and output padding. A problem works
    /// it out from the rest.
    pub output: i64,
    pub kernel: i64,
    pub stride: i64,
    pub dilation: i64,
    pub pad_begin: i64,
    pub pad_end: i64,
    pub output_padding: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Conv,
    Deconv,
}

impl Axis {
    /// The positions that the filter spans.
    pub fn reach(&self) -> i64 {
        (self.kernel - 1) * self.dilation + 1
    }

    /// The output extent that follows from the rest. It is not positive if there is none.
    pub fn implied_output(&self, op: Op) -> i64 {
        let padding = self.pad_begin.saturating_add(self.pad_end);
        match op {
            Op::Conv => (self.input + padding - self.reach()).div_euclid(self.stride) + 1,
            Op::Deconv => ((self.input - 1).saturating_mul(self.stride))
                .saturating_add(self.reach() + self.output_padding)
                .saturating_sub(padding),
        }
    }

    /// The axis that gives the outputs of a pool with `ceil_mode`, at any extent of the input. Its
    /// end has room for a window that overhangs, but for none that starts past the input.
    pub(crate) fn with_ceil_mode(self, ceil_mode: bool) -> Axis {
        let widened = (self.pad_end + self.stride - 1).min(self.reach() - 1);
        if ceil_mode { Axis { pad_end: widened, ..self } } else { self }
    }

    /// The least padding, over both ends, that gives the axis its `output`. It may be negative.
    pub fn implied_padding(&self, op: Op) -> i64 {
        let (narrow, wide) = match op {
            Op::Conv => (self.output, self.input),
            Op::Deconv => (self.input, self.output),
        };
        ((narrow - 1) * self.stride).saturating_add(self.reach() + self.output_padding - wide)
    }

    /// The padding at both ends with which no output depends on a later input.
    pub fn causal_padding(&self, op: Op) -> [i64; 2] {
        match op {
            Op::Conv => [self.reach() - 1, 0],
            Op::Deconv => [0, self.reach() - self.stride],
        }
    }
}
