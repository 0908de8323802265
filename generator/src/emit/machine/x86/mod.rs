//! x86-64: the frame, scalar arithmetic and jumps. Vector instructions are in the submodules.
//!
//! `rbp` points into the frame and `r15` at the constants. `rax`, `rdx` and `rcx` are temporaries.

// dynasm converts every register number that it is given.
#![allow(clippy::useless_conversion)]

/// Assembles an instruction around a memory operand, with a one-byte displacement if it fits.
macro_rules! at {
    ($code:expr, $place:expr, ($($before:tt)*) ($($after:tt)*)) => {{
        let $crate::emit::machine::x86::Place { base, offset } = $place;
        match i8::try_from(offset) {
            Ok(short) => asm!($code; $($before)* [BYTE Rq(base) + short] $($after)*),
            Err(_) => asm!($code; $($before)* [Rq(base) + offset] $($after)*),
        }
    }};
}

macro_rules! asm {
    ($code:expr; $($instructions:tt)*) => {{
        let ops = &mut $code.ops;
        dynasm::dynasm!(ops; .arch x64; $($instructions)*)
    }};
}

mod arithmetic;
mod evex;
mod moves;
mod narrow;

pub use arithmetic::{Binary, Fused, Shift, Unary};
use dynasmrt::x64::X64Relocation;
use dynasmrt::{DynasmApi, DynasmLabelApi, VecAssembler};
pub use narrow::Narrowing;

use super::Memory;

pub type Label = dynasmrt::DynamicLabel;

/// Where scalar operations take and leave their value: `rax`.
pub const RESULT: u8 = 0;
/// Where those with two operands take the second: `rcx`.
pub const SECOND: u8 = 1;
/// Walks over the vectors given to a routine: `rdx`.
pub const CURSOR: u8 = 2;
pub const POINTERS: [u8; 10] = [3, 6, 7, 8, 9, 10, 11, 12, 13, 14];
const FRAME: u8 = 5;
const CONSTANTS: u8 = 15;
/// How far the frame and constant registers point past the start, so that short displacements reach more.
const BIAS: i64 = 128;
const PAGE: i32 = 4096;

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
    ops: VecAssembler<X64Relocation>,
    encoding: Encoding,
    constants: Label,
    /// What is added to the register numbers of each copy of an arithmetic instruction.
    copies: Vec<u8>,
    /// The constant in the lane mask register, until control flow joins.
    mask: Option<Memory>,
}

pub fn frame(offset: i64) -> Memory {
    Memory { base: FRAME, offset: offset - BIAS, stretch: None }
}

pub fn constants(offset: i64) -> Memory {
    Memory { base: CONSTANTS, offset: offset - BIAS, stretch: None }
}

