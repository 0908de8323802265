//! x86-64: scalar arithmetic and jumps. The frame and vector instructions are in the submodules.
//!
//! `rbp` and `rsp` point into the frame and `r15` at the constants. `rax`, `rdx` and `rcx` are
//! temporaries.

mod arithmetic;
mod encode;
mod frame;
mod moves;
mod narrow;

pub use arithmetic::{Binary, Fused, Shift, Unary};
use encode::Argument::{self, Byte, I8, I32, I64, R64, Target, Xmm, Ymm, Zmm};
pub use encode::Label;
use encode::{Assembler, Masking};
use frame::{STACK, slot};
pub use frame::{frame, variable};
use iced_x86::Code as Opcode;
use iced_x86::Code::*;
pub use narrow::Narrowing;

use super::Memory;
use crate::program::Unwind;

const RAX: u8 = 0;
const RCX: u8 = 1;
const RDX: u8 = 2;
/// Where scalar operations take and leave their value.
pub const RESULT: u8 = RAX;
/// Where those with two operands take the second.
pub const SECOND: u8 = RCX;
/// Walks over the vectors given to a routine.
pub const CURSOR: u8 = RDX;
pub const POINTERS: [u8; 10] = [3, 6, 7, 8, 9, 10, 11, 12, 13, 14];
const CONSTANTS: u8 = 15;
/// How far that register points past the start, so that short displacements reach more.
const BIAS: i64 = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Encoding {
    Sse,
    Vex,
    Evex,
}

/// A memory operand that an instruction can encode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    base: u8,
    offset: i32,
}

/// The last operand of a vector instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Register(u8),
    Memory(Place),
    Broadcast(Place),
}

#[derive(Clone, Copy)]
pub enum Condition {
    NotPositive,
    NotZero,
}

pub struct Code {
    assembler: Assembler,
    encoding: Encoding,
    constants: Label,
    /// What is added to the register numbers of each copy of an arithmetic instruction.
    copies: Vec<u8>,
    /// The constant in the lane mask register, until control flow joins.
    mask: Option<Memory>,
    /// The bytes on the stack below the frame: a return address in a routine, and otherwise none.
    pushed: i32,
    unwind: Vec<(usize, Unwind)>,
}

pub fn constants(offset: i64) -> Memory {
    Memory { base: CONSTANTS, offset: offset - BIAS, stretch: None }
}

impl Source {
    pub fn broadcast(self) -> Source {
        match self {
            Source::Memory(place) => Source::Broadcast(place),
            other => other,
        }
    }
}

impl Code {
    pub fn new(lanes: i64) -> Code {
        let mut assembler = Assembler::new();
        let encoding = match lanes {
            4 => Encoding::Sse,
            8 => Encoding::Vex,
            _ => Encoding::Evex,
        };
        Code {
            constants: assembler.label(),
            assembler,
            encoding,
            copies: vec![0],
            mask: None,
            pushed: 0,
            unwind: Vec::new(),
        }
    }

    /// The bytes, where the constants start in them, and the steps of the frame.
    pub fn finish(mut self, constants: Vec<u32>) -> (Vec<u8>, usize, Vec<(usize, Unwind)>) {
        while !self.offset().is_multiple_of(64) {
            self.encode(Nopd, &[]);
        }
        let constants_at = self.offset();
        self.place(self.constants);
        let mut bytes = self.assembler.finish();
        bytes.extend(constants.into_iter().flat_map(u32::to_le_bytes));
        (bytes, constants_at, self.unwind)
    }

    fn encode(&mut self, opcode: Opcode, arguments: &[Argument]) {
        self.encode_masked(opcode, Masking::All, arguments);
    }

    fn encode_masked(&mut self, opcode: Opcode, masking: Masking, arguments: &[Argument]) {
        let mut arguments = arguments.to_vec();
        for argument in &mut arguments {
            if let Argument::Memory(place) | Argument::Broadcast(place) = argument
                && place.base == STACK
            {
                place.offset += self.pushed;
            }
        }
        self.assembler.encode(opcode, masking, &arguments);
    }

    /// The form of an instruction, given for SSE, AVX2 and AVX-512.
    fn form(&self, forms: [Opcode; 3]) -> Opcode {
        forms[self.encoding as usize]
    }

