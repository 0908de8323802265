//! A routine is a loop over vectors that were spilled to the frame, and takes several side by side.

use iced_x86::Code::*;

use super::arithmetic::Move;
use super::body::X86;
use super::code::{RAX, RDX, frame};
use super::encode::Encoded::{R64, Target};
use crate::backend::composite::{self, ROUTINE_VECTORS};
use crate::backend::frame::STASH_AT;
use crate::backend::interface::{Label, Vectors};
use crate::backend::registers::{FreeRegisters, Memory, Vector};

/// Walks over the spilled vectors.
const CURSOR: u8 = RDX;

impl X86 {
    pub fn call_on_spills(&mut self, routine: Label, vectors: &[&Vector]) {
        let (registers, ways) = (self.facts.registers, self.ways().into());
        composite::spilled(self, registers, ways, frame(STASH_AT), vectors, |x86, first| {
            let start = x86.code.address(first);
            x86.code.encode(Lea_r64_m, &[R64(CURSOR), start]);
            x86.code.encode(Call_rel32_64, &[Target(routine)]);
        });
    }

    pub fn start_loop_over_spills(&mut self, routine: Label) -> Vector {
        self.code.place(routine);
        self.vectors = FreeRegisters::new(0..ROUTINE_VECTORS);
        for way in 0..self.ways() {
            let spill = self.code.source(self.spill(way));
            self.code.unary(Move::Copy, way * ROUTINE_VECTORS, spill);
        }
        self.code.repeat_instructions(self.ways(), ROUTINE_VECTORS);
        self.vector()
    }

    pub fn end_loop_over_spills(&mut self, routine: Label, x: Vector) {
        self.code.repeat_instructions(1, 0);
        for way in 0..self.ways() {
            let register = x.number() + way * ROUTINE_VECTORS;
            self.code.store(self.spill(way), register, self.lanes(), None);
        }
        self.code.add_constant(CURSOR, i64::from(self.ways()) * self.lanes() * 4);
        let end = self.code.address(frame(STASH_AT));
        self.code.encode(Lea_r64_m, &[R64(RAX), end]);
        self.code.encode(Cmp_r64_rm64, &[R64(CURSOR), R64(RAX)]);
        self.code.encode(Jb_rel32_64, &[Target(routine)]);
        self.code.encode(Retnq, &[]);
    }

    fn ways(&self) -> u8 {
        self.facts.registers.count as u8 / ROUTINE_VECTORS
    }

    fn spill(&self, way: u8) -> Memory {
        Memory { base: CURSOR, offset: i64::from(way) * self.lanes() * 4, stretch: None }
    }
}
