//! What an AArch64 body may hold, by a decoder that shares nothing with the backend.

use kernelgen::problem::Isa;
use kernelgen::program::Program;
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::Opcode::*;
use yaxpeax_arm::armv8::a64::{InstDecoder, Instruction, Operand};

/// Whether an instruction set is one of AArch64.
pub fn has(isa: Isa) -> bool {
    matches!(isa, Isa::Neon | Isa::NeonDotprod)
}

/// The instructions of a program.
///
/// # Panics
/// If a word is none, if some CPU with the program's instruction set lacks it, if it names a
/// general register that belongs to the system or the caller, or if it leads out of the code.
pub fn decode(program: &Program) -> Vec<Instruction> {
    let (decoder, end) = (InstDecoder::default(), program.constants_at as i64);
    let words = (0..).step_by(4).zip(program.bytes[..program.constants_at].chunks(4));
    Vec::from_iter(words.map(|(at, word): (i64, _)| {
        let instruction = decoder.decode(&mut U8Reader::new(word));
        let instruction = instruction.unwrap_or_else(|why| panic!("{word:x?} at {at:#x}: {why}"));
        let is_allowed = |operand: &Operand| match *operand {
            Operand::PCOffset(bytes) if instruction.opcode == ADR => at + bytes == end,
            Operand::PCOffset(bytes) => (0..end).contains(&(at + bytes)),
            Operand::Register(_, number)
            | Operand::RegisterOrSP(_, number)
            | Operand::RegShift(.., number)
            | Operand::RegPreIndex(number, ..)
            | Operand::RegPostIndex(number, _) => !(18..=28).contains(&number),
            Operand::RegisterPair(..)
            | Operand::RegRegOffset(..)
            | Operand::RegPostIndexReg(..) => false,
            _ => true,
        };
        assert!(
            allows(program.isa, &instruction) && instruction.operands.iter().all(is_allowed),
            "`{instruction}` at {at:#x} has no place in a body for {}",
            program.isa
        );
        instruction
    }))
}

/// But for the dot products, these are all in Armv8.0, where `bti` is a hint that does nothing.
#[rustfmt::skip]
fn allows(isa: Isa, instruction: &Instruction) -> bool {
    match instruction.opcode {
        SDOT | UDOT => isa == Isa::NeonDotprod,
        opcode => matches!(
            opcode,
            HINT | RET | B | BL | Bcc(_) | ADR | MRS | MSR
            | MOVZ | MOVN | MOVK | ADD | SUB | SUBS | SBFM | MADD | MSUB | UMULH | SDIV | CSEL
            | LDR | LDUR | LDP | LD1 | LD1R | STR | STUR | STP | ST1 | PRFM | PRFUM
            | FADD | FSUB | FMUL | FDIV | FMIN | FMAX | FMLA | FMLS | FCMEQ | FCMGT | FSQRT
            | FRINTN | SCVTF | FCVTNS | FCVTL | FCVTN
            | MOVI | AND | ORR | EOR | BSL | BIT | BIF | SMIN | SMAX | SHL | USHR | SSHR
            | MUL | SMLAL | SMLAL2 | USHLL | SSHLL | SHLL | XTN | ZIP1 | ZIP2 | TBL
        ),
    }
}
