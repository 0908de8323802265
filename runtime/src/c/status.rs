//! Turns errors and panics into a status code and a message for the calling thread.

use alloc::string::String;
use core::cell::Cell;
use core::ffi::c_char;
use core::fmt;
use core::panic::AssertUnwindSafe;
use std::io::Write;

use crate::error::Error;

macro_rules! statuses {
    ($($variant:ident = $code:literal, $name:literal, $meaning:literal;)*) => {
        /// What a C function returns. Programs hold these numbers, so they never change.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(i32)]
        pub enum Status {
            $(#[doc = $meaning] $variant = $code,)*
        }

        impl Status {
            /// Each status, with its name and its meaning in the header.
            pub const ALL: &[(Self, &str, &str)] = &[$((Self::$variant, $name, $meaning)),*];
        }
    };
}

statuses! {
    Ok = 0, "OK", "The call succeeded.";
    Pointer = 1, "POINTER", "A pointer is null, or not aligned for its type.";
    Length = 2, "LENGTH", "A tensor has the wrong number of elements.";
    Overlap = 3, "OVERLAP", "An output or lent scratch shares memory with another tensor.";
    ZeroPoint = 4, "ZERO_POINT", "A zero point is outside the type of its tensor.";
    Size = 5, "SIZE", "The kernel or stream cannot take this batch or length.";
    Scratch = 6, "SCRATCH", "The lent scratch is too small.";
    Memory = 7, "MEMORY", "Memory ran out.";
    Unsupported = 8, "UNSUPPORTED", "The CPU, KERNELGEN_MAX_ISA, the system or the build rules it out.";
    Panic = 9, "PANIC", "A fault in the library. Outputs may be partly written.";
    Scale = 10, "SCALE", "A scale of dst is zero, too small to divide by, or not finite.";
    Unserved = 11, "UNSERVED", "The model cannot serve these sizes.";
    Index = 12, "INDEX", "The model met an index that is out of range. Outputs are arbitrary.";
    Weights = 13, "WEIGHTS", "The bytes are not the weights that were generated with the model.";
}

/// Why a C function did not succeed. Names are those of its arguments and tensors.
#[derive(Debug)]
pub enum Failure {
    /// What Rust callers get too.
    Runtime(Error),
    /// A null pointer.
    Null(&'static str),
    /// A pointer, and the alignment that it lacks.
    Misaligned(&'static str, usize),
    /// Memory that would end past the address space.
    Unaddressable(&'static str),
    /// Two that share memory, of which at least one is written.
    Overlap(&'static str, &'static str),
    /// A parallel context without the feature.
    NoRayon,
    /// A panic's message.
    Panic(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Runtime(error)
    }
}

impl Failure {
    fn status(&self) -> Status {
        match self {
            Self::Null(_) | Self::Misaligned(..) => Status::Pointer,
            Self::Runtime(Error::Length { .. }) | Self::Unaddressable(_) => Status::Length,
            Self::Overlap(..) => Status::Overlap,
            Self::Runtime(Error::ZeroPoint { .. }) => Status::ZeroPoint,
            Self::Runtime(Error::Scale { .. }) => Status::Scale,
            Self::Runtime(Error::Scratch { .. }) => Status::Scratch,
            Self::Runtime(Error::Memory { .. }) => Status::Memory,
            Self::Runtime(
                Error::NoOutput { .. }
                | Error::TooLarge { .. }
                | Error::Block { .. }
                | Error::Batch { .. },
            ) => Status::Size,
            Self::Runtime(Error::NoBody { .. } | Error::MaxIsa { .. } | Error::Assembly { .. })
            | Self::NoRayon => Status::Unsupported,
            Self::Runtime(Error::Unserved { .. }) => Status::Unserved,
            Self::Runtime(Error::Index { .. }) => Status::Index,
            Self::Runtime(Error::Weights { .. }) => Status::Weights,
            Self::Panic(_) => Status::Panic,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Runtime(error) => error.fmt(f),
            Self::Null(name) => write!(f, "`{name}` is null"),
            Self::Misaligned(name, bytes) => write!(f, "`{name}` is not aligned to {bytes} bytes"),
            Self::Unaddressable(name) => write!(f, "`{name}` is longer than memory can be"),
            Self::Overlap(first, second) => write!(f, "`{second}` overlaps `{first}`"),
            Self::NoRayon => f.write_str("the library was built without the feature `rayon`"),
            Self::Panic(message) => write!(f, "the library panicked: {message}"),
        }
    }
}

/// Holds a message with two of the longest names, and its terminator.
const MESSAGE_BYTES: usize = 1024;

std::thread_local! {
    /// Of a fixed size, so that a refusal on a real-time thread allocates nothing.
    static MESSAGE: Cell<[u8; MESSAGE_BYTES]> = const { Cell::new([0; MESSAGE_BYTES]) };
}

/// Runs the body of a C function, and lets no panic out.
pub fn guard(body: impl FnOnce() -> Result<(), Failure>) -> Status {
    let result = std::panic::catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| {
        let literal = payload.downcast_ref::<&str>().copied();
        let message = literal.or(payload.downcast_ref().map(String::as_str));
        Err(Failure::Panic(message.unwrap_or_default().into()))
    });
    result.map_or_else(|failure| record(&failure), |()| Status::Ok)
}

#[cold]
fn record(failure: &Failure) -> Status {
    let mut message = [0; MESSAGE_BYTES];
    // A longer message is cut short.
    let _ = write!(&mut message[..MESSAGE_BYTES - 1], "{failure}");
    MESSAGE.set(message);
    failure.status()
}

/// The message of this thread's latest failure, which the next one overwrites.
pub fn last_error() -> *const c_char {
    MESSAGE.with(Cell::as_ptr).cast()
}
