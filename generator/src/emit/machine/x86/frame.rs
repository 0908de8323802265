//! A body's entry and exit: its stack frame and its floating-point mode.
//!
//! | Address | Holds |
//! |---|---|
//! | `rbp` | the caller's `rbp`, below the return address, as frame pointers are chained |
//! | `rbp − 40` | the other saved registers |
//! | `rbp − 48` | the caller's MXCSR and the body's |
//! | `rbp − 128` | the first variables, which a one-byte displacement reaches |
//! | `rsp`, a multiple of 64 | the other variables, and vectors |
//!
//! `rbp` is set after the pushes and at a multiple of 16 from `rsp`, and the exit is a `lea`, pops
//! and `ret`. Windows can unwind no other form of a frame that is aligned at run time.

use std::mem::offset_of;

use iced_x86::Code::*;
use iced_x86::Register;
use kernelgen_runtime::internal::Task;

use super::encode::Argument::{self, At, Bits, I8, I32, R32, R64, Target};
use super::{BIAS, CONSTANTS, Code, Encoding, Place, RAX, RCX};
use crate::emit::machine::Memory;
use crate::program::Unwind;

pub const STACK: u8 = 4;
const BASE: u8 = 5;
const ARGUMENT: u8 = 7;
/// In the order of their pushes.
const SAVED: [u8; 6] = [BASE, 15, 14, 13, 12, 3];
const CALLERS_MODE: Place = Place { base: BASE, offset: -48 };
const OWN_MODE: Place = Place { base: BASE, offset: -44 };
const NEAR_VARIABLES: usize = 10;
const PAGE: i32 = 4096;

/// The bits of MXCSR that record past exceptions and control nothing.
const STATUS: u32 = 0x3f;
/// Every exception masked, and rounding to nearest even.
const DEFAULT_MODE: u32 = 0x1f80;
/// FTZ for results and DAZ for operands.
const FLUSH: u32 = 0x8040;

pub fn frame(offset: i64) -> Memory {
    Memory { base: STACK, offset, stretch: None }
}

/// Where a variable lies, for a vector instruction.
pub fn variable(variable: usize) -> Memory {
    let Place { base, offset } = place(variable);
    Memory { base, offset: offset.into(), stretch: None }
}

pub fn slot(variable: usize) -> Argument {
    Argument::Memory(place(variable))
}

fn place(variable: usize) -> Place {
    match variable.checked_sub(NEAR_VARIABLES) {
        None => Place { base: BASE, offset: CALLERS_MODE.offset - 8 - variable as i32 * 8 },
        Some(index) => Place { base: STACK, offset: index as i32 * 8 },
    }
}

fn task(offset: usize) -> Argument {
    Argument::Memory(Place { base: ARGUMENT, offset: offset as i32 })
}

impl Code {
    /// Saves registers, makes the frame, sets the mode, and copies the task's `words` to the
    /// first variables.
    pub fn enter(&mut self, frame_bytes: i64, words: usize) {
        let top = Argument::Memory(Place { base: STACK, offset: 0 });
        self.encode(Endbr64, &[]);
        for register in SAVED {
            self.encode(Push_r64, &[R64(register)]);
            self.note(Unwind::Pushed(Register::RAX + u32::from(register)));
        }
        self.encode(Sub_rm64_imm8, &[R64(STACK), I8(8)]);
        self.note(Unwind::Reserved(8));
        let above = Place { base: STACK, offset: -CALLERS_MODE.offset };
        self.encode(Lea_r64_m, &[R64(BASE), Argument::Memory(above)]);
        self.note(Unwind::Anchored(above.offset));

        // Stacks grow a page at a time on Windows, and end in a single guard page elsewhere.
        for _ in 0..(frame_bytes + 128) / i64::from(PAGE / 2) + 1 {
            self.encode(Sub_rm64_imm32, &[R64(STACK), I32(PAGE / 2)]);
            self.encode(Mov_rm64_r64, &[top, R64(RAX)]);
        }
        self.encode(And_rm64_imm8, &[R64(STACK), I8(-64)]);
        self.encode(Lea_r64_m, &[R64(CONSTANTS), At(self.constants)]);
        self.add_linear(CONSTANTS, &[], BIAS);

        self.encode(Stmxcsr_m32, &[Argument::Memory(CALLERS_MODE)]);
        let flushes = task(offset_of!(Task, subnormals));
        self.encode(Imul_r32_rm32_imm32, &[R32(RCX), flushes, Bits(FLUSH)]);
        self.encode(Mov_r32_rm32, &[R32(RAX), Argument::Memory(CALLERS_MODE)]);
        self.encode(And_EAX_imm32, &[R32(RAX), Bits(STATUS)]);
        self.encode(Or_EAX_imm32, &[R32(RAX), Bits(DEFAULT_MODE)]);
        self.encode(Or_r32_rm32, &[R32(RAX), R32(RCX)]);
        self.encode(Mov_rm32_r32, &[Argument::Memory(OWN_MODE), R32(RAX)]);
        self.switch_mode(OWN_MODE);

        for word in 0..words {
            self.encode(Mov_r64_rm64, &[R64(RAX), task(word * 8)]);
            self.keep(word);
        }
    }

    /// Returns to the caller. Only routines may follow.
    pub fn leave(&mut self) {
        if self.encoding != Encoding::Sse {
            self.encode(VEX_Vzeroupper, &[]);
        }
        self.switch_mode(CALLERS_MODE);
        let last_saved = Place { base: BASE, offset: CALLERS_MODE.offset + 8 };
        self.encode(Lea_r64_m, &[R64(STACK), Argument::Memory(last_saved)]);
        for register in SAVED.into_iter().rev() {
            self.encode(Pop_r64, &[R64(register)]);
        }
        self.note(Unwind::Left);
        self.encode(Retnq, &[]);
        self.note(Unwind::Resumed);
        self.pushed = 8;
    }

    /// Loading MXCSR is slow, so it is left alone if both modes are the same.
    fn switch_mode(&mut self, to: Place) {
        let same = self.label();
        self.encode(Mov_r32_rm32, &[R32(RAX), Argument::Memory(OWN_MODE)]);
        self.encode(Cmp_r32_rm32, &[R32(RAX), Argument::Memory(CALLERS_MODE)]);
        self.encode(Je_rel32_64, &[Target(same)]);
        self.encode(Ldmxcsr_m32, &[Argument::Memory(to)]);
        self.place(same);
    }

    fn note(&mut self, step: Unwind) {
        self.unwind.push((self.offset(), step));
    }
}
