//! The spatial keys, and the output size that follows from them.

use std::ops::RangeInclusive;

use toml::de::DeValue;

use super::faults::{self, Checked};
use super::form::Form;
use super::limits;
use super::node::{Node, SHORT_LIST};
use super::settings::{Setting, Settings};
use crate::problem::{Axis, Op};

pub const RANKS: RangeInclusive<usize> = 1..=3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dynamic {
    Batch,
    Length,
}

#[derive(Clone)]
pub enum PerAxis<T> {
    All(T),
    Each(Vec<T>),
}

impl<T: Clone> PerAxis<T> {
    pub fn read<'a>(node: &Node<'a>, entry: impl Fn(&Node<'a>) -> Checked<T>) -> Checked<Self> {
        match node.value {
            DeValue::Array(_) => {
                faults::all(node.list(SHORT_LIST)?.iter().map(entry)).map(Self::Each)
            }
            DeValue::Integer(_) => entry(node).map(Self::All),
            _ => Err(node.expected("an integer or a list with one entry for each axis")),
        }
    }

    fn expand<U: Clone>(self, rank: usize, setting: &Setting<U>) -> Checked<Vec<T>> {
        match self {
            Self::All(value) => Ok(vec![value; rank]),
            Self::Each(values) if values.len() == rank => Ok(values),
            Self::Each(values) => Err(setting.fault(format_args!(
                "needs one entry for each axis of `input_size`, which has {rank}, but has {}",
                values.len()
            ))),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PaddingMode {
    Valid,
    Same,
    SameLower,
    Causal,
}

#[derive(Clone)]
pub enum Padding {
    Mode(PaddingMode),
    /// Begin and end.
    Explicit(PerAxis<[i64; 2]>),
}

impl Padding {
    pub fn form() -> Form {
        let number = Form::at_least(-limits::MAGNITUDE);
        let each = number.clone().or_list(2..=2).list(RANKS);
        Form::Any(vec![Form::keyword::<PaddingMode>(), number, each])
    }

    pub fn read(node: &Node) -> Checked<Self> {
        if node.value.is_str() {
            return node.keyword().map(Self::Mode);
        }
        let sides = |entry: &Node| match entry.value {
            DeValue::Integer(_) => entry.integer().map(|both| [both; 2]),
            DeValue::Array(pair) if pair.len() == 2 => {
                faults::all(entry.list(2)?.iter().map(Node::integer)).map(|pair| [pair[0], pair[1]])
            }
            _ => Err(entry.expected("an integer or `[begin, end]`")),
        };
        PerAxis::read(node, sides).map(Self::Explicit)
    }
}

impl PaddingMode {
    fn sides(self, op: Op, axis: &Axis, reach: i64) -> [i64; 2] {
        let Axis { input, stride, output_padding, .. } = *axis;
        let total = match op {
            Op::Conv => ((input - 1) / stride * stride + reach - input).max(0),
            Op::Deconv => reach + output_padding - stride,
        };
        let half = total.div_euclid(2);
        match (self, op) {
            (Self::Valid, _) => [0, 0],
            (Self::Same, _) => [half, total - half],
            (Self::SameLower, _) => [total - half, half],
            (Self::Causal, Op::Conv) => [reach - 1, 0],
            (Self::Causal, Op::Deconv) => [0, reach - stride],
        }
    }
}

pub fn per_axis_form(least: i64) -> Form {
    Form::at_least(least).or_list(RANKS)
}

pub fn read_extents(node: &Node) -> Checked<Vec<i64>> {
    if !node.value.as_array().is_some_and(|extents| RANKS.contains(&extents.len())) {
        return Err(node.expected("a list of 1 to 3 spatial extents, such as `[56, 56]`"));
    }
    faults::all(node.list(*RANKS.end())?.iter().map(Node::positive))
}

pub fn resolve(settings: &Settings) -> Checked<Vec<Axis>> {
    let op = settings.op.or(Op::Conv);
    let input = settings.input_size.required();
    let rank = input.as_ref().map(Vec::len).map_err(|&reported| reported);
    let expand = |setting: &Setting<PerAxis<i64>>, value: Checked<PerAxis<i64>>| {
        value?.expand(rank?, setting)
    };
    let with_default = |setting, default| expand(setting, setting.or(PerAxis::All(default)));
    let kernel = expand(&settings.kernel_size, settings.kernel_size.required());
    let stride = with_default(&settings.stride, 1);
    let dilation = with_default(&settings.dilation, 1);
    let output_padding = with_default(&settings.output_padding, 0);
    let padding = settings.padding.or(Padding::Mode(PaddingMode::Valid)).and_then(|padding| {
        Ok(match padding {
            Padding::Mode(mode) => (Some(mode), vec![[0; 2]; rank?]),
            Padding::Explicit(sides) => (None, sides.expand(rank?, &settings.padding)?),
        })
    });

    let kernel = kernel.and_then(|kernel| {
        if kernel.iter().fold(1, |taps, &size| size.saturating_mul(taps)) > limits::TAPS {
            let limit = limits::TAPS;
            return Err(settings
                .kernel_size
                .fault(format_args!("exceeds the limit of {limit} taps")));
        }
        Ok(kernel)
    });
    let output_padding = output_padding.and_then(|extra| {
        if matches!(op, Ok(Op::Conv)) && extra.iter().any(|&extra| extra != 0) {
            return Err(settings.output_padding.fault("applies only to `op = \"deconv\"`"));
        }
        Ok(extra)
    });

    let (op, input, kernel, stride, dilation) = (op?, input?, kernel?, stride?, dilation?);
    let (output_padding, (mode, sides)) = (output_padding?, padding?);
    // The axes of a square shape fail alike, so the first fault stands for all.
    (0..input.len())
        .map(|index| {
            let axis = Axis {
                input: input[index],
                output: 0,
                kernel: kernel[index],
                stride: stride[index],
                dilation: dilation[index],
                pad_begin: sides[index][0],
                pad_end: sides[index][1],
                output_padding: output_padding[index],
            };
            complete(axis, index, op, mode, settings)
        })
        .collect()
}

/// Fills in the output extent, and the padding if `mode` decides it.
fn complete(
    mut axis: Axis,
    index: usize,
    op: Op,
    mode: Option<PaddingMode>,
    settings: &Settings,
) -> Checked<Axis> {
    let Axis { input, kernel, stride, dilation, output_padding, .. } = axis;
    // At most 2^16 × 2^40.
    let reach = (kernel - 1) * dilation + 1;
    if reach > limits::MAGNITUDE {
        return Err(settings.dilation.fault(format_args!(
            "makes the filter reach over {reach} positions on axis {index}, past the limit of 2^40"
        )));
    }
    if output_padding >= stride.max(dilation) {
        return Err(settings.output_padding.fault(format_args!(
            "is {output_padding} on axis {index}, but must be below the larger of \
             `stride` ({stride}) and `dilation` ({dilation})"
        )));
    }
    if let Some(mode) = mode {
        [axis.pad_begin, axis.pad_end] = mode.sides(op, &axis, reach);
    }
    let padding = axis.pad_begin + axis.pad_end;

    axis.output = match op {
        Op::Conv if input + padding < reach => {
            let place = match (padding < 0, dilation > 1) {
                (true, _) => &settings.padding.place,
                (false, true) => &settings.dilation.place,
                (false, false) => &settings.kernel_size.place,
            };
            return Err(place.fault(format_args!(
                "axis {index} has no output: `kernel_size` {kernel} with `dilation` {dilation} \
                 reaches over {reach} positions, but `input_size` with `padding` has {}",
                input + padding
            )));
        }
        Op::Conv => (input + padding - reach) / stride + 1,
        Op::Deconv => {
            // An extent that saturates is far past the limit on tensors, which is checked later.
            let whole = (input - 1).saturating_mul(stride).min(1 << 60) + reach + output_padding;
            if whole <= padding {
                return Err(settings.padding.fault(format_args!(
                    "leaves no output on axis {index}: it removes {padding} of {whole} positions"
                )));
            }
            whole - padding
        }
    };
    Ok(axis)
}
