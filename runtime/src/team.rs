//! Runs a stage on the caller's thread and on helpers borrowed from rayon.
//!
//! Entering rayon costs as much as a small layer, so helpers are spawned jobs that nobody joins and
//! that linger for the next stage. The caller claims chunks as they do, so it waits only for chunks
//! that a running thread has claimed.
//!
//! Helpers outlive calls, but the [`Posting`] is on the caller's stack. What makes that sound: the
//! caller stays until every chunk is reported done, and a helper looks at the posting only between
//! claiming a chunk and reporting it. At other times it touches only the [`Board`], which it owns
//! a share of.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::any::Any;
use core::panic::AssertUnwindSafe;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU8, AtomicUsize};
use core::time::Duration;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;
use std::{panic, thread};

use crate::job::{Crew, Job};
use crate::seats::Seats;

/// How long an idle helper keeps its thread. Waking it again takes up to a fifth of this.
const LINGER: Duration = Duration::from_micros(200);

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
    seats: Seats<AtomicU8>,
    /// The [`Posting`] of the latest stage. It dangles when `unreported` is zero.
    posting: AtomicPtr<()>,
    /// Chunks that have not been reported done.
    unreported: AtomicUsize,
}

struct Posting<'a> {
    job: &'a Job<'a>,
    /// The first panic, kept for the caller so that its chunk is still reported.
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Crew for Team {
    fn threads(&self) -> usize {
        rayon::current_num_threads()
    }

    fn complete(&mut self, job: &Job, threads: usize) {
        if self.0.seats.count() != threads {
            *self = Self::new(threads);
        }
        let posting = Posting { job, panic: Mutex::new(None) };
        self.post(&posting);
        if let Some(payload) = posting.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            panic::resume_unwind(payload);
        }
    }
}

impl Team {
    pub fn new(threads: usize) -> Self {
        Self(Arc::new(Board {
            seats: Seats::new(threads),
            posting: AtomicPtr::default(),
            unreported: AtomicUsize::new(0),
        }))
    }

    /// However this returns, no thread uses the posting any more.
    fn post(&mut self, posting: &Posting) {
        struct WorkAndWait<'a>(&'a Board);
        impl Drop for WorkAndWait<'_> {
            fn drop(&mut self) {
                self.0.work(0);
                spin_until(|| self.0.unreported.load(Acquire) == 0, || false);
            }
        }

        let (board, job) = (&self.0, posting.job);
        board.posting.store(core::ptr::from_ref(posting).cast_mut().cast(), Relaxed);
        board.unreported.store(job.chunks(), Relaxed);
        board.seats.deal(job);
        let _even_if_spawning_panics = WorkAndWait(board);
        for seat in 1..job.threads {
            if board.seats.state(seat).swap(CALLED, AcqRel) == VACANT {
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
        let state = self.seats.state(seat);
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
        let mut claims = self.seats.claims(seat, self.seats.count());
        let Some(first) = claims.next() else { return };
        // SAFETY: the claim acquired a range that was released after the posting was stored. The
        // caller neither drops that posting nor stores another until the report below.
        let Posting { job, panic } = unsafe { &*self.posting.load(Relaxed).cast::<Posting>() };
        let (mut done, mut previous) = (0, None);
        for chunk in core::iter::once(first).chain(&mut claims) {
            // SAFETY: the chunk was claimed once, and a seat has one thread at a time.
            let run = AssertUnwindSafe(|| unsafe { job.run(chunk, seat, previous.replace(chunk)) });
            if let Err(payload) = panic::catch_unwind(run) {
                panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(payload);
                previous = None;
            }
            done += 1;
        }
        self.unreported.fetch_sub(done, Release);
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
