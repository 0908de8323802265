//! What dynasm lacks, above all AVX-512, encoded by iced-x86 into dynasm's buffer.

use iced_x86::{Code as Opcode, Encoder, Instruction, OpKind, Register};

use super::{Code, Place, Source};

/// An operand of an instruction.
#[derive(Clone, Copy)]
pub enum Argument {
    Xmm(u8),
    Ymm(u8),
    Zmm(u8),
    Mask(u8),
    Memory(Place),
    Broadcast(Place),
    Byte(u8),
}

/// Which lanes an instruction writes.
#[derive(Clone, Copy)]
pub enum Masking {
    All,
    /// Those of a mask register; the others keep their value.
    Merge(u8),
    /// Those of a mask register; the others become zero.
    Zero(u8),
}

impl From<Source> for Argument {
    fn from(source: Source) -> Argument {
        match source {
            Source::Register(number) => Argument::Zmm(number),
            Source::Memory(place) => Argument::Memory(place),
            Source::Broadcast(place) => Argument::Broadcast(place),
        }
    }
}

impl Code {
    pub(super) fn evex(&mut self, opcode: Opcode, arguments: &[Argument]) {
        self.evex_masked(opcode, Masking::All, arguments);
    }

    pub(super) fn evex_masked(&mut self, opcode: Opcode, masking: Masking, arguments: &[Argument]) {
        let mut instruction = Instruction::default();
        instruction.set_code(opcode);
        for (index, &argument) in (0..).zip(arguments) {
            let mut register = |first: Register, number: u8| {
                instruction.set_op_kind(index, OpKind::Register);
                instruction.set_op_register(index, first + u32::from(number));
            };
            match argument {
                Argument::Xmm(number) => register(Register::XMM0, number),
                Argument::Ymm(number) => register(Register::YMM0, number),
                Argument::Zmm(number) => register(Register::ZMM0, number),
                Argument::Mask(number) => register(Register::K0, number),
                Argument::Memory(place) | Argument::Broadcast(place) => {
                    instruction.set_op_kind(index, OpKind::Memory);
                    instruction.set_memory_base(Register::RAX + u32::from(place.base));
                    instruction.set_memory_displacement64(i64::from(place.offset) as u64);
                    // The encoder widens a one-byte displacement that does not fit.
                    instruction.set_memory_displ_size(1);
                    instruction.set_is_broadcast(matches!(argument, Argument::Broadcast(_)));
                }
                Argument::Byte(value) => {
                    instruction.set_op_kind(index, OpKind::Immediate8);
                    instruction.set_immediate8(value);
                }
            }
        }
        if let Masking::Merge(mask) | Masking::Zero(mask) = masking {
            instruction.set_op_mask(Register::K0 + u32::from(mask));
            instruction.set_zeroing_masking(matches!(masking, Masking::Zero(_)));
        }
        let mut encoder = Encoder::new(64);
        encoder.encode(&instruction, 0).expect("the operands suit the instruction");
        self.ops.extend(encoder.take_buffer());
    }
}
