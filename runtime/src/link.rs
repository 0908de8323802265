//! What joins one step of a chain to the others: where its tensors lie, and how it meets a strip.

use alloc::borrow::Cow;
use core::ops::Range;

use crate::sizes::Geometry;

/// The place of a step in a chain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    /// The index of its first field among the chain's `Params`.
    pub first_param: usize,
    /// The offset of its packed parameters among the chain's.
    pub packed_at: usize,
    /// Each field of its own `Args`: `src` first, and `dst` last.
    pub args: Cow<'static, [Source]>,
    /// Gives its sizes from the output length of the link before it.
    pub geometry: Geometry,
    /// Present if it runs a strip at a time. Its step then has one stage of one task, which
    /// computes the [`Strip`] that [`Task::shared`](crate::schedule::Task::shared) points to. The
    /// rounds are the strips of a call at the planned sizes.
    pub strips: Option<Strips>,
}

/// Where a link finds a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// In this field of the chain's `Args`.
    Arg(usize),
    /// Whole, at this offset in the shared scratch.
    Shared(usize),
    /// In a line buffer: some channels-last positions, at this offset in a thread's kept scratch.
    Lines(usize),
    /// In this field of the chain's `Args`, of which the next link reads each strip as soon as it is
    /// written. No two strips of that link read the same unit.
    Stored(usize),
}

/// How a link moves along the axis that strips are cut across. A position is an index on that
/// axis, and a unit is the fewest positions of the output that the link can compute.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Strips {
    /// Whether the axis is the batch, or else the length.
    pub along_batch: bool,
    /// The positions of a unit.
    pub unit: i64,
    /// The positions of the input from one unit to the next.
    pub step: i64,
    /// The positions of the input that the first unit may read, padding included.
    pub reads: Range<i64>,
    /// The pixels of a position of the output.
    pub pixels: i64,
    /// The units that its line buffer holds, or without one, the most in a strip.
    pub room: i64,
}

/// Output pixels, numbered through the batch: whole images, or whole units of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Strip {
    /// The first.
    pub first: i64,
    /// One past the last, and above `first`.
    pub end: i64,
}

impl Link {
    /// The most links of a chain.
    pub const MOST: usize = 32;
    /// `src`, `dst`, and an operand for each post-op.
    pub const MOST_ARGS: usize = 34;

    /// Whether the next link runs in the same strips.
    pub fn is_followed(&self) -> bool {
        matches!(self.args.last(), Some(Source::Lines(_) | Source::Stored(_)))
    }

    /// The offset of its line buffer, if it writes to one.
    pub(crate) fn lines(&self) -> Option<usize> {
        match self.args.last() {
            Some(&Source::Lines(offset)) => Some(offset),
            _ => None,
        }
    }
}
