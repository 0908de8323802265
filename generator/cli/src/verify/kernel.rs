//! Judges the bodies of a kernel by the reference.

use kernelgen::execute::{self, Body, CallOptions, RunError};
use kernelgen::problem::{Chain, Problem};
use kernelgen::reference::{self, Accuracy, Reference, Values};
use kernelgen::spec::KernelSpec;
use kernelgen::tensor::{Placement, Tensors, ensure_room};
use serde::Serialize;

/// For each element: the reference's `f64`, and the guarded copies.
pub const EXTRA_BYTES: i64 = 8 + 4;

/// Calls that must give the same bits as one with the default options.
pub const VARIATIONS: [(CallOptions, &str); 2] = [
    (CallOptions { placement: Placement::Start, threads: 3 }, "on three threads"),
    (CallOptions { placement: Placement::Unaligned, threads: 1 }, "with unaligned slices"),
];

#[derive(Serialize)]
#[serde(tag = "status", rename_all = "lowercase")]
pub enum Judgement {
    Passed { share_of_bound: f64 },
    Failed { reason: String },
    Skipped { reason: String },
}

/// One for each of the kernel's instruction sets.
pub fn outcomes(kernel: &KernelSpec, seed: u64) -> Result<Vec<Judgement>, RunError> {
    let KernelSpec { problem, isas, tuning, .. } = kernel;
    let (mut bodies, mut skipped) = (Vec::new(), Vec::new());
    for &isa in isas {
        let obstacle = execute::obstacle(isa)?;
        if obstacle.is_none() {
            ensure_room(problem, EXTRA_BYTES)?;
            let body = Body::new(problem, tuning, isa)?.eager_for_threads();
            bodies.push((body, Accuracy::promised(tuning, isa)));
        }
        skipped.push(obstacle.map(|reason| Judgement::Skipped { reason }));
    }
    let mut judged = judge(problem, &mut bodies, seed)?.into_iter();
    Ok(skipped.into_iter().filter_map(|skipped| skipped.or_else(|| judged.next())).collect())
}

/// One for each body of a problem.
pub fn judge(
    problem: &Problem,
    bodies: &mut [(Body, Accuracy)],
    seed: u64,
) -> Result<Vec<Judgement>, RunError> {
    let mut outcomes =
        Vec::from_iter(bodies.iter().map(|_| Judgement::Passed { share_of_bound: 0.0 }));
    let trials = if bodies.is_empty() { Vec::new() } else { Trial::all(problem) };
    for trial in trials {
        ensure_room(&trial.call, EXTRA_BYTES)?;
        let inputs = reference::inputs(&trial.call, Values::Normal, seed)?;
        let reference = Reference::new(&trial.call, &inputs)?;
        for ((body, accuracy), outcome) in bodies.iter_mut().zip(&mut outcomes) {
            let Judgement::Passed { share_of_bound } = *outcome else { continue };
            *outcome = match trial.judge(body, &inputs, &reference, *accuracy)? {
                Ok(share) => Judgement::Passed { share_of_bound: share.max(share_of_bound) },
                Err(reason) => Judgement::Failed { reason: reason + &trial.circumstance },
            };
        }
    }
    Ok(outcomes)
}

/// What the reason of a failure at other sizes than the planned ones ends with.
pub fn circumstance(call: &Problem) -> String {
    format!(", with batch {} and length {}", call.batch, call.axes[0].input)
}

/// The share of the bound that `check` finds in the results of `run`, or why they fail.
pub fn verdict(
    mut run: impl FnMut(CallOptions) -> Result<Tensors, RunError>,
    check: impl Fn(&Tensors) -> Result<f64, String>,
) -> Result<Result<f64, String>, RunError> {
    let mut verdict = || {
        let outputs = run(CallOptions::default())?;
        let share = check(&outputs);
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
        let others = Chain::from(problem).other_calls().into_iter().map(|call| Trial {
            call: call.first().clone(),
            blocks: None,
            circumstance: circumstance(call.first()),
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
        let run = |options| match &self.blocks {
            Some(blocks) => execute::run_stream(body, &self.call, inputs, blocks, options),
            None => {
                body.resize(&self.call);
                execute::run(body, inputs, options)
            }
        };
        verdict(run, |outputs| reference.check(outputs, accuracy).map_err(|it| it.to_string()))
    }
}
