//! The kernels that are no convolutions, and the convolution as which each is planned.

use super::axis::Op;

/// What a kernel does with the inputs under its filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Convolution,
    /// A convolution of one tap and one group, whose weights have no axes for taps. Those of a
    /// `conv` are `[out, in]`, and those of a `deconv` `[in, out]`.
    MatrixProduct,
    /// A depthwise `conv` without weights.
    Pool(Pool),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pool {
    pub fold: PoolFold,
    /// Whether a last window may overhang the padding, if it starts before the input ends.
    pub ceil_mode: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolFold {
    /// Of the inputs alone. A NaN among them is the result.
    Max,
    /// Only a model has it.
    Sum,
    /// The sum of the inputs over their number, to which the taps on padding may count.
    Mean { counts_padding: bool },
}

/// The value of a spec's `op`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Conv,
    Deconv,
    Linear,
    MatMul,
    MaxPool,
    AvgPool,
}

impl Operator {
    /// The convolution whose geometry it has.
    pub fn op(self) -> Op {
        if matches!(self, Self::Deconv | Self::MatMul) { Op::Deconv } else { Op::Conv }
    }

    pub fn is_pool(self) -> bool {
        matches!(self, Self::MaxPool | Self::AvgPool)
    }

    pub fn is_matrix_product(self) -> bool {
        matches!(self, Self::Linear | Self::MatMul)
    }
}

impl Kind {
    pub fn pool(self) -> Option<Pool> {
        if let Kind::Pool(pool) = self { Some(pool) } else { None }
    }

    pub(crate) fn has_ceil_mode(self) -> bool {
        self.pool().is_some_and(|pool| pool.ceil_mode)
    }
}
