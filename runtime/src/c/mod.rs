//! What the `extern "C"` functions of `c_api = true` are made of.
//!
//! Each pointer is checked as far as it can be before it becomes a reference. That it leads to live
//! memory of the stated size, which no other thread is changing, or using at all if the call
//! changes it, is the C caller's promise.

mod borrows;
mod context;
mod pointers;
mod status;

use alloc::ffi::CString;
use alloc::vec::Vec;
use core::ffi::c_char;
use core::ptr;
use std::sync::LazyLock;

pub use borrows::Borrows;
pub use context::{ContextHandle, ExecutorFn};
pub use pointers::{check_pointer, create, elements, exclusive, free, give, shared};
pub use status::{Failure, Status, guard, last_error};

use crate::isa::Isa;

/// [`Isa::name`] as a string that lives as long as the program, or null for none.
pub fn isa_name(isa: Option<Isa>) -> *const c_char {
    static NAMES: LazyLock<Vec<CString>> =
        LazyLock::new(|| Isa::ALL.iter().flat_map(|isa| CString::new(isa.name())).collect());
    let index = Isa::ALL.iter().position(|&other| Some(other) == isa);
    index.map_or(ptr::null(), |index| NAMES[index].as_ptr())
}
