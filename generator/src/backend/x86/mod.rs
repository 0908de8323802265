//! x86-64, from SSE4.1 to AVX-512 and AMX.
//!
//! `Instructions` picks and encodes single instructions, given register numbers. `X86` owns the registers
//! and constants, and makes the operations of a backend out of those instructions.

mod arithmetic;
mod body;
mod code;
mod elements;
mod encode;
mod frame;
mod isas;
mod matrices;
mod moves;
mod narrow;
mod products;
mod routines;
mod scalars;
mod shuffles;
mod text;
mod vectors;

use kernelgen_runtime::internal::Task;

use super::architecture::Architecture;

pub static ARCHITECTURE: Architecture = Architecture {
    name: "x86_64",
    vector_feature: "sse2",
    convention: "sysv64",
    has_both_byte_orders: false,
    pads_under_seh: true,
    isas: &isas::ISAS,
    start: |facts| Box::new(body::X86::new(facts)),
    listing: text::listing,
    dynasm_source: text::dynasm_source,
    call,
};

/// # Safety
///
/// See [`Architecture::call`].
unsafe fn call(program: *const u8, task: &Task) {
    #[cfg(target_arch = "x86_64")]
    type Entry = unsafe extern "sysv64" fn(*const Task);
    #[cfg(not(target_arch = "x86_64"))]
    type Entry = unsafe extern "C" fn(*const Task);

    // SAFETY: a program starts with such a function, and the caller vouches for the rest.
    unsafe { std::mem::transmute::<*const u8, Entry>(program)(task) }
}
