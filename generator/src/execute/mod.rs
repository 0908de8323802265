//! Runs the very bytes that a generated crate ships, in this process and through the same runtime.
//!
//! [`run`] makes one call with every trap set: a stray access crashes the process or is reported,
//! and whatever a body fails to write stays NaN. [`Kernel`] makes bare calls, for [`timing`] and
//! for tensors too large to copy.

mod body;
mod buffer;
mod guarded;
mod kernel;
mod stream;
mod tensor;
#[cfg(test)]
mod tests;
pub mod timing;

use std::fmt;

pub use body::{Body, best_isa, obstacle};
pub use buffer::{Buffer, POISON, Placement};
pub use guarded::{Options, run};
pub use kernel::{Kernel, on_threads};
pub use kernelgen_runtime::Context;
pub use stream::run_stream;
pub use tensor::{Tensor, Tensors, ensure_room, rounded};

/// Why a body did not run, or what it did wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    Memory {
        bytes: usize,
        cause: String,
    },
    Threads {
        count: usize,
        cause: String,
    },
    /// No body can run here, for the reason given.
    Unavailable(String),
    Runtime(kernelgen_runtime::Error),
    /// The body wrote where it may not, at the place given.
    StrayWrite(String),
}

impl From<kernelgen_runtime::Error> for Error {
    fn from(error: kernelgen_runtime::Error) -> Self {
        Self::Runtime(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory { bytes, cause } => write!(f, "could not allocate {bytes} bytes: {cause}"),
            Self::Threads { count, cause } => write!(f, "could not start {count} threads: {cause}"),
            Self::Unavailable(reason) => f.write_str(reason),
            Self::Runtime(error) => error.fmt(f),
            Self::StrayWrite(place) => write!(f, "the body wrote {place}"),
        }
    }
}

impl std::error::Error for Error {}
