//! Joins a kernel's settings into a problem, by the rules that concern several keys.

use super::faults::{self, Checked};
use super::keyword::Keyword;
use super::settings::Settings;
use super::shape::{self, Dynamic, Padding, PaddingMode};
use super::{limits, types};
use crate::problem::{Algorithm, Axis, DType, Layout, Op, Pass, PostOp, Problem};

/// The result is valid only if no fault was recorded: a faulty key that the shape does not need is
/// replaced by a harmless value, so that the limits can still be checked.
pub fn resolve(settings: &Settings) -> Checked<Problem> {
    let name = settings.name.required();
    let pass = settings.pass.or(Pass::Forward);
    let algorithm = settings.algorithm.or(Algorithm::Auto).unwrap_or(Algorithm::Auto);
    let channels = channels(settings);
    let axes = shape::resolve(settings);
    let types = types::resolve(settings);
    let post_ops = post_ops(settings, types.map(|types| types.dst)).unwrap_or_default();
    let blocking =
        settings.blocking.get().and_then(|all| all.unwrap_or_default().resolve(algorithm));
    let dynamic = settings.dynamic.get().ok().flatten().unwrap_or_default();
    let streaming = settings.streaming.or(false).unwrap_or(false);

    if let Ok(types) = types {
        types::check_quantisation(settings, types);
        types::check_isas(settings, types, &post_ops);
    }
    let known_axes = axes.as_deref().unwrap_or_default();
    if dynamic.contains(&Dynamic::Length) {
        check_dynamic_length(settings, known_axes);
    }
    if streaming {
        check_streaming(settings, known_axes);
    }

    let [groups, in_channels, out_channels] = channels?;
    let [src_layout, dst_layout] =
        settings.layout.get().ok().flatten().unwrap_or([Layout::Nhwc; 2]);
    let pass = pass.unwrap_or(Pass::Forward);
    let checked_types = types;
    let types = types.unwrap_or(types::uniform(DType::U8));
    let problem = Problem {
        name: name.unwrap_or_default(),
        op: settings.op.or(Op::Conv)?,
        pass,
        batch: settings.batch.or(1).unwrap_or(1),
        groups,
        in_channels,
        out_channels,
        axes: axes?,
        bias: settings.bias.or(false).unwrap_or(false) && pass != Pass::BackwardData,
        types,
        src_layout,
        dst_layout,
        post_ops,
        scales: settings.scales.get().ok().flatten().unwrap_or_default(),
        zero_points: settings.zero_points.get().ok().flatten().unwrap_or_default(),
        algorithm,
        isas: settings.isa.get().ok().flatten().unwrap_or_else(|| types::default_isas(types)),
        blocking: blocking.unwrap_or_default(),
        dynamic_batch: dynamic.contains(&Dynamic::Batch),
        dynamic_length: dynamic.contains(&Dynamic::Length),
        streaming,
        caches: settings.cache_kib.get().ok().flatten().unwrap_or_default(),
    };
    check_tensor_sizes(settings, &problem);
    if checked_types?.src.is_quantised() {
        check_integer_terms(settings, &problem);
    }
    Ok(problem)
}

/// Groups, input channels and output channels.
fn channels(settings: &Settings) -> Checked<[i64; 3]> {
    let groups = settings.groups.or(1);
    let sides = [("in_channels", &settings.in_channels), ("out_channels", &settings.out_channels)];
    let counts = faults::all(sides.map(|(key, setting)| {
        match (setting.required()?, groups?) {
            (count, groups) if count % groups == 0 => Ok(count),
            (count, groups) => Err(settings
                .groups
                .fault(format_args!("is {groups}, which does not divide `{key}` ({count})"))),
        }
    }))?;
    Ok([groups?, counts[0], counts[1]])
}

fn post_ops(settings: &Settings, dst: Checked<DType>) -> Checked<Vec<PostOp>> {
    let chain = settings.post_ops.get()?.unwrap_or_default();
    match backward_pass(settings) {
        Some(pass) if !chain.is_empty() => Err(settings
            .post_ops
            .fault(format_args!("must be empty in `{pass}`: only `forward` has them"))),
        _ => chain.resolve(dst?),
    }
}

fn backward_pass(settings: &Settings) -> Option<&'static str> {
    settings.pass.get().ok()?.filter(|&pass| pass != Pass::Forward).map(Keyword::word)
}

/// `axes` is empty if they are faulty.
fn check_dynamic_length(settings: &Settings, axes: &[Axis]) {
    if let Some(pass) = backward_pass(settings) {
        settings.dynamic.fault(format_args!("cannot have `length` in `{pass}`, only in `forward`"));
    }
    if let Ok(Some(Padding::Mode(mode @ (PaddingMode::Same | PaddingMode::SameLower)))) =
        settings.padding.get()
        && matches!(settings.op.or(Op::Conv), Ok(Op::Conv))
        && axes.first().is_some_and(|axis| axis.stride > 1)
    {
        settings.padding.fault(format_args!(
            "cannot be `{}` with a `stride` on the `dynamic` length, since it would change from \
             call to call; write it as numbers",
            mode.word()
        ));
    }
}

/// `axes` is empty if they are faulty.
fn check_streaming(settings: &Settings, axes: &[Axis]) {
    let is_causal = |padding| matches!(padding, Some(Padding::Mode(PaddingMode::Causal)));
    let needs = [
        (axes.len() > 1, "an `input_size` with one axis"),
        (backward_pass(settings).is_some(), "`pass = \"forward\"`"),
        (settings.padding.get().is_ok_and(|given| !is_causal(given)), "`padding = \"causal\"`"),
        // The extra outputs at the end of each block would not be in the one-shot result.
        (axes.iter().any(|axis| axis.output_padding > 0), "`output_padding = 0`"),
    ];
    let unmet: Vec<_> = needs.iter().filter(|(unmet, _)| *unmet).map(|&(_, need)| need).collect();
    if !unmet.is_empty() {
        settings.streaming.fault(format_args!("needs {}", unmet.join(" and ")));
    }
}

fn check_tensor_sizes(settings: &Settings, problem: &Problem) {
    let too_large = problem.args().into_iter().chain(problem.params()).find(|field| {
        let bytes = field.shape.iter().fold(field.dtype.bytes(), |n, &size| n.saturating_mul(size));
        bytes > limits::TENSOR_BYTES
    });
    if let Some(field) = too_large {
        let keys = match &*field.name {
            "weights" | "diff_weights" => "`in_channels`, `out_channels` and `kernel_size`",
            "src" | "diff_src" => "`batch`, `input_size` and `in_channels`",
            _ => "`batch`, `input_size`, `stride`, `padding` and `out_channels`",
        };
        settings.place.fault(format_args!(
            "`{}` exceeds the limit of 2^40 bytes a tensor; its size follows from {keys}",
            field.name
        ));
    }
}

fn check_integer_terms(settings: &Settings, problem: &Problem) {
    // One output of a `deconv` meets only the taps of its stride phase.
    let taps = |axis: &Axis| match problem.op {
        Op::Conv => axis.kernel,
        Op::Deconv => {
            let period = axis.stride / greatest_common_divisor(axis.stride, axis.dilation);
            (axis.kernel - 1) / period + 1
        }
    };
    let channels = problem.in_channels / problem.groups;
    let terms = channels * problem.axes.iter().map(taps).product::<i64>();
    if terms > limits::INTEGER_TERMS {
        settings.in_channels.fault(format_args!(
            "and `kernel_size` give an integer sum of {terms} terms, past the limit of {}",
            limits::INTEGER_TERMS
        ));
    }
}

fn greatest_common_divisor(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
