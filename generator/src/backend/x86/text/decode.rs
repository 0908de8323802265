//! A program read back as instructions, which every text form of it walks.

use iced_x86::{Decoder, DecoderOptions, Instruction, OpKind};

use crate::backend::outline::Outline;
use crate::program::Program;

/// The address of each instruction is its offset in the program.
pub fn decode(program: &Program) -> (Vec<Instruction>, Outline<'_>) {
    let code = &program.bytes[..program.constants_at];
    let instructions = Vec::from_iter(Decoder::new(64, code, DecoderOptions::NONE));
    if let Some(invalid) = instructions.iter().find(|it| it.is_invalid()) {
        panic!("the emitter left no instruction at {:#x}", invalid.ip());
    }
    let branches = instructions.iter().filter(|it| it.op0_kind() == OpKind::NearBranch64);
    let outline = Outline::new(program, branches.map(Instruction::near_branch_target));
    (instructions, outline)
}