    /// A vector register at the width of the instruction set.
    fn whole(&self, number: u8) -> Argument {
        [Xmm, Ymm, Zmm][self.encoding as usize](number)
    }

    fn last(&self, source: Source) -> Argument {
        if let Source::Register(number) = source { self.whole(number) } else { source.into() }
    }

    pub fn offset(&self) -> usize {
        self.assembler.offset()
    }

    pub fn label(&mut self) -> Label {
        self.assembler.label()
    }

    pub fn place(&mut self, label: Label) {
        self.mask = None;
        self.assembler.place(label);
    }

    pub fn jump(&mut self, to: Label) {
        self.encode(Jmp_rel32_64, &[Target(to)]);
    }

    pub fn jump_if(&mut self, register: u8, condition: Condition, to: Label) {
        self.encode(Test_rm64_r64, &[R64(register); 2]);
        let opcode = match condition {
            Condition::NotPositive => Jle_rel32_64,
            Condition::NotZero => Jne_rel32_64,
        };
        self.encode(opcode, &[Target(to)]);
    }

    /// Increments a variable, and jumps while it is below another.
    pub fn count_up(&mut self, index: usize, end: usize, to: Label) {
        self.set_linear(RESULT, &[(1, index)], 1);
        self.keep(index);
        self.encode(Cmp_r64_rm64, &[R64(RESULT), slot(end)]);
        self.encode(Jl_rel32_64, &[Target(to)]);
    }

    pub fn count_down(&mut self, register: u8, to: Label) {
        self.encode(Dec_rm64, &[R64(register)]);
        self.encode(Jne_rel32_64, &[Target(to)]);
    }

    /// Calls a routine with the cursor at `first`.
    pub fn call(&mut self, routine: Label, first: Memory) {
        let first = self.address(first);
        self.encode(Lea_r64_m, &[R64(CURSOR), first]);
        self.encode(Call_rel32_64, &[Target(routine)]);
    }

    /// Advances the cursor, and starts the routine again until that reaches `end`.
    pub fn end_routine(&mut self, routine: Label, step: i64, end: Memory) {
        self.add_linear(CURSOR, &[], step);
        let end = self.address(end);
        self.encode(Lea_r64_m, &[R64(RAX), end]);
        self.encode(Cmp_r64_rm64, &[R64(CURSOR), R64(RAX)]);
        self.encode(Jb_rel32_64, &[Target(routine)]);
        self.encode(Retnq, &[]);
    }

    /// Stores the result in a variable.
    pub fn keep(&mut self, variable: usize) {
        self.encode(Mov_rm64_r64, &[slot(variable), R64(RESULT)]);
    }

    /// `register = offset + Σ factor × variable`.
    pub fn set_linear(&mut self, register: u8, terms: &[(i64, usize)], offset: i64) {
        match terms.split_first() {
            None => self.set_constant(register, offset),
            Some((&(factor, variable), rest)) => {
                self.set_product(register, factor, variable);
                self.add_linear(register, rest, offset);
            }
        }
    }