fn slot(index: usize) -> Place {
    Place { base: FRAME, offset: index as i32 * 8 - BIAS as i32 }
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
        let mut ops = VecAssembler::new(0);
        let encoding = match lanes {
            4 => Encoding::Sse,
            8 => Encoding::Vex,
            _ => Encoding::Evex,
        };
        Code { constants: ops.new_dynamic_label(), ops, encoding, copies: vec![0], mask: None }
    }

    /// Saves registers, makes an aligned frame, and copies the argument's `words` to its start.
    pub fn enter(&mut self, frame_bytes: i64, words: usize) {
        let constants = self.constants;
        asm!(self; push rbx; push rbp; push r12; push r13; push r14; push r15; mov rax, rsp);
        // Stacks grow a page at a time on Windows, and end in a single guard page elsewhere.
        for _ in 0..(frame_bytes + 128) / i64::from(PAGE / 2) + 1 {
            asm!(self; sub rsp, PAGE / 2; mov [rsp], rax);
        }
        asm!(self
            ; and rsp, -64
            ; mov [rsp], rax
            ; lea rbp, [rsp + 64 + BIAS as i32]
            ; lea r15, [=>constants]
            ; add r15, BIAS as i32
        );
        for word in 0..words {
            at!(self, Place { base: 7, offset: word as i32 * 8 }, (mov rax,) ());
            self.keep(word);
        }
    }

    pub fn leave(&mut self) {
        if self.encoding != Encoding::Sse {
            asm!(self; vzeroupper);
        }
        asm!(self; mov rsp, [rsp]; pop r15; pop r14; pop r13; pop r12; pop rbp; pop rbx; ret);
    }

    /// The bytes, and where the constants start in them.
    pub fn finish(mut self, constants: Vec<u32>) -> (Vec<u8>, usize) {
        self.ops.align(64, 0x90);
        let constants_at = self.offset();
        self.place(self.constants);
        self.ops.extend(constants.into_iter().flat_map(u32::to_le_bytes));
        (self.ops.finalize().expect("every label is placed"), constants_at)
    }

    pub fn offset(&self) -> usize {
        self.ops.offset().0
    }

    pub fn label(&mut self) -> Label {
        self.ops.new_dynamic_label()
    }

    pub fn place(&mut self, label: Label) {
        self.mask = None;
        asm!(self; =>label);
    }

    pub fn jump(&mut self, to: Label) {
        asm!(self; jmp =>to);
    }

    pub fn jump_if(&mut self, register: u8, condition: Condition, to: Label) {
        asm!(self; test Rq(register), Rq(register));
        match condition {
            Condition::NotPositive => asm!(self; jle =>to),
            Condition::NotZero => asm!(self; jnz =>to),
        }
    }

    /// Increments a variable, and jumps while it is below another.
    pub fn count_up(&mut self, index: usize, end: usize, to: Label) {
        self.set_linear(RESULT, &[(1, index)], 1);
        self.keep(index);
        at!(self, slot(end), (cmp rax,) ());
        asm!(self; jl =>to);
    }

    pub fn count_down(&mut self, register: u8, to: Label) {
        asm!(self; dec Rq(register); jnz =>to);
    }

    /// Calls a routine with the cursor at `first`.
    pub fn call(&mut self, routine: Label, first: Memory) {
        let first = self.resolve(first);
        at!(self, first, (lea rdx,) ());
        asm!(self; call =>routine);
    }

    /// Advances the cursor, and starts the routine again until that reaches `end`.
    pub fn end_routine(&mut self, routine: Label, step: i64, end: Memory) {
        self.add_linear(CURSOR, &[], step);
        let end = self.resolve(end);
        at!(self, end, (lea rax,) ());
        asm!(self; cmp rdx, rax; jb =>routine; ret);
    }

    /// Stores the result in a variable.
    pub fn keep(&mut self, variable: usize) {
        at!(self, slot(variable), (mov) (, rax));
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
        for &(factor, variable) in terms {
            match factor {
                1 => at!(self, slot(variable), (add Rq(register),) ()),
                -1 => at!(self, slot(variable), (sub Rq(register),) ()),
                _ => {
                    self.set_product(1, factor, variable);
                    asm!(self; add Rq(register), rcx);
                }
            }
        }
        match (i8::try_from(offset), i32::try_from(offset)) {
            (Ok(0), _) => {}
            (Ok(short), _) => asm!(self; add Rq(register), BYTE short),
            (_, Ok(offset)) => asm!(self; add Rq(register), offset),
            _ => asm!(self; mov rcx, QWORD offset; add Rq(register), rcx),
        }
    }

    fn set_constant(&mut self, register: u8, value: i64) {
        match i32::try_from(value) {
            Ok(value) => asm!(self; mov Rq(register), value),
            Err(_) => asm!(self; mov Rq(register), QWORD value),
        }
    }

    fn set_product(&mut self, register: u8, factor: i64, variable: usize) {
        match i32::try_from(factor) {
            Ok(1) => at!(self, slot(variable), (mov Rq(register),) ()),
            Ok(factor) => at!(self, slot(variable), (imul Rq(register),) (, factor)),
            Err(_) => {
                self.set_constant(register, factor);
                at!(self, slot(variable), (imul Rq(register),) ());
            }
        }
    }

    /// Keeps the result at most, or else at least, the second operand.
    pub fn limit(&mut self, at_most: bool) {
        match at_most {
            true => asm!(self; cmp rax, rcx; cmovg rax, rcx),
            false => asm!(self; cmp rax, rcx; cmovl rax, rcx),
        }
    }

    /// Rounding down.
    pub fn halve(&mut self, times: u32) {
        asm!(self; sar rax, times as i8);
    }

    /// By the second operand. A negative remainder shows that the quotient was rounded up.
    pub fn floor_div(&mut self) {
        asm!(self; cqo; idiv rcx; sar rdx, 63; add rax, rdx);
    }

    /// By the second operand.
    pub fn multiply(&mut self) {
        asm!(self; imul rax, rcx);
    }

    pub fn product_modulo(&mut self, factor: i64, modulus: i64) {
        self.set_constant(1, factor);
        asm!(self; imul rcx);
        self.set_constant(1, modulus);
        asm!(self; idiv rcx; mov rax, rdx);
    }

    pub fn load_word(&mut self) {
        asm!(self; mov rax, [rax]);
    }

    pub fn store_word(&mut self, address: u8) {
        asm!(self; mov [Rq(address)], rax);
    }

    pub fn prefetch_near(&mut self, line: Memory) {
        let line = self.resolve(line);
        at!(self, line, (prefetcht0)());
    }

    pub fn prefetch(&mut self, line: Memory) {
        let line = self.resolve(line);
        at!(self, line, (prefetcht1)());
    }

    /// An operand for the next instruction.
    pub fn source(&mut self, memory: Memory) -> Source {
        Source::Memory(self.resolve(memory))
    }

    /// A displacement that is past 32 bits or not known goes through `rax`.
    fn resolve(&mut self, Memory { base, offset, stretch }: Memory) -> Place {
        if let Some((factor, variable)) = stretch {
            self.set_product(RESULT, factor, variable);
            asm!(self; add rax, Rq(base));
            let near = i32::try_from(offset).unwrap_or(0);
            self.add_linear(RESULT, &[], offset - i64::from(near));
            return Place { base: RESULT, offset: near };
        }
        match i32::try_from(offset) {
            Ok(offset) => Place { base, offset },
            Err(_) => {
                asm!(self; mov rax, QWORD offset; add rax, Rq(base));
                Place { base: RESULT, offset: 0 }
            }
        }
    }
}
