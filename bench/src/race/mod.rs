//! Checks and times both sides on one kernel or chain.

mod chain;
mod kernel;
mod sides;

use std::cell::Cell;
use std::thread;
use std::time::{Duration, Instant};

use kernelgen::execute::{self, BareKernel};
use kernelgen::problem::Isa;
use kernelgen::reference::{self, Values};
use kernelgen::spec::ModuleSpec;
use kernelgen::timing;

use crate::Failure;
use crate::onednn::Activations;
use crate::options::Options;
use sides::Sides;

/// The time that the turns of one kernel or chain share.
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
    /// Whether it uses the `dw` post-op.
    pub fused: bool,
    /// Whether its results are as close to the reference as kernelgen's must be.
    pub accurate: bool,
}

impl Outcome {
    /// `None` unless oneDNN has an optimised implementation: beating its reference loops says nothing.
    pub fn speed_up(&self) -> Option<f64> {
        let rival = self.rival.as_ref().ok()?;
        let is_reference = rival.implementation.split(['+', ' ']).any(|part| {
            // This one only calls two others, whose names follow.
            let called = part.strip_prefix("ref_fused_convolution");
            called.map_or(part.starts_with("ref"), |names| names.contains(":ref"))
        });
        (!is_reference).then(|| rival.seconds / self.seconds)
    }
}

pub fn race(module: &ModuleSpec, options: &Options) -> Result<Outcome, Failure> {
    let (isa, threads) = (execute::best_isa(&module.isas)?, options.threads.get());
    execute::on_threads(threads, |mut context| {
        let Sides { body, entrants } = match module.as_kernel() {
            Some(kernel) => kernel::sides(&kernel, isa, threads)?,
            None => chain::sides(module, isa, threads)?,
        };
        let inputs = reference::chain_inputs(&module.chain, Values::Normal, SEED)?;
        let mut kernel = BareKernel::new(&body, inputs)?;
        kernel.run(&mut context)?;
        let mut ours = || {
            if options.repack {
                kernel.repack();
            }
            kernel.run(&mut context).expect("only the first call can fail");
        };

        let rivals = Vec::from_iter(entrants.iter().flatten());
        let refusal = entrants.iter().rev().find_map(|entrant| entrant.as_ref().err());
        let mut heat = || {
            let mut theirs: Vec<_> = rivals.iter().map(|entrant| || entrant.run()).collect();
            let mut contestants: Vec<&mut dyn FnMut()> = vec![&mut ours];
            contestants.extend(theirs.iter_mut().map(|call| call as &mut dyn FnMut()));
            let seconds = time(contestants, threads);
            let fastest = rivals.iter().zip(&seconds[1..]).min_by(|a, b| a.1.total_cmp(b.1));
            let rival = fastest.map(|(entrant, &seconds)| Rival {
                seconds,
                implementation: entrant.implementation(),
                activations: entrant.activations,
                fused: entrant.fused,
                accurate: entrant.accurate,
            });
            let rival = rival.ok_or_else(|| refusal.cloned().unwrap_or_default());
            Outcome { isa, seconds: seconds[0], rival }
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
            let rival =
                Rival { seconds: 3.0, implementation, activations, fused: false, accurate: true };
            Outcome { isa: Isa::Portable, seconds: 2.0, rival: Ok(rival) }.speed_up()
        };
        assert_eq!(against("brgconv:avx2"), Some(1.5));
        assert_eq!(against("ref:any"), None);
        assert_eq!(against("conv:any+ref:any"), None);
        assert_eq!(against("brgconv:avx2 → ref:any"), None);
        assert_eq!(against("ref_fused_convolution:any:brgconv_1x1:avx2:jit_dw:avx2"), Some(1.5));
        assert_eq!(against("ref_fused_convolution:any:brgconv_1x1:avx2:ref:any"), None);
    }
}