    /// `register += offset + Σ factor × variable`.
    pub fn add_linear(&mut self, register: u8, terms: &[(i64, usize)], offset: i64) {
        let sum = R64(register);
        for &(factor, variable) in terms {
            match factor {
                1 => self.encode(Add_r64_rm64, &[sum, slot(variable)]),
                -1 => self.encode(Sub_r64_rm64, &[sum, slot(variable)]),
                _ => {
                    self.set_product(RCX, factor, variable);
                    self.encode(Add_r64_rm64, &[sum, R64(RCX)]);
                }
            }
        }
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

    fn set_constant(&mut self, register: u8, value: i64) {
        match i32::try_from(value) {
            Ok(value) => self.encode(Mov_rm64_imm32, &[R64(register), I32(value)]),
            Err(_) => self.encode(Mov_r64_imm64, &[R64(register), I64(value)]),
        }
    }

    fn set_product(&mut self, register: u8, factor: i64, variable: usize) {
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

    /// Keeps the result at most, or else at least, the second operand.
    pub fn limit(&mut self, at_most: bool) {
        let operands = [R64(RESULT), R64(SECOND)];
        self.encode(Cmp_r64_rm64, &operands);
        self.encode(if at_most { Cmovg_r64_rm64 } else { Cmovl_r64_rm64 }, &operands);
    }

    /// By a positive number, through a product with its reciprocal.
    ///
    /// For 2^(l − 1) < d < 2^l and 0 ≤ n < 2^63, ⌊n / d⌋ = ⌊n × ⌈2^(63 + l) / d⌉ / 2^(63 + l)⌋. A
    /// negative n has all its bits flipped before, and its quotient after.
    pub fn floor_div_by(&mut self, divisor: i64) {
        let bits = divisor.ilog2() as u8;
        if divisor.count_ones() == 1 {
            return self.encode(Sar_rm64_imm8, &[R64(RESULT), Byte(bits)]);
        }
        let reciprocal = (1_u128 << (64 + bits)).div_ceil(divisor as u128) as u64;
        self.encode(Mov_r64_rm64, &[R64(RCX), R64(RESULT)]);
        self.encode(Sar_rm64_imm8, &[R64(RCX), Byte(63)]);
        self.encode(Xor_r64_rm64, &[R64(RESULT), R64(RCX)]);
        self.set_constant(RDX, reciprocal.cast_signed());
        self.encode(Mul_rm64, &[R64(RDX)]);
        self.encode(Shr_rm64_imm8, &[R64(RDX), Byte(bits)]);
        self.encode(Xor_r64_rm64, &[R64(RDX), R64(RCX)]);
        self.encode(Mov_r64_rm64, &[R64(RESULT), R64(RDX)]);
    }

    /// By the second operand. A negative remainder shows that the quotient was rounded up.
    pub fn floor_div(&mut self) {
        self.encode(Cqo, &[]);
        self.encode(Idiv_rm64, &[R64(SECOND)]);
        self.encode(Sar_rm64_imm8, &[R64(RDX), Byte(63)]);
        self.encode(Add_r64_rm64, &[R64(RESULT), R64(RDX)]);
    }

    /// By the second operand.
    pub fn multiply(&mut self) {
        self.encode(Imul_r64_rm64, &[R64(RESULT), R64(SECOND)]);
    }

    pub fn product_modulo(&mut self, factor: i64, modulus: i64) {
        self.set_constant(RCX, factor);
        self.encode(Imul_rm64, &[R64(RCX)]);
        self.set_constant(RCX, modulus);
        self.encode(Idiv_rm64, &[R64(RCX)]);
        self.encode(Mov_r64_rm64, &[R64(RESULT), R64(RDX)]);
    }

    pub fn load_word(&mut self) {
        let word = Argument::Memory(Place { base: RESULT, offset: 0 });
        self.encode(Mov_r64_rm64, &[R64(RESULT), word]);
    }

    pub fn store_word(&mut self, address: u8) {
        let word = Argument::Memory(Place { base: address, offset: 0 });
        self.encode(Mov_rm64_r64, &[word, R64(RESULT)]);
    }

    pub fn prefetch_near(&mut self, line: Memory) {
        let line = self.address(line);
        self.encode(Prefetcht0_m8, &[line]);
    }

    pub fn prefetch(&mut self, line: Memory) {
        let line = self.address(line);
        self.encode(Prefetcht1_m8, &[line]);
    }

    /// An operand for the next instruction.
    pub fn source(&mut self, memory: Memory) -> Source {
        Source::Memory(self.resolve(memory))
    }

    /// The same, as the encoder takes it.
    fn address(&mut self, memory: Memory) -> Argument {
        Argument::Memory(self.resolve(memory))
    }

    /// A displacement that is past 32 bits or not known goes through `rax`.
    fn resolve(&mut self, Memory { base, offset, stretch }: Memory) -> Place {
        if let Some((factor, variable)) = stretch {
            self.set_product(RAX, factor, variable);
            self.encode(Add_r64_rm64, &[R64(RAX), R64(base)]);
            let near = i32::try_from(offset).unwrap_or(0);
            self.add_linear(RAX, &[], offset - i64::from(near));
            return Place { base: RAX, offset: near };
        }
        match i32::try_from(offset) {
            Ok(offset) => Place { base, offset },
            Err(_) => {
                self.set_constant(RAX, offset);
                self.encode(Add_r64_rm64, &[R64(RAX), R64(base)]);
                Place { base: RAX, offset: 0 }
            }
        }
    }
}
