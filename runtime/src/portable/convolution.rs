//! A kernel as the constants that its portable body is compiled with.

use alloc::borrow::Cow;

use super::axis::{FilterAxis, Side, each};
use super::element::Parameter;
use super::pool::Pooling;
use super::post_op::FinishingStep;
use super::tensor::StridedTensor;
use crate::dtype::DType;
use crate::sizes::{InnerSizes, Sizes};

/// One kernel.
#[derive(Clone, Debug, PartialEq)]
pub struct Convolution<'a> {
    /// The number of images.
    pub batch: i64,
    /// It divides the channels of both tensors.
    pub groups: i64,
    /// Outermost first, after axes of extent 1 if there are fewer.
    pub axes: [FilterAxis; 3],
    /// `dst` of a `conv`, `src` of a `deconv`, or its gradient.
    pub narrow: StridedTensor,
    /// The other one.
    pub wide: StridedTensor,
    /// The tensor to compute. `None` is the gradient of the weights, which follows both in `Args`.
    pub output: Option<Side>,
    /// Present if it has no weights, and folds each channel of `wide` instead.
    pub pool: Option<Pooling>,
    /// The type of the weights, or of their gradient.
    pub weights: DType,
    /// Subtracted from the weights, by output channel.
    pub weights_zero_point: Option<Parameter>,
    /// The fields of `Params` other than the weights.
    pub parameters: Cow<'a, [Parameter]>,
    /// The tensor to sum for the gradient of the bias, which follows that of the weights, and its type.
    pub diff_bias: Option<(Side, DType)>,
    /// Every step from a sum to its store, scales and bias included.
    pub post_ops: Cow<'a, [FinishingStep]>,
    /// Whether a call brings its own batch.
    pub open_batch: bool,
    /// The axis whose extents a call brings, if any.
    pub open_axis: Option<usize>,
    /// Whether it brings those of the later axes too.
    pub open_inner: bool,
}

impl Convolution<'_> {
    #[inline(always)]
    pub(super) fn is_open(&self) -> bool {
        self.open_batch || self.open_axis.is_some()
    }

    /// The kernel that one call amounts to.
    #[inline(always)]
    pub(super) fn resized(&self, sizes: &Sizes) -> Convolution<'_> {
        let axes = each(|index| {
            let Sizes { input_length: input, output_length: output, history, inner, .. } = *sizes;
            let axis = self.axes[index];
            let InnerSizes { input, output, history } = match self.open_axis {
                Some(first) if index == first => InnerSizes { input, output, history },
                Some(first) if index > first && self.open_inner => inner[index - first - 1],
                _ => return axis,
            };
            match self.output {
                Some(Side::Wide) => {
                    let padding = axis.padding + history * axis.stride;
                    FilterAxis { narrow: input, wide: output, padding, ..axis }
                }
                _ => FilterAxis {
                    narrow: output,
                    wide: input,
                    padding: axis.padding - history,
                    ..axis
                },
            }
        });
        Convolution {
            batch: if self.open_batch { sizes.batch } else { self.batch },
            axes,
            parameters: Cow::Borrowed(&self.parameters),
            post_ops: Cow::Borrowed(&self.post_ops),
            ..*self
        }
    }

    #[inline(always)]
    pub(super) fn tensor(&self, side: Side) -> &StridedTensor {
        match side {
            Side::Narrow => &self.narrow,
            Side::Wide => &self.wide,
        }
    }

    /// The channels of one group.
    #[inline(always)]
    pub(super) fn width(&self, side: Side) -> i64 {
        self.tensor(side).channels / self.groups
    }

    #[inline(always)]
    pub(super) fn taps(&self) -> i64 {
        self.axes[0].kernel * self.axes[1].kernel * self.axes[2].kernel
    }

    /// The index in the plain weights, for channels that count from the start of `group`.
    #[inline(always)]
    pub(super) fn weight_index(&self, group: i64, narrow: i64, wide: i64, tap: i64) -> usize {
        let narrow = group * self.width(Side::Narrow) + narrow;
        ((narrow * self.width(Side::Wide) + wide) * self.taps() + tap) as usize
    }
}
