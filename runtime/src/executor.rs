//! Runs a stage on threads that the application provides, and trusts it with nothing.
//!
//! An executor gets one closure and no index. Each call of it takes a seat and claims chunks, and
//! the caller does what is left. The borrow of the closure proves that no call outlives the stage.
//!
//! A model enters the executor once. The first call of the closure leads it through all its stages,
//! and the others help until it has finished.

use core::cell::UnsafeCell;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::board::{Board, spin_until};
use crate::job::{Crew, Job, Lead};

/// Bounds the scratch that a careless [`Executor::threads`] can ask for.
const MOST_THREADS: usize = 1024;
/// How often an idle helper finds the leader in the same stage before it leaves: for some
/// milliseconds. The leader may be waiting for its core.
const PATIENCE: usize = 1024;

/// A helper's seat has nothing new, has a job to look at, or will get no more.
const IDLE: u32 = 0;
const CALLED: u32 = 1;
const DISMISSED: u32 = 2;

/// An application's own thread pool, for [`Context::with_executor`](crate::Context::with_executor).
///
/// Results are the same bits on any executor. One that calls `job` too seldom, too often or on
/// one thread only is just slower.
///
/// ```
/// use kernelgen_runtime::{Context, Executor};
///
/// struct Spawning(usize);
///
/// impl Executor for Spawning {
///     fn threads(&self) -> usize {
///         self.0
///     }
///
///     fn run(&self, jobs: usize, job: &(dyn Fn() + Sync)) {
///         std::thread::scope(|scope| {
///             for _ in 1..jobs {
///                 scope.spawn(job);
///             }
///             job();
///         });
///     }
/// }
///
/// assert_eq!(Context::with_executor(Spawning(4)).threads(), 4);
/// ```
pub trait Executor: Send + Sync {
    /// The number of jobs that can run at once, the calling thread's included. A context asks
    /// once, and keeps the answer between 1 and 1,024.
    fn threads(&self) -> usize;

    /// Calls `job` `jobs` times, each on another thread if it can, and returns when they have.
    ///
    /// The jobs share the work, and none waits for one that has not started. Those that have not
    /// started when one returns may be skipped.
    fn run(&self, jobs: usize, job: &(dyn Fn() + Sync));
}

