//! A convolution as plain data, which may break any rule.

use kernelgen_runtime::internal::portable::Pooling;

use super::axis::{Axis, Op};
use super::kind::{Kind, Operator, Pool, PoolFold};
use super::post_op::PostOp;
use super::types::{DType, Quantisation, Types};

/// What one kernel computes. The shapes describe the forward operation in every pass.
#[derive(Clone, Debug, PartialEq)]
pub struct Description {
    pub op: Op,
    pub kind: Kind,
    pub pass: Pass,
    pub batch: i64,
    pub groups: i64,
    /// The total over all groups.
    pub in_channels: i64,
    /// The total over all groups.
    pub out_channels: i64,
    /// One to three, outermost first.
    pub axes: Vec<Axis>,
    /// A problem has none in `backward_data`, where it has no effect.
    pub bias: bool,
    pub types: Types,
    pub src_layout: Layout,
    pub dst_layout: Layout,
    pub post_ops: Vec<PostOp>,
    pub scales: Quantisation,
    pub zero_points: Quantisation,
    pub dynamic_batch: bool,
    pub dynamic_length: bool,
    pub streaming: bool,
    pub embedding: Embedding,
}

/// What a model can ask of a `forward` pass, and a spec cannot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Embedding {
    /// For `src` and `dst` in `nhwc`: the elements from one pixel to the next, if they are more
    /// than the channels. An operand with a value for each element has those of `dst`.
    pub pitches: [Option<i64>; 2],
    /// Whether a call brings the extents of the second and of the third spatial axis. It needs `nhwc`.
    pub open_inner: [bool; 2],
    /// Whether it brings the padding before each spatial axis too. It needs a `conv`.
    pub open_padding: [bool; 3],
    /// The bytes of all the model's weights, which pass through the caches between two calls.
    pub model_bytes: i64,
    /// The bytes after its own packed parameters that it may fetch for later layers.
    pub later_bytes: i64,
    /// Whether a chain stores its output whole, for other readers than the next link. The windows
    /// of that link must cover it without overlap.
    pub is_stored: bool,
}

impl Embedding {
    pub fn has_open_inner(&self) -> bool {
        self.open_inner.contains(&true)
    }
}

impl Description {
    /// With a spec's defaults: a plain forward pass in `f32`, with one group and a batch of one.
    pub fn new(op: Op, in_channels: i64, out_channels: i64, axes: Vec<Axis>) -> Self {
        Self {
            op,
            kind: Kind::Convolution,
            pass: Pass::Forward,
            batch: 1,
            groups: 1,
            in_channels,
            out_channels,
            axes,
            bias: false,
            types: Types::uniform(DType::F32),
            src_layout: Layout::Nhwc,
            dst_layout: Layout::Nhwc,
            post_ops: Vec::new(),
            scales: Quantisation::default(),
            zero_points: Quantisation::default(),
            dynamic_batch: false,
            dynamic_length: false,
            streaming: false,
            embedding: Embedding::default(),
        }
    }

    pub fn operator(&self) -> Operator {
        match (self.kind, self.op) {
            (Kind::Convolution, Op::Conv) => Operator::Conv,
            (Kind::Convolution, Op::Deconv) => Operator::Deconv,
            (Kind::MatrixProduct, Op::Conv) => Operator::Linear,
            (Kind::MatrixProduct, Op::Deconv) => Operator::MatMul,
            (Kind::Pool(Pool { fold: PoolFold::Max, .. }), _) => Operator::MaxPool,
            (Kind::Pool(_), _) => Operator::AvgPool,
        }
    }

    /// A pool as a body sees it.
    pub(crate) fn pooling(&self) -> Option<Pooling> {
        let counts_padding = match self.kind.pool()?.fold {
            PoolFold::Max => return Some(Pooling::Max),
            PoolFold::Sum => return Some(Pooling::Sum),
            PoolFold::Mean { counts_padding } => counts_padding,
        };
        let mut margins = [[0; 2]; 3];
        if counts_padding {
            for (margin, axis) in margins.iter_mut().rev().zip(self.axes.iter().rev()) {
                *margin = [axis.pad_begin, axis.pad_end];
            }
        }
        Some(Pooling::Mean { margins })
    }

    /// Whether its bodies take the length from the call, as a stream's must.
    pub fn has_open_length(&self) -> bool {
        self.dynamic_length || self.streaming
    }

    /// Whether its bodies take any size from the call.
    pub fn is_open(&self) -> bool {
        self.dynamic_batch || self.has_open_length() || self.embedding.has_open_inner()
    }

    /// Whether they take the extents of this spatial axis from the call.
    pub fn is_open_axis(&self, axis: usize) -> bool {
        if axis == 0 { self.has_open_length() } else { self.embedding.open_inner[axis - 1] }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    Forward,
    BackwardData,
    BackwardWeights,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Nhwc,
    Nchw,
    Nchw8c,
    Nchw16c,
}

impl Layout {
    /// The channels in a block, if the layout is blocked.
    pub fn block(self) -> Option<i64> {
        match self {
            Layout::Nhwc | Layout::Nchw => None,
            Layout::Nchw8c => Some(8),
            Layout::Nchw16c => Some(16),
        }
    }
}

/// The two tensors with pixels. A gradient is on the side of its tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImageSide {
    Src,
    Dst,
}
