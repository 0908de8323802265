//! Joins a kernel's spatial keys into its axes.

use super::faults::Checked;
use super::settings::{Setting, Settings};
use super::shape::{Padding, PaddingMode, PerAxis};
use crate::problem::rules::shape;
use crate::problem::{Axis, Operator};

pub fn resolve(settings: &Settings) -> Checked<Vec<Axis>> {
    let op = settings.op.or(Operator::Conv).map(Operator::op);
    let input = settings.input_size.required();
    let rank = input.as_ref().map(Vec::len).map_err(|&reported| reported);
    let each = |setting, value: Checked<PerAxis<i64>>| expand(value?, rank?, setting);
    let with_default = |setting, default| each(setting, setting.or(PerAxis::All(default)));
    let kernel = each(&settings.kernel_size, settings.kernel_size.required());
    let is_pool = settings.op.or(Operator::Conv).is_ok_and(Operator::is_pool);
    let stride = match settings.stride.get() {
        Ok(None) if is_pool => kernel.clone(),
        _ => with_default(&settings.stride, 1),
    };
    let dilation = with_default(&settings.dilation, 1);
    let output_padding = with_default(&settings.output_padding, 0);
    let padding = settings.padding.or(Padding::Mode(PaddingMode::Valid)).and_then(|padding| {
        Ok(match padding {
            Padding::Mode(mode) => (Some(mode), vec![[0; 2]; rank?]),
            Padding::Explicit(sides) => (None, expand(sides, rank?, &settings.padding)?),
        })
    });

    let report = |fault| settings.report(fault);
    let kernel = kernel.and_then(|kernel| {
        shape::taps(kernel.iter().copied()).map_err(report)?;
        Ok(kernel)
    });
    let output_padding = output_padding.and_then(|extra| {
        shape::output_padding(op?, extra.iter().copied()).map_err(report)?;
        Ok(extra)
    });

    let (op, input, kernel, stride, dilation) = (op?, input?, kernel?, stride?, dilation?);
    let (output_padding, (mode, sides)) = (output_padding?, padding?);
    let axis = |index: usize| {
        let axis = Axis {
            input: input[index],
            output: 0,
            kernel: kernel[index],
            stride: stride[index],
            dilation: dilation[index],
            pad_begin: 0,
            pad_end: 0,
            output_padding: output_padding[index],
        };
        let [pad_begin, pad_end] = mode.map_or(sides[index], |mode| mode.sides(op, &axis));
        Axis { pad_begin, pad_end, ..axis }
    };
    let mut axes = Vec::from_iter((0..input.len()).map(axis));
    shape::complete(op, settings.ceil_mode.or(false)?, &mut axes).map_err(report)?;
    Ok(axes)
}

/// One value for each axis.
fn expand<T: Clone, U: Clone>(
    given: PerAxis<T>,
    rank: usize,
    setting: &Setting<U>,
) -> Checked<Vec<T>> {
    match given {
        PerAxis::All(value) => Ok(vec![value; rank]),
        PerAxis::Each(values) if values.len() == rank => Ok(values),
        PerAxis::Each(values) => Err(setting.fault(format_args!(
            "needs one entry for each axis of `input_size`, which has {rank}, but has {}",
            values.len()
        ))),
    }
}
