//! The lane-wise operations that every backend has, and their arguments.

use super::registers::{Memory, Vector};

/// `a op b`, on f32 unless the name says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VectorOp {
    Add,
    Sub,
    Mul,
    Div,
    /// Gives `b` if either is NaN.
    Min,
    /// Gives `b` if either is NaN.
    Max,
    And,
    Or,
    Xor,
    AddInt,
    SubInt,
    MinInt,
    MaxInt,
    /// The lower 32 bits of the product.
    MulInt,
    /// These three take each half of a lane for an integer, and wrap. Their `b` is no broadcast.
    AddHalves,
    SubHalves,
    MulHalves,
    /// These two take each byte for an integer. Their `b` is no broadcast either.
    MaxBytes,
    MaxSignedBytes,
}

/// A function of each lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VectorFn {
    Sqrt,
    /// To the nearest whole number, half to even.
    Round,
    /// From i32 to f32.
    FromInt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shift {
    Left,
    Right,
    RightSigned,
}

/// The last argument of an operation.
#[derive(Clone, Copy)]
pub enum Argument<'a> {
    Vector(&'a Vector),
    /// A whole vector, at any alignment.
    Memory(Memory),
    /// One element, in every lane.
    Broadcast(Memory),
    /// These bits in every lane.
    Bits(u32),
}

/// The first two are false if either side is NaN, and the others true.
#[derive(Clone, Copy, Debug)]
pub enum Compare {
    Equal,
    Less,
    NotLess,
    /// Either side is NaN.
    Unordered,
}

/// The lanes in which `a compare b` holds.
#[derive(Clone, Copy)]
pub struct Comparison<'a> {
    pub a: &'a Vector,
    pub compare: Compare,
    pub b: Argument<'a>,
}

impl Compare {
    pub fn of<'a>(self, a: &'a Vector, b: impl Into<Argument<'a>>) -> Comparison<'a> {
        Comparison { a, compare: self, b: b.into() }
    }
}

impl<'a> From<&'a Vector> for Argument<'a> {
    fn from(vector: &'a Vector) -> Self {
        Argument::Vector(vector)
    }
}

impl From<Memory> for Argument<'_> {
    fn from(memory: Memory) -> Self {
        Argument::Memory(memory)
    }
}

impl From<f32> for Argument<'_> {
    fn from(value: f32) -> Self {
        Argument::Bits(value.to_bits())
    }
}
