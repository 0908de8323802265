//! Memory between two inaccessible pages, so that a stray access faults.

use std::fmt;
use std::ops::{Deref, DerefMut, Range};

use memmap2::{MmapOptions, MmapRaw};
use region::Protection;

/// An allocation that failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutOfMemory {
    pub bytes: usize,
    pub cause: String,
}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "could not allocate {} bytes: {}", self.bytes, self.cause)
    }
}

impl std::error::Error for OutOfMemory {}

/// A byte whose repeats are NaN in every floating-point type.
pub const POISON: u8 = 0xff;

/// Fills what a buffer leaves of its pages. Its repeats are NaN too, but differ from any NaN that
/// a body computes from poison.
const CANARY: [u8; 2] = [0xfe, 0xff];

/// Where a buffer lies within its pages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    /// Right after a guard page, and so page-aligned.
    #[default]
    Start,
    /// Right before a guard page.
    End,
    /// One element after a guard page, and so aligned to no vector.
    Unaligned,
}

impl Placement {
    pub const ALL: [Placement; 3] = [Placement::Start, Placement::End, Placement::Unaligned];
}

/// Bytes that start as zeros.
#[derive(Debug)]
pub struct GuardedBuffer {
    mapping: MmapRaw,
    /// The offsets in `mapping` between the guard pages.
    accessible: Range<usize>,
    /// The offsets in `mapping` of the contents.
    contents: Range<usize>,
}

impl GuardedBuffer {
    /// Maps `length` bytes, whose address is a multiple of `alignment`.
    pub fn new(length: usize, alignment: usize, placement: Placement) -> Result<Self, OutOfMemory> {
        let failed =
            |cause: &dyn fmt::Display| OutOfMemory { bytes: length, cause: cause.to_string() };
        let page = region::page::size();
        let accessible = page..page + (length + alignment).next_multiple_of(page);
        let start = match placement {
            Placement::Start => accessible.start,
            Placement::End => accessible.end - length.next_multiple_of(alignment),
            Placement::Unaligned => accessible.start + alignment,
        };
        let mapping = MmapOptions::new().len(accessible.end + page).map_anon();
        let mut mapping = mapping.map_err(|error| failed(&error))?;
        for offset in (accessible.start..start).chain(start + length..accessible.end) {
            mapping[offset] = CANARY[offset % 2];
        }
        let mapping = MmapRaw::from(mapping);
        for guard in [0, accessible.end] {
            // SAFETY: the page is part of the mapping, and no reference covers it.
            unsafe { region::protect(mapping.as_ptr().add(guard), page, Protection::NONE) }
                .map_err(|error| failed(&error))?;
        }
        Ok(Self { mapping, accessible, contents: start..start + length })
    }

    /// The first byte, for writes that a shared reference to the buffer does not rule out.
    pub fn address(&self) -> *mut u8 {
        self.mapping.as_mut_ptr().wrapping_add(self.contents.start)
    }

    /// Whether something wrote next to the contents, where no guard page could catch it.
    pub fn is_overrun(&self) -> bool {
        let before = self.accessible.start..self.contents.start;
        before.chain(self.contents.end..self.accessible.end).any(|offset| {
            // SAFETY: the offset lies between the guard pages.
            unsafe { *self.mapping.as_ptr().add(offset) != CANARY[offset % 2] }
        })
    }
}

impl Deref for GuardedBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the contents are mapped and initialised for as long as the buffer lives.
        unsafe { std::slice::from_raw_parts(self.address(), self.contents.len()) }
    }
}

impl DerefMut for GuardedBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.address(), self.contents.len()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_guard(address: *mut u8) -> bool {
        region::query(address).unwrap().protection() == Protection::NONE
    }

    #[test]
    fn each_placement_lies_where_it_says() {
        for length in [4, 100, 4096, 8196] {
            let [start, end, unaligned] =
                Placement::ALL.map(|placement| GuardedBuffer::new(length, 4, placement).unwrap());
            assert!(is_guard(start.address().wrapping_sub(1)) && !is_guard(start.address()));
            assert!(is_guard(end.address().wrapping_add(length)));
            assert!(!is_guard(end.address().wrapping_add(length - 1)));
            assert_eq!(unaligned.address().addr() % 16, 4);
        }
    }

    #[test]
    fn a_write_next_to_the_contents_is_noticed() {
        for offset in [-1, 12] {
            let mut buffer = GuardedBuffer::new(12, 4, Placement::Unaligned).unwrap();
            buffer.fill(POISON);
            assert!(!buffer.is_overrun());
            // SAFETY: an unaligned buffer has accessible bytes on both sides.
            unsafe { buffer.address().offset(offset).write(0) };
            assert!(buffer.is_overrun());
        }
    }
}
