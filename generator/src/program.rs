//! What is shipped for one kernel on one vector instruction set: machine code and plain data.

use iced_x86::Register;
use kernelgen_runtime::internal::Schedule;

use crate::problem::Isa;

/// The contract's limit on [`Program::bytes`].
pub const MAX_BODY_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Program {
    pub isa: Isa,
    pub schedule: Schedule,
    /// An `extern "sysv64" fn(*const Task)` that starts at the first byte, then its constants. It
    /// runs at any address that is a multiple of 64, and refers to nothing outside itself.
    pub bytes: Vec<u8>,
    /// Where the constants start, at a multiple of 64. Everything before is instructions, and of
    /// those only jumps, calls and one `lea` of the constants are relative to their own address.
    pub constants_at: usize,
    /// The changes to the frame, each with the offset from which it holds, in order.
    pub unwind: Vec<(usize, Unwind)>,
    /// Remarks for listings, each with the offset of the instruction that it precedes, in order.
    pub remarks: Vec<(usize, String)>,
}

/// What an unwinder must know of an instruction to find the caller after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unwind {
    /// It saved one of the caller's registers on the stack.
    Pushed(Register),
    /// It moved the stack pointer down by so many bytes.
    Reserved(i32),
    /// It set the frame pointer this far above the stack pointer, and so ended the prologue.
    Anchored(i32),
    /// It restored the last register, so the return address is on top of the stack.
    Left,
    /// It returned. What follows are routines, which run in the frame as it was before.
    Resumed,
}
