//! The body in plain Rust, for any target and every pass.
//!
//! A convolution joins a narrow tensor, a wide tensor and weights, and each pass computes one from
//! the other two. A task owns a block of rows by output channels. It loads a few hundred terms at a
//! time as `f32`, multiplies them, adds the result to sums in `f64`, and stores those once. Only
//! the loads and the store know layouts and types. Those of `f32` are inlined with a kernel's
//! constants, while the others, the product and the post-ops are compiled once.
//!
//! An integer is loaded less its zero point, so padding is zero, and its sums are exact.

mod axis;
mod dtype;
mod element;
mod filter;
mod flush;
mod gradient;
mod post_op;
mod product;
mod tensor;
mod unary;

use alloc::borrow::Cow;
use alloc::vec;
use alloc::vec::Vec;

pub use axis::FilterAxis;
pub use dtype::DType;
pub use element::Parameter;
pub use post_op::{Binary, FinishingStep};
pub use tensor::{Stretch, StridedTensor};
pub use unary::{Unary, UnaryParameter, UnaryRow};

use crate::float_mode::DefaultMode;
use crate::schedule::{Counting, Schedule, Sequence, Stage, Task};
use crate::sizes::Sizes;
use axis::each;
use filter::Filter;
use gradient::Gradient;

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
    /// The type of the weights, or of their gradient.
    pub weights: DType,
    /// Subtracted from the weights, by output channel.
    pub weights_zero_point: Option<Parameter>,
    /// The fields of `Params` after the weights.
    pub parameters: Cow<'a, [Parameter]>,
    /// The tensor to sum for the gradient of the bias, which follows that of the weights, and its type.
    pub diff_bias: Option<(Side, DType)>,
    /// Every step from a sum to its store, scales and bias included.
    pub post_ops: Cow<'a, [FinishingStep]>,
    /// Whether a call brings its own batch.
    pub open_batch: bool,
    /// The axis whose extents a call brings, if any.
    pub open_axis: Option<usize>,
}

/// One of the two tensors that have pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// [`Convolution::narrow`].
    Narrow,
    /// [`Convolution::wide`].
    Wide,
}

const PACK_PARAMETERS: usize = 0;
const PACK_WEIGHTS: usize = 1;
const FILTER: usize = 2;
const WEIGHTS_GRADIENT: usize = 3;
const BIAS_GRADIENT: usize = 4;
const COUNT: usize = 5;

