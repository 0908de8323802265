//! Hands each chunk of a job to exactly one thread, without a lock.
//!
//! Each thread has a seat, and each seat gets a range of the chunks. A thread takes chunks from the
//! front of its own range, then from the back of the others', so any one of them finishes the job.

use alloc::boxed::Box;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::job::Job;

/// Seats, each with a `State` that is the owner's to use.
pub struct Seats<State>(Box<[Seat<State>]>);

/// Aligned so that threads at work on their own ranges share no pair of cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Seat<State> {
    /// Unclaimed chunks: the first in the low half, the end in the high half.
    range: AtomicU32,
    state: State,
}

impl<State: Default> Seats<State> {
    pub fn new(count: usize) -> Self {
        Self((0..count).map(|_| Seat::default()).collect())
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn state(&self, seat: usize) -> &State {
        &self.0[seat].state
    }

    /// Divides the chunks among the job's threads. A claim sees all that was written before this.
    pub fn deal(&self, job: &Job) {
        let chunks = job.chunks();
        let boundary = |seat: usize| (chunks * seat).div_ceil(job.threads) as u32;
        for (index, seat) in self.0[..job.threads].iter().enumerate() {
            seat.range.store(boundary(index) | boundary(index + 1) << 16, Release);
        }
    }

    /// Claims chunks for `seat`, one at a time, from the first `among` seats until they have none.
    pub fn claims(&self, seat: usize, among: usize) -> impl Iterator<Item = usize> {
        (0..among).flat_map(move |distance| {
            let owner = &self.0[(seat + distance) % among];
            core::iter::from_fn(move || owner.claim(distance == 0))
        })
    }
}

impl<State> Seat<State> {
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
