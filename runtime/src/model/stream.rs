//! What a model's stream keeps between blocks: its place in the signal, and its tapes.
//!
//! A *tape* holds the latest positions of one value, with time outermost. A call sees a part of it
//! as one more tensor: the positions that are kept, room for the new ones, and zeros for what
//! filters reach past the end of the signal. That part moves on with each block, and now and then
//! back to the start of the tape.

use alloc::borrow::Cow;
use alloc::vec;
use alloc::vec::Vec;
use core::{fmt, ptr};

use super::formulas::{Formulas, Word};
use crate::buffer::{Allocator, Buffer};
use crate::error::{Error, check_length};

/// What is fixed about a model's streams, beside the network that computes a block.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamLayout {
    /// The index of the model's symbol that is time.
    pub time: usize,
    /// The number of the model's inputs and outputs. The tapes follow them in a call.
    pub tensors: usize,
    /// From the model's symbols and two more. Each of these three is given plus one: in the place of
    /// time, the positions with the block; then those before it; then whether it is the last.
    pub block: Translation,
    /// From the model's symbols, with the longest block as time. No block takes more memory.
    pub longest: Translation,
    /// In the order of their tensors.
    pub tapes: Cow<'static, [Tape]>,
}

/// How the symbols of a block's network follow from other numbers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Translation {
    /// Their symbols are those numbers.
    pub formulas: Formulas,
    /// Each of the network's symbols, among the words of the formulas.
    pub symbols: Cow<'static, [Word]>,
}

/// The part of a tape that a call sees. Its words are those of the block's network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tape {
    /// The positions before the new ones. At the start of a signal they are zeros.
    pub kept: i64,
    /// The positions after them, which only the last block reads.
    pub overhang: i64,
    /// All three together.
    pub positions: Word,
    /// The elements of those.
    pub elements: Word,
    /// The size of an element.
    pub element_bytes: i64,
}

/// The memory of a tape. All is counted in bytes.
struct Reel {
    /// Has room for the longest part at any start up to `kept`.
    buffer: Buffer,
    position: usize,
    kept: usize,
    /// Where the kept positions start.
    start: usize,
}

/// Room for the tensors of a call, which mean nothing between calls.
struct Addresses(Vec<*mut u8>);

// SAFETY: the addresses are written before each use, within a call that has the stream to itself.
unsafe impl Send for Addresses {}
// SAFETY: as above.
unsafe impl Sync for Addresses {}

/// The state of a model's generated `Stream`.
pub struct ModelStream<'a> {
    layout: &'a StreamLayout,
    /// Those of the block's network.
    formulas: &'a Formulas,
    /// What it was made for, with the longest block as time.
    symbols: Vec<usize>,
    /// The network's words for that.
    most: Vec<i64>,
    reels: Vec<Reel>,
    /// The positions that it has been given.
    position: usize,
    /// Room for each stage from a block's place to its call.
    place: Vec<usize>,
    translated: Vec<i64>,
    given: Vec<usize>,
    words: Vec<i64>,
    addresses: Addresses,
}

/// A block whose sizes are known. Unless it is run, the stream stays as it is.
pub struct NextBlock<'s, 'a> {
    stream: &'s mut ModelStream<'a>,
    length: usize,
    is_last: bool,
}

impl Translation {
    fn apply(&self, from: &[usize], words: &mut [i64], to: &mut [usize]) -> Result<(), Error> {
        self.formulas.evaluate(from, words)?;
        for (symbol, word) in to.iter_mut().zip(self.symbols.iter()) {
            // The network refuses a symbol of 0.
            *symbol = word.get(words).max(0).try_into().unwrap_or(usize::MAX);
        }
        Ok(())
    }
}

impl<'a> ModelStream<'a> {
    /// The state at the start of a signal. Time's symbol is the longest block.
    ///
    /// # Errors
    ///
    /// If the model cannot serve these symbols, or memory runs out.
    pub fn new(
        allocator: Allocator,
        layout: &'a StreamLayout,
        formulas: &'a Formulas,
        symbols: &[usize],
    ) -> Result<Self, Error> {
        if symbols[layout.time] == 0 {
            return Err(Error::Unserved { condition: "the longest block must be at least 1" });
        }
        let words = layout.block.formulas.words().max(layout.longest.formulas.words());
        let (mut translated, mut given) = (vec![0; words], vec![0; formulas.symbols]);
        let mut most = vec![0; formulas.words()];
        layout.longest.apply(symbols, &mut translated, &mut given)?;
        formulas.evaluate(&given, &mut most)?;
        let reel = |tape: &Tape| {
            // The network has checked that the part is within 2^40 bytes.
            let part = tape.elements.get(&most) * tape.element_bytes;
            let position = part / tape.positions.get(&most);
            let bytes = usize::try_from(part + tape.kept * position).unwrap_or(usize::MAX);
            let buffer = Buffer::arbitrary(allocator, bytes)?;
            // Touching the pages now spares a real-time thread their faults.
            // SAFETY: the buffer has this size.
            unsafe { buffer.start().write_bytes(0xff, bytes) };
            let (position, kept) = (position as usize, (tape.kept * position) as usize);
            Ok(Reel { buffer, position, kept, start: 0 })
        };
        let mut stream = Self {
            layout,
            formulas,
            symbols: symbols.to_vec(),
            reels: layout.tapes.iter().map(reel).collect::<Result<_, Error>>()?,
            position: 0,
            place: [symbols, &[0; 2]].concat(),
            translated,
            given,
            words: most.clone(),
            most,
            addresses: Addresses(vec![ptr::null_mut(); layout.tensors + layout.tapes.len()]),
        };
        stream.reset();
        Ok(stream)
    }

