//! The rules that join the channels, and those that join the keys of an axis.

use crate::problem::axis::{Axis, Op};
use crate::problem::fault::Fault;
use crate::problem::limits;

/// The groups divide the `channels` that `key` counts.
pub fn groups(groups: i64, key: &str, channels: i64) -> Result<(), Fault> {
    if channels % groups == 0 {
        return Ok(());
    }
    Err(Fault::of(
        "groups",
        format_args!("is {groups}, which does not divide `{key}` ({channels})"),
    ))
}

/// A filter with these extents is within the limit.
pub fn taps(extents: impl IntoIterator<Item = i64>) -> Result<(), Fault> {
    if extents.into_iter().fold(1, i64::saturating_mul) <= limits::TAPS {
        return Ok(());
    }
    Err(Fault::of("kernel_size", format_args!("exceeds the limit of {} taps", limits::TAPS)))
}

/// Only a `deconv` has further outputs.
pub fn output_padding(op: Op, extra: impl IntoIterator<Item = i64>) -> Result<(), Fault> {
    if op == Op::Deconv || extra.into_iter().all(|extra| extra == 0) {
        return Ok(());
    }
    Err(Fault::of("output_padding", "applies only to `op = \"deconv\"`"))
}

/// Fills in the `output` of axes that passed [`taps`]. The axes of a square shape fail alike, so the
/// first fault stands for all.
pub fn complete(op: Op, ceil_mode: bool, axes: &mut [Axis]) -> Result<(), Fault> {
    for (index, axis) in axes.iter_mut().enumerate() {
        axis.output = output(op, &axis.with_ceil_mode(ceil_mode), index)?;
    }
    Ok(())
}

fn output(op: Op, axis: &Axis, index: usize) -> Result<i64, Fault> {
    let Axis { input, kernel, stride, dilation, output_padding, .. } = *axis;
    // At most 2^16 × 2^40.
    let reach = axis.reach();
    if reach > limits::MAGNITUDE {
        let predicate = format!(
            "makes the filter reach over {reach} positions on axis {index}, past the limit of 2^40"
        );
        return Err(Fault::of("dilation", predicate));
    }
    if output_padding >= stride.max(dilation) {
        let predicate = format!(
            "is {output_padding} on axis {index}, but must be below the larger of \
             `stride` ({stride}) and `dilation` ({dilation})"
        );
        return Err(Fault::of("output_padding", predicate));
    }
    let padding = axis.pad_begin + axis.pad_end;
    match (axis.implied_output(op), op) {
        // An extent that saturates is far past the limit on tensors, which is another rule.
        (output @ 1.., _) => Ok(output),
        (_, Op::Conv) => {
            let key = match (padding < 0, dilation > 1) {
                (true, _) => "padding",
                (false, true) => "dilation",
                (false, false) => "kernel_size",
            };
            let sentence = format!(
                "axis {index} has no output: `kernel_size` {kernel} with `dilation` {dilation} \
                 reaches over {reach} positions, but `input_size` with `padding` has {}",
                input + padding
            );
            Err(Fault::at(Some(key), sentence))
        }
        (output, Op::Deconv) => {
            let whole = output + padding;
            let predicate = format!(
                "leaves no output on axis {index}: it removes {padding} of {whole} positions"
            );
            Err(Fault::of("padding", predicate))
        }
    }
}
