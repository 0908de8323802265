//! The table of a model's steps and its memory, which `explain` and `bench` both show.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result};
use indicatif::BinaryBytes;
use kernelgen::execute::model::words;
use kernelgen::lower::Lowered;
use kernelgen::model::Model;
use kernelgen::plan::Plan;
use kernelgen::plan::kernel::{Kernel, KernelPlan};
use kernelgen::plan::target::Target;
use kernelgen::problem::{Isa, Keyword, Tuning};
use kernelgen_runtime::internal::{ALIGNMENT, Schedule};
use serde::Serialize;

use super::body::planned_symbols;

/// The nodes that a line of text names.
const SHOWN_NODES: usize = 6;

/// The size that each symbol was planned for.
#[derive(Serialize)]
pub struct PlannedSizes(BTreeMap<String, i64>);

#[derive(Serialize)]
pub struct Steps(pub(super) Vec<StepRow>);

#[derive(Serialize)]
pub(super) struct StepRow {
    kind: &'static str,
    /// Of a convolution that is machine code.
    #[serde(skip_serializing_if = "Option::is_none")]
    algorithm: Option<String>,
    /// The narrowest type that it reads, and the type that it writes.
    src_dtype: &'static str,
    dst_dtype: &'static str,
    pub nodes: Vec<String>,
    pub shape: Vec<i64>,
    /// More than 1 in a recurrent layer, and for steps that take some rows at a time. The figures
    /// are those of all turns together.
    turns: i64,
    flops: f64,
    pub microseconds: f64,
    pub share: f64,
}

#[derive(Serialize)]
pub struct ModelMemory {
    /// As they are shipped.
    weights_bytes: usize,
    /// As a `Model` holds them.
    packed_bytes: usize,
    arena_bytes: usize,
    /// The most of the arena that is in use at one time.
    alive_bytes: i64,
    /// Of a call on one thread, with the arena.
    scratch_bytes: usize,
}

/// The words of a call at the planned sizes.
pub fn planned_words(lowered: &Lowered) -> Result<Vec<i64>> {
    words(lowered, &planned_symbols(lowered))
        .with_context(|| format!("it was planned for {}", PlannedSizes::new(lowered).list()))
}

/// For each step, the index of its kernel and its turns.
pub fn kernels_and_turns(lowered: &Lowered, words: &[i64]) -> Vec<(usize, i64)> {
    let network = &lowered.network;
    let calls = network.runs().flat_map(|(run, calls)| calls.map(move |call| (call, run)));
    calls.map(|(call, run)| (network.kernel_of(call), run.count(words))).collect()
}

/// Those of each step, by the planner.
pub fn estimated_seconds(lowered: &Lowered, schedules: &[Schedule], words: &[i64]) -> Vec<f64> {
    let seconds =
        |(kernel, turns): (usize, i64)| schedules[kernel].nanoseconds() as f64 / 1e9 * turns as f64;
    kernels_and_turns(lowered, words).into_iter().map(seconds).collect()
}

impl PlannedSizes {
    pub fn new(lowered: &Lowered) -> Self {
        Self(lowered.symbols.iter().cloned().collect())
    }

    fn list(&self) -> String {
        let sizes = self.0.iter().map(|(name, size)| format!("`{}` = {size}", name.escape_debug()));
        Vec::from_iter(sizes).join(", ")
    }
}

impl Steps {
    /// With the seconds of each step.
    pub fn new(model: &Model, tuning: &Tuning, isa: Isa, words: &[i64], seconds: &[f64]) -> Self {
        let Model { graph, lowered, .. } = model;
        let algorithms =
            Vec::from_iter(lowered.kernels.iter().map(|it| algorithm(it, tuning, isa)));
        let total = seconds.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        let steps = lowered.steps.iter().zip(kernels_and_turns(lowered, words)).zip(seconds);
        let rows = steps.map(|((step, (kernel, turns)), seconds)| StepRow {
            kind: step.kind,
            algorithm: algorithms[kernel].clone(),
            src_dtype: lowered.kernels[kernel].types()[0].word(),
            dst_dtype: lowered.kernels[kernel].types()[1].word(),
            nodes: step.origins.iter().map(|&origin| graph.origins[origin].clone()).collect(),
            shape: step.shape.clone(),
            turns,
            flops: step.flops * turns as f64,
            microseconds: seconds * 1e6,
            share: seconds / total,
        });
        Self(rows.collect())
    }
}

/// The operations of a call's convolutions and products.
pub fn flops(lowered: &Lowered, words: &[i64]) -> f64 {
    let steps = lowered.steps.iter().zip(kernels_and_turns(lowered, words));
    steps.fold(0.0, |sum, (step, (_, turns))| sum + step.flops * turns as f64)
}

