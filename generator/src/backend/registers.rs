//! Registers as owned values, which return to their pool when dropped.

use std::cell::Cell;
use std::rc::Rc;

use super::frame::size_variable;
use crate::int::{Atom, Int};

/// The free registers of one kind, as a bit set.
pub struct FreeRegisters(Rc<Cell<u32>>);

pub struct Register {
    number: u8,
    pool: Rc<Cell<u32>>,
}

pub struct Vector(pub(super) Register);

pub struct Pointer(pub(super) Register);

/// A multiple of a variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term {
    pub factor: i64,
    pub variable: usize,
}

/// An address, valid while its pointer keeps its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory {
    /// A general register, by the backend's own number.
    pub(super) base: u8,
    pub(super) offset: i64,
    /// Adds to the offset.
    pub(super) stretch: Option<Term>,
}

impl FreeRegisters {
    pub fn new(numbers: impl IntoIterator<Item = u8>) -> FreeRegisters {
        FreeRegisters(Rc::new(Cell::new(numbers.into_iter().map(|number| 1 << number).sum())))
    }

    pub fn take(&self) -> Register {
        let free = self.0.get();
        assert!(free != 0, "the plan needs more registers than there are");
        self.0.set(free & (free - 1));
        Register { number: free.trailing_zeros() as u8, pool: Rc::clone(&self.0) }
    }

    pub fn free(&self) -> i64 {
        self.0.get().count_ones().into()
    }
}

impl Drop for Register {
    fn drop(&mut self) {
        self.pool.set(self.pool.get() | 1 << self.number);
    }
}

impl Vector {
    pub(super) fn number(&self) -> u8 {
        self.0.number
    }
}

impl Pointer {
    pub(super) fn number(&self) -> u8 {
        self.0.number
    }

    /// The offset is known, or else has a multiple of one variable, which costs two instructions a use.
    pub fn at(&self, bytes: impl Into<Int>) -> Memory {
        let (offset, rest) = bytes.into().split();
        let stretch = match *rest.terms() {
            [] => None,
            [(factor, Atom::Size(size))] => Some(Term { factor, variable: size_variable(size) }),
            [(factor, Atom::Variable(variable))] => Some(Term { factor, variable }),
            _ => unreachable!("an offset depends on one variable at most"),
        };
        Memory { base: self.0.number, offset, stretch }
    }
}

impl Memory {
    pub fn plus(self, bytes: i64) -> Memory {
        Memory { offset: self.offset.wrapping_add(bytes), ..self }
    }
}
