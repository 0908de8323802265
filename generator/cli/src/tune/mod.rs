//! `kernelgen tune`: searches each body's blocking by measurement, and writes it into the spec.

mod edit;
mod search;
mod space;
mod store;
#[cfg(test)]
mod tests;
mod timer;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use kernelgen::execute::{self, CallOptions};
use kernelgen::problem::{Algorithm, Blocking, Isa};
use kernelgen::reference::{self, Accuracy, Reference, Values};
use kernelgen::spec::{BlockingValue, KernelSpec, blocking_entries};
use kernelgen::tensor::ensure_room;
use kernelgen::timing::geometric_mean;
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::bench::seconds;
use crate::output::{Progress, print, print_json, remark};
use crate::select::{self, KernelSelection, name_width};
use search::Outcome;
use space::{Candidate, Space};
use store::Store;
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
    /// The time to spend on each kernel, for each instruction set
    #[arg(long, value_name = "S", default_value = "2", value_parser = seconds)]
    seconds: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct TuneReport<'a> {
    threads: usize,
    kernels: Vec<TuneRow<'a>>,
    /// The geometric mean.
    gain: f64,
    notes: BTreeSet<String>,
}

#[derive(Serialize)]
struct TuneRow<'a> {
    kernel: &'a str,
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
struct Choice {
    microseconds: f64,
    estimated_microseconds: f64,
    #[serde(serialize_with = "as_in_a_spec")]
    blocking: Blocking,
}

impl Tune {
    pub fn execute(self) -> Result<()> {
        let modules = self.selection.modules()?;
        let chosen = Vec::from_iter(modules.iter().filter_map(|module| module.as_kernel()));
        let (mut bodies, mut notes) = (Vec::new(), BTreeSet::new());
        for kernel in &chosen {
            for &isa in kernel.isas.iter().filter(|&&isa| isa != Isa::Portable) {
                match execute::obstacle(isa)? {
                    Some(obstacle) => _ = notes.insert(obstacle),
                    None => bodies.push((kernel, isa)),
                }
            }
        }
        if bodies.is_empty() {
            notes.insert("portable has no blocking".to_owned());
        }
        ensure!(!bodies.is_empty(), "nothing can be tuned: {}", Vec::from_iter(notes).join("; "));
        let open = || Store::open(&self.selection.spec, self.out.as_deref());
        let mut store = (!self.dry_run).then(open).transpose()?;

        let width = name_width(&modules, MEAN);
        let progress = Progress::new("tuning", bodies.len());
        if !self.json {
            progress
                .print(line(width, ["kernel", "isa", "planned µs", "tuned µs", "gain", "tried"]))?;
        }
        let mut kernels = Vec::new();
        for (kernel, isa) in bodies {
            progress.begin(&kernel.name);
            let (row, blocking) = self
                .tune(kernel, isa)
                .with_context(|| format!("cannot tune `{}` for {isa}", kernel.name))?;
            if let Some(store) = &mut store {
                store.record(kernel, isa, blocking);
            }
            if !self.json {
                progress.print(row.line(width))?;
            }
            kernels.push(row);
        }
        drop(progress);

        let gain = geometric_mean(kernels.iter().map(|row| row.gain)).unwrap_or(1.0);
        notes.extend(store.iter().flat_map(Store::notes));
        if self.json {
            print_json(&TuneReport { threads: self.threads, kernels, gain, notes })?;
        } else {
            print(line(width, [MEAN, "", "", "", &format!("{gain:.3}"), ""]).trim_end())?;
            notes.iter().for_each(|note| remark(format_args!("note: {note}")));
        }
        store.map_or(Ok(()), Store::close)
    }

    /// Also returns the table to write, if one is needed.
    fn tune<'a>(
        &self,
        kernel: &'a KernelSpec,
        isa: Isa,
    ) -> Result<(TuneRow<'a>, Option<Blocking>)> {
        let space = Space::new(kernel, isa);
        let Outcome { planner, winner, noise, candidates } =
            execute::on_threads(self.threads, |context| {
                search::run(&space, &mut Stopwatch::new(&kernel.problem, context)?, self.seconds)
            })??;
        if let Some((winner, _)) = &winner {
            verify(kernel, isa, winner)?;
        }
        let choice = |(candidate, seconds): &(Candidate, f64)| Choice {
            microseconds: seconds * 1e6,
            estimated_microseconds: candidate.estimated_nanoseconds / 1e3,
            blocking: candidate.resolved,
        };
        let best = winner.as_ref().unwrap_or(&planner);
        let row = TuneRow {
            kernel: &kernel.name,
            isa: isa.name(),
            planner: choice(&planner),
            winner: choice(best),
            tuned: winner.is_some(),
            gain: planner.1 / best.1,
            noise,
            candidates,
        };
        Ok((row, space.table(winner.as_ref().map(|(winner, _)| winner))))
    }
}

/// Compares every output with the reference, to the bound of the winner's algorithm.
fn verify(kernel: &KernelSpec, isa: Isa, winner: &Candidate) -> Result<()> {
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
    checked.map(drop).map_err(|mismatch| {
        let blocking = edit::inline(&winner.asked);
        anyhow!("the blocking {blocking} gives wrong results, and was not written: {mismatch}")
    })
}

impl TuneRow<'_> {
    fn line(&self, width: usize) -> String {
        let [planned, tuned] =
            [&self.planner, &self.winner].map(|choice| format!("{:.2}", choice.microseconds));
        let gain = if self.tuned { format!("{:.3}", self.gain) } else { "-".to_owned() };
        line(width, [self.kernel, self.isa, &planned, &tuned, &gain, &self.candidates.to_string()])
    }
}

fn line(width: usize, [kernel, isa, planned, tuned, gain, tried]: [&str; 6]) -> String {
    format!("{kernel:width$}  {isa:11} {planned:>11} {tuned:>11} {gain:>7} {tried:>6}")
}

fn as_in_a_spec<S: Serializer>(blocking: &Blocking, serializer: S) -> Result<S::Ok, S::Error> {
    fn json(value: BlockingValue) -> Value {
        match value {
            BlockingValue::Number(number) => number.into(),
            BlockingValue::Word(word) => word.into(),
            BlockingValue::List(values) => values.into_iter().map(json).collect(),
        }
    }
    serializer.collect_map(blocking_entries(blocking).map(|(key, value)| (key, json(value))))
}
