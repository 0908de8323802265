//! What a search needs to know of the blockings of a body, be it a kernel's or a chain's.

use std::sync::Arc;

use kernelgen::timing::Emitted;

/// A body that is planned with a blocking `B`.
#[derive(Clone)]
pub struct Candidate<B> {
    /// As a spec would have it.
    pub asked: B,
    /// With the planner's choices filled in.
    pub resolved: B,
    pub estimated_nanoseconds: f64,
    pub emitted: Arc<Emitted>,
}

/// Where a search starts, and the steps that it may take.
pub trait SearchSpace<B> {
    type Step: Copy;

    /// `None` if the planner expects it to take longer than `nanoseconds`.
    fn candidate_within(&self, asked: B, nanoseconds: f64) -> Option<Candidate<B>>;

    /// The spec's own blocking.
    fn present(&self) -> Option<B>;

    /// Starting points that are too far apart for steps to lead from one to another.
    fn methods(&self) -> Vec<B>;

    /// Those that tend to gain most come first, since a search may not get through them all.
    fn steps(&self) -> Vec<Self::Step>;

    /// `None` if the step does not apply to the candidate, or leaves what a spec allows.
    fn take(&self, step: Self::Step, from: &Candidate<B>) -> Option<B>;

    /// The table to write, if one is needed. With every key of a winner given, later changes to the
    /// planner leave it alone.
    fn table(&self, winner: Option<&Candidate<B>>) -> Option<B>;

    fn candidate(&self, asked: B) -> Candidate<B> {
        self.candidate_within(asked, f64::INFINITY).expect("every estimate is within infinity")
    }
}

impl<B> Candidate<B> {
    pub fn has_program_of(&self, other: &Self) -> bool {
        let (own, other) = (self.emitted.program(), other.emitted.program());
        // A stage's estimated time is part of the schedule, and decides how threads share it.
        own.bytes == other.bytes && own.schedule == other.schedule
    }
}
