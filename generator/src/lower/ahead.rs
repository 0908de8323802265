//! Tells layers with time to spare to fetch the weights of later ones that would wait for them.
//!
//! Packed weights lie in the order of use, so a layer need only know how far to read past its own.

use super::calls::{Calls, Turns};
use crate::plan::kernel::Kernel;
use crate::problem::Problem;

/// A layer with fewer output pixels does too little with each weight to hide its arrival.
const BUSY_PIXELS: i64 = 16;
/// A smaller model stays in the last-level cache, and a cache keeps no more than this until its use.
const LARGE_MODEL_BYTES: i64 = 4 << 20;
const MOST_BYTES: i64 = 8 << 20;
/// Less is not worth another kernel.
const FEWEST_BYTES: i64 = 64 << 10;

impl Calls {
    pub fn fetch_ahead(&mut self) {
        let plain = self.series.iter_mut().filter(|series| matches!(series.turns, Turns::One));
        let (calls, mut later) = (plain.flat_map(|series| &mut series.made), 0);
        for made in calls.rev().filter(|_| self.model_bytes >= LARGE_MODEL_BYTES) {
            let problem = match &mut made.request.kernel {
                Kernel::Convolution(problem) => problem,
                Kernel::Nest(_) => continue,
                Kernel::Chain(_) => {
                    later = 0;
                    continue;
                }
            };
            let pixels =
                problem.axes.iter().map(|axis| axis.output).product::<i64>() * problem.batch;
            if pixels < BUSY_PIXELS || problem.groups > 1 {
                let bytes = problem.params().into_iter().map(|it| it.elements() * it.dtype.bytes());
                later = (later + bytes.sum::<i64>()).min(MOST_BYTES);
                continue;
            }
            if later >= FEWEST_BYTES && !problem.is_open() {
                let mut description = problem.to_description();
                description.embedding.later_bytes = later;
                *problem = Problem::new(description).expect("no rule concerns it");
            }
            later = 0;
        }
    }
}
