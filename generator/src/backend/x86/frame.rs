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

use super::code::{
    BASE, BIAS, CONSTANTS, Encoding, Instructions, RAX, RCX, SAVED_BYTES, STACK, slot,
};
use super::encode::Address;
use super::encode::Encoded::{self, At, Bits, I8, I32, R32, R64, Target};
use crate::backend::frame;
use crate::program::Unwind;

const ARGUMENT: u8 = 7;
/// In the order of their pushes.
const SAVED: [u8; 6] = [BASE, 15, 14, 13, 12, 3];
const CALLERS_MODE: Address = Address { base: BASE, offset: -SAVED_BYTES };
const OWN_MODE: Address = Address { base: BASE, offset: 4 - SAVED_BYTES };
/// From the frame pointer to the caller's stack pointer: the saved one and the return address.
const LINKAGE_BYTES: i32 = 16;
const PAGE: i32 = 4096;

/// The bits of MXCSR that record past exceptions and control nothing.
const STATUS: u32 = 0x3f;
/// Every exception masked, and rounding to nearest even.
const DEFAULT_MODE: u32 = 0x1f80;
/// FTZ for results and DAZ for operands.
const FLUSH: u32 = 0x8040;

fn task(offset: usize) -> Encoded {
    Encoded::Memory(Address { base: ARGUMENT, offset: offset as i32 })
}

impl Instructions {
    /// Saves registers, makes the frame, sets the mode, and copies the task's words to the
    /// first variables.
    pub fn enter(&mut self, frame_bytes: i64) {
        let top = Encoded::Memory(Address { base: STACK, offset: 0 });
        self.encode(Endbr64, &[]);
        // From the stack pointer to the caller's.
        let mut depth = 8;
        for register in SAVED {
            self.encode(Push_r64, &[R64(register)]);
            depth += 8;
            let name = format!("{:?}", Register::RAX + u32::from(register)).to_lowercase();
            self.note(
                format!(".seh_pushreg {name}"),
                format!(".cfi_def_cfa_offset {depth}\n.cfi_offset {name}, -{depth}"),
            );
        }
        self.encode(Sub_rm64_imm8, &[R64(STACK), I8(8)]);
        depth += 8;
        self.note(".seh_stackalloc 8".to_owned(), format!(".cfi_def_cfa_offset {depth}"));
        let above = Address { base: STACK, offset: -CALLERS_MODE.offset };
        self.encode(Lea_r64_m, &[R64(BASE), Encoded::Memory(above)]);
        assert_eq!(depth - above.offset, LINKAGE_BYTES, "frame pointers form a chain");
        self.note(
            format!(".seh_setframe rbp, {}\n.seh_endprologue", above.offset),
            format!(".cfi_def_cfa rbp, {LINKAGE_BYTES}"),
        );

        // Stacks grow a page at a time on Windows, and end in a single guard page elsewhere.
        for _ in 0..(frame_bytes + 128) / i64::from(PAGE / 2) + 1 {
            self.encode(Sub_rm64_imm32, &[R64(STACK), I32(PAGE / 2)]);
            self.encode(Mov_rm64_r64, &[top, R64(RAX)]);
        }
        self.encode(And_rm64_imm8, &[R64(STACK), I8(-64)]);
        self.encode(Lea_r64_m, &[R64(CONSTANTS), At(self.constants)]);
        self.add_constant(CONSTANTS, BIAS);

        self.encode(Stmxcsr_m32, &[Encoded::Memory(CALLERS_MODE)]);
        let flushes = task(offset_of!(Task, subnormals));
        self.encode(Imul_r32_rm32_imm32, &[R32(RCX), flushes, Bits(FLUSH)]);
        self.encode(Mov_r32_rm32, &[R32(RAX), Encoded::Memory(CALLERS_MODE)]);
        self.encode(And_EAX_imm32, &[R32(RAX), Bits(STATUS)]);
        self.encode(Or_EAX_imm32, &[R32(RAX), Bits(DEFAULT_MODE)]);
        self.encode(Or_r32_rm32, &[R32(RAX), R32(RCX)]);
        self.encode(Mov_rm32_r32, &[Encoded::Memory(OWN_MODE), R32(RAX)]);
        self.switch_mode(OWN_MODE);

        for word in 0..frame::TASK_WORDS {
            self.encode(Mov_r64_rm64, &[R64(RAX), task(word * 8)]);
            self.encode(Mov_rm64_r64, &[slot(word), R64(RAX)]);
        }
    }

    /// Returns to the caller. Only routines may follow.
    pub fn leave(&mut self) {
        if self.encoding != Encoding::Sse {
            self.encode(VEX_Vzeroupper, &[]);
        }
        self.switch_mode(CALLERS_MODE);
        let last_saved = Address { base: BASE, offset: CALLERS_MODE.offset + 8 };
        self.encode(Lea_r64_m, &[R64(STACK), Encoded::Memory(last_saved)]);
        for register in SAVED.into_iter().rev() {
            self.encode(Pop_r64, &[R64(register)]);
        }
        // Windows recognises an epilogue by its instructions.
        self.note(String::new(), ".cfi_def_cfa rsp, 8".to_owned());
        self.encode(Retnq, &[]);
        // Routines run in the frame as it was before.
        self.note(String::new(), format!(".cfi_def_cfa rbp, {LINKAGE_BYTES}"));
        self.pushed = 8;
    }

    /// Loading MXCSR is slow, so it is left alone if both modes are the same.
    fn switch_mode(&mut self, to: Address) {
        let same = self.label();
        self.encode(Mov_r32_rm32, &[R32(RAX), Encoded::Memory(OWN_MODE)]);
        self.encode(Cmp_r32_rm32, &[R32(RAX), Encoded::Memory(CALLERS_MODE)]);
        self.encode(Je_rel32_64, &[Target(same)]);
        self.encode(Ldmxcsr_m32, &[Encoded::Memory(to)]);
        self.place(same);
    }

    fn note(&mut self, seh: String, cfi: String) {
        self.unwind.push(Unwind { offset: self.offset(), seh, cfi });
    }
}
