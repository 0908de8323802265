//! A routine is a loop over vectors that were spilled to the frame, and takes three side by side.

use super::addresses::frame;
use super::body::{Neon, VECTOR_BYTES, register};
use super::code::{RESULT, SECOND, STACK, emit};
use super::table::Op;
use crate::backend::composite::{self, ROUTINE_VECTORS};
use crate::backend::frame::STASH_AT;
use crate::backend::interface::{Label, Vectors};
use crate::backend::registers::{FreeRegisters, Memory, Vector};

/// What is taken from the register numbers of each copy of a routine's instructions.
const COPIES: [u8; 3] = [0, ROUTINE_VECTORS, 2 * ROUTINE_VECTORS];
/// Walks over the spilled vectors.
const CURSOR: u8 = RESULT;

impl Neon {
    pub fn call_routine(&mut self, routine: Label, vectors: &[&Vector]) {
        let (registers, end) = (self.facts.registers, frame(STASH_AT));
        composite::spilled(self, registers, COPIES.len() as i64, end, vectors, |neon, first| {
            neon.code.add_constant(CURSOR, STACK, first.offset);
            neon.code.branch(Op::Bl, routine);
            neon.code.forget();
        });
    }

    pub fn enter_routine(&mut self, routine: Label) -> Vector {
        self.code.place(routine);
        (self.vectors, self.copies) = (FreeRegisters::new(0..ROUTINE_VECTORS), COPIES.into());
        let x = self.vector();
        spills(&x).for_each(|(copy, at)| self.code.load(copy, at, VECTOR_BYTES));
        x
    }

    pub fn leave_routine(&mut self, routine: Label, x: &Vector) {
        spills(x).for_each(|(copy, at)| self.code.store(at, copy, VECTOR_BYTES));
        self.code.add_constant(CURSOR, CURSOR, COPIES.len() as i64 * VECTOR_BYTES);
        self.code.add_constant(SECOND, STACK, STASH_AT);
        emit!(self.code, Op::Cmp, CURSOR, SECOND);
        self.code.branch(Op::BNe, routine);
        self.code.append(Op::Ret, &[]);
    }
}

/// The register of each copy of a vector, and its place in the frame.
fn spills(x: &Vector) -> impl Iterator<Item = (u8, Memory)> {
    (0..).zip(COPIES).map(|(index, copy)| {
        (register(x) - copy, Memory { base: CURSOR, offset: index * VECTOR_BYTES, stretch: None })
    })
}