macro_rules! forward {
    ($($(#[$condition:meta])? $pointer:ty,)*) => {$(
        $(#[$condition])?
        impl<T: Executor + ?Sized> Executor for $pointer {
            fn threads(&self) -> usize {
                T::threads(self)
            }

            fn run(&self, jobs: usize, job: &(dyn Fn() + Sync)) {
                T::run(self, jobs, job);
            }
        }
    )*};
}

forward! {
    &T,
    alloc::boxed::Box<T>,
    #[cfg(target_has_atomic = "ptr")]
    alloc::sync::Arc<T>,
}

/// An executor, with a seat for each of its threads.
pub struct Hosted<E> {
    executor: E,
    board: Board<AtomicU32>,
}

/// The threads that an executor has lent for a whole call, as their leader sees them.
struct Gathering<'a>(&'a Board<AtomicU32>);

impl<E: Executor> Hosted<E> {
    pub fn new(executor: E) -> Self {
        Self { board: Board::new(executor.threads().clamp(1, MOST_THREADS)), executor }
    }
}

impl<E: Executor> Crew for Hosted<E> {
    fn threads(&self) -> usize {
        self.board.seats.count()
    }

    fn complete(&mut self, job: &Job, _: usize) {
        let (taken, done) = (AtomicU32::new(0), AtomicU32::new(0));
        let work = |seat| {
            let (mut chunks, mut previous) = (0, None);
            // Seats past the job's may hold chunks of a stage that a panic cut short.
            for chunk in self.board.seats.claims(seat, job.threads) {
                // SAFETY: the chunk was claimed once. Each seat is taken once while the
                // executor runs, and the caller uses the first only afterwards.
                unsafe { job.run(chunk, seat, previous.replace(chunk)) };
                chunks += 1;
            }
            done.fetch_add(chunks, Release);
        };
        let is_done = || done.load(Acquire) as usize == job.chunks();

        self.board.seats.deal(job);
        self.executor.run(job.threads, &|| {
            let next = |seat| ((seat as usize) < job.threads).then_some(seat + 1);
            if let Ok(seat) = taken.fetch_update(Relaxed, Relaxed, next) {
                work(seat as usize);
            }
        });
        if !is_done() {
            work(0);
            assert!(is_done(), "a task panicked, and the executor did not pass that on");
        }
    }

    fn gather(&mut self, threads: usize, lead: Lead) {
        struct Turn<'a>(UnsafeCell<Lead<'a>>);
        // SAFETY: only the thread with the first seat reaches the closure, which may be sent.
        unsafe impl Sync for Turn<'_> {}

        impl<'a> Turn<'a> {
            fn lead(&self) -> *mut Lead<'a> {
                self.0.get()
            }
        }

        let (board, turn) = (&self.board, Turn(UnsafeCell::new(lead)));
        // A stage that a panic cut short may have left chunks.
        board.seats.claims(0, threads).for_each(drop);
        (0..threads).for_each(|seat| board.seats.state(seat).store(IDLE, Relaxed));
        let (taken, has_finished) = (AtomicU32::new(0), AtomicU32::new(0));
        let job = || {
            let next = |seat| ((seat as usize) < threads).then_some(seat + 1);
            match taken.fetch_update(Relaxed, Relaxed, next) {
                Ok(0) => {
                    // SAFETY: each seat is taken once.
                    (unsafe { &mut *turn.lead() })(&mut Gathering(board));
                    has_finished.store(1, Release);
                }
                // SAFETY: likewise.
                Ok(seat) => unsafe { help(board, seat as usize) },
                Err(_) => {}
            }
        };
        self.executor.run(threads, &job);
        if taken.load(Relaxed) == 0 {
            job();
        }
        let has_finished = has_finished.load(Acquire) == 1;
        assert!(has_finished, "a task panicked, and the executor did not pass that on");
    }
}

/// Works on a gathering's jobs until it ends, or its leader stalls.
///
/// # Safety
///
/// No other thread has this seat.
unsafe fn help(board: &Board<AtomicU32>, seat: usize) {
    let state = board.seats.state(seat);
    loop {
        let (mut looks, mut seen) = (0, 0);
        let has_stalled = || {
            let count = board.seats.state(0).load(Relaxed);
            (looks, seen) = (if count == seen { looks + 1 } else { 0 }, count);
            looks > PATIENCE
        };
        spin_until(|| state.load(Relaxed) != IDLE, has_stalled);
        if state.compare_exchange(CALLED, IDLE, Acquire, Relaxed).is_err() {
            return;
        }
        // SAFETY: the caller's promise.
        unsafe { board.work(seat) };
    }
}

impl Crew for Gathering<'_> {
    fn threads(&self) -> usize {
        self.0.seats.count()
    }

    fn complete(&mut self, job: &Job, _: usize) {
        // SAFETY: the board gives each chunk out once, and a seat has one thread.
        let run = |chunk, seat, previous| unsafe { job.run(chunk, seat, previous) };
        let call = |seat| self.0.seats.state(seat).store(CALLED, Release);
        // SAFETY: a gathering has one leader, whose seat is the first.
        unsafe { self.0.post(job, &run, || (1..job.threads).for_each(call)) };
    }

    /// The state of the leader's seat counts these, so that helpers know that it is at work.
    fn go_alone(&mut self) {
        let count = self.0.seats.state(0);
        count.store(count.load(Relaxed).wrapping_add(1), Relaxed);
    }

    fn gather(&mut self, _: usize, lead: Lead) {
        lead(self);
    }
}

impl Drop for Gathering<'_> {
    fn drop(&mut self) {
        (1..self.threads()).for_each(|seat| self.0.seats.state(seat).store(DISMISSED, Relaxed));
    }
}
