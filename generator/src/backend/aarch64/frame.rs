//! A body's entry and exit: its stack frame and its floating-point mode.
//!
//! | Address | Holds |
//! |---|---|
//! | `x29 + 80` | the caller's FPCR |
//! | `x29 + 16` | the lower halves of `v8` to `v15`, which a function must keep |
//! | `x29` | the caller's `x29` and the return address, as frame pointers are chained |
//! | `sp` | variables and vectors |
//!
//! Windows describes a prologue and an epilogue with one code for each instruction.

use std::mem::offset_of;

use kernelgen_runtime::internal::Task;

use super::code::{FRAME, Instructions, LINK, RESULT, SECOND, SPARE, STACK, ZERO, emit};
use super::table::Op;
use crate::backend::frame;
use crate::backend::interface::Label;
use crate::int::ceil_div;
use crate::program::Unwind;

const ARGUMENT: u8 = 0;
const SAVED_BYTES: i64 = 96;
/// The first of each pair of saved vectors, and its offset.
const SAVED: [(u8, i64); 4] = [(8, 16), (10, 32), (12, 48), (14, 64)];
const CALLERS_MODE: i64 = 80;
const PAGE: i64 = 4096;
/// The bit of FPCR that flushes subnormals. With all others clear, it rounds to nearest even, traps
/// on nothing and keeps the payload of a NaN.
const FLUSH_BIT: i64 = 24;

impl Instructions {
    /// Saves registers, makes the frame, sets the mode, copies the task's words to the first
    /// variables, and calls `locate` to find the constants.
    pub fn enter(&mut self, locate: Label) {
        self.append(Op::Bti, &[]);
        self.note(".seh_nop", "");
        emit!(self, Op::PushPair, FRAME, LINK, -SAVED_BYTES);
        self.note(
            format!(".seh_save_fplr_x {SAVED_BYTES}"),
            format!(".cfi_def_cfa_offset {SAVED_BYTES}\n{}", saved(["x29", "x30"], 0)),
        );
        for (first, at) in SAVED {
            emit!(self, Op::StpD, first, first + 1, at);
            let names = [first, first + 1].map(|number| format!("d{number}"));
            self.note(format!(".seh_save_fregp d{first}, {at}"), saved([&names[0], &names[1]], at));
        }
        emit!(self, Op::AddImm, FRAME, STACK, 0);
        self.note(".seh_set_fp\n.seh_endprologue", ".cfi_def_cfa_register x29");

        // Stacks grow a page at a time on Windows, and end in a single guard page elsewhere.
        for _ in 0..ceil_div(frame::BYTES, PAGE) {
            self.add_constant(STACK, STACK, -PAGE);
            emit!(self, Op::StrX, ZERO, STACK, 0);
        }
        for word in 0..frame::TASK_WORDS {
            emit!(self, Op::LdrX, SECOND, ARGUMENT, word as i64 * 8);
            self.store_variable(word, SECOND);
        }

        emit!(self, Op::ReadMode, SPARE);
        emit!(self, Op::StrX, SPARE, FRAME, CALLERS_MODE);
        self.load_variable(RESULT, offset_of!(Task, subnormals) / 8);
        emit!(self, Op::Add, RESULT, ZERO, RESULT, FLUSH_BIT);
        self.switch_mode();
        self.branch(Op::Bl, locate);
    }

    /// Returns to the caller. Only routines may follow.
    pub fn leave(&mut self) {
        emit!(self, Op::ReadMode, SPARE);
        emit!(self, Op::LdrX, RESULT, FRAME, CALLERS_MODE);
        self.switch_mode();
        self.note(".seh_startepilogue", ".cfi_remember_state");
        emit!(self, Op::AddImm, STACK, FRAME, 0);
        self.note(".seh_set_fp", "");
        for (first, at) in SAVED.into_iter().rev() {
            emit!(self, Op::LdpD, first, first + 1, at);
            self.note(format!(".seh_save_fregp d{first}, {at}"), "");
        }
        emit!(self, Op::PopPair, FRAME, LINK, SAVED_BYTES);
        let names = (8..16).map(|number| format!("d{number}")).chain(["x29".into(), "x30".into()]);
        let restored = String::from_iter(names.map(|name| format!("\n.cfi_restore {name}")));
        self.note(
            format!(".seh_save_fplr_x {SAVED_BYTES}\n.seh_endepilogue"),
            format!(".cfi_def_cfa sp, 0{restored}"),
        );
        self.append(Op::Ret, &[]);
        // Routines run in the frame as it was before.
        self.note("", ".cfi_restore_state");
    }

    /// From the mode in [`SPARE`] to that in [`RESULT`]. Writing FPCR is slow, so it is left alone
    /// if both are the same.
    fn switch_mode(&mut self) {
        let same = self.label();
        emit!(self, Op::Cmp, RESULT, SPARE);
        self.branch(Op::BEq, same);
        emit!(self, Op::WriteMode, RESULT);
        self.place(same);
    }

    fn note(&mut self, seh: impl Into<String>, cfi: impl Into<String>) {
        self.unwind.push(Unwind { offset: self.offset(), seh: seh.into(), cfi: cfi.into() });
    }
}

/// The directives for two registers that lie at an offset from the frame pointer.
fn saved([first, second]: [&str; 2], at: i64) -> String {
    let at = at - SAVED_BYTES;
    format!(".cfi_offset {first}, {at}\n.cfi_offset {second}, {}", at + 8)
}
