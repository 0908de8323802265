//! The scratch memory of a call: its size, and the areas that a context owns or the caller lends.

use alloc::vec::Vec;

use crate::buffer::{ALIGNMENT, Allocator, Buffer, aligned};
use crate::error::Error;

/// The scratch memory that a kernel needs during a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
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

    /// The least that `run_with_scratch` takes in a context with this many threads. Unlike
    /// [`Scratch::bytes`], it includes room for alignment, so the slice may start anywhere.
    pub const fn lent_bytes(self, threads: usize) -> usize {
        match self.padded().bytes(threads) {
            0 => 0,
            bytes => bytes.saturating_add(ALIGNMENT - 1),
        }
    }

    /// With sizes that keep consecutive areas aligned.
    const fn padded(self) -> Self {
        Self::new(aligned(self.shared_bytes), aligned(self.local_bytes))
    }
}

/// Where the areas of one call lie: one that all tasks share, and one for each thread.
#[derive(Clone, Copy)]
pub enum Areas<'a> {
    Reserved(&'a Reserve),
    /// The shared area, then the local ones, with the sizes of `padded`.
    Lent {
        start: *mut u8,
        padded: Scratch,
    },
}

impl Areas<'_> {
    pub fn shared(self) -> *mut u8 {
        match self {
            Self::Reserved(reserve) => reserve.shared.start(),
            Self::Lent { start, .. } => start,
        }
    }

    pub fn local(self, thread: usize) -> *mut u8 {
        match self {
            Self::Reserved(reserve) => reserve.locals[thread].start(),
            Self::Lent { start, padded } => start.wrapping_add(padded.bytes(thread)),
        }
    }
}

/// Areas that a context owns. Each is an allocation, so that an allocator can guard its ends.
pub struct Reserve {
    shared: Buffer,
    /// At least one, all of one size.
    locals: Vec<Buffer>,
}

impl Reserve {
    /// The areas in `slot`, replaced by larger ones if need be. After an error the old ones stay.
    #[inline]
    pub fn grow(
        slot: &mut Option<Self>,
        allocator: Allocator,
        scratch: Scratch,
        threads: usize,
    ) -> Result<Areas<'_>, Error> {
        let (capacity, locals) = (slot.as_ref())
            .map_or((Scratch::default(), 0), |reserve| (reserve.capacity(), reserve.locals.len()));
        if capacity.max(scratch) != capacity || locals < threads {
            *slot = Some(Self::new(allocator, capacity.max(scratch), locals.max(threads))?);
        }
        Ok(Areas::Reserved(slot.as_ref().expect("a call has at least one thread")))
    }

    #[cold]
    fn new(allocator: Allocator, scratch: Scratch, threads: usize) -> Result<Self, Error> {
        let area = |bytes| Buffer::arbitrary(allocator, bytes);
        let mut locals = Vec::new();
        let bytes = threads * size_of::<Buffer>();
        locals.try_reserve_exact(threads).or(Err(Error::Memory { bytes }))?;
        for _ in 0..threads {
            locals.push(area(scratch.local_bytes)?);
        }
        Ok(Self { shared: area(scratch.shared_bytes)?, locals })
    }

    pub fn capacity(&self) -> Scratch {
        Scratch::new(self.shared.bytes(), self.locals[0].bytes())
    }
}

/// A slice of the caller's, without its lifetime.
pub struct Loan(*mut [u8]);

// SAFETY: it stands for a `&mut [u8]`.
unsafe impl Send for Loan {}
// SAFETY: as above.
unsafe impl Sync for Loan {}

impl Loan {
    pub fn new(memory: &mut [u8]) -> Self {
        Self(memory)
    }

    /// Cuts the slice into areas. Whether that fails never depends on its address.
    pub fn divide(&self, scratch: Scratch, threads: usize) -> Result<Areas<'_>, Error> {
        let (needed, lent) = (scratch.lent_bytes(threads), self.0.len());
        if lent < needed {
            return Err(Error::Scratch { needed, lent });
        }
        let start = self.0.cast::<u8>();
        let start = start.wrapping_add(start.addr().wrapping_neg() % ALIGNMENT);
        Ok(Areas::Lent { start, padded: scratch.padded() })
    }
}
