//! A nest: loops around an expression, whose values are stored or folded. It describes every kernel
//! that is no convolution: element-wise maps, copies, reductions, pools, resizes, and the products
//! of two computed matrices.

use alloc::borrow::Cow;
use core::ops::Range;

use super::post_op::Binary;
use super::unary::Unary;
use crate::dtype::DType;
use crate::model::Word;

/// One such kernel. A [`Word::Given`] refers to [`CallSizes::given`](crate::model::CallSizes::given).
#[derive(Clone, Debug, PartialEq)]
pub struct Nest {
    /// The extent of each loop, outermost first: at least two over outputs, and then the folded ones.
    pub extents: Cow<'static, [Word]>,
    /// The number of loops over outputs.
    pub kept: usize,
    /// How the values of the other loops are combined, if there are any: `Add`, `Min` or `Max`.
    /// They are floats, and an integer output takes the nearest value of its type.
    pub fold: Binary,
    /// Whether vectors run along the last folded loop, or else along the last over outputs.
    /// No window and no lookup depends on that loop.
    pub along_fold: bool,
    /// What confines folded loops.
    pub windows: Cow<'static, [Window]>,
    /// The fields of its `Args`. The last is the output.
    pub operands: Cow<'static, [Operand]>,
    /// For each operand in turn, the elements from one turn of each loop to the next.
    pub steps: Cow<'static, [Word]>,
    /// Each refers to earlier ones by their index. The last gives the value.
    pub operations: Cow<'static, [Operation]>,
}

/// A folded loop takes only the turns `k` for which `o × stride + k × dilation − pad` lies in
/// `0..extent`, where `o` is the turn of a loop over outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Window {
    pub output_loop: usize,
    pub folded_loop: usize,
    pub stride: i64,
    pub dilation: i64,
    pub pad: Word,
    pub extent: Word,
}

/// A tensor of a nest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    /// That of its elements. A table of indices has `I32`, and each index is two such words.
    pub dtype: DType,
    /// An operand that is a table, and the elements that each unit of its index adds here.
    pub lookup: Option<(usize, Word)>,
}

/// One value of the expression. It is an `f32`, but for what is loaded from integers and where noted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    /// The element of this operand.
    Load(usize),
    /// This number.
    Constant(f32),
    /// An integer: this plus the turn of the last loop.
    Position(Word),
    /// A function of one value.
    Apply(Function, usize),
    /// A function of two.
    Combine(Binary, usize, usize),
    /// 1 if the first is less than the second, and else 0.
    Less(usize, usize),
    /// Likewise if they are equal.
    Equal(usize, usize),
    /// The second unless the first is 0, and else the third. Those two may be integers.
    Select(usize, usize, usize),
    /// The nearest `f32` to an integer.
    FromInteger(usize),
    /// The nearest `i32`, or 0 for a NaN. A narrower output takes its lowest bits.
    ToInteger(usize),
}

/// A function of one value.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Function {
    Unary(Unary),
    Erf,
    Sin,
    Cos,
}

impl Nest {
    /// The most loops.
    pub const MOST_LOOPS: usize = 24;
    /// The most operations.
    pub const MOST_OPERATIONS: usize = 60;

    /// An operand's step along each loop.
    pub fn steps_of(&self, operand: usize) -> &[Word] {
        &self.steps[operand * self.extents.len()..][..self.extents.len()]
    }

    /// The folded loops.
    pub fn folded(&self) -> Range<usize> {
        self.kept..self.extents.len()
    }

    /// The loop that vectors run along.
    pub fn lane_loop(&self) -> usize {
        if self.along_fold { self.extents.len() - 1 } else { self.kept - 1 }
    }
}

impl Binary {
    /// What its fold of no values gives, if it is `Add`, `Mul`, `Min` or `Max`.
    pub fn identity(self) -> f32 {
        match self {
            Binary::Max => f32::NEG_INFINITY,
            Binary::Min => f32::INFINITY,
            Binary::Mul => 1.0,
            _ => 0.0,
        }
    }
}

impl Operation {
    /// The earlier operations that it takes.
    pub fn arguments(self) -> impl Iterator<Item = usize> {
        let all = match self {
            Self::Load(_) | Self::Constant(_) | Self::Position(_) => [None; 3],
            Self::Apply(_, a) | Self::FromInteger(a) | Self::ToInteger(a) => [Some(a), None, None],
            Self::Combine(_, a, b) | Self::Less(a, b) | Self::Equal(a, b) => {
                [Some(a), Some(b), None]
            }
            Self::Select(a, b, c) => [Some(a), Some(b), Some(c)],
        };
        all.into_iter().flatten()
    }
}
