//! `kernelgen tune`: searches each body's blocking by measurement, and writes it into the spec.

mod candidate;
mod chain_space;
mod edit;
mod model;
mod search;
mod space;
mod store;
mod table;
#[cfg(test)]
mod tests;
mod timer;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kernelgen::execute::{self, CallOptions};
use kernelgen::model::Model;
use kernelgen::problem::{Algorithm, Blocking, ChainBlocking, Isa};
use kernelgen::reference::{self, Accuracy, Reference, Values};
use kernelgen::spec::{BlockingValue, KernelSpec, ModelSpec, ModuleSpec};
use kernelgen::tensor::ensure_room;
use kernelgen::timing::geometric_mean;
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::bench::seconds;
use crate::output::{Progress, print, print_json, remark};
use crate::save;
use crate::select::{self, Chosen, KernelSelection, name_width};
use crate::verify::{Judgement, judge_chain};
use candidate::{Candidate, SearchSpace};
use chain_space::ChainSpace;
use model::ModelOutcome;
use search::Outcome;
use space::Space;
use store::Store;
use table::Table;
use timer::Stopwatch;

const MEAN: &str = "geometric mean";

#[derive(clap::Args)]
pub struct Tune {
    #[command(flatten)]
    selection: KernelSelection,
    /// Write a tuned copy, and leave the spec as it is
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Only report
    #[arg(long, conflicts_with = "out")]
    dry_run: bool,
    /// The most threads to use
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = select::threads())]
    threads: usize,
    /// The time to spend on each kernel, chain and distinct layer of a model, for each instruction set
    #[arg(long, value_name = "S", default_value = "2", value_parser = seconds)]
    seconds: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct TuneReport {
    threads: usize,
    kernels: Vec<TuneRow>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    models: Vec<ModelRow>,
    /// The geometric mean.
    gain: f64,
    notes: BTreeSet<String>,
}

#[derive(Serialize)]
struct TuneRow {
    kernel: String,
    isa: &'static str,
    planner: Choice,
    /// The planner's choice again, unless `tuned`.
    winner: Choice,
    tuned: bool,
    /// The planner's time over the winner's.
    gain: f64,
    noise: f64,
    candidates: usize,
}

#[derive(Serialize)]
struct ModelRow {
    model: String,
    isa: &'static str,
    planned_microseconds: f64,
    tuned_microseconds: f64,
    /// The first over the second.
    gain: f64,
    candidates: usize,
    /// The table of each layer that has one.
    layers: BTreeMap<String, LayerTable>,
}

