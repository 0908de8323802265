//! Runs a stage on the caller's thread and on helpers borrowed from rayon.
//!
//! Entering rayon costs as much as a small layer, so helpers are spawned jobs that nobody joins and
//! that linger for the next stage. A stage's tasks are cut into chunks, and each seat gets a range
//! of them. A thread takes chunks from the front of its own range, then from the back of others'.
//! The caller does so too, so it waits only for chunks that a running thread has claimed.
//!
//! Helpers outlive calls, but the [`Job`] is on the caller's stack. What makes that sound: the
//! caller stays until every chunk is reported done, and a helper looks at the job only between
//! claiming a chunk and reporting it. At other times it touches only the [`Board`], which it owns
//! a share of.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::any::Any;
use core::panic::AssertUnwindSafe;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU8, AtomicU32, AtomicUsize};
use core::time::Duration;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;
use std::{panic, thread};

use crate::buffer::Buffer;
use crate::float_mode::FloatMode;
use crate::schedule::{Body, Stage, Task};

/// The least work that repays one more thread. Handing a stage over and back takes 1 to 2 µs.
const NANOSECONDS_PER_THREAD: u64 = 4_000;
/// How long an idle helper keeps its thread. Waking it again takes up to a fifth of this.
const LINGER: Duration = Duration::from_micros(200);
/// Enough for balance, and few enough that claiming them costs nothing.
const CHUNKS_PER_THREAD: usize = 64;

/// A seat has no helper.
const VACANT: u8 = 0;
/// Its helper has seen the latest stage.
const ATTENDED: u8 = 1;
/// Its helper, which may not have started yet, has a new stage to look at.
const CALLED: u8 = 2;

/// The caller's side of a [`Board`].
pub struct Team(Arc<Board>);

struct Board {
    /// The caller's is the first.
    seats: Box<[Seat]>,
    /// The [`Job`] of the latest stage. It dangles when `unreported` is zero.
    job: AtomicPtr<()>,
    /// Chunks that have not been reported done.
    unreported: AtomicUsize,
}

/// Aligned so that threads at work on their own ranges share no pair of cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Seat {
    /// Unclaimed chunks: the first in the low half, the end in the high half.
    range: AtomicU32,
    state: AtomicU8,
}

/// One stage. Threads share it although `task` holds pointers: tasks write disjoint memory.
struct Job<'a> {
    task: Task,
    tasks: usize,
    tasks_per_chunk: usize,
    /// The scratch of each seat.
    locals: &'a [Buffer],
    body: Body<'a>,
    mode: FloatMode,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Team {
    pub fn new(threads: usize) -> Self {
        Self(Arc::new(Board {
            seats: (0..threads).map(|_| Seat::default()).collect(),
            job: AtomicPtr::default(),
            unreported: AtomicUsize::new(0),
        }))
    }

    /// Gives `body` the `task` with each index of `stage`, on up to one thread for each of
    /// `locals`. If one thread would be as fast, it does nothing and returns false.
    pub fn try_run(&mut self, stage: &Stage, task: Task, locals: &[Buffer], body: Body) -> bool {
        let repaid = usize::try_from(stage.nanoseconds / NANOSECONDS_PER_THREAD);
        let threads = locals.len().min(stage.tasks).min(repaid.unwrap_or(usize::MAX));
        if threads < 2 {
            return false;
        }
        if self.0.seats.len() != locals.len() {
            *self = Self::new(locals.len());
        }
        let tasks = stage.tasks;
        let tasks_per_chunk = tasks.div_ceil((threads * CHUNKS_PER_THREAD).min(u16::MAX.into()));
        let (mode, panic) = (FloatMode::current(), Mutex::new(None));
        let job = Job { task, tasks, tasks_per_chunk, locals, body, mode, panic };
        self.complete(&job, threads);
        if let Some(payload) = job.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            panic::resume_unwind(payload);
        }
        true
    }

    /// Posts the job for `threads` seats. However this returns, no thread uses the job any more.
    fn complete(&mut self, job: &Job, threads: usize) {
        struct WorkAndWait<'a>(&'a Board);
        impl Drop for WorkAndWait<'_> {
            fn drop(&mut self) {
                self.0.work(0);
                spin_until(|| self.0.unreported.load(Acquire) == 0, || false);
            }
        }

        let board = &self.0;
        let chunks = job.tasks.div_ceil(job.tasks_per_chunk);
        board.job.store(core::ptr::from_ref(job).cast_mut().cast(), Relaxed);
        board.unreported.store(chunks, Relaxed);
        let boundary = |seat: usize| (chunks * seat).div_ceil(threads) as u32;
        for (index, seat) in board.seats[..threads].iter().enumerate() {
            seat.range.store(boundary(index) | boundary(index + 1) << 16, Release);
        }
        let _even_if_spawning_panics = WorkAndWait(board);
        for seat in 1..threads {
            if board.seats[seat].state.swap(CALLED, AcqRel) == VACANT {
                let (board, caller) = (Arc::clone(board), thread::current().id());
                // On the caller's own thread, lingering would only delay the next call.
                rayon::spawn(move || board.help(seat, thread::current().id() != caller));
            }
        }
    }
}

