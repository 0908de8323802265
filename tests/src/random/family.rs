//! The families of random kernels. Each stresses one feature, and mixes in those before it.

use super::shape::{Axis, Channels, Shape};
use super::types::{self, Readable};
use super::{Kernel, Rng, one_in, pick, post_ops};

const PASSES: &[&str] = &["forward", "backward_data", "backward_weights"];
pub const LAYOUTS: &[&str] = &["nhwc", "nchw", "nchw8c", "nchw16c"];

/// A kind of random kernel. The first five are dense, forward and channels-last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// The filters, strides and padding of real networks.
    Dense,
    /// Long filters and steps, and padding that crops or is wider than the filter or a tile.
    Borders,
    /// Chains of post-ops.
    PostOps,
    /// Up to eight channels on one side.
    Thin,
    /// Arbitrary `blocking`.
    Blocking,
    /// Wide, narrow and uneven groups, forward.
    Grouped,
    /// One input channel a group, with multipliers, forward.
    Depthwise,
    /// Transposed convolution, forward.
    Deconv,
    /// The gradient of the input, for every operation.
    BackwardData,
    /// The gradients of weights and bias, for every operation.
    BackwardWeights,
    /// Any layout on either side, for every operation and pass.
    Layouts,
    /// Winograd's algorithm on dense 2-D 3×3, in every pass and layout.
    Winograd,
    /// Winograd's algorithm on other filters, asked for through `blocking`.
    WinogradOther,
    /// The same on strided filters, often with channels enough for pieces to be multiplied on their own.
    WinogradStrided,
    /// `bf16` and `f16` for every operation, pass and layout, with operands of any type.
    Half,
    /// The same with Winograd's algorithm on dense 2-D 3×3.
    HalfWinograd,
    /// 8-bit integers, forward, with any destination, quantisation, operands and layout.
    Int8,
    /// The same with Winograd's algorithm, on any filter that it serves.
    Int8Winograd,
}

impl Family {
    /// Every family.
    pub const ALL: [Self; 18] = [
        Self::Dense,
        Self::Borders,
        Self::PostOps,
        Self::Thin,
        Self::Blocking,
        Self::Grouped,
        Self::Depthwise,
        Self::Deconv,
        Self::BackwardData,
        Self::BackwardWeights,
        Self::Layouts,
        Self::Winograd,
        Self::WinogradOther,
        Self::WinogradStrided,
        Self::Half,
        Self::HalfWinograd,
        Self::Int8,
        Self::Int8Winograd,
    ];

    /// Whether the kernels have other types than `f32`.
    pub fn is_narrow(self) -> bool {
        matches!(self, Self::Half | Self::HalfWinograd | Self::Int8 | Self::Int8Winograd)
    }

    /// Whether the kernels ask for Winograd's algorithm, so that none may be made `direct`.
    pub fn is_winograd(self) -> bool {
        matches!(
            self,
            Self::Winograd
                | Self::WinogradOther
                | Self::WinogradStrided
                | Self::HalfWinograd
                | Self::Int8Winograd
        )
    }

    /// The kernel with this number, whose name no other case of any family has.
    pub fn case(self, seed: u64, number: u64) -> Kernel {
        let rng = &mut Rng::with_seed(Rng::with_seed(seed).u64(..) ^ (self as u64) << 48 ^ number);
        let name = format!("{self:?}_{number}").to_lowercase();
        loop {
            if let Some(kernel) = self.shape(rng).write(rng, Kernel::new(&name)) {
                let kernel = self.with_tensors(rng, kernel);
                return self.with_method(rng, kernel);
            }
        }
    }

