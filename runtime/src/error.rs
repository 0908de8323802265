//! Why a kernel could not be created or run.

use alloc::string::String;
use core::fmt;
use core::ops::RangeInclusive;

use crate::isa::Isa;

/// Why a kernel or a model could not be created or run. No output has been written, unless it is
/// [`Error::Index`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// A slice has the wrong length.
    #[non_exhaustive]
    Length {
        /// Its name in `Params` or `Args`.
        field: &'static str,
        /// The number of elements that the kernel needs.
        expected: usize,
        /// The number that the slice has.
        actual: usize,
    },
    /// A call of a `dynamic` kernel has an empty batch, or a length that is too short.
    #[non_exhaustive]
    NoOutput {
        /// That of the call.
        batch: usize,
        /// That of the call.
        length: usize,
        /// The least length that has an output.
        shortest: u64,
    },
    /// A tensor of the call, or the history of a stream, would exceed the limit or the address space.
    #[non_exhaustive]
    TooLarge {
        /// That of the call.
        batch: usize,
        /// That of the call, or of the history.
        length: usize,
    },
    /// A model cannot serve the sizes of a call.
    #[non_exhaustive]
    Unserved {
        /// What they fail, with the names of their symbols.
        condition: &'static str,
    },
    /// A model met an index that is out of range. Its outputs are arbitrary.
    #[non_exhaustive]
    Index {
        /// The node that took it.
        node: &'static str,
    },
    /// The bytes given to a model are not the weights that were generated with it.
    #[non_exhaustive]
    Weights {
        /// How they differ.
        reason: &'static str,
    },
    /// A stream takes no block of this length.
    #[non_exhaustive]
    Block {
        /// That of the block.
        length: usize,
        /// The most that it takes.
        longest: usize,
        /// What must divide the length.
        multiple: u64,
    },
    /// A block has another batch than its stream.
    #[non_exhaustive]
    Batch {
        /// That of the stream.
        expected: usize,
        /// That of the block.
        actual: usize,
    },
    /// A zero point is outside the type of its tensor.
    #[non_exhaustive]
    ZeroPoint {
        /// Its name in `Params`.
        field: &'static str,
        /// The position of the first such value in the slice.
        index: usize,
        /// That value.
        value: i32,
        /// The values of the tensor's type.
        valid: RangeInclusive<i32>,
    },
    /// A scale that results are divided by is zero or not finite, or its reciprocal overflows.
    #[non_exhaustive]
    Scale {
        /// Its name in `Params`.
        field: &'static str,
        /// The position of the first such value in the slice.
        index: usize,
    },
    /// The kernel has no body that this CPU can run and `KERNELGEN_MAX_ISA` allows.
    #[non_exhaustive]
    NoBody {
        /// The instruction sets of its bodies for this target.
        bodies: &'static [Isa],
        /// The value of `KERNELGEN_MAX_ISA`, if that excludes a body that the CPU can run.
        max_isa: Option<Isa>,
    },
    /// `KERNELGEN_MAX_ISA` names no instruction set.
    #[non_exhaustive]
    MaxIsa {
        /// What it holds.
        value: String,
    },
    /// There is no memory for packed parameters or scratch.
    #[non_exhaustive]
    Memory {
        /// The size of the allocation that failed.
        bytes: usize,
    },
    /// The slice that was lent as scratch is too short.
    #[non_exhaustive]
    Scratch {
        /// The bytes that the call needs, as [`Scratch::lent_bytes`](crate::Scratch::lent_bytes) counts.
        needed: usize,
        /// The bytes that the slice has.
        lent: usize,
    },
    /// A `dynasm!` body could not be assembled, or the system denied it executable memory.
    #[non_exhaustive]
    Assembly {
        /// What the assembler or the system said.
        reason: String,
    },
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Error::Length { field, expected, actual } => {
                write!(f, "`{field}` has {actual} elements, but the kernel needs {expected}")
            }
            Error::NoOutput { batch: 0, .. } => {
                f.write_str("`batch` is 0, so the call has no output")
            }
            Error::NoOutput { length, shortest, .. } => {
                write!(f, "`length` is {length}, but the shortest with an output is {shortest}")
            }
            Error::Unserved { condition } => {
                write!(f, "the model cannot serve these sizes: {condition}")
            }
            Error::Index { node } => write!(f, "an index of {node} is out of range"),
            Error::Weights { reason } => write!(f, "these are not the model's weights: {reason}"),
            Error::TooLarge { batch, length } => write!(
                f,
                "with a batch of {batch} and a length of {length}, a tensor exceeds the limit of \
                 2^40 bytes or the address space"
            ),
            Error::Block { length, longest, .. } if length > longest => {
                write!(
                    f,
                    "the block has {length} positions, but the stream takes at most {longest}"
                )
            }
            Error::Block { length, multiple, .. } => {
                write!(
                    f,
                    "the block has {length} positions, which is no multiple of the stride {multiple}"
                )
            }
            Error::Batch { expected, actual } => {
                write!(f, "`batch` is {actual}, but the stream was made for {expected}")
            }
            Error::ZeroPoint { field, index, value, valid } => write!(
                f,
                "`{field}[{index}]` is {value}, but its tensor's type holds only {} to {}",
                valid.start(),
                valid.end()
            ),
            Error::Scale { field, index } => {
                write!(f, "`{field}[{index}]` is zero, too small to divide by, or not finite")
            }
            Error::NoBody { bodies, max_isa: Some(max_isa) } => write!(
                f,
                "KERNELGEN_MAX_ISA={max_isa} excludes every body of the kernel that this CPU can \
                 run (it has {})",
                Names(bodies)
            ),
            Error::NoBody { bodies, max_isa: None } => write!(
                f,
                "this CPU can run none of the kernel's bodies ({}); add `portable` to the spec's \
                 `isa`",
                Names(bodies)
            ),
            Error::MaxIsa { value } => {
                write!(f, "KERNELGEN_MAX_ISA is {value:?}, but must be one of {}", Names(Isa::ALL))
            }
            Error::Memory { bytes } => write!(f, "could not allocate {bytes} bytes"),
            Error::Scratch { needed, lent } => {
                write!(f, "`scratch` has {lent} bytes, but the call needs {needed}")
            }
            Error::Assembly { reason } => write!(f, "could not assemble the body: {reason}"),
        }
    }
}

impl core::error::Error for Error {}

struct Names(&'static [Isa]);

impl fmt::Display for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((first, others)) = self.0.split_first() else {
            return f.write_str("none for this target");
        };
        write!(f, "{first}")?;
        others.iter().try_for_each(|isa| write!(f, ", {isa}"))
    }
}

/// Checks that the slice in `field`, of `actual` elements, has `expected`.
#[inline]
pub fn check_length(field: &'static str, actual: usize, expected: usize) -> Result<(), Error> {
    if actual == expected { Ok(()) } else { Err(Error::Length { field, expected, actual }) }
}
