//! A long sum cut into partial sums by its shape alone, so that threads cannot change its bits.
//!
//! The terms come in batches. In each round, every partition adds up its own batches; then the
//! partitions are added, in order, to the total of the earlier rounds.

use crate::int::{Int, ceil_div};

/// The most batches that are added one after another.
const LONGEST_CHAIN: i64 = 512;

/// Enough tasks for the threads of most machines.
pub const WANTED_TASKS: i64 = 32;
/// The fewest terms for which a partition is worth its copy of the sums.
pub const PARTITION_TERMS: i64 = 768;
/// The scratch in which a long filter, whose sums are large beside its channel counts, must make do.
pub const LONG_FILTER_SCRATCH: i64 = 3 << 20;

#[derive(Clone, Debug)]
pub struct Sweep {
    /// Those of a call.
    batches: Int,
    pub partitions: i64,
    /// At the planned sizes.
    pub planned_rounds: i64,
}

impl Sweep {
    /// For the batches at the planned sizes and in a call.
    pub fn new(planned: i64, batches: Int, partitions: i64) -> Sweep {
        let per_partition = ceil_div(planned, partitions.clamp(1, planned));
        let partitions = ceil_div(planned, per_partition);
        Sweep { batches, partitions, planned_rounds: ceil_div(per_partition, LONGEST_CHAIN) }
    }

    pub fn rounds(&self) -> Int {
        self.batches.ceil_div(self.partitions * LONGEST_CHAIN)
    }

    /// Whether a call may take several rounds.
    pub fn repeats(&self) -> bool {
        self.rounds().known() != Some(1)
    }

    /// The first batch of a round, and how many it has.
    pub fn round(&self, index: &Int) -> (Int, Int) {
        let most = self.partitions * LONGEST_CHAIN;
        let first = index * (most * i64::from(self.repeats()));
        (first.clone(), (&self.batches - first).min(most))
    }

    /// The copies of the sums in scratch. The total shares the first partition's, unless it must outlive a round.
    pub fn copies(&self) -> i64 {
        self.partitions + i64::from(self.repeats())
    }
}
