//! Joins a kernel's settings into its problem, instruction sets and tuning.

use super::faults::{self, Checked, Faults};
use super::settings::Settings;
use super::shape::{Dynamic, Padding, PaddingMode};
use super::{axes, operator};
use crate::problem::rules::{kinds, post_ops, shape, types, varying, volume};
use crate::problem::{
    Axis, DType, Description, Fault, Isa, Keyword, Layout, Op, Operator, Pass, PostOp, Problem,
    Tuning, Types, check_isas, default_isas,
};

/// One kernel of a spec.
#[derive(Clone, Debug, PartialEq)]
pub struct KernelSpec {
    /// A Rust identifier.
    pub name: String,
    pub problem: Problem,
    /// Not empty, without repeats, the most preferred first.
    pub isas: Vec<Isa>,
    pub tuning: Tuning,
}

/// [`Problem::new`] needs every key, so each rule is first applied to the keys that could be read.
/// A faulty key that the shape does not need is replaced by a harmless value.
pub fn resolve(settings: &mut Settings, faults: &Faults) -> Checked<KernelSpec> {
    operator::restate(settings);
    let settings = &*settings;
    let name = settings.name.required();
    let pass = settings.pass.or(Pass::Forward).unwrap_or(Pass::Forward);
    let channels = channels(settings);
    let axes = axes::resolve(settings);
    let types = checked_types(settings);
    let post_ops = checked_post_ops(settings, pass, types).unwrap_or_default();
    let tuning = tuning(settings);
    let (scales, zero_points) = (settings.scales.or_default(), settings.zero_points.or_default());
    let (dynamic, streaming) = (settings.dynamic.or_default(), settings.streaming.or_default());

    let mut broken = Vec::new();
    if let Ok(types) = types {
        broken.extend(types::quantisation(types, scales, zero_points));
        broken.extend(check_isas(&settings.isa.or_default(), types, &post_ops).err());
    }
    let known_axes = axes.as_deref().unwrap_or_default();
    if dynamic.contains(&Dynamic::Length) {
        broken.extend(varying::dynamic_length(pass).err());
        check_dynamic_padding(settings, known_axes);
    }
    if streaming {
        let op = settings.op.or(Operator::Conv).unwrap_or(Operator::Conv).op();
        let is_causal =
            known_axes.iter().all(|axis| [axis.pad_begin, axis.pad_end] == axis.causal_padding(op));
        broken.extend(varying::streaming(pass, known_axes, is_causal).err());
    }
    report_all(settings, broken);

    let [groups, in_channels, out_channels] = channels?;
    let [src_layout, dst_layout] =
        settings.layout.get().ok().flatten().unwrap_or([Layout::Nhwc; 2]);
    let description = Description {
        op: settings.op.or(Operator::Conv)?.op(),
        kind: operator::kind(settings)?,
        pass,
        batch: settings.batch.or(1).unwrap_or(1),
        groups,
        in_channels,
        out_channels,
        axes: axes?,
        bias: settings.bias.or_default(),
        types: types.unwrap_or(Types::uniform(DType::U8)),
        src_layout,
        dst_layout,
        post_ops,
        scales,
        zero_points,
        dynamic_batch: dynamic.contains(&Dynamic::Batch),
        dynamic_length: dynamic.contains(&Dynamic::Length),
        streaming,
        embedding: Default::default(),
    };
    let terms = types.ok().and_then(|_| volume::integer_terms(&description).err());
    let past_limits =
        [varying::stride(&description).err(), volume::tensors(&description).err(), terms];
    report_all(settings, past_limits.into_iter().flatten());

    faults.none()?;
    let problem = Problem::new(description).map_err(|broken| {
        let reported = broken.into_iter().map(|fault| settings.report(fault));
        reported.reduce(|first, _| first).expect("a refusal has a fault")
    })?;
    let isas = settings.isa.get()?.unwrap_or_else(|| default_isas(problem.types));
    Ok(KernelSpec { name: name?, problem, isas, tuning: tuning? })
}

fn report_all(settings: &Settings, broken: impl IntoIterator<Item = Fault>) {
    broken.into_iter().for_each(|fault| _ = settings.report(fault));
}

/// Groups, input channels and output channels.
fn channels(settings: &Settings) -> Checked<[i64; 3]> {
    let groups = settings.groups.or(1);
    let sides = [("in_channels", &settings.in_channels), ("out_channels", &settings.out_channels)];
    let counts = faults::all(sides.map(|(key, setting)| {
        let count = setting.required()?;
        shape::groups(groups?, key, count).map_err(|fault| settings.report(fault))?;
        Ok(count)
    }))?;
    Ok([groups?, counts[0], counts[1]])
}

fn checked_types(settings: &Settings) -> Checked<Types> {
    let types = settings.dtype.or(Types::uniform(DType::F32))?;
    if settings.op.or(Operator::Conv).is_ok_and(Operator::is_pool) {
        kinds::pool_types(types).map_err(|fault| settings.report(fault))?;
        // It has neither weights nor bias.
        return Ok(Types { dst: types.dst, ..Types::uniform(types.src) });
    }
    let pass = settings.pass.or(Pass::Forward)?;
    types::combination(types, pass).map_err(|fault| settings.report(fault))?;
    Ok(types)
}

fn checked_post_ops(
    settings: &Settings,
    pass: Pass,
    types: Checked<Types>,
) -> Checked<Vec<PostOp>> {
    let list = settings.post_ops.get()?.unwrap_or_default();
    post_ops::pass(pass, list.count()).map_err(|fault| settings.report(fault))?;
    list.resolve(types?.dst)
}

fn tuning(settings: &Settings) -> Checked<Tuning> {
    let algorithm = settings.algorithm.or_default();
    let blocking = settings.blocking.get()?.unwrap_or_default().resolve(algorithm)?;
    Ok(Tuning {
        layers: Default::default(),
        algorithm,
        blocking,
        core: settings.core.get().ok().flatten(),
        caches: settings.cache_kib.or_default(),
    })
}

/// A problem has its padding as numbers, which some words cannot give for every length. `axes` is
/// empty if they are faulty.
fn check_dynamic_padding(settings: &Settings, axes: &[Axis]) {
    if let Ok(Some(Padding::Mode(mode @ (PaddingMode::Same | PaddingMode::SameLower)))) =
        settings.padding.get()
        && settings.op.or(Operator::Conv).is_ok_and(|it| it.op() == Op::Conv)
        && axes.first().is_some_and(|axis| axis.stride > 1)
    {
        settings.padding.fault(format_args!(
            "cannot be `{}` with a `stride` on the `dynamic` length, since it would change from \
             call to call; write it as numbers",
            mode.word()
        ));
    }
}
