//! What a stream keeps between blocks: the latest inputs, in a tensor laid out like `src`.
//!
//! Each block is appended, and the body computes only its outputs. When the tensor is full, the
//! inputs that the filter still reaches move to its start. Whatever would lie before that start is
//! padding, so a new stream needs no zeros, in any type.

use core::{fmt, ptr};

use crate::buffer::{Allocator, Buffer, Global};
use crate::error::Error;
use crate::sizes::{Geometry, Sizes};

/// The room for new inputs, in multiples of those that are kept. More makes moving them rarer.
const SLACK: i64 = 3;

/// What is fixed about a kernel's streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Streaming {
    /// That of a whole signal, which is also that of a block.
    pub geometry: Geometry,
    /// The earlier inputs that the outputs of a block can depend on.
    pub kept: i64,
    /// The most inputs of a block.
    pub longest_block: usize,
}

/// The state of a generated `Stream`.
pub struct History {
    streaming: Streaming,
    batch: usize,
    inputs: Buffer,
    /// The positions of a plane.
    room: i64,
    /// Those that hold inputs.
    filled: i64,
}

impl History {
    /// The state at the start of `batch` signals.
    ///
    /// # Errors
    ///
    /// If the batch is empty or too large, or memory runs out.
    pub fn new(streaming: Streaming, batch: usize) -> Result<Self, Error> {
        Self::new_in(&Global, streaming, batch)
    }

    /// [`History::new`] with memory from `allocator`.
    pub fn new_in(allocator: Allocator, streaming: Streaming, batch: usize) -> Result<Self, Error> {
        let Streaming { geometry, kept, longest_block } = streaming;
        geometry.sizes(batch, longest_block)?;
        let room = if kept == 0 { 0 } else { kept + (SLACK * kept).max(2 * longest_block as i64) };
        // Planes a large power of two apart would share few cache sets.
        let room = if room > 0 && room % 64 == 0 { room + 16 } else { room };
        let src = geometry.src;
        if !src.fits(batch as i128, room.into()) {
            return Err(Error::TooLarge { batch, length: room as usize });
        }
        let bytes = batch as u64 * src.planes * room as u64 * src.position * src.element_bytes;
        let inputs = Buffer::arbitrary(allocator, bytes as usize)?;
        // Touching the pages now spares a real-time thread their faults.
        // SAFETY: the buffer has this size.
        unsafe { inputs.start().write_bytes(0xff, bytes as usize) };
        Ok(Self { streaming, batch, inputs, room, filled: 0 })
    }

    /// Forgets all inputs.
    pub fn reset(&mut self) {
        self.filled = 0;
    }

    /// The length of a block whose `src` has this many elements.
    ///
    /// # Errors
    ///
    /// If they are no whole number of positions.
    #[inline]
    pub fn length(&self, elements: usize) -> Result<usize, Error> {
        let src = self.streaming.geometry.src;
        let unit = self.batch * (src.planes * src.position) as usize;
        crate::error::check_length("src", elements, elements.next_multiple_of(unit))?;
        Ok(elements / unit)
    }

    /// The sizes of a block on its own, which may be empty.
    ///
    /// # Errors
    ///
    /// If the stream takes no such block.
    #[inline]
    pub fn block(&self, batch: usize, length: usize) -> Result<Sizes, Error> {
        let Streaming { geometry, longest_block: longest, .. } = self.streaming;
        let multiple = if geometry.transposed { 1 } else { geometry.stride as u64 };
        if batch != self.batch {
            return Err(Error::Batch { expected: self.batch, actual: batch });
        }
        if length > longest || !(length as u64).is_multiple_of(multiple) {
            return Err(Error::Block { length, longest, multiple });
        }
        if length == 0 { Ok(Sizes::default()) } else { geometry.sizes(batch, length) }
    }

    /// Gives `run` the `src` and the sizes that compute a block's outputs, and keeps the block
    /// unless that fails.
    ///
    /// # Safety
    ///
    /// `block` comes from [`History::block`], and `src` is the start of such a tensor.
    #[inline]
    pub unsafe fn advance(
        &mut self,
        src: *mut u8,
        block: &Sizes,
        run: impl FnOnce(*mut u8, &Sizes) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (kept, length) = (self.streaming.kept, block.input_length);
        if length == 0 {
            return Ok(());
        }
        if kept == 0 {
            return run(src, block);
        }
        if self.filled + length > self.room {
            let start = self.inputs.start();
            // SAFETY: more than `kept` positions are filled, since any block fits after that many.
            unsafe { self.copy(start, self.room, self.filled - kept, 0, kept) };
            self.filled = kept;
        }
        // SAFETY: the caller's promise, and the block now fits.
        unsafe { self.copy(src, length, 0, self.filled, length) };
        let input_length = self.filled + length;
        let sizes = Sizes { input_length, input_room: self.room, history: self.filled, ..*block };
        run(self.inputs.start(), &sizes)?;
        self.filled = input_length;
        Ok(())
    }

    /// Copies `count` positions of every plane, from position `first` of a tensor with `room`.
    ///
    /// # Safety
    ///
    /// Those positions exist, and so do the ones from `to` in the stream's own tensor.
    #[inline]
    unsafe fn copy(&self, from: *mut u8, room: i64, first: i64, to: i64, count: i64) {
        let src = self.streaming.geometry.src;
        let bytes = |positions: i64| (positions as u64 * src.position * src.element_bytes) as usize;
        for plane in 0..self.batch as i64 * src.planes as i64 {
            // SAFETY: the caller's promise.
            unsafe {
                let to = self.inputs.start().add(bytes(plane * self.room + to));
                ptr::copy(from.add(bytes(plane * room + first)), to, bytes(count));
            }
        }
    }
}

impl fmt::Debug for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("History").field("batch", &self.batch).finish_non_exhaustive()
    }
}
