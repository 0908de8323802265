//! What kernels made by kernelgen need at run time.

#![no_std]

extern crate alloc;

mod isa;
mod schedule;

pub use isa::Isa;

/// What only generated code and kernelgen itself use. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::schedule::{ALIGNMENT, Schedule, Sequence, Stage, Task};
}
