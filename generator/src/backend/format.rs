//! A type as a body sees it: how an element is stored, and how a 32-bit lane is multiplied.

use kernelgen_runtime::internal::portable::DType;

use super::operations::VectorOp;

/// An element in memory. In a register, each is an f32 or an i32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// As in a tensor.
    Plain(DType),
    I16,
    /// An i16 in the lower half of a word whose upper half is as the backend's products need it.
    LoneI16,
}

/// What one multiply-add adds to each lane of a sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dot {
    /// A product of f32.
    Float,
    /// A product of f32 that are each split into a head and a tail of bf16, without that of the two
    /// tails. Only matrix registers have it. The first half of a block's steps holds its heads in
    /// pairs, and the second half its tails in the same order.
    SplitFloat,
    /// Two products of bf16.
    Bf16Pair,
    /// A product of integers, each less its zero point.
    Integer,
    /// Two such products.
    IntegerPair,
    /// Four products of an unsigned input and a signed weight. An input of the other sign is moved
    /// by 128 and keeps its zero point, which padding then holds too; a compensation takes both out
    /// of the sum.
    ByteQuad,
    /// The same with signed inputs and weights.
    SignedQuad,
    /// The same with unsigned inputs and weights.
    UnsignedQuad,
}

impl Format {
    pub const F32: Format = Format::Plain(DType::F32);
    pub const BF16: Format = Format::Plain(DType::Bf16);
    pub const F16: Format = Format::Plain(DType::F16);
    pub const U8: Format = Format::Plain(DType::U8);
    pub const I8: Format = Format::Plain(DType::I8);
    pub const I32: Format = Format::Plain(DType::I32);

    pub fn bytes(self) -> i64 {
        match self {
            Format::Plain(dtype) => dtype.bytes(),
            Format::I16 => 2,
            Format::LoneI16 => 4,
        }
    }

    pub fn is_integer(self) -> bool {
        !matches!(self, Format::F32 | Format::BF16 | Format::F16)
    }
}

impl From<DType> for Format {
    fn from(dtype: DType) -> Format {
        Format::Plain(dtype)
    }
}

impl Dot {
    /// Those that multiply bytes as they are.
    pub const QUADS: [Dot; 3] = [Dot::ByteQuad, Dot::SignedQuad, Dot::UnsignedQuad];

    /// The input channels in a lane.
    pub fn channels(self) -> i64 {
        4 / self.input().bytes()
    }

    /// The format of its inputs.
    pub fn input(self) -> Format {
        match self {
            Dot::Float | Dot::SplitFloat => Format::F32,
            Dot::Bf16Pair => Format::BF16,
            Dot::Integer => Format::I32,
            Dot::IntegerPair => Format::I16,
            Dot::ByteQuad | Dot::UnsignedQuad => Format::U8,
            Dot::SignedQuad => Format::I8,
        }
    }

    /// The format of its weights.
    pub fn weight(self) -> Format {
        match self {
            Dot::Integer => Format::LoneI16,
            Dot::ByteQuad => Format::I8,
            _ => self.input(),
        }
    }

    pub fn is_integer(self) -> bool {
        self.input().is_integer()
    }

    /// How two of its sums are added.
    pub fn addition(self) -> VectorOp {
        if self.is_integer() { VectorOp::AddInt } else { VectorOp::Add }
    }
}
