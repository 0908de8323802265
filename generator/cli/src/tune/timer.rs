//! The clock of a search, behind a trait so that tests can do without it.

use std::time::{Duration, Instant};

use kernelgen::execute::{Context, RunError};
use kernelgen::problem::Chain;
use kernelgen::timing::{Entrant, SharedTensors, time};

use super::candidate::Candidate;

/// Short, so that a change in the machine's speed rarely falls between two rivals' turns.
const TURN: Duration = Duration::from_micros(400);
/// A call this long loses next to nothing to what its rival left in the caches.
const LONG_CALL: Duration = Duration::from_millis(4);

/// Times candidates whose blockings are a `B`.
pub trait Timer<B> {
    type Loaded;

    /// The time since the search began.
    fn elapsed(&self) -> Duration;
    fn load(&mut self, candidate: &Candidate<B>) -> Result<Self::Loaded, RunError>;
    /// The seconds of one call, from one short turn.
    fn turn(&mut self, loaded: &Self::Loaded) -> f64;
    /// Gives candidates that are loaded from now on their tensors at other addresses.
    fn relocate(&mut self) -> Result<(), RunError>;
}

pub struct Stopwatch {
    tensors: SharedTensors,
    context: Context,
    start: Instant,
}

impl Stopwatch {
    pub fn new(chain: &Chain, context: Context) -> Result<Self, RunError> {
        Ok(Self { tensors: SharedTensors::new(chain)?, context, start: Instant::now() })
    }
}

impl<B> Timer<B> for Stopwatch {
    type Loaded = Entrant;

    fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    fn load(&mut self, candidate: &Candidate<B>) -> Result<Entrant, RunError> {
        self.tensors.enter(candidate.emitted.body()?, &mut self.context)
    }

    fn turn(&mut self, entrant: &Entrant) -> f64 {
        let call = &mut || entrant.call(&mut self.context);
        // Brings back what the rival evicted.
        let first = time(call, 1);
        if first >= LONG_CALL {
            return first.as_secs_f64();
        }
        let calls = (TURN.as_nanos() / first.as_nanos().max(50)).max(1) as u32;
        time(call, calls).as_secs_f64() / f64::from(calls)
    }

    fn relocate(&mut self) -> Result<(), RunError> {
        self.tensors = self.tensors.relocated()?;
        Ok(())
    }
}
