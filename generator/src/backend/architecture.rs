//! One row for each architecture: how its bodies are made, shown and called.

use kernelgen_runtime::internal::Task;

use super::facts::Facts;
use super::interface::Backend;
use crate::program::Program;

pub struct Architecture {
    /// Rust's `target_arch`.
    pub name: &'static str,
    /// The `target_feature` that its soft-float targets lack.
    pub vector_feature: &'static str,
    /// The calling convention of a body, as `extern` names it.
    pub convention: &'static str,
    /// Whether some of its targets are big-endian. Bodies are not.
    pub has_both_byte_orders: bool,
    /// Whether an assembler can pad to an alignment within a function that has Windows' unwind codes.
    pub pads_under_seh: bool,
    pub isas: &'static [Facts],
    /// Starts a body for one of them.
    pub start: fn(Facts) -> Box<dyn Backend>,
    /// The disassembly of a program, with offsets, labels, remarks and constants.
    pub listing: fn(&Program) -> String,
    /// The function `fn assemble(ops: &mut Assembler)` that emits a program, and its parts.
    pub dynasm_source: fn(&Program) -> String,
    /// Runs one task of the program at an address. The program must be mapped as
    /// [`Program::bytes`] asks, on a CPU with its instruction set, and must expect the task.
    pub call: unsafe fn(*const u8, &Task),
}
