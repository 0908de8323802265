//! `kernelgen bench`: each kernel in turns with the peak, and with its namesake in another spec.
//! Models follow the kernels.

mod report;

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kernelgen::execute::{self, Body, RunError};
use kernelgen::problem::Isa;
use kernelgen::spec::{ModelSpec, ModuleSpec};
use kernelgen::timing::{Entrant, Peak, SharedTensors, in_sequence, in_turns};

use crate::model::ModelTimes;
use crate::output::{Progress, print, print_json, remark};
use crate::select::{self, Chosen, KernelSelection, name_width, seconds};
use report::{BenchReport, BenchRow, Figures, line};

const MEAN: &str = "geometric mean";
const PORTABLE_NOTE: &str = "`portable` runs here with its shape as data. A generated crate compiles \
    it with the shape as constants, so its time there differs.";

#[derive(clap::Args)]
pub struct Bench {
    #[command(flatten)]
    selection: KernelSelection,
    /// Also time the kernels and models of the same names in this spec, in turns
    #[arg(long, value_name = "OTHER")]
    against: Option<PathBuf>,
    /// Call the kernels one after another, as a network does, so that their weights are cold
    #[arg(long)]
    sequence: bool,
    /// The most threads to use
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = select::threads())]
    threads: usize,
    /// The time to spend on each kernel or model
    #[arg(long, value_name = "S", default_value = "0.2", value_parser = seconds)]
    seconds: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// A kernel, and its namesake in the other spec.
struct Pairing<'a> {
    kernel: &'a ModuleSpec,
    rival: Option<&'a ModuleSpec>,
}

impl Bench {
    pub fn execute(self) -> Result<()> {
        let mut chosen = self.selection.chosen()?;
        let (mut rivals, mut notes) = (Chosen::default(), Vec::new());
        if let Some(path) = &self.against {
            rivals = self.selection.namesakes(path, &chosen)?;
            let (own, other) = (self.selection.spec.display(), path.display());
            let kind = if chosen.modules.is_empty() { "model" } else { "kernel" };
            ensure!(
                !rivals.modules.is_empty() || !rivals.models.is_empty(),
                "{other} has no {kind} named like one chosen from {own}"
            );
            let unmatched =
                chosen.modules.extract_if(.., |own| namesake(&rivals.modules, own).is_none());
            notes.extend(unmatched.map(|own| format!("{other} has no kernel `{}`", own.name)));
            let unmatched = chosen
                .models
                .extract_if(.., |own| rivals.models.iter().all(|it| it.name != own.name));
            notes.extend(unmatched.map(|own| format!("{other} has no model `{}`", own.name)));
        }

        let kernels = self.time_kernels(&chosen.modules, &rivals.modules)?;
        let geometric_mean = (!kernels.is_empty()).then(|| Figures::mean(&kernels));
        // A chain and its kernels are the same work.
        let counted = kernels
            .iter()
            .zip(&chosen.modules)
            .filter(|(_, it)| !has_all_kernels(&chosen.modules, it));
        let total = (self.sequence && !kernels.is_empty())
            .then(|| Figures::total(&Vec::from_iter(counted.map(|it| it.0))));
        for (name, figures) in [(MEAN, &geometric_mean), ("total", &total)] {
            if let Some(figures) = figures.as_ref().filter(|_| !self.json) {
                print(figures.line(name_width(&chosen.modules, MEAN), name, ""))?;
            }
        }
        let models = self.time_models(&chosen.models, &rivals.models)?;

        let isas = kernels.iter().map(|row| (row.isa, row.against_isa));
        let of_models =
            models.iter().map(|it| (it.isa, it.against.as_ref().map(|it| it.against_isa)));
        let portable = Isa::Portable.name();
        if isas.chain(of_models).any(|(own, other)| own == portable || other == Some(portable)) {
            notes.push(PORTABLE_NOTE.to_owned());
        }
        if self.json {
            let threads = self.threads;
            return print_json(&BenchReport {
                threads,
                kernels,
                geometric_mean,
                total,
                models,
                notes,
            });
        }
        notes.iter().for_each(|note| remark(format_args!("note: {note}")));
        Ok(())
    }

