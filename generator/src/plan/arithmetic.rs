//! A data type as a body sees it: how an element is stored, and how a 32-bit lane is multiplied.

use super::filter::Filter;
use super::target::Target;
use crate::problem::DType;

/// The most stride phases that get a compensation each.
const MAX_COMPENSATED_PHASES: f64 = 64.0;

/// A format in memory. In a register, the first three are f32 and the others i32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    F32,
    Bf16,
    F16,
    U8,
    I8,
    I16,
    I32,
    /// An i16 in the lower half of a word whose upper half is zero.
    LoneI16,
}

/// What one multiply-add instruction adds to each lane of a sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dot {
    /// A product of f32.
    Float,
    /// Two products of bf16.
    Bf16Pair,
    /// A product of integers, each less its zero point.
    Integer,
    /// Two such products.
    IntegerPair,
    /// Four products of an unsigned input and a signed weight. A signed input is raised by 128 and
    /// keeps its zero point, which padding then holds too; a compensation takes both out of the sum.
    ByteQuad,
}

impl Element {
    pub fn bytes(self) -> i64 {
        match self {
            Element::U8 | Element::I8 => 1,
            Element::Bf16 | Element::F16 | Element::I16 => 2,
            Element::F32 | Element::I32 | Element::LoneI16 => 4,
        }
    }

    pub fn is_integer(self) -> bool {
        !matches!(self, Element::F32 | Element::Bf16 | Element::F16)
    }
}

impl From<DType> for Element {
    fn from(dtype: DType) -> Element {
        match dtype {
            DType::F32 => Element::F32,
            DType::Bf16 => Element::Bf16,
            DType::F16 => Element::F16,
            DType::U8 => Element::U8,
            DType::I8 => Element::I8,
            DType::I32 => Element::I32,
        }
    }
}

impl Dot {
    /// The one that takes a single channel a lane.
    pub fn single(filter: &Filter) -> Dot {
        if filter.input.element.is_integer() { Dot::Integer } else { Dot::Float }
    }

    /// The one that takes the most input channels a lane.
    pub fn widest(filter: &Filter, target: &Target) -> Dot {
        let compensable = !filter.input.is_offset()
            || filter.volume(|walk| walk.phases()) <= MAX_COMPENSATED_PHASES;
        let signed_weights =
            filter.weights.element == Element::I8 && !filter.weights.has_zero_point;
        match (filter.input.element, filter.weights.element) {
            (Element::Bf16, Element::Bf16) if target.has_bf16() => Dot::Bf16Pair,
            (Element::U8 | Element::I8, _)
                if target.has_vnni() && signed_weights && compensable =>
            {
                Dot::ByteQuad
            }
            (Element::U8 | Element::I8, _) => Dot::IntegerPair,
            _ => Dot::Float,
        }
    }

    /// The input channels in a lane.
    pub fn channels(self) -> i64 {
        4 / self.input().bytes()
    }

    /// The format of inputs in a band.
    pub fn input(self) -> Element {
        match self {
            Dot::Float => Element::F32,
            Dot::Bf16Pair => Element::Bf16,
            Dot::Integer => Element::I32,
            Dot::IntegerPair => Element::I16,
            Dot::ByteQuad => Element::U8,
        }
    }

    /// The format of packed weights.
    pub fn weight(self) -> Element {
        match self {
            Dot::Integer => Element::LoneI16,
            Dot::ByteQuad => Element::I8,
            _ => self.input(),
        }
    }

    pub fn is_integer(self) -> bool {
        self.input().is_integer()
    }

    pub fn is_compensated(self, filter: &Filter) -> bool {
        self == Dot::ByteQuad && filter.input.is_offset()
    }
}
