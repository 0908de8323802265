//! A checked kernel description, with every default and shorthand resolved.
//!
//! Only `spec` makes these, so later stages take them as valid and within the limits.

mod blocking;
mod fields;
mod post_op;
mod sizes;

use std::collections::BTreeMap;

pub use blocking::{Blocking, Caches, LoopOrder, Method, Registers, Source, WinogradSchedule};
pub use fields::{Field, Role};
pub use kernelgen_runtime::Isa;
pub use post_op::{Binary, Operand, Per, PostOp, Unary};

/// One kernel. The shapes describe the forward operation in every pass.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub name: String,
    pub op: Op,
    pub pass: Pass,
    pub batch: i64,
    pub groups: i64,
    /// The total over all groups.
    pub in_channels: i64,
    /// The total over all groups.
    pub out_channels: i64,
    /// One to three, outermost first.
    pub axes: Vec<Axis>,
    /// False in `backward_data`, where the key has no effect.
    pub bias: bool,
    pub types: Types,
    pub src_layout: Layout,
    pub dst_layout: Layout,
    pub post_ops: Vec<PostOp>,
    pub scales: Quantisation,
    pub zero_points: Quantisation,
    pub algorithm: Algorithm,
    /// Not empty, without repeats, the most preferred first.
    pub isas: Vec<Isa>,
    pub blocking: BTreeMap<Isa, Blocking>,
    pub caches: Caches,
    pub dynamic_batch: bool,
    pub dynamic_length: bool,
    pub streaming: bool,
}

/// One spatial axis. Tap `k` joins position `i` of the narrow tensor (`dst` of a `conv`, `src` of
/// a `deconv`) with position `i × stride + k × dilation − pad_begin` of the wide one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    /// The extent of `src`.
    pub input: i64,
    /// The extent of `dst`, which accounts for end padding and output padding.
    pub output: i64,
    pub kernel: i64,
    pub stride: i64,
    pub dilation: i64,
    pub pad_begin: i64,
    pub pad_end: i64,
    pub output_padding: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Conv,
    Deconv,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    Forward,
    BackwardData,
    BackwardWeights,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    Auto,
    Direct,
    Winograd,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DType {
    F32,
    Bf16,
    F16,
    U8,
    I8,
    I32,
}

impl DType {
    /// The size of an element.
    pub fn bytes(self) -> i64 {
        match self {
            DType::F32 | DType::I32 => 4,
            DType::Bf16 | DType::F16 => 2,
            DType::U8 | DType::I8 => 1,
        }
    }

    /// Whether this is `u8` or `i8`.
    pub fn is_quantised(self) -> bool {
        matches!(self, DType::U8 | DType::I8)
    }
}

/// The type of each tensor, and of its gradient.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Types {
    pub src: DType,
    pub weights: DType,
    pub dst: DType,
    pub bias: DType,
}

/// Which tensors have a scale, or a zero point. None is [`Per::Element`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quantisation {
    pub src: Option<Per>,
    pub weights: Option<Per>,
    pub dst: Option<Per>,
}

impl Problem {
    /// The number of filter taps.
    pub fn taps(&self) -> i64 {
        self.axes.iter().map(|axis| axis.kernel).product()
    }

    /// The operations of the direct method, with taps that fall on padding counted.
    pub fn flops(&self) -> f64 {
        let narrow = |axis: &Axis| match self.op {
            Op::Conv => axis.output as f64,
            Op::Deconv => axis.input as f64,
        };
        let pixels = self.batch as f64 * self.axes.iter().map(narrow).product::<f64>();
        let channels = (self.in_channels / self.groups) as f64 * self.out_channels as f64;
        2.0 * pixels * self.taps() as f64 * channels
    }
}
