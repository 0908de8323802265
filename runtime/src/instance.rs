//! A kernel's state: its schedule and its packed parameters.

use core::fmt;

use crate::buffer::{Allocator, Buffer, Global};
use crate::context::Context;
use crate::error::Error;
use crate::schedule::{Schedule, Task, TaskFn};
use crate::scratch::Scratch;
use crate::session::run_serially;
use crate::sizes::Sizes;

/// What a generated `Kernel` holds beside its body.
///
/// Each method that takes a body needs the one that the schedule was made for, runnable on this
/// CPU, and the start of each tensor in order: aligned for its type, of the length that the body
/// expects, and for an output, writable and overlapping no other.
pub struct Instance {
    schedule: Schedule,
    packed: Buffer,
}

impl Instance {
    /// Packs the fields of `Params`.
    ///
    /// # Safety
    ///
    /// See [`Instance`].
    pub unsafe fn new(
        schedule: Schedule,
        params: &[*mut u8],
        body: TaskFn<'_>,
    ) -> Result<Self, Error> {
        // SAFETY: the caller's promise.
        unsafe { Self::new_in(&Global, schedule, params, body) }
    }

    /// [`Instance::new`] with memory from `allocator`.
    ///
    /// # Safety
    ///
    /// See [`Instance`].
    pub unsafe fn new_in(
        allocator: Allocator,
        schedule: Schedule,
        params: &[*mut u8],
        body: TaskFn<'_>,
    ) -> Result<Self, Error> {
        let packed = Buffer::zeroed(allocator, schedule.packed_bytes)?;
        let mut instance = Self { schedule, packed };
        // SAFETY: the caller's promise.
        unsafe { instance.repack(params, body) };
        Ok(instance)
    }

    /// Packs new `Params` over the old, on this thread and without allocating.
    ///
    /// # Safety
    ///
    /// See [`Instance`].
    pub unsafe fn repack(&mut self, params: &[*mut u8], body: TaskFn<'_>) {
        pack(&self.schedule, params, self.packed.start(), body);
    }

    /// Computes one call from the fields of `Args`. It fails only if scratch cannot be allocated.
    ///
    /// # Safety
    ///
    /// See [`Instance`].
    #[inline]
    pub unsafe fn run(
        &self,
        context: &mut Context,
        args: &[*mut u8],
        body: TaskFn<'_>,
    ) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { self.run_at(context, args, &Sizes::default(), body) }
    }

    /// [`Instance::run`] for a body that takes its sizes from the call, as every chain does.
    ///
    /// # Safety
    ///
    /// See [`Instance`]. The tensors have these sizes, which the kernel's geometry allows.
    #[inline]
    pub unsafe fn run_at(
        &self,
        context: &mut Context,
        args: &[*mut u8],
        sizes: &Sizes,
        body: TaskFn<'_>,
    ) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { context.run(&self.schedule, args, sizes, self.packed.start(), body) }
    }

    /// The scratch that [`Instance::run`] needs.
    pub fn scratch(&self) -> Scratch {
        self.schedule.scratch()
    }
}

/// Gives `body` the tasks that pack the fields of `Params`, on this thread.
pub(crate) fn pack(schedule: &Schedule, params: &[*mut u8], packed: *mut u8, body: TaskFn<'_>) {
    for step in schedule.steps.iter() {
        let (first_param, packed_at) =
            step.link.as_ref().map_or((0, 0), |link| (link.first_param, link.packed_at));
        let (tensors, packed) = (params[first_param..].as_ptr(), packed.wrapping_add(packed_at));
        for stage in step.pack.iter() {
            let sizes = &Sizes::default();
            run_serially(
                stage,
                Task { tensors, packed, stage: stage.id, sizes, ..Task::EMPTY },
                body,
            );
        }
    }
}

impl fmt::Debug for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Instance").field("schedule", &self.schedule).finish_non_exhaustive()
    }
}