    /// Prints each row when it is done, unless they are for JSON.
    fn time_kernels<'a>(
        &self,
        chosen: &'a [ModuleSpec],
        rivals: &'a [ModuleSpec],
    ) -> Result<Vec<BenchRow<'a>>> {
        let width = name_width(chosen, MEAN);
        let pairs = chosen.iter().map(|kernel| Pairing { kernel, rival: namesake(rivals, kernel) });
        let pairs: Vec<_> = pairs.collect();
        let groups = pairs.chunks(if self.sequence { pairs.len().max(1) } else { 1 });
        let progress = Progress::new("timing", groups.len());
        let mut kernels = Vec::new();
        for group in groups {
            let name = if self.sequence { "the sequence" } else { &group[0].kernel.name };
            progress.begin(name);
            let rows = execute::on_threads(self.threads, |context| self.time(group, context))?;
            for row in rows? {
                if !self.json {
                    if kernels.is_empty() {
                        progress.print(self.heading(width))?;
                    }
                    progress.print(row.figures.line(width, row.kernel, row.isa))?;
                }
                kernels.push(row);
            }
        }
        Ok(kernels)
    }

    /// Prints each model's table when it is done, unless they are for JSON.
    fn time_models<'a>(
        &self,
        chosen: &'a [ModelSpec],
        rivals: &[ModelSpec],
    ) -> Result<Vec<ModelTimes<'a>>> {
        let progress = Progress::new("timing", chosen.len());
        let time = |spec: &'a ModelSpec| {
            progress.begin(&spec.name);
            let rival = rivals.iter().find(|rival| rival.name == spec.name);
            let measure = |context| ModelTimes::measure(spec, rival, self.seconds, context);
            let times = execute::on_threads(self.threads, measure)?
                .with_context(|| format!("cannot time `{}`", spec.name))?;
            if !self.json {
                progress.print(&times)?;
            }
            Ok(times)
        };
        chosen.iter().map(time).collect()
    }

    /// Times kernels with their rivals: one, or the whole sequence.
    fn time<'a>(
        &self,
        pairs: &[Pairing<'a>],
        mut context: execute::Context,
    ) -> Result<Vec<BenchRow<'a>>> {
        // This spec's kernels, and the other's.
        let mut networks = [Vec::new(), Vec::new()];
        for &Pairing { kernel, rival } in pairs {
            let entrants = enter(kernel, rival, &mut context)
                .with_context(|| format!("cannot time `{}`", kernel.name))?;
            networks.iter_mut().zip(entrants).for_each(|(network, entrant)| network.push(entrant));
        }
        let sequence = self.sequence.then(|| {
            let budget = self.seconds.saturating_mul(pairs.len() as u32);
            let sides = 1 + usize::from(self.against.is_some());
            in_sequence(&networks[..sides], &mut context, budget)
        });

        let context = RefCell::new(context);
        let row = |(index, &Pairing { kernel, rival }): (usize, &Pairing<'a>)| {
            let isa = execute::best_isa(&kernel.isas)?;
            let peak = Peak::new(kernel.chain.first(), isa)?;
            let times = match &sequence {
                Some(times) => {
                    let peak = race(&[], peak.as_ref(), &context, Duration::ZERO);
                    times.iter().map(|network| network[index]).chain(peak).collect()
                }
                None => {
                    let entrants: Vec<_> = networks.iter().flatten().collect();
                    race(&entrants, peak.as_ref(), &context, self.seconds)
                }
            };
            let peak = peak.map(|peak| peak.flops / times[times.len() - 1] * self.threads as f64);
            let figures =
                Figures::new(kernel.chain.flops(), times[0], peak, rival.map(|_| times[1]));
            let against_isa =
                rival.map(|rival| execute::best_isa(&rival.isas)).transpose()?.map(Isa::name);
            Ok(BenchRow { kernel: &kernel.name, isa: isa.name(), against_isa, figures })
        };
        pairs.iter().enumerate().map(row).collect()
    }

    fn heading(&self, width: usize) -> String {
        let against = self.against.iter().flat_map(|_| ["other µs", "speed-up"]);
        line(width, "kernel", "isa", ["µs", "GFLOP/s", "% of peak"].into_iter().chain(against))
    }
}

/// A kernel and its rival, on the same tensors if their fields agree. A `dynamic` rival takes the
/// kernel's sizes.
fn enter(
    kernel: &ModuleSpec,
    rival: Option<&ModuleSpec>,
    context: &mut execute::Context,
) -> Result<Vec<Entrant>, RunError> {
    let own = &kernel.chain;
    let tensors = SharedTensors::new(own)?;
    let enter = |ModuleSpec { chain, isas, tuning, .. }: &ModuleSpec| {
        let mut body = Body::of_chain(chain, tuning, execute::best_isa(isas)?)?;
        let sized = chain.resized(own.first().batch as usize, own.first().axes[0].input as usize);
        let call = &sized.ok().filter(|call| chain.serves(call)).unwrap_or(chain.clone());
        body.resize(call);
        match call.params() == own.params() && call.args() == own.args() {
            true => tensors.enter(body, context),
            false => SharedTensors::new(call)?.enter(body, context),
        }
    };
    [kernel].into_iter().chain(rival).map(enter).collect()
}

/// The seconds of a call of each entrant, and then of the peak.
fn race(
    entrants: &[&Entrant],
    peak: Option<&Peak>,
    context: &RefCell<execute::Context>,
    budget: Duration,
) -> Vec<f64> {
    let mut calls: Vec<Box<dyn FnMut()>> = Vec::new();
    for entrant in entrants {
        calls.push(Box::new(|| entrant.call(&mut context.borrow_mut())));
    }
    calls.extend(peak.map(|peak| Box::new(|| peak.call()) as _));
    let mut contestants: Vec<_> = calls.iter_mut().map(|call| &mut **call as _).collect();
    in_turns(&mut contestants, budget)
}

/// Whether a module is a chain whose kernels are all among those chosen.
fn has_all_kernels(chosen: &[ModuleSpec], module: &ModuleSpec) -> bool {
    let is_chosen = |name: &String| chosen.iter().any(|other| other.name == *name);
    module.chain.links().iter().all(|link| link.name.as_ref().is_some_and(is_chosen))
}

fn namesake<'a>(rivals: &'a [ModuleSpec], kernel: &ModuleSpec) -> Option<&'a ModuleSpec> {
    rivals.iter().find(|rival| rival.name == kernel.name)
}
