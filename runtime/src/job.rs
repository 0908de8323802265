//! A stage that is worth several threads, cut into chunks of neighbouring tasks.

#![cfg_attr(not(target_has_atomic = "32"), allow(dead_code, reason = "there is no crew"))]

use crate::schedule::{Stage, Task, TaskFn};
use crate::scratch::Areas;

/// The least work that repays one more thread. Handing a stage over and back takes 1 to 2 µs.
pub const NANOSECONDS_PER_THREAD: u64 = 6_000;
/// The same for threads that are gathered, and so need not be woken.
const GATHERED_NANOSECONDS_PER_THREAD: u64 = 1_500;
/// Enough for balance, and few enough that claiming them costs nothing.
const CHUNKS_PER_THREAD: usize = 64;

/// The threads of a context that is not serial.
pub trait Crew: Send + Sync {
    /// The most that a call from here would use, at least 1.
    fn threads(&self) -> usize;

    /// Runs each chunk once, in a call that has scratch for so many `threads`.
    fn complete(&mut self, job: &Job, threads: usize);

    /// Hears of a stage that the leader runs alone.
    fn go_alone(&mut self) {}

    /// Calls `lead` once, on any thread, with a crew that stays together for all its jobs.
    fn gather(&mut self, threads: usize, lead: Lead);
}

/// Work of many stages.
pub type Lead<'a> = &'a mut (dyn FnMut(&mut dyn Crew) + Send);

/// One stage of one call.
pub struct Job<'a> {
    /// The number of threads that it repays.
    pub threads: usize,
    task: Task,
    tasks: usize,
    tasks_per_chunk: usize,
    areas: Areas<'a>,
    body: TaskFn<'a>,
}

// SAFETY: its pointers are used only through `run`, and tasks write disjoint memory.
unsafe impl Sync for Job<'_> {}

impl Stage {
    /// How many of these threads it repays, at least 1.
    pub fn threads(&self, threads: usize, are_gathered: bool) -> usize {
        let least =
            if are_gathered { GATHERED_NANOSECONDS_PER_THREAD } else { NANOSECONDS_PER_THREAD };
        let repaid = usize::try_from(self.nanoseconds / least);
        threads.min(self.tasks).min(repaid.unwrap_or(usize::MAX)).max(1)
    }
}

impl<'a> Job<'a> {
    /// `task` with each index of `stage` on so many `threads`, if they are several.
    pub fn new(
        stage: &Stage,
        task: Task,
        body: TaskFn<'a>,
        areas: Areas<'a>,
        threads: usize,
    ) -> Option<Self> {
        let tasks = stage.tasks;
        (threads > 1).then(|| {
            let chunks = (threads * CHUNKS_PER_THREAD).min(u16::MAX.into());
            let tasks_per_chunk = tasks.div_ceil(chunks);
            Self { threads, task, tasks, tasks_per_chunk, areas, body }
        })
    }

    /// The number of chunks, which fits 16 bits.
    pub fn chunks(&self) -> usize {
        self.tasks.div_ceil(self.tasks_per_chunk)
    }

    /// Runs a chunk with the scratch of `seat`, whose last chunk of this job was `previous`.
    ///
    /// # Safety
    ///
    /// The call has scratch for `seat`, and no other thread is using this chunk or this seat.
    /// Nothing has used the seat since `previous` ran to its end.
    pub unsafe fn run(&self, chunk: usize, seat: usize, previous: Option<usize>) {
        let (local, first) = (self.areas.local(seat), chunk * self.tasks_per_chunk);
        let continues = previous.is_some_and(|previous| previous + 1 == chunk);
        for index in (first..self.tasks).take(self.tasks_per_chunk) {
            (self.body)(&Task { local, index, follows: continues || index > first, ..self.task });
        }
    }
}
