//! The instructions so far, the roles of the general registers, and how memory is addressed.
//!
//! `rbp` and `rsp` point into the frame and `r15` at the constants. `rax`, `rdx` and `rcx` are
//! temporaries.

use iced_x86::Code as Opcode;
use iced_x86::Code::*;

use super::encode::Encoded::{self, I8, I32, I64, R64, Xmm, Ymm, Zmm};
use super::encode::{Address, ByteWriter, Last, Masking};
use crate::backend::interface::Label;
use crate::backend::registers::{Memory, Term};
use crate::program::{MachineCode, Unwind};

pub const RAX: u8 = 0;
pub const RCX: u8 = 1;
pub const RDX: u8 = 2;
pub const STACK: u8 = 4;
pub const BASE: u8 = 5;
pub const POINTERS: [u8; 10] = [3, 6, 7, 8, 9, 10, 11, 12, 13, 14];
pub const CONSTANTS: u8 = 15;
/// How far that register points past the start, so that short displacements reach more.
pub const BIAS: i64 = 128;
/// The bytes below `rbp` that hold saved registers and modes.
pub const SAVED_BYTES: i32 = 48;
/// What the frame has more if there are matrix registers.
pub const MATRIX_BYTES: i64 = (8 << 10) + 64;
/// The variables that lie next below those.
const NEAR_VARIABLES: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Sse,
    Vex,
    Evex,
}

pub struct Instructions {
    writer: ByteWriter,
    pub encoding: Encoding,
    pub constants: Label,
    /// What is added to the register numbers of each copy of an arithmetic instruction.
    pub copies: Vec<u8>,
    /// The constant in the lane mask register, until control flow joins.
    pub mask: Option<Memory>,
    /// The bytes on the stack below the frame: a return address in a routine, and otherwise none.
    pub pushed: i32,
    pub unwind: Vec<Unwind>,
}

pub fn frame(offset: i64) -> Memory {
    Memory { base: STACK, offset, stretch: None }
}

/// Where a variable lies, for a vector instruction.
pub fn variable(variable: usize) -> Memory {
    let Address { base, offset } = place(variable);
    Memory { base, offset: offset.into(), stretch: None }
}

pub fn slot(variable: usize) -> Encoded {
    Encoded::Memory(place(variable))
}

fn place(variable: usize) -> Address {
    match variable.checked_sub(NEAR_VARIABLES) {
        None => Address { base: BASE, offset: -SAVED_BYTES - 8 - variable as i32 * 8 },
        Some(index) => Address { base: STACK, offset: index as i32 * 8 },
    }
}

pub fn constants(offset: i64) -> Memory {
    Memory { base: CONSTANTS, offset: offset - BIAS, stretch: None }
}

impl Instructions {
    pub fn new(lanes: i64) -> Instructions {
        let mut writer = ByteWriter::new();
        let encoding = match lanes {
            4 => Encoding::Sse,
            8 => Encoding::Vex,
            _ => Encoding::Evex,
        };
        Instructions {
            constants: writer.label(),
            writer,
            encoding,
            copies: vec![0],
            mask: None,
            pushed: 0,
            unwind: Vec::new(),
        }
    }

    pub fn finish(mut self, constants: Vec<u32>) -> MachineCode {
        while !self.offset().is_multiple_of(64) {
            self.encode(Nopd, &[]);
        }
        let constants_at = self.offset();
        self.place(self.constants);
        let mut bytes = self.writer.finish();
        bytes.extend(constants.into_iter().flat_map(u32::to_le_bytes));
        MachineCode { bytes, constants_at, unwind: self.unwind }
    }

    pub fn encode(&mut self, opcode: Opcode, operands: &[Encoded]) {
        self.encode_masked(opcode, Masking::All, operands);
    }

    pub fn encode_masked(&mut self, opcode: Opcode, masking: Masking, operands: &[Encoded]) {
        let mut operands = operands.to_vec();
        for operand in &mut operands {
            if let Encoded::Memory(place) | Encoded::Broadcast(place) | Encoded::Strided(place, _) =
                operand
                && place.base == STACK
            {
                place.offset += self.pushed;
            }
        }
        self.writer.encode(opcode, masking, &operands);
    }

    /// The form of an instruction, given for SSE, AVX2 and AVX-512.
    pub fn form(&self, forms: [Opcode; 3]) -> Opcode {
        forms[self.encoding as usize]
    }

    /// A vector register at the width of the instruction set.
    pub fn whole(&self, number: u8) -> Encoded {
        [Xmm, Ymm, Zmm][self.encoding as usize](number)
    }

    pub fn last(&self, source: Last) -> Encoded {
        if let Last::Register(number) = source { self.whole(number) } else { source.into() }
    }

    pub fn offset(&self) -> usize {
        self.writer.offset()
    }

    pub fn label(&mut self) -> Label {
        self.writer.label()
    }

    pub fn place(&mut self, label: Label) {
        self.mask = None;
        self.writer.place(label);
    }

    /// `register += offset`.
    pub fn add_constant(&mut self, register: u8, offset: i64) {
        let sum = R64(register);
        match (i8::try_from(offset), i32::try_from(offset)) {
            (Ok(0), _) => {}
            (Ok(short), _) => self.encode(Add_rm64_imm8, &[sum, I8(short)]),
            (_, Ok(offset)) => self.encode(Add_rm64_imm32, &[sum, I32(offset)]),
            _ => {
                self.set_constant(RCX, offset);
                self.encode(Add_r64_rm64, &[sum, R64(RCX)]);
            }
        }
    }

    pub fn set_constant(&mut self, register: u8, value: i64) {
        match i32::try_from(value) {
            Ok(value) => self.encode(Mov_rm64_imm32, &[R64(register), I32(value)]),
            Err(_) => self.encode(Mov_r64_imm64, &[R64(register), I64(value)]),
        }
    }

    pub fn set_product(&mut self, register: u8, Term { factor, variable }: Term) {
        let (product, variable) = (R64(register), slot(variable));
        match i32::try_from(factor) {
            Ok(1) => self.encode(Mov_r64_rm64, &[product, variable]),
            Ok(factor) => self.encode(Imul_r64_rm64_imm32, &[product, variable, I32(factor)]),
            Err(_) => {
                self.set_constant(register, factor);
                self.encode(Imul_r64_rm64, &[product, variable]);
            }
        }
    }

    /// An operand for the next instruction.
    pub fn source(&mut self, memory: Memory) -> Last {
        Last::Memory(self.resolve(memory))
    }

    /// The same, as the encoder takes it.
    pub fn address(&mut self, memory: Memory) -> Encoded {
        Encoded::Memory(self.resolve(memory))
    }

    /// A displacement that is past 32 bits or not known goes through `rax`.
    pub fn resolve(&mut self, Memory { base, offset, stretch }: Memory) -> Address {
        if let Some(term) = stretch {
            self.set_product(RAX, term);
            self.encode(Add_r64_rm64, &[R64(RAX), R64(base)]);
            let near = i32::try_from(offset).unwrap_or(0);
            self.add_constant(RAX, offset - i64::from(near));
            return Address { base: RAX, offset: near };
        }
        match i32::try_from(offset) {
            Ok(offset) => Address { base, offset },
            Err(_) => {
                self.set_constant(RAX, offset);
                self.encode(Add_r64_rm64, &[R64(RAX), R64(base)]);
                Address { base: RAX, offset: 0 }
            }
        }
    }
}
