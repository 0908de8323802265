//! Compares the time of Winograd's algorithm with its estimate.

use std::error::Error;
use std::time::Duration;

use kernelgen::execute::Context;
use kernelgen::plan::Plan;
use kernelgen::plan::target::Target;
use kernelgen::problem::{Algorithm, Tuning};
use kernelgen::spec::Spec;
use kernelgen::timing::{self, Emitted, SharedTensors};

/// Layers of the usual kinds, which are none of those that the planner is judged on.
const LAYERS: &str = include_str!("layers.toml");

/// By what factor Winograd's algorithm takes longer than this target estimates. The direct method
/// is the yardstick, so the clock and the machine's load cancel.
pub fn winograd_excess(target: Target) -> Result<f64, Box<dyn Error>> {
    let (spec, mut factors) = (Spec::parse(LAYERS, "layers.toml".as_ref())?, Vec::new());
    for kernel in &spec.kernels {
        let (tensors, mut context) = (SharedTensors::new(&kernel.problem)?, Context::serial());
        let (mut estimates, mut entrants) = (Vec::new(), Vec::new());
        for algorithm in [Algorithm::Direct, Algorithm::Winograd] {
            let plan = Plan::for_target(
                &kernel.problem,
                &Tuning { algorithm, ..Tuning::default() },
                target,
            );
            estimates.push(plan.estimated_nanoseconds());
            entrants.push(vec![tensors.enter(Emitted::new(&plan).body()?, &mut context)?]);
        }
        let times = timing::in_sequence(&entrants, &mut context, Duration::from_millis(400));
        factors.push(times[1][0] / times[0][0] * estimates[0] / estimates[1]);
    }
    Ok(timing::geometric_mean(factors).expect("there are layers"))
}
