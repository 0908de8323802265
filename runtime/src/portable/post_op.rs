//! The post-ops, in `f64`. Each passes a NaN on, and takes its limit at an infinity.

use core::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, SQRT_2};

use super::element::{Parameter, nearest_whole};
use super::extents::COLUMNS;
use super::tensor::{PixelChannels, StridedTensor};
use super::unary::Unary;
use crate::schedule::Task;

/// One step between a sum and its store.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FinishingStep {
    /// A function of the value.
    Unary(Unary),
    /// A function of the value and of a bias, scale or zero point.
    Parameter(Binary, Parameter),
    /// A function of the value and of `factor` × (`scale` × an operand − `offset`). The operand
    /// may be the output.
    #[allow(missing_docs)]
    Binary {
        op: Binary,
        operand: StridedTensor,
        scale: Option<Parameter>,
        offset: i32,
        factor: f32,
    },
}

/// The binary post-ops of a spec.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Min,
    Max,
    Prelu,
}

/// Applies `post_ops` to the `values` that are bound for `place`.
///
/// # Safety
///
/// As for [`StridedTensor::load`] on each operand, and each parameter has the channels of `values`.
pub unsafe fn apply(
    post_ops: &[FinishingStep],
    task: &Task,
    place: PixelChannels,
    values: &mut [f64],
) {
    for post_op in post_ops {
        match post_op {
            FinishingStep::Unary(op) => op.apply(values),
            FinishingStep::Parameter(op, parameter) => {
                // SAFETY: the caller's promise.
                let operands = unsafe { parameter.values(task, place.channel, values.len()) };
                op.apply(values, operands.iter().copied());
            }
            FinishingStep::Binary { op, operand, scale, offset, factor } => {
                let operands = &mut [0.0; COLUMNS][..values.len()];
                // SAFETY: the caller's promise.
                unsafe { operand.load(task, place, operands) };
                if let Some(scale) = scale {
                    // SAFETY: the caller's promise.
                    let scales = unsafe { scale.values(task, place.channel, values.len()) };
                    operands.iter_mut().zip(scales).for_each(|(y, &scale)| *y *= scale as f32);
                }
                let (offset, factor) = (f64::from(*offset), f64::from(*factor));
                op.apply(values, operands.iter().map(|&y| (f64::from(y) - offset) * factor));
            }
        }
    }
}

impl Unary {
    pub(super) fn apply(self, values: &mut [f64]) {
        // Each arm gets a loop of its own, so that the light ones are vectorised.
        fn map(values: &mut [f64], function: impl Fn(f64) -> f64) {
            values.iter_mut().for_each(|x| *x = function(*x));
        }
        let wide = f64::from;
        match self {
            Self::Relu => map(values, |x| clamp(x, 0.0, f64::INFINITY)),
            Self::Relu6 => map(values, |x| clamp(x, 0.0, 6.0)),
            Self::LeakyRelu { alpha } => map(values, |x| leak(x, wide(alpha))),
            Self::Clamp { min, max } => map(values, |x| clamp(x, wide(min), wide(max))),
            Self::Linear { alpha, beta } => map(values, |x| wide(alpha) * x + wide(beta)),
            Self::Abs => map(values, f64::abs),
            Self::Square => map(values, |x| x * x),
            Self::Sqrt => map(values, libm::sqrt),
            Self::Exp => map(values, libm::exp),
            Self::Log => map(values, libm::log),
            Self::Pow { exponent } => {
                map(values, |x| if x.is_nan() { x } else { libm::pow(x, wide(exponent)) });
            }
            Self::Round => map(values, nearest_whole),
            Self::Tanh => map(values, libm::tanh),
            Self::Sigmoid => map(values, sigmoid),
            Self::Silu => map(values, |x| gate(x, sigmoid(x))),
            Self::Elu { alpha } => {
                map(values, |x| if x < 0.0 { wide(alpha) * libm::expm1(x) } else { x });
            }
            Self::Softplus => map(values, softplus),
            Self::Mish => map(values, |x| gate(x, libm::tanh(softplus(x)))),
            Self::Gelu => map(values, |x| gate(x, 0.5 * libm::erfc(-x * FRAC_1_SQRT_2))),
            // (1 + tanh y) / 2 = sigmoid 2y
            Self::GeluTanh => map(values, |x| {
                gate(x, sigmoid(SQRT_2 * FRAC_2_SQRT_PI * (x + 0.044715 * x * x * x)))
            }),
            Self::HardSigmoid { alpha, beta } => {
                map(values, |x| clamp(wide(alpha) * x + wide(beta), 0.0, 1.0));
            }
            Self::HardSwish => map(values, |x| gate(x, clamp(x / 6.0 + 0.5, 0.0, 1.0))),
            Self::Softsign => map(values, |x| {
                let finite = clamp(x, f64::MIN, f64::MAX);
                finite / (1.0 + finite.abs())
            }),
        }
    }
}

impl Binary {
    /// Replaces each value by its function with an operand.
    pub fn apply(self, values: &mut [f64], operands: impl Iterator<Item = f64>) {
        let pairs = values.iter_mut().zip(operands);
        match self {
            Self::Add => pairs.for_each(|(x, y)| *x += y),
            Self::Sub => pairs.for_each(|(x, y)| *x -= y),
            Self::Mul => pairs.for_each(|(x, y)| *x *= y),
            Self::Div => pairs.for_each(|(x, y)| *x /= y),
            Self::Min => pairs.for_each(|(x, y)| *x = if y < *x || y.is_nan() { y } else { *x }),
            Self::Max => pairs.for_each(|(x, y)| *x = if y > *x || y.is_nan() { y } else { *x }),
            Self::Prelu => pairs.for_each(|(x, y)| *x = leak(*x, y)),
        }
    }
}

fn leak(x: f64, slope: f64) -> f64 {
    if x < 0.0 { slope * x } else { x }
}

fn clamp(x: f64, min: f64, max: f64) -> f64 {
    let x = if x < min { min } else { x };
    if x > max { max } else { x }
}

/// `x` times a factor that vanishes faster than `x` falls.
fn gate(x: f64, factor: f64) -> f64 {
    clamp(x, f64::MIN, f64::INFINITY) * factor
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + libm::exp(-x))
}

fn softplus(x: f64) -> f64 {
    x.max(0.0) + libm::log1p(libm::exp(-x.abs()))
}
