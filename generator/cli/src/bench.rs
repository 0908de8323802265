//! `kernelgen bench`: each kernel in turns with the peak, and with its namesake in another spec.

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kernelgen::execute::timing::{Peak, geometric_mean, in_turns};
use kernelgen::execute::{self, Body, Error, Kernel};
use kernelgen::problem::{Isa, Problem};
use kernelgen::reference::{self, Values};
use serde::Serialize;

use crate::output::{Progress, print, print_json, remark};
use crate::select::{self, Selection, name_width};

const MEAN: &str = "geometric mean";
const PORTABLE_NOTE: &str = "`portable` runs here with its shape as data. A generated crate compiles \
    it with the shape as constants, so its time there differs.";

#[derive(clap::Args)]
pub struct Bench {
    #[command(flatten)]
    selection: Selection,
    /// Also time the kernels of the same names in this spec, in turns
    #[arg(long, value_name = "OTHER")]
    against: Option<PathBuf>,
    /// The most threads to use
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = select::threads())]
    threads: usize,
    /// The time to spend on each kernel
    #[arg(long, value_name = "S", default_value = "0.2", value_parser = seconds)]
    seconds: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    threads: usize,
    kernels: Vec<Row<'a>>,
    geometric_mean: Figures,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Row<'a> {
    kernel: &'a str,
    isa: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    against_isa: Option<&'static str>,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize)]
struct Figures {
    microseconds: f64,
    gflops: f64,
    /// Of one core's peak times the threads. `None` for `portable`.
    share_of_peak: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    against_microseconds: Option<f64>,
    /// The other spec's time over this one's.
    #[serde(skip_serializing_if = "Option::is_none")]
    speedup: Option<f64>,
}

impl Bench {
    pub fn execute(self) -> Result<()> {
        let mut problems = self.selection.problems()?;
        let (mut rivals, mut notes) = (Vec::new(), Vec::new());
        if let Some(path) = &self.against {
            rivals = self.selection.namesakes(path, &problems)?;
            let (own, other) = (self.selection.spec.display(), path.display());
            ensure!(!rivals.is_empty(), "{other} has no kernel named like one chosen from {own}");
            let unmatched = problems.extract_if(.., |own| namesake(&rivals, own).is_none());
            notes.extend(unmatched.map(|own| format!("{other} has no kernel `{}`", own.name)));
        }

        let width = name_width(&problems, MEAN);
        let progress = Progress::new("timing", problems.len());
        let mut kernels = Vec::new();
        for problem in &problems {
            progress.begin(&problem.name);
            let row = self.time(problem, namesake(&rivals, problem));
            let row = row.with_context(|| format!("cannot time `{}`", problem.name))?;
            if !self.json {
                if kernels.is_empty() {
                    progress.print(self.heading(width))?;
                }
                progress.print(row.figures.line(width, row.kernel, row.isa))?;
            }
            kernels.push(row);
        }
        drop(progress);

        let mut isas = kernels.iter().flat_map(|row| row.against_isa.into_iter().chain([row.isa]));
        if isas.any(|isa| isa == Isa::Portable.name()) {
            notes.push(PORTABLE_NOTE.to_owned());
        }
        let geometric_mean = Figures::mean(&kernels);
        if self.json {
            return print_json(&Report { threads: self.threads, kernels, geometric_mean, notes });
        }
        print(geometric_mean.line(width, MEAN, ""))?;
        notes.iter().for_each(|note| remark(format_args!("note: {note}")));
        Ok(())
    }