#[derive(Serialize)]
struct LayerTable(#[serde(serialize_with = "as_in_a_spec")] Vec<(&'static str, BlockingValue)>);

#[derive(Serialize)]
struct Choice {
    microseconds: f64,
    estimated_microseconds: f64,
    #[serde(serialize_with = "as_in_a_spec")]
    blocking: Vec<(&'static str, BlockingValue)>,
}

impl Tune {
    pub fn execute(self) -> Result<()> {
        let Chosen { modules, models } = self.selection.chosen()?;
        let (mut bodies, mut model_bodies, mut notes) = (Vec::new(), Vec::new(), BTreeSet::new());
        let mut tunable = |isas: &[Isa]| {
            let mut tunable = Vec::new();
            for &isa in isas.iter().filter(|&&isa| isa != Isa::Portable) {
                match execute::obstacle(isa)? {
                    Some(obstacle) => _ = notes.insert(obstacle),
                    None => tunable.push(isa),
                }
            }
            anyhow::Ok(tunable)
        };
        // Chains come after all kernels, and so are timed with the tables that these get.
        for module in &modules {
            bodies.extend(tunable(&module.isas)?.into_iter().map(|isa| (module, isa)));
        }
        for model in &models {
            let isas = Model::load(model)?.isas;
            model_bodies.extend(tunable(&isas)?.into_iter().map(|isa| (model, isa)));
        }
        let count = bodies.len() + model_bodies.len();
        if count == 0 {
            notes.insert("portable has no blocking".to_owned());
            bail!("nothing can be tuned: {}", Vec::from_iter(notes).join("; "));
        }
        let mut store = (!self.dry_run).then(|| self.store(&models)).transpose()?;

        let width =
            models.iter().map(|it| it.name.len()).fold(name_width(&modules, MEAN), usize::max);
        let progress = Progress::new("tuning", count);
        if !self.json {
            progress
                .print(line(width, ["kernel", "isa", "planned µs", "tuned µs", "gain", "tried"]))?;
        }
        let (mut kernels, mut results) = (Vec::new(), Results::new());
        for (module, isa) in bodies {
            progress.begin(&module.name);
            let row = match module.as_kernel() {
                Some(kernel) => {
                    let space = Space::new(&kernel, isa);
                    let verify = |winner: &_| verify(&kernel, isa, winner);
                    self.tune(module, isa, &space, verify, store.as_mut()).map(|(row, table)| {
                        results.insert((kernel.name.clone(), isa), table);
                        row
                    })
                }
                None => {
                    let chain = with_results(module, isa, &results);
                    let space = ChainSpace::new(&chain, isa);
                    let verify = |winner: &_| verify_chain(&chain, isa, winner);
                    self.tune(&chain, isa, &space, verify, store.as_mut()).map(|(row, _)| row)
                }
            };
            let row = row.with_context(|| format!("cannot tune `{}` for {isa}", module.name))?;
            if !self.json {
                progress.print(row.line(width))?;
            }
            kernels.push(row);
        }
        let mut models = Vec::new();
        for (model, isa) in model_bodies {
            progress.begin(&model.name);
            let row = self.tune_model(model, isa, store.as_mut(), &mut notes);
            let row = row.with_context(|| format!("cannot tune `{}` for {isa}", model.name))?;
            if !self.json {
                progress.print(row.line(width))?;
            }
            models.push(row);
        }
        drop(progress);

        let gains = kernels.iter().map(|row| row.gain).chain(models.iter().map(|row| row.gain));
        let gain = geometric_mean(gains).unwrap_or(1.0);
        notes.extend(store.iter().flat_map(Store::notes));
        if self.json {
            print_json(&TuneReport { threads: self.threads, kernels, models, gain, notes })?;
        } else {
            print(line(width, [MEAN, "", "", "", &format!("{gain:.3}"), ""]).trim_end())?;
            notes.iter().for_each(|note| remark(format_args!("note: {note}")));
        }
        store.map_or(Ok(()), Store::close)
    }

    fn store(&self, models: &[ModelSpec]) -> Result<Store> {
        let (spec, out) = (&self.selection.spec, self.out.as_deref());
        ensure!(
            models.iter().all(|model| model.file != *spec),
            "an ONNX file cannot hold the results; name it in a `[[model]]` of a spec, or use --dry-run"
        );
        if let Some(out) = out.filter(|_| !models.is_empty()) {
            let folder = |path: &Path| path::absolute(path).map(|it| it.with_file_name(""));
            ensure!(
                folder(out)?.canonicalize()? == folder(spec)?.canonicalize()?,
                "--out must be in the spec's folder, from which a model's `file` is found"
            );
            save::spare(out, models.iter().map(|model| model.file.as_path()))?;
        }
        Store::open(spec, out)
    }

    /// Searches the layers of one body of a model, and records their tables.
    fn tune_model(
        &self,
        spec: &ModelSpec,
        isa: Isa,
        store: Option<&mut Store>,
        notes: &mut BTreeSet<String>,
    ) -> Result<ModelRow> {
        let lowered = Model::load(spec)?.lowered;
        let ModelOutcome { mut tables, seconds: [planned, tuned], candidates } =
            execute::on_threads(self.threads, |mut context| {
                model::tune(spec, &lowered, isa, self.seconds, &mut context)
            })??;
        let present = spec.tuning.layers.get(&isa).cloned().unwrap_or_default();
        let unused = present.keys().filter(|label| !tables.contains_key(*label));
        notes.extend(unused.map(|label| format!("`{}` has no layer {label:?}", spec.name)));
        let layers = tables.iter().filter(|(_, table)| **table != Blocking::default());
        let layers = layers.map(|(label, it)| (label.clone(), LayerTable(it.entries().collect())));
        let layers = layers.collect();
        tables.retain(|label, table| *table != present.get(label).copied().unwrap_or_default());
        if let Some(store) = store.filter(|_| !tables.is_empty()) {
            store.record_layers(spec, isa, tables);
        }
        Ok(ModelRow {
            model: spec.name.clone(),
            isa: isa.name(),
            planned_microseconds: planned * 1e6,
            tuned_microseconds: tuned * 1e6,
            gain: planned / tuned,
            candidates,
            layers,
        })
    }

    /// Searches one body, and records the table that it needs, if any. Also returns that.
    fn tune<B: Table>(
        &self,
        module: &ModuleSpec,
        isa: Isa,
        space: &(impl SearchSpace<B> + Sync),
        verify: impl Fn(&Candidate<B>) -> Result<Option<String>>,
        store: Option<&mut Store>,
    ) -> Result<(TuneRow, Option<B>)> {
        let Outcome { planner, winner, noise, candidates } =
            execute::on_threads(self.threads, |context| {
                search::run(space, &mut Stopwatch::new(&module.chain, context)?, self.seconds)
            })??;
        if let Some((winner, _)) = &winner
            && let Some(reason) = verify(winner)?
        {
            let blocking = edit::inline(&winner.asked);
            bail!("the blocking {blocking} gives wrong results, and was not written: {reason}");
        }
        let choice = |(candidate, seconds): &(Candidate<B>, f64)| Choice {
            microseconds: seconds * 1e6,
            estimated_microseconds: candidate.estimated_nanoseconds / 1e3,
            blocking: candidate.resolved.entries().collect(),
        };
        let best = winner.as_ref().unwrap_or(&planner);
        let row = TuneRow {
            kernel: module.name.clone(),
            isa: isa.name(),
            planner: choice(&planner),
            winner: choice(best),
            tuned: winner.is_some(),
            gain: planner.1 / best.1,
            noise,
            candidates,
        };
        let table = space.table(winner.as_ref().map(|(winner, _)| winner));
        if let Some(store) = store {
            store.record(module, isa, table.clone());
        }
        Ok((row, table))
    }
}

/// The table that each tuned body of a kernel is left with, by the kernel's name.
type Results = BTreeMap<(String, Isa), Option<Blocking>>;

/// A chain as the spec has it once those results are saved.
fn with_results(module: &ModuleSpec, isa: Isa, results: &Results) -> ModuleSpec {
    let mut tuning = module.tuning.clone();
    for (link, own) in module.chain.links().iter().zip(&mut tuning.links) {
        match link.name.clone().and_then(|name| results.get(&(name, isa))) {
            Some(&Some(blocking)) => _ = own.blocking.insert(isa, blocking),
            Some(None) => _ = own.blocking.remove(&isa),
            None => {}
        }
    }
    ModuleSpec { tuning, ..module.clone() }
}

/// The first output that is further from the reference than the winner's algorithm allows.
fn verify(kernel: &KernelSpec, isa: Isa, winner: &Candidate<Blocking>) -> Result<Option<String>> {
    let KernelSpec { problem, tuning, .. } = kernel;
    // The reference's `f64`, and the guarded copies.
    ensure_room(problem, 8 + 4)?;
    let inputs = reference::inputs(problem, Values::Normal, 0)?;
    let body = winner.emitted.body()?.eager_for_threads();
    let outputs =
        execute::run(&body, &inputs, CallOptions { threads: 3, ..CallOptions::default() })?;
    let accuracy = match winner.resolved.algorithm {
        Some(Algorithm::Direct) => Accuracy::Direct,
        _ => Accuracy::promised(tuning, isa),
    };
    let checked = Reference::new(problem, &inputs)?.check(&outputs, accuracy);
    Ok(checked.err().map(|mismatch| mismatch.to_string()))
}

/// Why `verify` would not pass a chain with the winner's blocking, if it would not.
fn verify_chain(
    chain: &ModuleSpec,
    isa: Isa,
    winner: &Candidate<ChainBlocking>,
) -> Result<Option<String>> {
    let mut tuned = chain.clone();
    tuned.tuning.blocking.insert(isa, winner.asked.clone());
    Ok(match judge_chain(&tuned, isa, 0)? {
        Judgement::Passed { .. } => None,
        Judgement::Failed { reason } | Judgement::Skipped { reason } => Some(reason),
    })
}

impl TuneRow {
    fn line(&self, width: usize) -> String {
        let [planned, tuned] =
            [&self.planner, &self.winner].map(|choice| format!("{:.2}", choice.microseconds));
        let gain = if self.tuned { format!("{:.3}", self.gain) } else { "-".to_owned() };
        line(width, [&self.kernel, self.isa, &planned, &tuned, &gain, &self.candidates.to_string()])
    }
}

impl ModelRow {
    fn line(&self, width: usize) -> String {
        let [planned, tuned] =
            [self.planned_microseconds, self.tuned_microseconds].map(|time| format!("{time:.2}"));
        let gain = if self.gain > 1.0 { format!("{:.3}", self.gain) } else { "-".to_owned() };
        line(width, [&self.model, self.isa, &planned, &tuned, &gain, &self.candidates.to_string()])
    }
}

fn line(width: usize, [kernel, isa, planned, tuned, gain, tried]: [&str; 6]) -> String {
    format!("{kernel:width$}  {isa:11} {planned:>11} {tuned:>11} {gain:>7} {tried:>6}")
}

fn as_in_a_spec<S: Serializer>(
    entries: &[(&str, BlockingValue)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    fn json(value: BlockingValue) -> Value {
        match value {
            BlockingValue::Number(number) => number.into(),
            BlockingValue::Word(word) => word.into(),
            BlockingValue::List(values) => values.into_iter().map(json).collect(),
        }
    }
    serializer.collect_map(entries.iter().map(|(key, value)| (key, json(value.clone()))))
}
