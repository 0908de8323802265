//! `kernelgen tune`: searches each body's blocking by measurement, and writes it into the spec.

mod candidate;
mod chain_space;
mod check;
mod edit;
mod model;
mod report;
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
use kernelgen::execute;
use kernelgen::model::Model;
use kernelgen::problem::{Blocking, Isa};
use kernelgen::spec::{ModelSpec, ModuleSpec};
use kernelgen::timing::geometric_mean;

use crate::output::{Progress, print, print_json, remark};
use crate::save;
use crate::select::{self, Chosen, KernelSelection, name_width, seconds};
use candidate::{Candidate, SearchSpace};
use chain_space::ChainSpace;
use check::{verify, verify_chain};
use model::ModelOutcome;
use report::{Choice, LayerTable, ModelRow, TuneReport, TuneRow, line};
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
