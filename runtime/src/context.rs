//! Where a call runs: its threads and its scratch memory.

use alloc::vec::Vec;
use core::fmt;

use crate::Error;
use crate::buffer::{Allocator, Buffer, Global};
use crate::schedule::{Body, Schedule, Stage, Task};
#[cfg(feature = "rayon")]
use crate::team::Team;

/// The scratch memory that a kernel needs during a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scratch {
    shared_bytes: usize,
    local_bytes: usize,
}

impl Scratch {
    #[doc(hidden)]
    pub const fn new(shared_bytes: usize, local_bytes: usize) -> Self {
        Self { shared_bytes, local_bytes }
    }

    /// Enough for either of two kernels.
    #[must_use]
    pub const fn max(self, other: Self) -> Self {
        const fn larger(a: usize, b: usize) -> usize {
            if a > b { a } else { b }
        }
        Self {
            shared_bytes: larger(self.shared_bytes, other.shared_bytes),
            local_bytes: larger(self.local_bytes, other.local_bytes),
        }
    }

    /// The size in a context with this many threads.
    pub const fn bytes(self, threads: usize) -> usize {
        self.shared_bytes.saturating_add(self.local_bytes.saturating_mul(threads))
    }
}

/// The threads and scratch memory of a call.
///
/// One context serves any kernels in turn, and grows to the largest need among them. Keep it from
/// call to call; calls at the same time need one each. Results do not depend on the context.
pub struct Context {
    allocator: Allocator,
    /// Absent until the first reservation.
    areas: Option<Areas>,
    /// Absent in a serial context.
    #[cfg(feature = "rayon")]
    team: Option<Team>,
}

struct Areas {
    shared: Buffer,
    /// One for each thread, the caller's first, all of one size.
    locals: Vec<Buffer>,
}

impl Areas {
    fn capacity(&self) -> Scratch {
        Scratch::new(self.shared.bytes(), self.locals[0].bytes())
    }
}

impl Context {
    /// Runs on the calling thread. Once scratch is reserved, a call neither allocates nor locks.
    pub const fn serial() -> Self {
        Self {
            allocator: &Global,
            areas: None,
            #[cfg(feature = "rayon")]
            team: None,
        }
    }

    /// Runs on the calling thread, helped by idle threads of the rayon pool that is current at each
    /// call, up to that pool's size in all. Small kernels stay on the calling thread.
    #[cfg(feature = "rayon")]
    pub fn parallel() -> Self {
        Self { team: Some(Team::new(1)), ..Self::serial() }
    }

    /// Takes scratch from `allocator` from now on.
    #[doc(hidden)]
    #[must_use]
    pub fn with_allocator(mut self, allocator: Allocator) -> Self {
        (self.allocator, self.areas) = (allocator, None);
        self
    }

    /// The most threads that a call from here would use.
    #[inline]
    pub fn threads(&self) -> usize {
        #[cfg(feature = "rayon")]
        if self.team.is_some() {
            return rayon::current_num_threads();
        }
        1
    }

    /// Allocates now what a kernel would allocate in its first call.
    ///
    /// # Errors
    ///
    /// [`Error::Memory`] if there is not enough. The context keeps what it had.
    #[inline]
    pub fn reserve(&mut self, scratch: Scratch) -> Result<(), Error> {
        self.areas_for(scratch).map(|_| ())
    }

    /// Reserves `scratch`, and returns the number of threads that it is for.
    #[inline]
    fn areas_for(&mut self, scratch: Scratch) -> Result<usize, Error> {
        let threads = self.threads();
        let (capacity, locals) = (self.areas.as_ref())
            .map_or((Scratch::default(), 0), |areas| (areas.capacity(), areas.locals.len()));
        if capacity.max(scratch) != capacity || locals < threads {
            self.allocate(capacity.max(scratch), locals.max(threads))?;
        }
        Ok(threads)
    }

    #[cold]
    fn allocate(&mut self, scratch: Scratch, threads: usize) -> Result<(), Error> {
        let area = |bytes| Buffer::arbitrary(self.allocator, bytes);
        let mut locals = Vec::new();
        let bytes = threads * size_of::<Buffer>();
        locals.try_reserve_exact(threads).or(Err(Error::Memory { bytes }))?;
        for _ in 0..threads {
            locals.push(area(scratch.local_bytes)?);
        }
        self.areas = Some(Areas { shared: area(scratch.shared_bytes)?, locals });
        Ok(())
    }

    /// Gives `body` every task of a call.
    pub(crate) fn run(
        &mut self,
        schedule: &Schedule,
        tensors: &[*mut u8],
        packed: *mut u8,
        body: Body<'_>,
    ) -> Result<(), Error> {
        let threads = self.areas_for(schedule.scratch())?;
        let Areas { shared, locals } = self.areas.as_ref().expect("scratch was just reserved");
        let (shared, locals) = (shared.start(), &locals[..threads]);
        let (tensors, local) = (tensors.as_ptr(), locals[0].start());
        for sequence in schedule.run.iter().filter(|sequence| sequence.threads.contains(&threads)) {
            for round in 0..sequence.rounds {
                for stage in sequence.stages.iter() {
                    let task =
                        Task { tensors, packed, shared, local, stage: stage.id, round, index: 0 };
                    #[cfg(feature = "rayon")]
                    if let Some(team) = &mut self.team
                        && team.try_run(stage, task, locals, body)
                    {
                        continue;
                    }
                    run_serially(stage, task, body);
                }
            }
        }
        Ok(())
    }
}

/// Gives `body` the `task` with each index of `stage`.
pub(crate) fn run_serially(stage: &Stage, task: Task, body: Body<'_>) {
    (0..stage.tasks).for_each(|index| body(&Task { index, ..task }));
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scratch = self.areas.as_ref().map(Areas::capacity).unwrap_or_default();
        f.debug_struct("Context").field("scratch", &scratch).finish_non_exhaustive()
    }
}
