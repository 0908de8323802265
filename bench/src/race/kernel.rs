//! Makes and checks both sides for a kernel.

use kernelgen::execute::{self, Body, CallOptions};
use kernelgen::plan;
use kernelgen::problem::Isa;
use kernelgen::reference::{self, Accuracy, Reference, Values};
use kernelgen::spec::KernelSpec;

use super::SEED;
use super::sides::{Entrant, Sides, channels_last};
use crate::Failure;
use crate::onednn::{Activations, Layer, Primitive};

pub fn sides(kernel: &KernelSpec, isa: Isa, threads: usize) -> Result<Sides, Failure> {
    let KernelSpec { problem, tuning, .. } = kernel;
    plan::check(problem, tuning).map_err(|unsupported| unsupported.to_string())?;
    let body = Body::new(problem, tuning, isa)?;
    let inputs = reference::inputs(problem, Values::Normal, SEED)?;
    let expected = Reference::new(problem, &inputs)?;
    let outputs = execute::run(&body, &inputs, CallOptions { threads, ..Default::default() })?;
    expected
        .check(&outputs, Accuracy::promised(tuning, isa))
        .map_err(|mismatch| format!("wrong result on {isa}: {mismatch}"))?;

    let plain = channels_last(problem);
    let plain_inputs = reference::inputs(&plain, Values::Normal, SEED)?;
    let expected =
        if plain == *problem { expected } else { Reference::new(&plain, &plain_inputs)? };
    let layer = Layer { problem: &plain, inputs: &plain_inputs };
    let mut entrants = Vec::new();
    for activations in Activations::ALL {
        entrants.push(match Primitive::new(layer, None, None, activations, threads) {
            Ok(primitive) => {
                let accurate = expected.check(&primitive.outputs()?, Accuracy::Fast).is_ok();
                Ok(Entrant { primitives: vec![primitive], activations, fused: false, accurate })
            }
            Err(reason) => Err(reason),
        });
    }
    Ok(Sides { body, entrants })
}
