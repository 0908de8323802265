//! Instructions and labels into bytes, through iced-x86.

use iced_x86::{Code as Opcode, Encoder, Instruction, OpKind, Register};

use crate::backend::interface::Label;

/// An operand of an instruction.
#[derive(Clone, Copy)]
pub enum Encoded {
    /// A general register.
    R64(u8),
    /// Its lower half.
    R32(u8),
    Xmm(u8),
    Ymm(u8),
    Zmm(u8),
    Tmm(u8),
    Mask(u8),
    Memory(Address),
    Broadcast(Address),
    /// The rows of a matrix, which lie as far apart as a general register says.
    Strided(Address, u8),
    Byte(u8),
    /// The immediate of a 32-bit operation.
    Bits(u32),
    /// The immediates of a 64-bit operation, which extends the first two by their sign.
    I8(i8),
    I32(i32),
    I64(i64),
    /// Where a jump leads. It is the only operand.
    Target(Label),
    /// The memory at a label. It is the last operand.
    At(Label),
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

/// A memory operand that an instruction can encode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub base: u8,
    pub offset: i32,
}

/// The last operand of a vector instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Last {
    Register(u8),
    Memory(Address),
    Broadcast(Address),
}

pub struct ByteWriter {
    encoder: Encoder,
    offset: usize,
    /// The offset of each label, once it is placed.
    labels: Vec<Option<usize>>,
    /// The ends of the instructions whose last four bytes are the distance to a label.
    references: Vec<(usize, Label)>,
}

impl Last {
    pub fn broadcast(self) -> Last {
        match self {
            Last::Memory(place) => Last::Broadcast(place),
            other => other,
        }
    }
}

impl From<Last> for Encoded {
    fn from(source: Last) -> Encoded {
        match source {
            Last::Register(number) => Encoded::Zmm(number),
            Last::Memory(place) => Encoded::Memory(place),
            Last::Broadcast(place) => Encoded::Broadcast(place),
        }
    }
}

impl ByteWriter {
    pub fn new() -> Self {
        Self { encoder: Encoder::new(64), offset: 0, labels: Vec::new(), references: Vec::new() }
    }

    pub fn offset(&self) -> usize {
        self.offset
    }

    pub fn label(&mut self) -> Label {
        self.labels.push(None);
        Label(self.labels.len() - 1)
    }

    pub fn place(&mut self, label: Label) {
        assert!(self.labels[label.0].replace(self.offset).is_none(), "a label has one place");
    }

    pub fn encode(&mut self, opcode: Opcode, masking: Masking, operands: &[Encoded]) {
        let mut instruction = Instruction::default();
        instruction.set_code(opcode);
        for (index, &operand) in (0..).zip(operands) {
            set_operand(&mut instruction, index, operand);
        }
        if let Masking::Merge(mask) | Masking::Zero(mask) = masking {
            instruction.set_op_mask(Register::K0 + u32::from(mask));
            instruction.set_zeroing_masking(matches!(masking, Masking::Zero(_)));
        }
        let length = self.encoder.encode(&instruction, 0);
        self.offset += length.expect("the operands suit the instruction");
        if let Some(&(Encoded::Target(label) | Encoded::At(label))) = operands.last() {
            self.references.push((self.offset, label));
        }
    }

    pub fn finish(mut self) -> Vec<u8> {
        let mut bytes = self.encoder.take_buffer();
        for (end, label) in self.references {
            let target = self.labels[label.0].expect("every label is placed");
            let distance = i32::try_from(target as i64 - end as i64).expect("a body is small");
            bytes[end - 4..end].copy_from_slice(&distance.to_le_bytes());
        }
        bytes
    }
}

fn set_operand(instruction: &mut Instruction, index: u32, operand: Encoded) {
    let mut register = |first: Register, number: u8| {
        instruction.set_op_register(index, first + u32::from(number));
        OpKind::Register
    };
    let kind = match operand {
        Encoded::R64(number) => register(Register::RAX, number),
        Encoded::R32(number) => register(Register::EAX, number),
        Encoded::Xmm(number) => register(Register::XMM0, number),
        Encoded::Ymm(number) => register(Register::YMM0, number),
        Encoded::Zmm(number) => register(Register::ZMM0, number),
        Encoded::Tmm(number) => register(Register::TMM0, number),
        Encoded::Mask(number) => register(Register::K0, number),
        Encoded::Memory(place) | Encoded::Broadcast(place) | Encoded::Strided(place, _) => {
            if let Encoded::Strided(_, stride) = operand {
                instruction.set_memory_index(Register::RAX + u32::from(stride));
            }
            instruction.set_memory_base(Register::RAX + u32::from(place.base));
            instruction.set_memory_displacement64(i64::from(place.offset) as u64);
            // The encoder widens a displacement that is too short for its value or its base.
            instruction.set_memory_displ_size((place.offset != 0).into());
            instruction.set_is_broadcast(matches!(operand, Encoded::Broadcast(_)));
            OpKind::Memory
        }
        Encoded::Byte(value) => {
            instruction.set_immediate8(value);
            OpKind::Immediate8
        }
        Encoded::Bits(value) => {
            instruction.set_immediate32(value);
            OpKind::Immediate32
        }
        Encoded::I8(value) => {
            instruction.set_immediate8to64(value.into());
            OpKind::Immediate8to64
        }
        Encoded::I32(value) => {
            instruction.set_immediate32to64(value.into());
            OpKind::Immediate32to64
        }
        Encoded::I64(value) => {
            instruction.set_immediate64(value as u64);
            OpKind::Immediate64
        }
        Encoded::Target(_) => OpKind::NearBranch64,
        Encoded::At(_) => {
            instruction.set_memory_base(Register::RIP);
            instruction.set_memory_displ_size(8);
            OpKind::Memory
        }
    };
    instruction.set_op_kind(index, kind);
}