    fn time<'a>(&self, problem: &'a Problem, rival: Option<&Problem>) -> Result<Row<'a>, Error> {
        let isa = execute::best_isa(problem)?;
        let rival_isa = rival.map(execute::best_isa).transpose()?;
        let entrants: Vec<_> = [(problem, isa)].into_iter().chain(rival.zip(rival_isa)).collect();
        let peak = Peak::new(problem, isa)?;
        let times = execute::on_threads(self.threads, |context| {
            race(&entrants, peak.as_ref(), context, self.seconds)
        })??;

        let (seconds, against) = (times[0], rival.map(|_| times[1]));
        let rate = problem.flops() / seconds;
        let peak_rate = peak.map(|peak| peak.flops / times[entrants.len()] * self.threads as f64);
        let figures = Figures {
            microseconds: seconds * 1e6,
            gflops: rate / 1e9,
            share_of_peak: peak_rate.map(|peak_rate| rate / peak_rate),
            against_microseconds: against.map(|against| against * 1e6),
            speedup: against.map(|against| against / seconds),
        };
        let against_isa = rival_isa.map(Isa::name);
        Ok(Row { kernel: &problem.name, isa: isa.name(), against_isa, figures })
    }

    fn heading(&self, width: usize) -> String {
        let against = self.against.iter().flat_map(|_| ["other µs", "speed-up"]);
        line(width, "kernel", "isa", ["µs", "GFLOP/s", "% of peak"].into_iter().chain(against))
    }
}

/// The seconds of a call of each entrant, and then of the peak.
fn race(
    entrants: &[(&Problem, Isa)],
    peak: Option<&Peak>,
    context: execute::Context,
    budget: Duration,
) -> Result<Vec<f64>, Error> {
    let bodies = entrants.iter().map(|&(problem, isa)| Body::new(problem, isa));
    let bodies = bodies.collect::<Result<Vec<_>, _>>()?;
    let context = &RefCell::new(context);
    let mut calls: Vec<Box<dyn FnMut()>> = Vec::new();
    for (body, (problem, _)) in bodies.iter().zip(entrants) {
        execute::ensure_room(problem, 0)?;
        let mut kernel = Kernel::new(body, reference::inputs(problem, Values::Normal, 0)?)?;
        kernel.run(&mut context.borrow_mut())?;
        calls.push(Box::new(move || {
            kernel.run(&mut context.borrow_mut()).expect("the first call reserved the scratch");
        }));
    }
    calls.extend(peak.map(|peak| Box::new(|| peak.call()) as _));
    let mut contestants: Vec<_> = calls.iter_mut().map(|call| &mut **call as _).collect();
    Ok(in_turns(&mut contestants, budget))
}

impl Figures {
    /// Of at least one row.
    fn mean(rows: &[Row]) -> Self {
        let mean = |figure: fn(&Figures) -> Option<f64>| {
            geometric_mean(rows.iter().filter_map(|row| figure(&row.figures)))
        };
        Self {
            microseconds: mean(|row| Some(row.microseconds)).unwrap_or_default(),
            gflops: mean(|row| Some(row.gflops)).unwrap_or_default(),
            share_of_peak: mean(|row| row.share_of_peak),
            against_microseconds: mean(|row| row.against_microseconds),
            speedup: mean(|row| row.speedup),
        }
    }

    fn line(&self, width: usize, name: &str, isa: &str) -> String {
        let share = self.share_of_peak.map(|share| format!("{:.1}", share * 100.0));
        let cells = [
            Some(format!("{:.2}", self.microseconds)),
            Some(format!("{:.1}", self.gflops)),
            Some(share.unwrap_or("-".to_owned())),
            self.against_microseconds.map(|microseconds| format!("{microseconds:.2}")),
            self.speedup.map(|speedup| format!("{speedup:.3}")),
        ];
        line(width, name, isa, cells.iter().flatten().map(String::as_str))
    }
}

fn line<'a>(width: usize, name: &str, isa: &str, cells: impl Iterator<Item = &'a str>) -> String {
    cells.fold(format!("{name:width$}  {isa:11}"), |line, cell| format!("{line} {cell:>10}"))
}

fn namesake<'a>(rivals: &'a [Problem], problem: &Problem) -> Option<&'a Problem> {
    rivals.iter().find(|rival| rival.name == problem.name)
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}