fn algorithm(kernel: &Kernel, tuning: &Tuning, isa: Isa) -> Option<String> {
    if isa == Isa::Portable {
        return None;
    }
    let named = |plan: &Plan| Some(plan.describe().into_iter().find(|it| it.0 == "algorithm")?.1);
    match kernel.plan(tuning, Target::new(isa, tuning.core).with_caches(tuning.caches)) {
        KernelPlan::Convolution(plan) => named(&plan),
        KernelPlan::Chain(plan) => {
            let links = plan.links.iter().filter_map(|link| named(link.plan()));
            Some(Vec::from_iter(links).join(" → "))
        }
        KernelPlan::Nest(_) => None,
    }
}

impl ModelMemory {
    /// That of a body with these schedules, in a call with these words.
    pub fn new(lowered: &Lowered, schedules: &[Schedule], words: &[i64]) -> Self {
        let network = &lowered.network;
        let kept = network.packings.iter().filter(|packing| !packing.is_computed);
        let packed = kept.map(|packing| schedules[packing.kernel].packed_bytes);
        let parts = packed.chain([network.constant_bytes]);
        Self {
            weights_bytes: lowered.weights.len(),
            packed_bytes: parts.map(|bytes| bytes.next_multiple_of(ALIGNMENT)).sum(),
            arena_bytes: network.arena_bytes.get(words) as usize,
            alive_bytes: lowered.alive_bytes,
            scratch_bytes: network.scratch(schedules, words).bytes(1),
        }
    }
}

/// Nothing, or a phrase to end a heading with.
impl fmt::Display for PlannedSizes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() { Ok(()) } else { write!(f, ", at {}", self.list()) }
    }
}

impl fmt::Display for Steps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let heading =
            ["step", "µs", "%", "GFLOP/s", "kind", "type", "shape", "nodes"].map(str::to_owned);
        let rows = self.0.iter().enumerate().map(|(index, row)| row.cells(index));
        let rows = Vec::from_iter([heading].into_iter().chain(rows));
        let width =
            |column: usize| rows.iter().map(|row| row[column].chars().count()).fold(0, usize::max);
        let (kinds, types, shapes) = (width(4), width(5), width(6));
        rows.iter().try_for_each(|[step, time, share, rate, kind, dtype, shape, nodes]| {
            let figures = format!("{step:>4} {time:>10} {share:>5} {rate:>7}");
            writeln!(f, "    {figures}  {kind:kinds$}  {dtype:types$}  {shape:shapes$}  {nodes}")
        })
    }
}

impl StepRow {
    /// Its kind, with any algorithm but the direct one.
    pub fn method(&self) -> String {
        match self.algorithm.as_ref().filter(|it| *it != "direct") {
            Some(algorithm) => format!("{}, {algorithm}", self.kind),
            None => self.kind.to_owned(),
        }
    }

    pub fn types(&self) -> String {
        match self.src_dtype == self.dst_dtype {
            true => self.dst_dtype.to_owned(),
            false => format!("{} → {}", self.src_dtype, self.dst_dtype),
        }
    }

    fn cells(&self, index: usize) -> [String; 8] {
        let rate = Some(self.flops / self.microseconds / 1e3).filter(|rate| rate.is_normal());
        let mut nodes = self.nodes[..self.nodes.len().min(SHOWN_NODES)].join(", ");
        if self.nodes.len() > SHOWN_NODES {
            nodes += &format!(" and {} more", self.nodes.len() - SHOWN_NODES);
        }
        let mut kind = self.method();
        if self.turns != 1 {
            kind += &format!(", {} turns", self.turns);
        }
        [
            index.to_string(),
            format!("{:.2}", self.microseconds),
            format!("{:.1}", self.share * 100.0),
            rate.map_or("-".to_owned(), |rate| format!("{rate:.1}")),
            kind,
            self.types(),
            format!("{:?}", self.shape),
            nodes,
        ]
    }
}

impl fmt::Display for ModelMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |bytes: usize| BinaryBytes(bytes as u64);
        let (weights, packed) = (size(self.weights_bytes), size(self.packed_bytes));
        let (arena, alive) = (size(self.arena_bytes), size(self.alive_bytes as usize));
        writeln!(f, "    weights     {weights}, {packed} when packed")?;
        writeln!(f, "    arena       {arena}, of which at most {alive} is in use")?;
        writeln!(f, "    scratch     {} on one thread, with the arena", size(self.scratch_bytes))
    }
}
