//! A body that is being written: its code, its free registers and its constants.

use super::code::{self, CONSTANTS, Constant, Instructions, emit};
use super::table::Op;
use crate::backend::facts::Facts;
use crate::backend::interface::{Backend, Label};
use crate::backend::operations::Argument;
use crate::backend::registers::{FreeRegisters, Memory, Vector};
use crate::program::MachineCode;

pub const LANES: i64 = 4;
pub const VECTOR_BYTES: i64 = LANES * 4;

pub struct Neon {
    pub facts: Facts,
    pub code: Instructions,
    pub vectors: FreeRegisters,
    pub pointers: FreeRegisters,
    /// What is taken from the register numbers of each copy of a lane-wise operation.
    pub copies: Vec<u8>,
    constants: Vec<Constant>,
    /// The function that finds the constants.
    locate: Label,
}

/// Vectors are handed out from the last register down. So a tile's sums leave the first 16, which
/// alone can hold a factor of 16 bits by lane.
pub fn register(vector: &Vector) -> u8 {
    31 - vector.number()
}

impl Neon {
    pub fn new(facts: Facts) -> Neon {
        let mut code = Instructions::default();
        let locate = code.label();
        code.enter(locate);
        Neon {
            facts,
            code,
            vectors: FreeRegisters::new(0..facts.registers.count as u8),
            pointers: FreeRegisters::new(code::POINTERS),
            copies: vec![0],
            constants: Vec::new(),
            locate,
        }
    }

    /// Sets a register to a constant, unless it is known to hold it.
    pub fn set_constant(&mut self, to: u8, lanes: Constant) {
        if self.code.known[usize::from(to)] == Some(lanes) {
            return;
        }
        if lanes == [0; 4] {
            emit!(self.code, Op::Zero, to);
        } else {
            let index = self.constants.iter().position(|it| *it == lanes).unwrap_or_else(|| {
                self.constants.push(lanes);
                self.constants.len() - 1
            });
            let at = Memory { base: CONSTANTS, offset: index as i64 * VECTOR_BYTES, stretch: None };
            self.code.load(to, at, VECTOR_BYTES);
        }
        self.code.known[usize::from(to)] = Some(lanes);
    }

    /// The register that holds an argument of one copy of an operation: its own, or else `spare`.
    pub fn hold(&mut self, argument: Argument, copy: u8, spare: u8) -> u8 {
        match argument {
            Argument::Vector(vector) => return register(vector) - copy,
            Argument::Memory(at) => self.code.load(spare, at, VECTOR_BYTES),
            Argument::Broadcast(at) => self.code.repeat(Op::Ld1rS, spare, at),
            Argument::Bits(bits) => self.set_constant(spare, [bits; 4]),
        }
        spare
    }

    /// Gives `emit` each copy of a lane-wise operation, and its registers for these vectors.
    pub fn each_copy<const N: usize>(
        &mut self,
        vectors: [&Vector; N],
        mut emit: impl FnMut(&mut Neon, u8, [u8; N]),
    ) {
        for index in 0..self.copies.len() {
            let copy = self.copies[index];
            emit(self, copy, vectors.map(|vector| register(vector) - copy));
        }
    }
}

impl Backend for Neon {
    fn offset(&self) -> usize {
        self.code.offset()
    }

    fn leave(&mut self) {
        self.code.leave();
    }

    fn finish(self: Box<Self>) -> MachineCode {
        self.code.finish(self.locate, &self.constants)
    }
}
