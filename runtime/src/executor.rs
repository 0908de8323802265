//! Runs a stage on threads that the application provides, and trusts it with nothing.
//!
//! An executor gets one closure and no index. Each call of it takes a seat and claims chunks, and
//! the caller does what is left. The borrow of the closure proves that no call outlives the stage.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::job::{Crew, Job};
use crate::seats::Seats;

/// Bounds the scratch that a careless [`Executor::threads`] can ask for.
const MOST_THREADS: usize = 1024;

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
    /// The jobs share the work and never wait for each other. Once one has returned, those that
    /// have not started may be skipped.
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
    seats: Seats,
}

impl<E: Executor> Hosted<E> {
    pub fn new(executor: E) -> Self {
        Self { seats: Seats::new(executor.threads().clamp(1, MOST_THREADS)), executor }
    }
}

impl<E: Executor> Crew for Hosted<E> {
    fn threads(&self) -> usize {
        self.seats.count()
    }

    fn complete(&mut self, job: &Job, _: usize) {
        let (taken, done) = (AtomicU32::new(0), AtomicU32::new(0));
        let work = |seat| {
            let (mut chunks, mut previous) = (0, None);
            // Seats past the job's may hold chunks of a stage that a panic cut short.
            for chunk in self.seats.claims(seat, job.threads) {
                // SAFETY: the chunk was claimed once. Each seat is taken once while the
                // executor runs, and the caller uses the first only afterwards.
                unsafe { job.run(chunk, seat, previous.replace(chunk)) };
                chunks += 1;
            }
            done.fetch_add(chunks, Release);
        };
        let is_done = || done.load(Acquire) as usize == job.chunks();

        self.seats.deal(job);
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
}
