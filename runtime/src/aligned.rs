//! Tensors that start at a cache line.

use alloc::vec::Vec;
use core::fmt;
use core::ops::{Deref, DerefMut};

use crate::buffer::ALIGNMENT;

/// A slice on the heap that starts at a multiple of 64 bytes.
///
/// Kernels take any slice, but are fastest on these, since their vectors then straddle no cache lines.
///
/// ```
/// use kernelgen_runtime::Aligned;
///
/// let mut src = Aligned::<f32>::new(1000);
/// src[3] = 1.0;
/// assert_eq!((src.len(), src.as_ptr().addr() % 64), (1000, 0));
/// ```
pub struct Aligned<T> {
    memory: Vec<T>,
    start: usize,
}

impl<T: Copy + Default> Aligned<T> {
    /// This many elements of the default value, which is zero for a number.
    ///
    /// Like a `Vec`, it panics or aborts if there is no memory for them.
    pub fn new(length: usize) -> Self {
        const { assert!(size_of::<T>() == align_of::<T>(), "the elements must be plain numbers") };
        let mut memory =
            alloc::vec![T::default(); length.saturating_add(ALIGNMENT / size_of::<T>())];
        let start = memory.as_ptr().addr().wrapping_neg() % ALIGNMENT / size_of::<T>();
        memory.truncate(start + length);
        Self { memory, start }
    }
}

impl<T: Copy + Default> From<&[T]> for Aligned<T> {
    fn from(elements: &[T]) -> Self {
        let mut copy = Self::new(elements.len());
        copy.copy_from_slice(elements);
        copy
    }
}

impl<T: Copy + Default> Clone for Aligned<T> {
    fn clone(&self) -> Self {
        Self::from(&**self)
    }
}

impl<T> Deref for Aligned<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.memory[self.start..]
    }
}

impl<T> DerefMut for Aligned<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.memory[self.start..]
    }
}

impl<T: fmt::Debug> fmt::Debug for Aligned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check<T: Copy + Default + PartialEq + fmt::Debug>(value: T) {
        for length in 0..70 {
            let mut first = Aligned::<T>::new(length);
            assert_eq!(*first, *alloc::vec![T::default(); length]);
            first.fill(value);
            let second = first.clone();
            assert_eq!(*second, *alloc::vec![value; length]);
            assert_eq!([&first, &second].map(|slice| slice.as_ptr().addr() % 64), [0, 0]);
        }
    }

    #[test]
    fn every_length_and_its_clone_start_at_a_line() {
        check(7_u8);
        check(half::bf16::ONE);
        check(1.5_f32);
    }
}
