//! What the runtime knows of a body: its stages, its memory, and the argument that it takes.

use alloc::borrow::Cow;
use core::ops::RangeInclusive;

use crate::Scratch;

/// The alignment in bytes of packed parameters and of each scratch area.
pub const ALIGNMENT: usize = 64;

/// The work and the memory of one body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    /// Bytes of packed parameters. They start as zeros, and packing may rely on that for filler.
    pub packed_bytes: usize,
    /// Bytes of scratch that all tasks of a call share. Their first contents are arbitrary.
    pub shared_bytes: usize,
    /// Bytes of scratch for each thread. Their contents are arbitrary when a task starts.
    pub local_bytes: usize,
    /// Packs the fields of `Params`. These stages use no scratch.
    pub pack: Cow<'static, [Stage]>,
    /// Computes a call from the fields of `Args`, one sequence after another.
    pub run: Cow<'static, [Sequence]>,
}

/// Stages that run one after another, as a whole `rounds` times.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sequence {
    /// It runs only in a call with this many threads. Alternatives give the same bits.
    pub threads: RangeInclusive<usize>,
    /// The number of repetitions.
    pub rounds: usize,
    /// The stages of one round.
    pub stages: Cow<'static, [Stage]>,
}

impl Sequence {
    /// The [`Sequence::threads`] of one that has no alternative.
    pub const ALWAYS: RangeInclusive<usize> = 1..=usize::MAX;
}

/// Tasks that write disjoint memory, so that any thread may run any of them in any order.
/// Neighbouring tasks share inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stage {
    /// Selects the stage's code within the body.
    pub id: usize,
    /// The number of tasks.
    pub tasks: usize,
    /// The planner's estimate of the time that one core takes for all of them.
    pub nanoseconds: u64,
}

/// The one argument of a body.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Task {
    /// The start of each field of `Params` when packing, or of `Args` when running, in their order.
    pub tensors: *const *mut u8,
    /// The packed parameters, which only packing writes.
    pub packed: *mut u8,
    /// The scratch of this call.
    pub shared: *mut u8,
    /// The scratch of this thread.
    pub local: *mut u8,
    /// [`Stage::id`].
    pub stage: usize,
    /// Below [`Sequence::rounds`].
    pub round: usize,
    /// Below [`Stage::tasks`].
    pub index: usize,
}

/// Carries out one task.
pub type Body<'a> = &'a (dyn Fn(&Task) + Sync);

impl Schedule {
    /// The scratch that a call needs.
    pub const fn scratch(&self) -> Scratch {
        Scratch::new(self.shared_bytes, self.local_bytes)
    }
}
