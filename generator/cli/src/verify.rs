//! `kernelgen verify`: each body that can run here, against the reference.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use kernelgen::execute::{self, Body, CallOptions, RunError};
use kernelgen::problem::Problem;
use kernelgen::reference::{self, Accuracy, Reference, Values};
use kernelgen::spec::KernelSpec;
use kernelgen::tensor::{Placement, Tensors, ensure_room};
use serde::Serialize;

use crate::output::{Progress, count, print, print_json};
use crate::select::{KernelSelection, name_width};

/// Calls that must give the same bits as one with the default options.
const VARIATIONS: [(CallOptions, &str); 2] = [
    (CallOptions { placement: Placement::Start, threads: 3 }, "on three threads"),
    (CallOptions { placement: Placement::Unaligned, threads: 1 }, "with unaligned slices"),
];

#[derive(clap::Args)]
pub struct Verify {
    #[command(flatten)]
    selection: KernelSelection,
    /// Selects the random inputs
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct VerifyReport<'a> {
    bodies: Vec<VerifyRow<'a>>,
    passed: usize,
    failed: usize,
    skipped: usize,
}

#[derive(Serialize)]
struct VerifyRow<'a> {
    kernel: &'a str,
    isa: &'static str,
    #[serde(flatten)]
    outcome: Judgement,
}

#[derive(Serialize)]
#[serde(tag = "status", rename_all = "lowercase")]
enum Judgement {
    Passed { share_of_bound: f64 },
    Failed { reason: String },
    Skipped { reason: String },
}

impl Verify {
    pub fn execute(self) -> Result<()> {
        let chosen = self.selection.kernels()?;
        let width = name_width(&chosen, "");
        let progress = Progress::new("verifying", chosen.len());
        let (mut report, mut obstacles) = (VerifyReport::default(), BTreeSet::new());
        for spec in &chosen {
            let kernel = spec.name.as_str();
            progress.begin(kernel);
            let outcomes =
                outcomes(spec, self.seed).with_context(|| format!("cannot verify `{kernel}`"))?;
            for (isa, outcome) in spec.isas.iter().zip(outcomes) {
                let text = match &outcome {
                    Judgement::Passed { share_of_bound } => {
                        report.passed += 1;
                        format!("ok, within {:.0} % of the bound", (share_of_bound * 100.0).ceil())
                    }
                    Judgement::Failed { reason } => {
                        report.failed += 1;
                        format!("FAILED: {reason}")
                    }
                    Judgement::Skipped { reason } => {
                        report.skipped += 1;
                        obstacles.insert(reason.clone());
                        format!("skipped: {reason}")
                    }
                };
                if !self.json {
                    progress.print(format_args!("{kernel:width$}  {isa:11}  {text}"))?;
                }
                report.bodies.push(VerifyRow { kernel, isa: isa.name(), outcome });
            }
        }
        drop(progress);

        let VerifyReport { passed, failed, skipped, .. } = report;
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

/// One for each of the kernel's instruction sets.
fn outcomes(kernel: &KernelSpec, seed: u64) -> Result<Vec<Judgement>, RunError> {
    let KernelSpec { problem, isas, tuning, .. } = kernel;
    let (mut bodies, mut outcomes) = (Vec::new(), Vec::new());
    for (index, &isa) in isas.iter().enumerate() {
        if let Some(reason) = execute::obstacle(isa)? {
            outcomes.push(Judgement::Skipped { reason });
            continue;
        }
        // The reference's `f64`, and the guarded copies.
        ensure_room(problem, 8 + 4)?;
        bodies.push((index, Body::new(problem, tuning, isa)?.eager_for_threads()));
        outcomes.push(Judgement::Passed { share_of_bound: 0.0 });
    }
    let trials = if bodies.is_empty() { Vec::new() } else { Trial::all(problem) };
    for trial in trials {
        ensure_room(&trial.call, 8 + 4)?;
        let inputs = reference::inputs(&trial.call, Values::Normal, seed)?;
        let reference = Reference::new(&trial.call, &inputs)?;
        for (index, body) in &mut bodies {
            let Judgement::Passed { share_of_bound } = outcomes[*index] else { continue };
            let accuracy = Accuracy::promised(tuning, isas[*index]);
            outcomes[*index] = match trial.judge(body, &inputs, &reference, accuracy)? {
                Ok(share) => Judgement::Passed { share_of_bound: share.max(share_of_bound) },
                Err(reason) => Judgement::Failed { reason: reason + &trial.circumstance },
            };
        }
    }
    Ok(outcomes)
}

/// One use of a kernel.
struct Trial {
    call: Problem,
    /// The lengths that the signal is cut into, if it goes through a stream.
    blocks: Option<Vec<usize>>,
    /// What a failure's reason ends with.
    circumstance: String,
}

impl Trial {
    /// The planned sizes, some others if it is `dynamic`, and a stream if it has one.
    fn all(problem: &Problem) -> Vec<Trial> {
        let planned = Trial { call: problem.clone(), blocks: None, circumstance: String::new() };
        let others = problem.other_calls().into_iter().map(|call| {
            let circumstance =
                format!(", with batch {} and length {}", call.batch, call.axes[0].input);
            Trial { call, blocks: None, circumstance }
        });
        [planned].into_iter().chain(others).chain(Trial::stream(problem)).collect()
    }

    /// Long, short and empty blocks, until the history has been moved or there are many.
    fn stream(problem: &Problem) -> Option<Trial> {
        let stream = problem.stream()?;
        let unit = if stream.geometry.transposed { 1 } else { stream.geometry.stride as usize };
        let most = stream.longest_block / unit;
        let pattern = [most, 1.min(most), 0, most / 2, most - most / 3].map(|units| units * unit);
        let turns = (5 * stream.kept as usize / pattern.iter().sum::<usize>().max(1) + 1).min(200);
        let blocks = pattern.repeat(turns);
        let call = problem.resized(problem.batch as usize, blocks.iter().sum()).ok()?;
        Some(Trial { call, blocks: Some(blocks), circumstance: ", as a stream".to_owned() })
    }

    /// The share of the bound that the results take, or why they fail.
    fn judge(
        &self,
        body: &mut Body,
        inputs: &Tensors,
        reference: &Reference,
        accuracy: Accuracy,
    ) -> Result<Result<f64, String>, RunError> {
        let mut run = |options| match &self.blocks {
            Some(blocks) => execute::run_stream(body, &self.call, inputs, blocks, options),
            None => {
                body.resize(&self.call);
                execute::run(body, inputs, options)
            }
        };
        let mut verdict = || {
            let outputs = run(CallOptions::default())?;
            let share =
                reference.check(&outputs, accuracy).map_err(|mismatch| mismatch.to_string());
            for (options, circumstance) in VARIATIONS {
                if share.is_ok() && run(options)? != outputs {
                    return Ok(Err(format!("the bits change {circumstance}")));
                }
            }
            Ok(share)
        };
        match verdict() {
            Err(error @ RunError::StrayWrite(_)) => Ok(Err(error.to_string())),
            other => other,
        }
    }
}