impl Board {
    /// The life of the one helper of `seat`.
    fn help(&self, seat: usize, linger: bool) {
        let state = &self.seats[seat].state;
        loop {
            state.swap(ATTENDED, AcqRel);
            self.work(seat);
            if linger {
                let idle_since = Instant::now();
                spin_until(|| state.load(Relaxed) == CALLED, || idle_since.elapsed() > LINGER);
            }
            if state.load(Relaxed) == ATTENDED
                && state.compare_exchange(ATTENDED, VACANT, AcqRel, Relaxed).is_ok()
            {
                return;
            }
        }
    }

    /// Runs chunks until none is left to claim.
    fn work(&self, seat: usize) {
        let seats = self.seats.len();
        let mut claims = (0..seats).flat_map(|distance| {
            let owner = &self.seats[(seat + distance) % seats];
            core::iter::from_fn(move || owner.claim(distance == 0))
        });
        let Some(first) = claims.next() else { return };
        // SAFETY: the claim acquired a range that was released after the job was posted. The
        // caller neither drops that job nor posts another until the report below.
        let job = unsafe { &*self.job.load(Relaxed).cast::<Job>() };
        let mut done = 0;
        job.mode.apply(&mut || {
            for chunk in core::iter::once(first).chain(&mut claims) {
                job.run(chunk, seat);
                done += 1;
            }
        });
        self.unreported.fetch_sub(done, Release);
    }
}

impl Seat {
    /// Takes the first or the last chunk of the range.
    fn claim(&self, first: bool) -> Option<usize> {
        let mut range = self.range.load(Relaxed);
        loop {
            let (start, end) = (range & 0xffff, range >> 16);
            if start == end {
                return None;
            }
            let (chunk, rest) = if first { (start, range + 1) } else { (end - 1, range - 0x10000) };
            match self.range.compare_exchange_weak(range, rest, Acquire, Relaxed) {
                Ok(_) => return Some(chunk as usize),
                Err(current) => range = current,
            }
        }
    }
}

impl Job<'_> {
    /// Runs a chunk. A panic is kept for the caller, so that the chunk is still reported.
    fn run(&self, chunk: usize, seat: usize) {
        let local = self.locals[seat].start();
        let indices = (chunk * self.tasks_per_chunk..self.tasks).take(self.tasks_per_chunk);
        let run = || indices.for_each(|index| (self.body)(&Task { local, index, ..self.task }));
        if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(run)) {
            self.panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(payload);
        }
    }
}

/// Waits for `ready`. Every few microseconds it asks whether to `give_up`, and otherwise offers the
/// core to other threads, since the awaited one may be among them.
fn spin_until(ready: impl Fn() -> bool, give_up: impl Fn() -> bool) {
    loop {
        for _ in 0..256 {
            if ready() {
                return;
            }
            core::hint::spin_loop();
        }
        if give_up() {
            return;
        }
        thread::yield_now();
    }
}
