//! Times contestants in turns, so that a change in the machine's speed meets them all alike.

mod entrant;

use std::time::{Duration, Instant};

pub use entrant::{Emitted, Entrant, SharedTensors};
use kernelgen_runtime::internal::Task;

use crate::emit;
use crate::execute::body::{BodyCode, map};
use crate::execute::{Context, RunError};
use crate::problem::{Isa, Problem};

/// How long a contestant runs in one turn: far above the clock's resolution and the cost of
/// refilling the caches, and below the scheduler's time slice.
const TURN: Duration = Duration::from_millis(2);
const MIN_ROUNDS: usize = 5;
/// Bounds the memory for the samples of a short call.
const MOST_STEP_ROUNDS: usize = 10_000;

/// The median time in seconds of one call of each contestant. Each gets turns until all together
/// have used `budget`, and five at least.
pub fn in_turns(contestants: &mut [&mut dyn FnMut()], budget: Duration) -> Vec<f64> {
    let calls: Vec<_> = contestants.iter_mut().map(|call| calls_in_a_turn(call)).collect();
    let mut samples = vec![Vec::new(); contestants.len()];
    let (start, mut round) = (Instant::now(), 0);
    while round < MIN_ROUNDS || start.elapsed() < budget {
        // No contestant is always first.
        for index in (0..contestants.len()).map(|turn| (turn + round) % calls.len()) {
            let call = &mut contestants[index];
            // Brings back what the others evicted.
            call();
            samples[index].push(time(call, calls[index]).as_secs_f64() / f64::from(calls[index]));
        }
        round += 1;
    }
    samples.into_iter().map(median).collect()
}

/// The median time in seconds of each kernel of each network, when a network's kernels are called
/// one after another. The networks take turns as in [`in_turns`].
pub fn in_sequence(
    networks: &[Vec<Entrant>],
    context: &mut Context,
    budget: Duration,
) -> Vec<Vec<f64>> {
    let mut samples: Vec<_> = networks.iter().map(|all| vec![Vec::new(); all.len()]).collect();
    let (start, mut round) = (Instant::now(), 0);
    while round < MIN_ROUNDS || start.elapsed() < budget {
        for (network, samples) in networks.iter().zip(&mut samples) {
            // Leaves the caches as this network does, whatever ran before.
            network.iter().for_each(|kernel| kernel.call(context));
            let turn = Instant::now();
            loop {
                for (kernel, samples) in network.iter().zip(&mut *samples) {
                    kernel.touch_memory(context);
                    samples.push(time(&mut || kernel.call(context), 1).as_secs_f64());
                }
                if turn.elapsed() >= TURN {
                    break;
                }
            }
        }
        round += 1;
    }
    samples.into_iter().map(|network| network.into_iter().map(median).collect()).collect()
}

/// The median time in seconds of each step of a call, which tells its argument the index of each
/// step when that is done. The turns of a step within one call are added up.
pub fn by_step<E>(
    steps: usize,
    mut call: impl FnMut(&mut (dyn FnMut(usize) + Send)) -> Result<(), E>,
    budget: Duration,
) -> Result<Vec<f64>, E> {
    let mut samples = vec![Vec::new(); steps];
    let (start, mut round) = (Instant::now(), 0);
    while round < MIN_ROUNDS || (round < MOST_STEP_ROUNDS && start.elapsed() < budget) {
        let (mut times, mut last) = (vec![Duration::ZERO; steps], Instant::now());
        call(&mut |step| {
            let now = Instant::now();
            times[step] += now - std::mem::replace(&mut last, now);
        })?;
        samples.iter_mut().zip(times).for_each(|(all, time)| all.push(time.as_secs_f64()));
        round += 1;
    }
    Ok(samples.into_iter().map(median).collect())
}

fn calls_in_a_turn(call: &mut dyn FnMut()) -> u32 {
    // The first call pays for page faults.
    call();
    let mut calls = 1;
    while time(call, calls) < TURN * 2 / 3 && calls < 1 << 20 {
        calls *= 2;
    }
    calls
}

/// The time of so many calls together.
pub fn time(call: &mut dyn FnMut(), calls: u32) -> Duration {
    let start = Instant::now();
    (0..calls).for_each(|_| call());
    start.elapsed()
}

/// Of at least one sample.
pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// The geometric mean of positive figures, unless there are none.
pub fn geometric_mean(figures: impl IntoIterator<Item = f64>) -> Option<f64> {
    let logarithms: Vec<_> = figures.into_iter().map(f64::ln).collect();
    (!logarithms.is_empty())
        .then(|| (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp())
}

/// A contestant that does nothing but multiply and add, as fast as one core can.
pub struct Peak {
    code: BodyCode,
    /// The operations in one call.
    pub flops: f64,
}

impl Peak {
    /// `None` for `portable`, whose instructions are the compiler's choice.
    pub fn new(problem: &Problem, isa: Isa) -> Result<Option<Self>, RunError> {
        if isa == Isa::Portable {
            return Ok(None);
        }
        let (program, flops) = emit::peak(problem, isa);
        // SAFETY: this program follows no pointer of its task.
        Ok(Some(Self { code: unsafe { map(&program) }?, flops }))
    }

    pub fn call(&self) {
        (self.code)(&Task::EMPTY);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[test]
    fn contestants_take_turns() {
        let order = RefCell::new(vec![0]);
        let enter = |contestant| {
            if order.borrow().last() != Some(&contestant) {
                order.borrow_mut().push(contestant);
            }
        };
        let times =
            in_turns(&mut [&mut || enter(0), &mut || enter(1), &mut || enter(2)], Duration::ZERO);
        assert_eq!(times.len(), 3);
        // One round to size the turns, and five that count.
        assert_eq!(order.into_inner(), [0, 1, 2, 0, 1, 2, 1, 2, 0, 2, 0, 1, 0, 1, 2, 1, 2, 0]);
    }

    #[test]
    fn the_geometric_mean_needs_a_figure() {
        assert!((geometric_mean([2.0, 8.0]).unwrap() - 4.0).abs() < 1e-12);
        assert_eq!(geometric_mean([]), None);
    }
}
