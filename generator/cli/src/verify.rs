//! `kernelgen verify`: each body that can run here, against the reference.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use kernelgen::execute::{self, Body, Error, Options, Placement, Tensors};
use kernelgen::problem::{Isa, Problem};
use kernelgen::reference::{self, Accuracy, Reference, Values};
use serde::Serialize;

use crate::output::{Progress, count, print, print_json};
use crate::select::{Selection, name_width};

/// Calls that must give the same bits as one with the default options.
const VARIATIONS: [(Options, &str); 2] = [
    (Options { placement: Placement::Start, threads: 3 }, "on three threads"),
    (Options { placement: Placement::Unaligned, threads: 1 }, "with unaligned slices"),
];

#[derive(clap::Args)]
pub struct Verify {
    #[command(flatten)]
    selection: Selection,
    /// Selects the random inputs
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Report<'a> {
    bodies: Vec<Row<'a>>,
    passed: usize,
    failed: usize,
    skipped: usize,
}

#[derive(Serialize)]
struct Row<'a> {
    kernel: &'a str,
    isa: &'static str,
    #[serde(flatten)]
    outcome: Outcome,
}

#[derive(Serialize)]
#[serde(tag = "status", rename_all = "lowercase")]
enum Outcome {
    Passed { share_of_bound: f64 },
    Failed { reason: String },
    Skipped { reason: String },
}

impl Verify {
    pub fn execute(self) -> Result<()> {
        let problems = self.selection.problems()?;
        let width = name_width(&problems, "");
        let progress = Progress::new("verifying", problems.len());
        let (mut report, mut obstacles) = (Report::default(), BTreeSet::new());
        for problem in &problems {
            let kernel = problem.name.as_str();
            progress.begin(kernel);
            let outcomes = outcomes(problem, self.seed)
                .with_context(|| format!("cannot verify `{kernel}`"))?;
            for (isa, outcome) in problem.isas.iter().zip(outcomes) {
                let text = match &outcome {
                    Outcome::Passed { share_of_bound } => {
                        report.passed += 1;
                        format!("ok, within {:.0} % of the bound", (share_of_bound * 100.0).ceil())
                    }
                    Outcome::Failed { reason } => {
                        report.failed += 1;
                        format!("FAILED: {reason}")
                    }
                    Outcome::Skipped { reason } => {
                        report.skipped += 1;
                        obstacles.insert(reason.clone());
                        format!("skipped: {reason}")
                    }
                };
                if !self.json {
                    progress.print(format_args!("{kernel:width$}  {isa:11}  {text}"))?;
                }
                report.bodies.push(Row { kernel, isa: isa.name(), outcome });
            }
        }
        drop(progress);

        let Report { passed, failed, skipped, .. } = report;
        if self.json {
            print_json(&report)?;
        } else {
            print(format_args!("{passed} passed, {failed} failed, {skipped} skipped"))?;
        }
        ensure!(failed == 0, "{} wrong results", count(failed, "body gives", "bodies give"));
        ensure!(passed > 0, "nothing was verified: {}", Vec::from_iter(obstacles).join("; "));
        Ok(())
    }
}

/// One for each of the problem's instruction sets.
fn outcomes(problem: &Problem, seed: u64) -> Result<Vec<Outcome>, Error> {
    let obstacles = problem.isas.iter().map(|&isa| execute::obstacle(isa));
    let obstacles = obstacles.collect::<Result<Vec<_>, _>>()?;
    let skipped = |reason| Outcome::Skipped { reason };
    if obstacles.iter().all(Option::is_some) {
        return Ok(obstacles.into_iter().flatten().map(skipped).collect());
    }

    // The reference's `f64`, and the guarded copies.
    execute::ensure_room(problem, 8 + 4)?;
    let inputs = reference::inputs(problem, Values::Normal, seed)?;
    let reference = Reference::new(problem, &inputs)?;
    let outcome = |(&isa, obstacle): (&Isa, Option<String>)| match obstacle {
        Some(reason) => Ok(skipped(reason)),
        None => match judge(problem, isa, &inputs, &reference) {
            Err(error @ Error::StrayWrite(_)) => Ok(Outcome::Failed { reason: error.to_string() }),
            other => other,
        },
    };
    problem.isas.iter().zip(obstacles).map(outcome).collect()
}

fn judge(
    problem: &Problem,
    isa: Isa,
    inputs: &Tensors,
    reference: &Reference,
) -> Result<Outcome, Error> {
    let body = Body::new(problem, isa)?.eager_for_threads();
    let outputs = execute::run(&body, inputs, Options::default())?;
    let share_of_bound = match reference.check(&outputs, Accuracy::promised(problem, isa)) {
        Ok(share) => share,
        Err(mismatch) => return Ok(Outcome::Failed { reason: mismatch.to_string() }),
    };
    for (options, circumstance) in VARIATIONS {
        if execute::run(&body, inputs, options)? != outputs {
            return Ok(Outcome::Failed { reason: format!("the bits change {circumstance}") });
        }
    }
    Ok(Outcome::Passed { share_of_bound })
}
