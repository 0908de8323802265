//! Makes slices of a C caller's tensors, under the rules that Rust's compiler would have enforced.

use core::ptr::NonNull;
use core::slice;

use super::pointers::check_pointer;
use super::status::Failure;
use crate::error::check_length;

/// The memory that one call has borrowed so far, in up to `N` pieces.
pub struct Borrows<const N: usize> {
    spans: [Borrowed; N],
    count: usize,
}

#[derive(Clone, Copy, Default)]
struct Borrowed {
    name: &'static str,
    start: usize,
    end: usize,
    written: bool,
}

impl<const N: usize> Default for Borrows<N> {
    fn default() -> Self {
        Self { spans: [Borrowed::default(); N], count: 0 }
    }
}

impl<const N: usize> Borrows<N> {
    /// A tensor to read, if it has the `expected` length.
    ///
    /// # Safety
    ///
    /// A pointer that passes the checks leads to live memory that no other thread changes.
    pub unsafe fn input<'a, T>(
        &mut self,
        name: &'static str,
        start: *const T,
        length: usize,
        expected: usize,
    ) -> Result<&'a [T], Failure> {
        check_length(name, length, expected)?;
        let start = self.add(name, start.cast_mut(), length, false)?;
        // SAFETY: `add` has checked all that is not the caller's promise.
        Ok(unsafe { slice::from_raw_parts(start, length) })
    }

    /// A tensor to write, if it has the `expected` length.
    ///
    /// # Safety
    ///
    /// A pointer that passes the checks leads to live memory that nothing else reads or changes.
    pub unsafe fn output<'a, T>(
        &mut self,
        name: &'static str,
        start: *mut T,
        length: usize,
        expected: usize,
    ) -> Result<&'a mut [T], Failure> {
        check_length(name, length, expected)?;
        let start = self.add(name, start, length, true)?;
        // SAFETY: `add` has checked all that is not the caller's promise.
        Ok(unsafe { slice::from_raw_parts_mut(start, length) })
    }

    /// The start for a slice. That of an empty one is ignored, since C often has null there.
    pub(super) fn add<T>(
        &mut self,
        name: &'static str,
        pointer: *mut T,
        length: usize,
        written: bool,
    ) -> Result<*mut T, Failure> {
        if length == 0 {
            return Ok(NonNull::dangling().as_ptr());
        }
        check_pointer(name, pointer)?;
        let start = pointer.addr();
        let end = (length.checked_mul(size_of::<T>()))
            .and_then(|bytes| start.checked_add_signed(bytes.try_into().ok()?))
            .ok_or(Failure::Unaddressable(name))?;
        let clashes =
            |old: &&Borrowed| (written || old.written) && start < old.end && old.start < end;
        if let Some(old) = self.spans[..self.count].iter().find(clashes) {
            return Err(Failure::Overlap(old.name, name));
        }
        self.spans[self.count] = Borrowed { name, start, end, written };
        self.count += 1;
        Ok(pointer)
    }
}
