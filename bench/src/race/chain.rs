//! Makes and checks both sides for a chain.
//!
//! Later layers round and amplify an error, so the reference judges one layer at a time.

use kernelgen::execute::{self, Body, CallOptions};
use kernelgen::plan::{self, chain::ChainPlan};
use kernelgen::problem::{Isa, Problem};
use kernelgen::reference::{self, Accuracy, Reference, Values};
use kernelgen::spec::ModuleSpec;
use kernelgen::tensor::{Tensor, Tensors};

use super::SEED;
use super::sides::{Entrant, Sides, channels_last};
use crate::Failure;
use crate::onednn::{Activations, Layer, Primitive, can_fuse};

pub fn sides(module: &ModuleSpec, isa: Isa, threads: usize) -> Result<Sides, Failure> {
    let body = checked_body(module, isa, threads)?;
    let layers = Vec::from_iter(module.chain.links().iter().map(|it| channels_last(&it.problem)));
    let mut ways = vec![steps(&layers, false), steps(&layers, true)];
    ways.dedup();
    let mut entrants = Vec::new();
    for steps in &ways {
        for activations in Activations::ALL {
            entrants.push(entrant(steps, activations, threads)?);
        }
    }
    Ok(Sides { body, entrants })
}

/// Each link meets the reference as a kernel, and the chain gives the very values that they do.
fn checked_body(module: &ModuleSpec, isa: Isa, threads: usize) -> Result<Body, Failure> {
    let ModuleSpec { chain, tuning, .. } = module;
    for (link, tuning) in chain.links().iter().zip(&tuning.links) {
        plan::check(&link.problem, tuning).map_err(|unsupported| unsupported.to_string())?;
    }
    plan::chain::check(chain, tuning).map_err(|unsupported| unsupported.to_string())?;
    let plan = ChainPlan::new(chain, tuning, isa);
    let options = CallOptions { threads, ..Default::default() };
    let mut links = Vec::new();
    for (link, tuning) in plan.links.iter().zip(&tuning.links) {
        let body = Body::of_link(link, isa)?;
        let inputs = reference::inputs(&link.problem, Values::Normal, SEED)?;
        Reference::new(&link.problem, &inputs)?
            .check(&execute::run(&body, &inputs, options)?, Accuracy::promised(tuning, isa))
            .map_err(|mismatch| format!("wrong result of `{}` on {isa}: {mismatch}", link.name))?;
        links.push(body);
    }
    let body = Body::of_plan(&plan, isa)?;
    let inputs = reference::chain_inputs(chain, Values::Normal, SEED)?;
    let expected = execute::run_links(&mut links, chain, &inputs)?;
    match execute::run(&body, &inputs, options)?["dst"].first_difference(&expected["dst"]) {
        Some(index) => {
            Err(format!("wrong result on {isa}: element {index} is not what its kernels give")
                .into())
        }
        None => Ok(body),
    }
}

/// What one primitive computes: a layer, and perhaps the next as its `dw` post-op.
type Step<'a> = (&'a Problem, Option<&'a Problem>);

fn steps(layers: &[Problem], fuses: bool) -> Vec<Step<'_>> {
    let (mut rest, mut steps) = (layers.iter().peekable(), Vec::new());
    while let Some(layer) = rest.next() {
        steps.push((layer, rest.next_if(|next| fuses && can_fuse(layer, next))));
    }
    steps
}

/// Judges each primitive on what the one before gave it. The inner error is oneDNN's refusal.
fn entrant(
    steps: &[Step],
    activations: Activations,
    threads: usize,
) -> Result<Result<Entrant, String>, Failure> {
    let (mut primitives, mut accurate, mut value) = (Vec::new(), true, None);
    for &(problem, depthwise) in steps {
        let inputs = inputs_after(problem, value.take())?;
        let first = Layer { problem, inputs: &inputs };
        let mut second_inputs = None;
        if let Some(depthwise) = depthwise {
            // A fused primitive hides the value in between, so the first layer gives it alone.
            let alone = match Primitive::new(first, None, None, activations, threads) {
                Ok(primitive) => primitive,
                Err(reason) => return Ok(Err(reason)),
            };
            let own = second_inputs.insert(inputs_after(depthwise, alone.outputs()?.0.pop())?);
            if let Some(scale) = inputs.find("dst_scale") {
                own["src_scale"].set(0, scale.get(0));
            }
        }
        let second = depthwise.zip(second_inputs.as_ref());
        let second = second.map(|(problem, inputs)| Layer { problem, inputs });
        let primitive = match Primitive::new(first, second, primitives.last(), activations, threads)
        {
            Ok(primitive) => primitive,
            Err(reason) => return Ok(Err(reason)),
        };
        let (last, mut outputs) = (second.unwrap_or(first), primitive.outputs()?);
        let expected = Reference::new(last.problem, last.inputs)?;
        accurate &= expected.check(&outputs, Accuracy::Fast).is_ok();
        value = outputs.0.pop();
        primitives.push(primitive);
    }
    let fused = steps.iter().any(|(_, depthwise)| depthwise.is_some());
    Ok(Ok(Entrant { primitives, activations, fused, accurate }))
}

/// The inputs of a layer whose `src` is `value`, unless it is the first.
fn inputs_after(problem: &Problem, value: Option<Tensor>) -> Result<Tensors, Failure> {
    let mut inputs = reference::inputs(problem, Values::Normal, SEED)?;
    if let Some(value) = value {
        inputs["src"] = value.renamed("src".to_owned());
    }
    Ok(inputs)
}

#[cfg(test)]
mod tests {
    use kernelgen::spec::Spec;

    use super::*;

    #[test]
    fn only_a_depthwise_layer_after_a_pointwise_one_is_fused() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../kernel-specs/blocks.toml");
        let chains = Spec::read(path.as_ref()).unwrap().chains;
        for (name, expected) in [
            ("mobilenet_v1_112", &[true][..]),
            ("mobilenet_v2_56", &[true, false]),
            ("resnet50_56", &[false; 3]),
        ] {
            let links = chains.iter().find(|it| it.name == name).unwrap().chain.links();
            let layers = Vec::from_iter(links.iter().map(|link| link.problem.clone()));
            let fused = steps(&layers, true).into_iter().map(|step| step.1.is_some());
            assert_eq!(Vec::from_iter(fused), expected, "{name}");
            assert_eq!(steps(&layers, false).len(), layers.len());
        }
    }
}
