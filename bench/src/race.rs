//! Checks and times both sides on one problem.

use std::cell::Cell;
use std::thread;
use std::time::{Duration, Instant};

use kernelgen::execute::{self, BareKernel, Body};
use kernelgen::problem::{Description, Isa, Layout, Problem};
use kernelgen::reference::{self, Accuracy, Reference, Values};
use kernelgen::spec::KernelSpec;
use kernelgen::{plan, timing};

use crate::Failure;
use crate::onednn::{Activations, Primitive};
use crate::options::Options;

/// The time that the turns of one kernel share.
const BUDGET: Duration = Duration::from_millis(300);
/// Longer than OpenMP's workers spin after a call.
const REST: Duration = Duration::from_millis(25);
const WARM_UP: Duration = Duration::from_millis(2);
const SEED: u64 = 1;

pub struct Outcome {
    pub isa: Isa,
    /// Of one call of kernelgen's body.
    pub seconds: f64,
    /// oneDNN at its best, or why it cannot compute this.
    pub rival: Result<Rival, String>,
}

pub struct Rival {
    pub seconds: f64,
    pub implementation: String,
    pub activations: Activations,
    /// Whether its results are as close to the reference as kernelgen's must be.
    pub accurate: bool,
}

impl Outcome {
    /// `None` unless oneDNN has an optimised implementation: beating its reference loops says nothing.
    pub fn speed_up(&self) -> Option<f64> {
        let rival = self.rival.as_ref().ok()?;
        let is_reference = rival.implementation.split('+').any(|part| part.starts_with("ref"));
        (!is_reference).then(|| rival.seconds / self.seconds)
    }
}

pub fn race(kernel: &KernelSpec, options: &Options) -> Result<Outcome, Failure> {
    let KernelSpec { problem, isas, tuning, .. } = kernel;
    let threads = options.threads.get();
    plan::check(problem, tuning).map_err(|unsupported| unsupported.to_string())?;
    let isa = execute::best_isa(isas)?;
    let body = Body::new(problem, tuning, isa)?;
    let inputs = reference::inputs(problem, Values::Normal, SEED)?;
    let expected = Reference::new(problem, &inputs)?;
    let outputs =
        execute::run(&body, &inputs, execute::CallOptions { threads, ..Default::default() })?;
    expected
        .check(&outputs, Accuracy::promised(tuning, isa))
        .map_err(|mismatch| format!("wrong result on {isa}: {mismatch}"))?;

    // oneDNN reorders its tensors from channels-last ones, whatever the spec's layout.
    let plain = Description {
        src_layout: Layout::Nhwc,
        dst_layout: Layout::Nhwc,
        ..problem.to_description()
    };
    let plain = Problem::new(plain).expect("no layout takes less memory than `nhwc`");
    let plain_inputs = reference::inputs(&plain, Values::Normal, SEED)?;
    let expected =
        if plain == *problem { expected } else { Reference::new(&plain, &plain_inputs)? };

    execute::on_threads(threads, |mut context| {
        let mut kernel = BareKernel::new(&body, reference::inputs(problem, Values::Normal, SEED)?)?;
        kernel.run(&mut context)?;
        let mut ours = || {
            if options.repack {
                kernel.repack();
            }
            kernel.run(&mut context).expect("only the first call can fail");
        };

        let (mut rivals, mut refusal) = (Vec::new(), String::new());
        for activations in [Activations::Preferred, Activations::ChannelsLast] {
            match Primitive::new(&plain, &plain_inputs, activations, threads) {
                Ok(primitive) => {
                    let accurate = expected.check(&primitive.outputs()?, Accuracy::Fast).is_ok();
                    rivals.push((primitive, activations, accurate));
                }
                Err(reason) => refusal = reason,
            }
        }

        let mut heat = || {
            let mut theirs: Vec<_> =
                rivals.iter().map(|(primitive, ..)| || primitive.run()).collect();
            let mut contestants: Vec<&mut dyn FnMut()> = vec![&mut ours];
            contestants.extend(theirs.iter_mut().map(|call| call as &mut dyn FnMut()));
            let seconds = time(contestants, threads);
            let fastest = rivals.iter().zip(&seconds[1..]).min_by(|a, b| a.1.total_cmp(b.1));
            let rival = fastest.map(|(&(ref primitive, activations, accurate), &seconds)| Rival {
                seconds,
                implementation: primitive.implementation(),
                activations,
                accurate,
            });
            Outcome { isa, seconds: seconds[0], rival: rival.ok_or_else(|| refusal.clone()) }
        };
        let first = heat();
        if first.speed_up().is_none_or(|speed_up| speed_up >= options.floor) {
            return Ok(first);
        }
        let mut heats = [first, heat(), heat()];
        heats.sort_by(|a, b| a.speed_up().unwrap_or(0.0).total_cmp(&b.speed_up().unwrap_or(0.0)));
        let [_, middle, _] = heats;
        Ok(middle)
    })?
}

/// The median seconds of a call of each contestant.
fn time(mut contestants: Vec<&mut dyn FnMut()>, threads: usize) -> Vec<f64> {
    if threads == 1 {
        return timing::in_turns(&mut contestants, BUDGET);
    }
    // The workers of the contestant before would still spin on the cores. The rest falls in the
    // first call of a turn, which is not timed.
    let last = &Cell::new(usize::MAX);
    let rested = contestants.into_iter().enumerate().map(|(index, call)| {
        move || {
            if last.replace(index) != index {
                thread::sleep(REST);
                let start = Instant::now();
                while start.elapsed() < WARM_UP {
                    call();
                }
            } else {
                call();
            }
        }
    });
    let mut rested: Vec<_> = rested.collect();
    let mut contestants: Vec<_> = rested.iter_mut().map(|call| call as &mut dyn FnMut()).collect();
    timing::in_turns(&mut contestants, 3 * BUDGET)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_optimised_rivals_give_a_speed_up() {
        let against = |name: &str| {
            let (implementation, activations) = (name.into(), Activations::Preferred);
            let rival = Rival { seconds: 3.0, implementation, activations, accurate: true };
            Outcome { isa: Isa::Portable, seconds: 2.0, rival: Ok(rival) }.speed_up()
        };
        assert_eq!(against("brgconv:avx2"), Some(1.5));
        assert_eq!(against("ref:any"), None);
        assert_eq!(against("conv:any+ref:any"), None);
    }
}
