//! AArch64, with NEON and its dot products.
//!
//! `table` has a row for each instruction, from which it is both encoded and shown. `Instructions`
//! appends them, and makes up for short offsets and branches. `Neon` owns the registers and makes the
//! operations of a backend out of those instructions.

mod addresses;
mod body;
mod code;
mod elements;
mod field;
mod frame;
mod isas;
mod products;
mod routines;
mod scalars;
mod table;
mod text;
mod vectors;

use kernelgen_runtime::internal::Task;

use super::architecture::Architecture;

pub static ARCHITECTURE: Architecture = Architecture {
    name: "aarch64",
    vector_feature: "neon",
    convention: "C",
    has_both_byte_orders: true,
    pads_under_seh: false,
    isas: &isas::ISAS,
    start: |facts| Box::new(body::Neon::new(facts)),
    listing: text::listing,
    dynasm_source: text::dynasm_source,
    call,
};

/// # Safety
///
/// See [`Architecture::call`].
unsafe fn call(program: *const u8, task: &Task) {
    // SAFETY: a program starts with such a function, and the caller vouches for the rest.
    unsafe { std::mem::transmute::<*const u8, unsafe extern "C" fn(*const Task)>(program)(task) }
}