impl Convolution<'_> {
    /// The stages and memory that [`execute`] expects, where `planned` are its own sizes.
    pub fn schedule(&self, planned: &Sizes) -> Schedule {
        // A size past the address space saturates, and then fails to allocate.
        let size = |count: i64| usize::try_from(count).unwrap_or(usize::MAX);
        let stage = |id, tasks, nanoseconds: f64| Stage {
            id,
            tasks: size(tasks),
            nanoseconds: nanoseconds as u64,
        };
        let elements = |side| {
            let pixels: i64 = self.axes.iter().map(|axis| axis.extent(side)).product();
            (self.batch * pixels * self.tensor(side).channels) as f64
        };
        // About eight multiply-adds, or one load or store, in a nanosecond.
        let terms = self.taps() * self.width(Side::Wide);
        let nanoseconds =
            elements(Side::Narrow) * (terms as f64 / 8.0 + 1.0) + elements(Side::Wide);

        let (mut pack, mut run) = (Vec::new(), Vec::new());
        let (packed_bytes, local_bytes) = if let Some(output) = self.output {
            let (filter, parameters) = (Filter::new(self, output), self.parameters.len() as i64);
            pack.extend((parameters > 0).then(|| stage(PACK_PARAMETERS, parameters, 0.0)));
            pack.push(stage(PACK_WEIGHTS, filter.packing_tasks(), 0.0));
            run.push(stage(FILTER, filter.tasks(), nanoseconds));
            (size(filter.packed_bytes()), size_of::<product::Block>())
        } else {
            let gradient = Gradient::new(self);
            run.push(stage(WEIGHTS_GRADIENT, gradient.tasks(), nanoseconds));
            run.extend(
                self.diff_bias
                    .map(|(of, _)| stage(BIAS_GRADIENT, gradient.bias_tasks(of), elements(of))),
            );
            (0, size_of::<gradient::Workspace>())
        };
        let run =
            vec![Sequence { threads: Sequence::ALWAYS, rounds: 1, stages: run.into() }].into();
        let counting = self.is_open().then(|| Counting::new(COUNT, planned));
        Schedule { packed_bytes, shared_bytes: 0, local_bytes, pack: pack.into(), run, counting }
    }

    #[inline(always)]
    fn is_open(&self) -> bool {
        self.open_batch || self.open_axis.is_some()
    }

    /// The kernel that one call amounts to.
    #[inline(always)]
    fn resized(&self, sizes: &Sizes) -> Convolution<'_> {
        let axes = each(|index| {
            let Sizes { input_length: input, output_length: output, history, .. } = *sizes;
            let axis = self.axes[index];
            match self.output {
                _ if self.open_axis != Some(index) => axis,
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

    /// What the stage of [`Counting`] writes.
    #[inline(always)]
    fn counts(&self) -> [usize; 3] {
        let Some(output) = self.output else {
            let gradient = Gradient::new(self);
            let bias = self.diff_bias.map_or(0, |(side, _)| gradient.bias_tasks(side));
            return [1, gradient.tasks() as usize, bias as usize];
        };
        [1, Filter::new(self, output).tasks() as usize, 0]
    }

    #[inline(always)]
    fn tensor(&self, side: Side) -> &StridedTensor {
        match side {
            Side::Narrow => &self.narrow,
            Side::Wide => &self.wide,
        }
    }

    /// The channels of one group.
    #[inline(always)]
    fn width(&self, side: Side) -> i64 {
        self.tensor(side).channels / self.groups
    }

    #[inline(always)]
    fn taps(&self) -> i64 {
        self.axes[0].kernel * self.axes[1].kernel * self.axes[2].kernel
    }

    /// The index in the plain weights, for channels that count from the start of `group`.
    #[inline(always)]
    fn weight_index(&self, group: i64, narrow: i64, wide: i64, tap: i64) -> usize {
        let narrow = group * self.width(Side::Narrow) + narrow;
        ((narrow * self.width(Side::Wide) + wide) * self.taps() + tap) as usize
    }
}

/// Carries out one task.
///
/// # Safety
///
/// `task` comes from an `Instance` with the [`Convolution::schedule`] of `convolution`, whose
/// tensors are as `convolution` describes them.
#[inline(always)]
pub unsafe fn execute(convolution: &Convolution, task: &Task) {
    let _mode = DefaultMode::enter();
    // SAFETY: the caller's promise, and each stage is the one that the schedule gave this number.
    unsafe {
        let call = &convolution.resized(&*task.sizes);
        match (convolution.output, task.stage, convolution.diff_bias) {
            (_, COUNT, _) if convolution.is_open() => {
                task.shared.cast::<[usize; 3]>().write(call.counts())
            }
            (Some(output), FILTER, _) => Filter::new(call, output).compute(task),
            (Some(output), PACK_WEIGHTS, _) => filter::pack_weights(convolution, output, task),
            (Some(_), _, _) => convolution.parameters[task.index].pack(task),
            (None, BIAS_GRADIENT, Some((side, dtype))) => {
                Gradient::new(call).sum_bias(side, dtype, task)
            }
            (None, _, _) => Gradient::new(call).compute(task),
        }
    }
}

/// [`execute`], compiled once for all kernels. It is slower on layers with few terms in a sum.
///
/// # Safety
///
/// As for [`execute`].
#[inline(never)]
pub unsafe fn execute_shared(convolution: &Convolution, task: &Task) {
    // SAFETY: the caller's promise.
    unsafe { execute(convolution, task) }
}

/// `i64::div_ceil`, which is not stable, for a positive divisor.
#[inline(always)]
fn div_ceil(dividend: i64, divisor: i64) -> i64 {
    (dividend + divisor - 1).div_euclid(divisor)
}
