//! What can go wrong when a body runs in this process.

use std::fmt;

use crate::tensor::OutOfMemory;

/// Why a body did not run, or what it did wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RunError {
    Memory(OutOfMemory),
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

impl From<OutOfMemory> for RunError {
    fn from(error: OutOfMemory) -> Self {
        Self::Memory(error)
    }
}

impl From<kernelgen_runtime::Error> for RunError {
    fn from(error: kernelgen_runtime::Error) -> Self {
        Self::Runtime(error)
    }
}

impl fmt::Display for RunError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory(error) => error.fmt(f),
            Self::Threads { count, cause } => write!(f, "could not start {count} threads: {cause}"),
            Self::Unavailable(reason) => f.write_str(reason),
            Self::Runtime(error) => error.fmt(f),
            Self::StrayWrite(place) => write!(f, "the body wrote {place}"),
        }
    }
}

impl std::error::Error for RunError {}
