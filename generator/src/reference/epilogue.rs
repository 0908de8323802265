//! The way from a forward sum to `dst`: scales, bias, post-ops and quantisation.

use super::interval::Interval;
use super::numbers::parameter;
use crate::problem::{Binary, Per, PostOp, Problem};
use crate::tensor::Tensors;

/// The relative error of a few steps in `f32`.
const ROUNDINGS: f64 = 4.0 * f32::EPSILON as f64;

/// Applies the scales and the bias to the sums of whole pixels. Returns the factor of each channel.
pub fn scale(problem: &Problem, inputs: &Tensors, sums: &mut [f64]) -> Vec<f64> {
    let (src, weights) =
        (parameter(inputs, "src_scale", 1.0), parameter(inputs, "weights_scale", 1.0));
    let factors: Vec<_> = (0..problem.out_channels as usize).map(|c| src(0) * weights(c)).collect();
    let bias = parameter(inputs, "bias", 0.0);
    for (sum, (channel, factor)) in sums.iter_mut().zip(factors.iter().enumerate().cycle()) {
        *sum = *sum * factor + bias(channel);
    }
    factors
}

/// Whether nothing but a zero point comes between an integer sum and `dst`.
fn is_stored_whole(problem: &Problem) -> bool {
    problem.post_ops.is_empty() && !problem.bias && problem.scales == Default::default()
}

/// How far `f32` arithmetic may take an exact integer sum from its scaled value, by channel and value.
pub fn scaling_error<'a>(
    problem: &Problem,
    inputs: &'a Tensors,
) -> impl Fn(usize, f64) -> f64 + 'a {
    let (relative, bias) =
        (if is_stored_whole(problem) { 0.0 } else { ROUNDINGS }, parameter(inputs, "bias", 0.0));
    move |channel, value| relative * ((value - bias(channel)).abs() + bias(channel).abs())
}

/// Takes a scaled sum to the values before the final rounding, given its channel and its position
/// in `dst`. When `exact`, only post-ops may err.
pub fn finish<'a>(
    problem: &'a Problem,
    inputs: &'a Tensors,
    exact: bool,
) -> impl Fn(Interval, usize, usize) -> Interval + 'a {
    let quantisation = |name: &str, applies: bool| {
        let field = |suffix| if applies { format!("{name}_{suffix}") } else { String::new() };
        (parameter(inputs, &field("scale"), 1.0), parameter(inputs, &field("zero_point"), 0.0))
    };
    let step = |op: &'a PostOp| -> Box<dyn Fn(Interval, usize, usize) -> Interval + 'a> {
        match op {
            PostOp::Unary(op) => Box::new(|interval, _, _| interval.unary(*op)),
            &PostOp::Sum { scale: factor, zero_point, dtype } => {
                let (before, own) = (&inputs["dst"], f64::from(zero_point.unwrap_or(0)));
                let (scale, zero) = quantisation("dst", zero_point.is_none());
                Box::new(move |interval, channel, index| {
                    let real = (before.get_as(dtype, index) - own - zero(channel)) * scale(channel);
                    interval.binary(Binary::Add, f64::from(factor) * real)
                })
            }
            PostOp::Binary(op, operand) => {
                let tensor = &inputs[&operand.name];
                let (scale, zero) = quantisation(&operand.name, operand.dtype.is_quantised());
                Box::new(move |interval, channel, index| {
                    let stored = tensor.get(match operand.per {
                        Per::Scalar => 0,
                        Per::Channel => channel,
                        Per::Element => index,
                    });
                    interval.binary(*op, (stored - zero(0)) * scale(0))
                })
            }
        }
    };
    let steps: Vec<_> = problem.post_ops.iter().map(step).collect();
    let (scale, zero) = quantisation("dst", true);
    let quantises = problem.scales.dst.or(problem.zero_points.dst).is_some();
    let relative =
        if exact && steps.is_empty() || is_stored_whole(problem) { 0.0 } else { ROUNDINGS };
    move |interval, channel, index| {
        let interval = steps.iter().fold(interval, |interval, step| step(interval, channel, index));
        if !quantises {
            return interval;
        }
        let (scale, zero) = (scale(channel), zero(channel));
        interval.map(None, |x| x / scale + zero, |y| relative * ((y - zero).abs() + zero.abs()))
    }
}
