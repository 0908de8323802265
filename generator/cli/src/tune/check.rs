//! Checks a winner's results before it is written.

use anyhow::Result;
use kernelgen::execute::{self, CallOptions};
use kernelgen::problem::{Algorithm, Blocking, ChainBlocking, Isa};
use kernelgen::reference::{self, Accuracy, Reference, Values};
use kernelgen::spec::{KernelSpec, ModuleSpec};
use kernelgen::tensor::ensure_room;

use super::candidate::Candidate;
use crate::verify::{Judgement, judge_chain};

/// The first output that is further from the reference than the winner's algorithm allows.
pub fn verify(
    kernel: &KernelSpec,
    isa: Isa,
    winner: &Candidate<Blocking>,
) -> Result<Option<String>> {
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
pub fn verify_chain(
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
