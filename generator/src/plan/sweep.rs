//! A long sum cut into partial sums by its shape alone, so that threads cannot change its bits.
//!
//! The terms come in batches. In each round, every partition adds up its own batches; then the
//! partitions are added, in order, to the total of the earlier rounds.

use crate::int::ceil_div;

/// The most batches that are added one after another.
const LONGEST_CHAIN: i64 = 512;

/// Enough tasks for the threads of most machines.
pub const WANTED_TASKS: i64 = 32;
/// The fewest terms for which a partition is worth its copy of the sums.
pub const PARTITION_TERMS: i64 = 768;
/// The scratch in which a long filter, whose sums are large beside its channel counts, must make do.
pub const LONG_FILTER_SCRATCH: i64 = 3 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Sweep {
    pub batches: i64,
    /// The batches of one partition in one round.
    pub per_partition: i64,
    pub partitions: i64,
    pub rounds: i64,
}

impl Sweep {
    pub fn new(batches: i64, partitions: i64) -> Sweep {
        let partitions = partitions.clamp(1, batches);
        let rounds = ceil_div(batches, partitions * LONGEST_CHAIN);
        let per_partition = ceil_div(batches, partitions * rounds);
        let partitions = partitions.min(ceil_div(batches, per_partition));
        Sweep { batches, per_partition, partitions, rounds }
    }

    /// The copies of the sums in scratch. The total shares the first partition's, unless it must outlive a round.
    pub fn copies(&self) -> i64 {
        self.partitions + i64::from(self.rounds > 1)
    }
}
