//! The instructions so far, the roles of the registers, and what they are known to hold.
//!
//! A body uses the general registers that every system lets a function change, `x0` to `x17`. It
//! leaves alone `x18`, which is the system's own on Android, macOS and Windows.

use std::ops::Range;

use super::field::Role;
use super::table::Op;
use crate::backend::interface::Label;
use crate::backend::registers::Memory;
use crate::program::{MachineCode, Unwind};

pub const RESULT: u8 = 0;
pub const SECOND: u8 = 1;
/// Holds a value only within one operation.
pub const SPARE: u8 = 2;
pub const POINTERS: Range<u8> = 3..13;
pub const CONSTANTS: u8 = 13;
/// They point near memory that an offset from its own pointer does not reach.
pub const ANCHORS: Range<u8> = 14..18;
pub const FRAME: u8 = 29;
pub const LINK: u8 = 30;
pub const STACK: u8 = 31;
pub const ZERO: u8 = 31;

/// The vector register for an operand that comes from memory,
pub const LOADED: u8 = 0;
/// and the one for a value within an operation.
pub const SCRATCH: u8 = 1;

/// A conditional branch reaches twice as far. One that still waits for its label after this many
/// bytes is led through a plain branch at the next label.
const LONGEST_WAIT: usize = 512 << 10;

/// Appends an instruction, with operands of any integer type.
macro_rules! emit {
    ($code:expr, $op:expr $(, $operand:expr)*) => {{
        let operands = [$(i64::from($operand)),*];
        $code.append($op, &operands)
    }};
}
pub(super) use emit;

/// The lanes of a constant vector.
pub type Constant = [u32; 4];

#[derive(Default)]
pub struct Instructions {
    words: Vec<u32>,
    /// The offset of each label that has been placed.
    labels: Vec<Option<usize>>,
    /// The instructions that refer to a later label, in order.
    waiting: Vec<Reference>,
    /// Each anchor that is set, with its address. The last was used last.
    pub anchors: Vec<(u8, Memory)>,
    /// The vector registers that are known to hold a constant.
    pub known: [Option<Constant>; 32],
    pub unwind: Vec<Unwind>,
}

struct Reference {
    offset: usize,
    op: Op,
    label: Label,
}

impl Instructions {
    pub fn offset(&self) -> usize {
        self.words.len() * 4
    }

    pub fn append(&mut self, op: Op, operands: &[i64]) {
        self.words.push(op.encode(operands));
        for (field, &operand) in op.row().fields.iter().zip(operands) {
            match field.role {
                Role::Vector { is_written: true } => self.known[operand as usize] = None,
                Role::General { is_written: true, .. } => self
                    .anchors
                    .retain(|(anchor, at)| ![*anchor, at.base].contains(&(operand as u8))),
                _ => {}
            }
        }
    }

    /// Forgets all that the registers are known to hold, since control flow joins.
    pub fn forget(&mut self) {
        self.anchors.clear();
        self.known.fill(None);
    }

    pub fn label(&mut self) -> Label {
        self.labels.push(None);
        Label(self.labels.len() - 1)
    }

    pub fn place(&mut self, label: Label) {
        self.arrive(label);
        let here = self.offset();
        let is_old =
            |it: &mut Reference| !it.op.reaches(1 << 20) && here - it.offset > LONGEST_WAIT;
        let old = Vec::from_iter(self.waiting.extract_if(.., is_old));
        if !old.is_empty() {
            emit!(self, Op::B, 4 * (old.len() as i64 + 1));
            for reference in old {
                self.resolve(&reference);
                self.branch(Op::B, reference.label);
            }
        }
    }

    fn arrive(&mut self, label: Label) {
        self.forget();
        self.labels[label.0] = Some(self.offset());
        let arrived = Vec::from_iter(self.waiting.extract_if(.., |it| it.label.0 == label.0));
        arrived.iter().for_each(|reference| self.resolve(reference));
    }

    /// Points an earlier branch at the next instruction.
    fn resolve(&mut self, &Reference { offset, op, .. }: &Reference) {
        self.words[offset / 4] = op.encode(&[(self.offset() - offset) as i64]);
    }

    pub fn branch(&mut self, op: Op, label: Label) {
        let Some(target) = self.labels[label.0] else {
            self.waiting.push(Reference { offset: self.offset(), op, label });
            return emit!(self, op, 0);
        };
        let distance = target as i64 - self.offset() as i64;
        let opposite = match op {
            _ if op.reaches(distance) => return emit!(self, op, distance),
            Op::BNe => Op::BEq,
            Op::BLt => Op::BGe,
            Op::BLe => Op::BGt,
            _ => unreachable!("{op:?} cannot go back {distance} bytes"),
        };
        emit!(self, opposite, 8);
        emit!(self, Op::B, distance - 4);
    }

    /// Ends the code with a function at `locate` that points [`CONSTANTS`] at the constants, which
    /// may lie too far from the entry for `adr`.
    pub fn finish(mut self, locate: Label, constants: &[Constant]) -> MachineCode {
        self.place(locate);
        assert!(self.waiting.is_empty(), "every label is placed");
        let constants_at = (self.offset() + 8).next_multiple_of(64);
        emit!(self, Op::Adr, CONSTANTS, (constants_at - self.offset()) as i64);
        self.append(Op::Ret, &[]);
        while self.offset() < constants_at {
            self.append(Op::Nop, &[]);
        }
        let words = self.words.iter().chain(constants.as_flattened());
        let bytes = words.flat_map(|word| word.to_le_bytes()).collect();
        MachineCode { bytes, constants_at, unwind: self.unwind }
    }

    /// `to = from`, of vectors.
    pub fn copy(&mut self, to: u8, from: u8) {
        if to != from {
            emit!(self, Op::Orr, to, from, from);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where the branch at an offset leads if it is taken, past the plain branches on its way.
    fn destination(code: &Instructions, mut offset: usize) -> usize {
        loop {
            let word = code.words[offset / 4];
            match Op::of(word).unwrap() {
                Op::Ret => return offset,
                Op::BEq => offset += 4,
                op => offset = offset.wrapping_add(op.row().fields[0].decode(word) as usize),
            }
        }
    }

    #[test]
    fn conditional_branches_cross_megabytes() {
        let mut code = Instructions::default();
        let (start, end) = (code.label(), code.label());
        code.place(start);
        code.append(Op::Ret, &[]);
        code.branch(Op::BLe, end);
        for _ in 0..12 {
            (0..64 << 10).for_each(|_| code.append(Op::Nop, &[]));
            let between = code.label();
            code.place(between);
        }
        let back = code.offset();
        code.branch(Op::BNe, start);
        code.place(end);
        code.append(Op::Ret, &[]);
        assert_eq!(destination(&code, 4), code.offset() - 4);
        assert_eq!(destination(&code, back), 0);
    }
}
