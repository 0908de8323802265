//! The calls of a model and the places of their tensors, which all its bodies share.

use alloc::borrow::Cow;
use core::ops::Range;

use super::formulas::{Formulas, Word};
use super::weights::split_weights;
use super::widening::Widening;
use crate::buffer::{Allocator, Buffer, aligned};
use crate::error::Error;
use crate::schedule::Schedule;
use crate::scratch::Scratch;

/// A model but for its kernels.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Network {
    /// What each [`Word`] here refers to.
    pub formulas: Formulas,
    /// The start of the file of weights, which names the graph. The data follow it.
    pub header: Cow<'static, [u8]>,
    /// The size of the data.
    pub data_bytes: usize,
    /// The first bytes of the data, which calls read as they are. The rest is only packed.
    pub constant_bytes: usize,
    /// The size of the arena, which holds the values between the calls.
    pub arena_bytes: Word,
    /// That of [`Slot::Turn`].
    pub turn_bytes: Word,
    /// What [`Slot::Widened`] holds, one after another.
    pub widenings: Cow<'static, [Widening]>,
    /// One for each kernel and set of parameters.
    pub packings: Cow<'static, [Packing]>,
    /// In order. Each has the next so many calls.
    pub runs: Cow<'static, [Run]>,
    /// In order.
    pub calls: Cow<'static, [Call]>,
    /// What the ranges of packings and calls refer to.
    pub places: Cow<'static, [Place]>,
    /// Likewise.
    pub sizes: Cow<'static, [Word]>,
}

/// A kernel with its parameters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packing {
    /// The index of its schedule.
    pub kernel: usize,
    /// The places of the fields of its `Params`.
    pub params: Range<usize>,
    /// Whether the model computes one of them, so that each call packs them anew.
    pub is_computed: bool,
}

/// Calls that are made in order, as a whole once for each turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    /// Their number.
    pub calls: usize,
    /// The turns along each axis, outermost first.
    pub turns: [Word; Run::AXES],
    /// Whether no turn reads what another writes, so that threads can share them. Those of a
    /// recurrent layer do.
    pub are_apart: bool,
}

impl Run {
    /// The axes along which turns are counted.
    pub const AXES: usize = 3;

    /// All its turns, in a call with these words.
    pub fn count(&self, words: &[i64]) -> i64 {
        self.turns.iter().map(|turns| turns.get(words)).product()
    }
}

/// One call of a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// The index of its packing.
    pub packing: usize,
    /// The places of the fields of its `Args`.
    pub args: Range<usize>,
    /// The first words of its [`CallSizes`](super::CallSizes).
    pub sizes: Range<usize>,
    /// If present, its output is one `f32`, which is not zero if this node has a bad index.
    pub checks: Option<&'static str>,
}

/// Where a tensor starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    /// What it lies in.
    pub slot: Slot,
    /// In bytes, in the first turn. It may lie outside the slot if the tensor starts with padding.
    pub offset: Word,
    /// The bytes that a turn along each axis adds.
    pub per_turn: [Word; Run::AXES],
}

/// The memory that a model's tensors lie in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Slot {
    /// This tensor of the model's `Args`.
    Arg(usize),
    /// The arena.
    Arena,
    /// The constants that are made of stored bytes, and have this [`Widening::is_read`].
    Widened(bool),
    /// The data of the file of weights.
    Data,
    /// A thread's own room for the values that last one turn.
    Turn,
}

impl Network {
    /// The scratch of a call with these words, by a body with these kernels.
    pub fn scratch(&self, kernels: &[Schedule], words: &[i64]) -> Scratch {
        self.with_arena(self.own_scratch(kernels), words)
    }

    pub(super) fn with_arena(&self, (shared, local): (usize, usize), words: &[i64]) -> Scratch {
        let [arena, turn] = [self.arena_bytes, self.turn_bytes]
            .map(|bytes| usize::try_from(bytes.get(words)).unwrap_or(usize::MAX));
        Scratch::new(shared.saturating_add(arena), local.saturating_add(turn))
    }

    /// The shared and the local bytes that calls take in turn. Parameters that a call packs follow
    /// its kernel's shared scratch.
    pub(super) fn own_scratch(&self, kernels: &[Schedule]) -> (usize, usize) {
        self.packings.iter().fold((0, 0), |(shared, local), packing| {
            let Schedule { packed_bytes, shared_bytes, local_bytes, kept_bytes, .. } =
                kernels[packing.kernel];
            let packed = if packing.is_computed { aligned(packed_bytes) } else { 0 };
            let own = aligned(shared_bytes).saturating_add(packed);
            (own.max(shared), aligned(local_bytes.saturating_add(kept_bytes)).max(local))
        })
    }

    /// Each run, with the indices of its calls.
    pub fn runs(&self) -> impl Iterator<Item = (&Run, Range<usize>)> {
        self.runs.iter().scan(0, |end, run| {
            *end += run.calls;
            Some((run, *end - run.calls..*end))
        })
    }

    /// The index of the kernel of one of its calls.
    pub fn kernel_of(&self, call: usize) -> usize {
        self.packings[self.calls[call].packing].kernel
    }

    /// What [`Slot::Widened`] holds.
    pub(super) fn widened(
        &self,
        allocator: Allocator,
        data: &[u8],
        is_read: bool,
    ) -> Result<Buffer, Error> {
        let all = self.widenings.iter().filter(|widening| widening.is_read == is_read);
        let bytes = all.clone().map(Widening::room).fold(0, usize::saturating_add);
        let buffer = Buffer::arbitrary(allocator, bytes)?;
        all.fold(buffer.start(), |to, widening| {
            // SAFETY: the buffer is aligned, and has room for them all.
            unsafe { widening.write(data, to) };
            to.wrapping_add(widening.room())
        });
        Ok(buffer)
    }

    /// The data in a file of weights.
    pub(super) fn data<'a>(&self, file: &'a [u8]) -> Result<&'a [u8], Error> {
        let reason = match split_weights(file).zip(split_weights(&self.header)) {
            Some(((header, _), (own, _))) if !header.ends_with(own) => {
                "they were generated for another graph or with other settings"
            }
            Some(((_, data), _)) if data.len() == self.data_bytes => return Ok(data),
            Some(_) => "the file is truncated, or has bytes added",
            None => "they do not start as a generated file of weights does",
        };
        Err(Error::Weights { reason })
    }
}
