//! The checks of a C caller's pointers, and the objects that it holds through them.

use alloc::boxed::Box;
use core::ptr;

use super::status::Failure;

/// Fails if a pointer is null, or not aligned for its type.
pub fn check_pointer<T>(name: &'static str, pointer: *const T) -> Result<(), Failure> {
    if pointer.is_null() {
        return Err(Failure::Null(name));
    }
    pointer.is_aligned().then_some(()).ok_or(Failure::Misaligned(name, align_of::<T>()))
}

/// The argument `name`, to read.
///
/// # Safety
///
/// A pointer that passes the checks leads to live memory that no other thread changes.
pub unsafe fn shared<'a, T>(name: &'static str, pointer: *const T) -> Result<&'a T, Failure> {
    // SAFETY: it is neither null nor misaligned, and the rest is the caller's promise.
    check_pointer(name, pointer).map(|()| unsafe { &*pointer })
}

/// The argument `name`, to change.
///
/// # Safety
///
/// A pointer that passes the checks leads to live memory that nothing else reads or changes.
pub unsafe fn exclusive<'a, T>(name: &'static str, pointer: *mut T) -> Result<&'a mut T, Failure> {
    // SAFETY: it is neither null nor misaligned, and the rest is the caller's promise.
    check_pointer(name, pointer).map(|()| unsafe { &mut *pointer })
}

/// The stated `length` of the tensor `name`, if a slice could have it.
pub fn elements(name: &'static str, length: usize) -> Result<usize, Failure> {
    isize::try_from(length).map(|_| length).or(Err(Failure::Unaddressable(name)))
}

/// Writes a result to the argument `name`.
///
/// # Safety
///
/// A pointer that passes the checks leads to live memory that nothing else reads or changes.
pub unsafe fn give<T>(name: &'static str, place: *mut T, value: T) -> Result<(), Failure> {
    // SAFETY: it is neither null nor misaligned, and the rest is the caller's promise.
    check_pointer(name, place).map(|()| unsafe { place.write(value) })
}

/// Writes the address of a new object to the argument `name`, or null if `make` does not give one.
///
/// # Safety
///
/// A pointer that passes the checks leads to live memory that nothing else reads or changes.
pub unsafe fn create<T>(
    name: &'static str,
    place: *mut *mut T,
    make: impl FnOnce() -> Result<T, Failure>,
) -> Result<(), Failure> {
    // SAFETY: the caller's promise.
    unsafe {
        give(name, place, ptr::null_mut())?;
        give(name, place, Box::into_raw(Box::new(make()?)))
    }
}

/// Drops an object, unless the pointer is null.
///
/// # Safety
///
/// It came from [`create`], and is not used again.
pub unsafe fn free<T>(object: *mut T) {
    if !object.is_null() {
        // SAFETY: the caller's promise.
        drop(unsafe { Box::from_raw(object) });
    }
}
