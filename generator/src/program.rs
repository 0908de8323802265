//! What is shipped for one kernel or chain on one instruction set.

use kernelgen_runtime::Isa;
use kernelgen_runtime::internal::Schedule;
use kernelgen_runtime::internal::portable::{Convolution, PortableKernel};

/// The contract's limit on [`Program::bytes`] of a kernel. A chain may have that for each link.
pub const MAX_BODY_BYTES: usize = 256 << 10;

pub enum Implementation {
    Machine(Program),
    /// Constants for the runtime's plain Rust, for each link.
    Portable {
        convolutions: Vec<Convolution<'static>>,
        schedule: Schedule,
    },
}

/// The same for a model.
pub struct ModelBody {
    pub code: ModelCode,
    /// One for each of its kernels.
    pub schedules: Vec<Schedule>,
}

pub enum ModelCode {
    /// Its own schedule is empty.
    Machine(Program),
    Portable(Vec<PortableKernel>),
}

/// Machine code and plain data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Program {
    pub isa: Isa,
    pub schedule: Schedule,
    /// A function of a `*const Task` that starts at the first byte, then its constants. It runs at
    /// any address that is a multiple of 64, and refers to nothing outside itself.
    pub bytes: Vec<u8>,
    /// Where the constants start, at a multiple of 64. Everything before is instructions.
    pub constants_at: usize,
    /// The changes to the frame, in order.
    pub unwind: Vec<Unwind>,
    /// Remarks for listings, each with the offset of the instruction that it precedes, in order.
    pub remarks: Vec<(usize, String)>,
    /// Whether any of its tiles lies in matrix registers.
    pub uses_matrices: bool,
}

/// The fields of a [`Program`] that a backend writes.
pub struct MachineCode {
    pub bytes: Vec<u8>,
    pub constants_at: usize,
    pub unwind: Vec<Unwind>,
}

/// What an unwinder must know to find the caller from an offset on, as assembler directives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unwind {
    pub offset: usize,
    /// For Windows. One of the two may be empty.
    pub seh: String,
    /// For all other systems.
    pub cfi: String,
}