    /// The words of a call in which every size is the greatest that it can be.
    pub fn most(&self) -> &[i64] {
        &self.most
    }

    /// Returns to the start of a signal.
    pub fn reset(&mut self) {
        self.position = 0;
        for reel in &mut self.reels {
            reel.start = 0;
            // SAFETY: the buffer has at least the kept positions.
            unsafe { reel.buffer.start().write_bytes(0, reel.kept) };
        }
    }

    /// Works out the sizes of the next block, whose length is time's symbol.
    ///
    /// # Errors
    ///
    /// If it is too long or has other sizes, or if it ends a signal that the model cannot serve.
    pub fn next(&mut self, symbols: &[usize], is_last: bool) -> Result<NextBlock<'_, 'a>, Error> {
        let (time, count) = (self.layout.time, self.symbols.len());
        let (length, longest) = (symbols[time], self.symbols[time]);
        if length > longest {
            return Err(Error::Block { length, longest, multiple: 1 });
        }
        if (0..count).any(|index| index != time && symbols[index] != self.symbols[index]) {
            let condition = "all sizes but time must be those that the stream was made for";
            return Err(Error::Unserved { condition });
        }
        let end = self.position.checked_add(length).and_then(|end| end.checked_add(1));
        let condition = "the signal exceeds the limit of what `usize` counts";
        self.place[time] = end.ok_or(Error::Unserved { condition })?;
        self.place[count..].copy_from_slice(&[self.position + 1, usize::from(is_last) + 1]);
        self.layout.block.apply(&self.place, &mut self.translated, &mut self.given)?;
        self.formulas.evaluate(&self.given, &mut self.words)?;
        let fits = |tape: &Tape| tape.positions.get(&self.words) <= tape.positions.get(&self.most);
        if !self.layout.tapes.iter().all(fits) {
            return Err(Error::Unserved { condition: "the signal is too short to stream" });
        }
        Ok(NextBlock { stream: self, length, is_last })
    }
}

impl NextBlock<'_, '_> {
    /// Those of the block's network.
    pub fn words(&self) -> &[i64] {
        &self.stream.words
    }

    /// Gives `call` the model's `tensors` with the tapes after them, and the words. Unless that
    /// fails, the stream moves on, which after the last block is to the start of a new signal.
    ///
    /// # Errors
    ///
    /// Those of `call`.
    pub fn run(
        self,
        tensors: &[*mut u8],
        call: impl FnOnce(&[*mut u8], &[i64]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let ModelStream { layout, reels, words, addresses: Addresses(addresses), .. } = self.stream;
        let new = |tape: &Tape| (tape.positions.get(words) - tape.kept - tape.overhang) as usize;
        let (own, parts) = addresses.split_at_mut(layout.tensors);
        own.copy_from_slice(tensors);
        for ((tape, reel), part) in layout.tapes.iter().zip(&mut *reels).zip(parts) {
            // SAFETY: the kept positions lie in the buffer. From a start up to their size, so does
            // a part that is no longer than the longest, as `next` has checked.
            unsafe {
                if reel.start > reel.kept {
                    ptr::copy(reel.buffer.start().add(reel.start), reel.buffer.start(), reel.kept);
                    reel.start = 0;
                }
                *part = reel.buffer.start().add(reel.start);
                if self.is_last {
                    let end = part.add(reel.kept + new(tape) * reel.position);
                    end.write_bytes(0, tape.overhang as usize * reel.position);
                }
            }
        }
        call(addresses, words)?;
        for (tape, reel) in layout.tapes.iter().zip(reels) {
            reel.start += new(tape) * reel.position;
        }
        self.stream.position += self.length;
        if self.is_last {
            self.stream.reset();
        }
        Ok(())
    }
}

/// The start of an output that must have room for at least `needed` elements.
///
/// # Errors
///
/// If it is shorter.
#[inline]
pub fn room<T>(field: &'static str, slice: &mut [T], needed: usize) -> Result<*mut u8, Error> {
    check_length(field, slice.len().min(needed), needed)?;
    Ok(slice.as_mut_ptr().cast())
}

impl fmt::Debug for ModelStream<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelStream").field("position", &self.position).finish_non_exhaustive()
    }
}
