//! Where one thread posts the jobs of its stages, for helpers that come and go.
//!
//! The poster claims chunks as the helpers do, so it waits only for chunks that a running thread
//! has claimed. The job is on its stack. What makes that sound: it stays until every chunk is
//! reported done, and a helper looks at the job only between claiming a chunk and reporting it.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32};

use crate::job::Job;
use crate::seats::Seats;

/// The spins after which a waiting thread looks up: a few microseconds.
const SPINS: usize = 256;

/// Runs a chunk on a seat, as [`Job::run`] does. The board keeps that method's conditions.
pub type ChunkFn<'a> = &'a (dyn Fn(usize, usize, Option<usize>) + Sync);

pub struct Board<State> {
    /// The poster's is the first.
    pub seats: Seats<State>,
    /// The [`ChunkFn`] of the latest job. It dangles when `unreported` is zero.
    posting: AtomicPtr<()>,
    /// Chunks that have not been reported done.
    unreported: AtomicU32,
    /// Those of the latest job that a panic has cut short.
    failed: AtomicU32,
}

/// The chunks that a thread has claimed. They are reported even if one of them panics.
struct Report<'a, State> {
    board: &'a Board<State>,
    claimed: u32,
    done: u32,
}

impl<State> Drop for Report<'_, State> {
    fn drop(&mut self) {
        if self.done < self.claimed {
            self.board.failed.fetch_add(1, Relaxed);
        }
        self.board.unreported.fetch_sub(self.claimed, Release);
    }
}

impl<State: Default> Board<State> {
    pub fn new(threads: usize) -> Self {
        let (posting, unreported, failed) = Default::default();
        Self { seats: Seats::new(threads), posting, unreported, failed }
    }

    /// Has each chunk run once, by this thread or by a helper, of whom `call` may fetch some.
    /// However this ends, no thread uses `run` any more.
    ///
    /// # Safety
    ///
    /// No other thread posts meanwhile, or works on the first seat.
    pub unsafe fn post(&self, job: &Job, run: ChunkFn, call: impl FnOnce()) {
        struct Wait<'a, State: Default>(&'a Board<State>);
        impl<State: Default> Drop for Wait<'_, State> {
            fn drop(&mut self) {
                // Only a panic leaves any.
                let left = self.0.seats.claims(0, self.0.seats.count()).count() as u32;
                self.0.unreported.fetch_sub(left, Relaxed);
                spin_until(|| self.0.unreported.load(Acquire) == 0, || false);
            }
        }

        self.posting.store(core::ptr::from_ref(&run).cast_mut().cast(), Relaxed);
        self.unreported.store(job.chunks() as u32, Relaxed);
        self.failed.store(0, Relaxed);
        self.seats.deal(job);
        let wait = Wait(self);
        call();
        // SAFETY: the caller's promise.
        unsafe { self.work(0) };
        drop(wait);
        assert!(self.failed.load(Relaxed) == 0, "a task panicked on another thread");
    }

    /// Runs chunks until none is left to claim.
    ///
    /// # Safety
    ///
    /// No other thread works on this seat meanwhile.
    pub unsafe fn work(&self, seat: usize) {
        let mut claims = self.seats.claims(seat, self.seats.count());
        let Some(first) = claims.next() else { return };
        // SAFETY: the claim acquired a range that was released after the posting was stored. The
        // poster neither drops that posting nor stores another until the report is made.
        let run = unsafe { *self.posting.load(Relaxed).cast::<ChunkFn>() };
        let (mut report, mut previous) = (Report { board: self, claimed: 0, done: 0 }, None);
        for chunk in core::iter::once(first).chain(claims) {
            report.claimed += 1;
            run(chunk, seat, previous.replace(chunk));
            report.done += 1;
        }
    }
}

/// Waits for `ready`. Every few microseconds it asks whether to `give_up`, and otherwise offers the
/// core to other threads, since the awaited one may be among them.
pub fn spin_until(ready: impl Fn() -> bool, mut give_up: impl FnMut() -> bool) {
    loop {
        for _ in 0..SPINS {
            if ready() {
                return;
            }
            core::hint::spin_loop();
        }
        if give_up() {
            return;
        }
        #[cfg(feature = "std")]
        std::thread::yield_now();
    }
}
