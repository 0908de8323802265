//! Runs a stage on the caller's thread and on helpers borrowed from rayon.
//!
//! Entering rayon costs as much as a small layer, so helpers are spawned jobs that nobody joins and
//! that linger for the next stage. They outlive calls, and each owns a share of the [`Board`].

use alloc::sync::Arc;
use core::panic::AssertUnwindSafe;
use core::sync::atomic::Ordering::{AcqRel, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicU8};
use core::time::Duration;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;
use std::{panic, thread};

use crate::board::{Board, spin_until};
use crate::job::{Crew, Job, Lead};

/// How long an idle helper keeps its thread. Waking it again takes up to a fifth of this.
const LINGER: Duration = Duration::from_micros(200);
/// The same while more stages are sure to come.
const GATHERED_LINGER: Duration = Duration::from_millis(5);

/// A seat has no helper.
const VACANT: u8 = 0;
/// Its helper has seen the latest stage.
const ATTENDED: u8 = 1;
/// Its helper, which may not have started yet, has a new stage to look at.
const CALLED: u8 = 2;

/// The caller's side of a [`Room`].
pub struct Team(Arc<Room>);

struct Room {
    board: Board<AtomicU8>,
    is_gathered: AtomicBool,
}

impl Crew for Team {
    fn threads(&self) -> usize {
        rayon::current_num_threads()
    }

    fn complete(&mut self, job: &Job, threads: usize) {
        self.resize(threads);
        // The first panic is kept for the caller, since rayon would abort on it.
        let (first_panic, has_failed) = (Mutex::new(None), AtomicBool::new(false));
        let run = |chunk, seat, previous: Option<usize>| {
            let previous = previous.filter(|_| !has_failed.load(Relaxed));
            // SAFETY: the chunk was claimed once, and a seat has one thread at a time.
            let run = || unsafe { job.run(chunk, seat, previous) };
            if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(run)) {
                has_failed.store(true, Relaxed);
                first_panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(payload);
            }
        };
        // SAFETY: only this team posts there, and no helper has the first seat.
        unsafe { self.0.board.post(job, &run, || self.call_helpers(job.threads)) };
        if let Some(payload) = first_panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            panic::resume_unwind(payload);
        }
    }

    fn gather(&mut self, threads: usize, lead: Lead) {
        struct Dismiss(Arc<Room>);
        impl Drop for Dismiss {
            fn drop(&mut self) {
                self.0.is_gathered.store(false, Relaxed);
            }
        }

        self.resize(threads);
        self.0.is_gathered.store(true, Relaxed);
        let _dismiss = Dismiss(Arc::clone(&self.0));
        lead(self);
    }
}

impl Team {
    pub fn new(threads: usize) -> Self {
        Self(Arc::new(Room { board: Board::new(threads), is_gathered: AtomicBool::new(false) }))
    }

    fn resize(&mut self, threads: usize) {
        if self.0.board.seats.count() != threads {
            *self = Self::new(threads);
        }
    }

    fn call_helpers(&self, threads: usize) {
        for seat in 1..threads {
            if self.0.board.seats.state(seat).swap(CALLED, AcqRel) == VACANT {
                let (room, caller) = (Arc::clone(&self.0), thread::current().id());
                // On the caller's own thread, lingering would only delay the next call.
                rayon::spawn(move || room.help(seat, thread::current().id() != caller));
            }
        }
    }
}

impl Room {
    /// The life of the one helper of `seat`.
    fn help(&self, seat: usize, lingers: bool) {
        let state = self.board.seats.state(seat);
        let patience = || if self.is_gathered.load(Relaxed) { GATHERED_LINGER } else { LINGER };
        loop {
            state.swap(ATTENDED, AcqRel);
            // SAFETY: the seat's state admits one helper at a time.
            unsafe { self.board.work(seat) };
            if lingers {
                let idle_since = Instant::now();
                spin_until(|| state.load(Relaxed) == CALLED, || idle_since.elapsed() > patience());
            }
            if state.load(Relaxed) == ATTENDED
                && state.compare_exchange(ATTENDED, VACANT, AcqRel, Relaxed).is_ok()
            {
                return;
            }
        }
    }
}
