//! What kernels made by kernelgen need at run time: a [`Context`] to run in, and an [`Error`].
//!
//! | Feature | Default | Gives |
//! |---|---|---|
//! | `std` | yes | `KERNELGEN_MAX_ISA` and `c_api = true`; without it the crate needs only `alloc` |
//! | `rayon` | yes | `Context::parallel` |
//! | `dynasm` | no | the assembler that `bodies = "dynasm"` needs |
//!
//! A kernel picks the best [`Isa`] of its bodies that the CPU has when it is created. The
//! environment variable `KERNELGEN_MAX_ISA` names the best that it may pick.

#![no_std]

extern crate alloc;
#[cfg(feature = "std")]
extern crate std;

mod aligned;
#[cfg(all(feature = "dynasm", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod assembler;
#[cfg(target_has_atomic = "32")]
mod board;
mod buffer;
#[cfg(feature = "std")]
mod c;
mod chain;
mod compiled;
mod context;
mod cpu;
mod dtype;
mod error;
#[cfg(target_has_atomic = "32")]
mod executor;
mod float_mode;
mod instance;
#[cfg(feature = "std")]
mod instruction_cache;
mod isa;
mod job;
mod link;
mod model;
mod portable;
mod schedule;
mod scratch;
#[cfg(target_has_atomic = "32")]
mod seats;
mod session;
mod sizes;
#[cfg(feature = "source")]
mod source;
mod stream;
#[cfg(feature = "rayon")]
mod team;
mod version;

pub use aligned::Aligned;
pub use context::Context;
pub use error::Error;
#[cfg(target_has_atomic = "32")]
pub use executor::Executor;
pub use half::{bf16, f16};
pub use isa::Isa;
pub use scratch::Scratch;

/// Includes the kernels that `kernelgen::build` generated from the spec with this file stem.
///
/// ```ignore
/// mod kernels {
///     kernelgen_runtime::include_kernels!("kernels");
/// }
/// ```
#[macro_export]
macro_rules! include_kernels {
    ($stem:expr $(,)?) => {
        ::core::include!(::core::concat!(
            ::core::env!("OUT_DIR"),
            "/kernelgen/",
            $stem,
            "/kernels.rs"
        ));
    };
}

/// Marks generated code with a C interface.
#[cfg(feature = "std")]
#[doc(hidden)]
#[macro_export]
macro_rules! require_std {
    () => {};
}

/// Names the remedy before the compiler lists what is missing.
#[cfg(not(feature = "std"))]
#[doc(hidden)]
#[macro_export]
macro_rules! require_std {
    () => {
        ::core::compile_error!("`c_api = true` needs the feature `std` of kernelgen-runtime");
    };
}

/// What only generated code and kernelgen itself use. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use alloc::borrow::Cow;

    #[cfg(all(feature = "dynasm", any(target_arch = "x86_64", target_arch = "aarch64")))]
    pub use {
        crate::assembler::{Assembler, Assembly},
        dynasmrt::dynasm,
    };

    pub use crate::buffer::{ALIGNMENT, Allocator, Global};
    pub use crate::chain::CURSOR_BYTES;
    pub use crate::compiled::{
        Code, Compiled, Entry, USES_SEH, divisors, input, output, zero_points,
    };
    pub use crate::context::lend;
    pub use crate::cpu::{choose, is_present, max_isa};
    pub use crate::error::check_length;
    pub use crate::instance::Instance;
    #[cfg(feature = "std")]
    pub use crate::instruction_cache::publish_code;
    pub use crate::link::{Link, Source, Strip, Strips};
    pub use crate::schedule::{
        Counting, Schedule, Sequence, Stage, Step, Subnormals, Task, TaskFn,
    };
    pub use crate::sizes::{Extent, Geometries, Geometry, InnerSizes, Sizes};
    #[cfg(feature = "source")]
    pub use crate::source::SOURCE;
    pub use crate::stream::{History, Streaming};
    pub use crate::version::{VERSION, is_version};

    /// What C functions are made of.
    #[cfg(feature = "std")]
    pub mod c {
        pub use crate::c::*;
    }

    /// What a model is made of.
    pub mod model {
        pub use crate::model::*;
    }

    /// The body in plain Rust.
    pub mod portable {
        pub use crate::portable::*;
    }
}