    fn shape(self, rng: &mut Rng) -> Shape {
        if self == Self::Int8Winograd {
            let like = pick(rng, &[Self::Winograd, Self::WinogradOther, Self::WinogradStrided]);
            let shape = like.shape(rng);
            return Shape { channels: shape.channels.with_even_inputs(), ..shape };
        }
        let channels = match self {
            Self::Dense | Self::Borders | Self::PostOps | Self::Blocking => Channels::dense(rng),
            Self::Winograd | Self::WinogradOther | Self::HalfWinograd => Channels::dense(rng),
            Self::WinogradStrided if rng.bool() => Channels::deep(rng),
            Self::Thin => Channels::thin(rng),
            Self::Grouped => Channels::grouped(rng),
            Self::Depthwise => Channels::depthwise(rng),
            _ => Channels::any(rng),
        };
        let transposed = match self {
            Self::Deconv => true,
            Self::BackwardData | Self::BackwardWeights | Self::Layouts => one_in(rng, 3),
            Self::WinogradStrided => one_in(rng, 3),
            Self::Half | Self::Int8 => one_in(rng, 4),
            Self::WinogradOther => one_in(rng, 5),
            _ => false,
        };
        let axes = match self {
            Self::Winograd | Self::HalfWinograd => unit_strides(rng, &[3, 3]),
            Self::WinogradOther if transposed => {
                let axes = unit_strides(rng, &[4, 4]).into_iter();
                axes.map(|axis| Axis { stride: 2, ..axis }).collect()
            }
            Self::WinogradOther if one_in(rng, 3) => {
                let (taps, dilation) = (pick(rng, &[3, 7, 11]), pick(rng, &[1, 1, 2, 3, 5]));
                vec![Axis::unit_stride(rng, 1, taps, dilation)]
            }
            Self::WinogradOther => {
                let filter = pick::<&[i64]>(rng, &[&[1, 7], &[7, 1], &[5, 5], &[3, 3, 3]]);
                unit_strides(rng, filter)
            }
            Self::WinogradStrided => Shape::axes(rng, |rng, rank| {
                let (stride, dilation) = (pick(rng, &[1, 2, 2, 2, 3]), pick(rng, &[1, 1, 1, 2, 3]));
                let taps = stride + rng.i64(1..=3);
                Axis { stride, ..Axis::unit_stride(rng, rank, taps, dilation) }
            }),
            Self::Borders => Shape::axes(rng, Axis::extreme),
            Self::Dense | Self::PostOps => Shape::axes(rng, Axis::usual),
            _ if one_in(rng, 4) => Shape::axes(rng, Axis::extreme),
            _ => Shape::axes(rng, Axis::usual),
        };
        Shape { transposed, channels, axes }
    }

    /// Adds the pass, bias, types, layouts and post-ops.
    fn with_tensors(self, rng: &mut Rng, kernel: Kernel) -> Kernel {
        let pass = match self {
            Self::BackwardData => "backward_data",
            Self::BackwardWeights => "backward_weights",
            Self::Layouts | Self::Winograd | Self::WinogradOther | Self::WinogradStrided => {
                pick(rng, PASSES)
            }
            Self::Half | Self::HalfWinograd if rng.bool() => pick(rng, &PASSES[1..]),
            _ => "forward",
        };
        let kernel = kernel.with_word("pass", pass).with("bias", rng.bool());
        let (mut kernel, readable) = match self {
            Self::Half | Self::HalfWinograd => types::half(rng, kernel, pass),
            Self::Int8 | Self::Int8Winograd => types::integer(rng, kernel),
            _ => (kernel, Readable::F32),
        };
        let is_narrow = self.is_narrow();
        if self == Self::Layouts || (is_narrow || self.is_winograd()) && one_in(rng, 3) {
            let src = pick(rng, LAYOUTS);
            let dst = if one_in(rng, 3) { src } else { pick(rng, LAYOUTS) };
            kernel = kernel.with("layout", format!("{{ src = {src:?}, dst = {dst:?} }}"));
        }
        let steps = match self {
            Self::PostOps => rng.usize(1..=6),
            _ if pass == "forward" && one_in(rng, if is_narrow { 2 } else { 3 }) => {
                rng.usize(1..=3)
            }
            _ => return kernel,
        };
        kernel.with("post_ops", post_ops::chain(rng, steps, readable))
    }

    /// Adds the algorithm and blocking.
    fn with_method(self, rng: &mut Rng, kernel: Kernel) -> Kernel {
        if self == Self::Winograd && one_in(rng, 3) {
            return kernel.with_word("algorithm", "winograd");
        }
        if self.is_winograd() {
            return kernel.with_winograd_blocking(rng);
        }
        let kernel = kernel.with_word("algorithm", pick(rng, &["auto", "direct"]));
        let blocked = self == Self::Blocking || self != Self::Dense && one_in(rng, 4);
        if blocked { kernel.with_blocking(rng) } else { kernel }
    }
}

fn unit_strides(rng: &mut Rng, filter: &[i64]) -> Vec<Axis> {
    filter.iter().map(|&taps| Axis::unit_stride(rng, filter.len(), taps, 1)).collect()
}
