//! Judges the body of a chain.
//!
//! No useful bound holds for an error that later layers round and amplify. So each link is judged
//! by the reference as a kernel with the link's plan, and the chain must give their very values.

use kernelgen::execute::{self, Body, RunError};
use kernelgen::plan::chain::ChainPlan;
use kernelgen::problem::Isa;
use kernelgen::reference::{self, Accuracy, Values};
use kernelgen::spec::ModuleSpec;
use kernelgen::tensor::{Tensors, ensure_room};

use super::kernel::{EXTRA_BYTES, Judgement, circumstance, judge, verdict};

pub fn outcome(module: &ModuleSpec, isa: Isa, seed: u64) -> Result<Judgement, RunError> {
    let ModuleSpec { chain, tuning, .. } = module;
    if let Some(reason) = execute::obstacle(isa)? {
        return Ok(Judgement::Skipped { reason });
    }
    chain.links().iter().try_for_each(|link| ensure_room(&link.problem, EXTRA_BYTES))?;
    let (plan, mut links, mut largest) = (ChainPlan::new(chain, tuning, isa), Vec::new(), 0.0);
    for (link, tuning) in plan.links.iter().zip(&tuning.links) {
        let mut own = [(Body::of_link(link, isa)?, Accuracy::promised(tuning, isa))];
        match judge(&link.problem, &mut own, seed)?.remove(0) {
            Judgement::Passed { share_of_bound } => largest = share_of_bound.max(largest),
            Judgement::Failed { reason } | Judgement::Skipped { reason } => {
                return Ok(Judgement::Failed { reason: format!("in `{}`, {reason}", link.name) });
            }
        }
        links.extend(own.map(|(body, _)| body));
    }

    let mut body = Body::of_plan(&plan, isa)?.eager_for_threads();
    for call in [chain.clone()].into_iter().chain(chain.other_calls()) {
        let inputs = reference::chain_inputs(&call, Values::Normal, seed)?;
        let expected = execute::run_links(&mut links, &call, &inputs)?;
        body.resize(&call);
        let run = |options| execute::run(&body, &inputs, options);
        if let Err(reason) = verdict(run, |found| compare(found, &expected))? {
            let sizes = if call == *chain { String::new() } else { circumstance(call.first()) };
            return Ok(Judgement::Failed { reason: reason + &sizes });
        }
    }
    Ok(Judgement::Passed { share_of_bound: largest })
}

/// Equal values take no share of any bound.
fn compare(found: &Tensors, expected: &Tensors) -> Result<f64, String> {
    let (found, expected) = (&found["dst"], &expected["dst"]);
    found.first_difference(expected).map_or(Ok(0.0), |index| {
        let [found, expected] = [found, expected].map(|tensor| tensor.get(index) as f32);
        Err(format!(
            "element {index} of dst is {found:?}, but the links give {expected:?} one by one"
        ))
    })
}
