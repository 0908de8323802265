//! A body that is being written: its code, its free registers and its constants.

use super::code::{self, Instructions};
use super::encode::Last;
use crate::backend::facts::Facts;
use crate::backend::interface::Backend;
use crate::backend::operations::Argument;
use crate::backend::registers::{FreeRegisters, Memory, Vector};
use crate::backend::{composite, frame};
use crate::program::MachineCode;

pub struct X86 {
    pub facts: Facts,
    pub code: Instructions,
    pub vectors: FreeRegisters,
    pub pointers: FreeRegisters,
    /// Whole vectors.
    constants: Vec<Vec<u32>>,
}

impl X86 {
    pub fn new(facts: Facts) -> X86 {
        let mut code = Instructions::new(facts.registers.lanes);
        code.enter(frame::BYTES + facts.matrices.map_or(0, |_| code::MATRIX_BYTES));
        let mut body = X86 {
            facts,
            code,
            vectors: FreeRegisters::new(0..facts.registers.count as u8),
            pointers: FreeRegisters::new(code::POINTERS),
            constants: Vec::new(),
        };
        if facts.matrices.is_some() {
            body.enter_matrices();
        }
        body
    }

    pub fn lanes(&self) -> i64 {
        self.facts.registers.lanes
    }

    /// A new vector with this value.
    pub fn load<'a>(&mut self, value: impl Into<Argument<'a>>) -> Vector {
        composite::load(self, value)
    }

    pub fn constant(&mut self, lanes: Vec<u32>) -> Memory {
        let index = self.constants.iter().position(|known| *known == lanes).unwrap_or_else(|| {
            self.constants.push(lanes);
            self.constants.len() - 1
        });
        code::constants(index as i64 * self.lanes() * 4)
    }

    /// The argument as a move can take it.
    pub fn movable(&mut self, argument: Argument) -> Last {
        match argument {
            Argument::Vector(vector) => Last::Register(vector.number()),
            Argument::Memory(memory) => self.code.source(memory),
            Argument::Broadcast(memory) => self.code.source(memory).broadcast(),
            Argument::Bits(bits) => {
                let constant = self.constant(vec![bits; self.lanes() as usize]);
                self.code.source(constant)
            }
        }
    }

    /// The argument as arithmetic can take it, with the register that it had to be loaded into.
    pub fn computable(&mut self, argument: Argument) -> (Last, Option<Vector>) {
        let direct = match argument {
            Argument::Memory(memory) => self.code.computes_from(memory),
            Argument::Broadcast(_) => self.code.computes_from_broadcast(),
            Argument::Vector(_) | Argument::Bits(_) => true,
        };
        if direct {
            return (self.movable(argument), None);
        }
        let vector = self.load(argument);
        (Last::Register(vector.number()), Some(vector))
    }
}

impl Backend for X86 {
    fn offset(&self) -> usize {
        self.code.offset()
    }

    fn leave(&mut self) {
        if self.facts.matrices.is_some() {
            self.release_matrices();
        }
        self.code.leave();
    }

    fn finish(self: Box<Self>) -> MachineCode {
        self.code.finish(self.constants.concat())
    }
}
