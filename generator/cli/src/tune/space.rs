//! The blockings of one body: where a search starts, and the steps that it may take.
//!
//! A step sets few keys and leaves the rest to the planner, which adapts them to it.

use std::sync::Arc;

use kernelgen::execute::timing::Emitted;
use kernelgen::plan::Plan;
use kernelgen::problem::{
    Algorithm, Blocking, Isa, LoopOrder, Problem, Registers, Source, WinogradSchedule,
};

/// Wider tiles have too few rows to pay for loading their weights.
const MAX_VECTORS: i64 = 6;
/// More than any cache holds.
const MAX_BLOCK: i64 = 1 << 24;

pub struct Space<'a> {
    problem: &'a Problem,
    isa: Isa,
    registers: Registers,
}

#[derive(Clone)]
pub struct Candidate {
    /// As a spec would have it.
    pub asked: Blocking,
    /// With the planner's choices filled in.
    pub resolved: Blocking,
    pub estimated_nanoseconds: f64,
    pub emitted: Arc<Emitted>,
}

#[derive(Clone, Copy)]
pub enum Step {
    Source,
    Order,
    Schedule,
    /// To the planner's tile of this many vectors.
    Vectors(i64),
    /// Adds to the tile's rows.
    Rows(i64),
    /// Multiplies a number.
    Scale(fn(&mut Blocking) -> &mut Option<i64>, f64),
}

impl Candidate {
    pub fn has_program_of(&self, other: &Candidate) -> bool {
        let (own, other) = (self.emitted.program(), other.emitted.program());
        // A stage's estimated time is part of the schedule, and decides how threads share it.
        own.bytes == other.bytes && own.schedule == other.schedule
    }
}

impl<'a> Space<'a> {
    pub fn new(problem: &'a Problem, isa: Isa) -> Self {
        Self { problem, isa, registers: Registers::of(isa).expect("a vector instruction set") }
    }

    pub fn candidate(&self, asked: Blocking) -> Candidate {
        self.candidate_within(asked, f64::INFINITY).expect("every estimate is within infinity")
    }

    /// `None` if the planner expects it to take longer than `nanoseconds`.
    pub fn candidate_within(&self, asked: Blocking, nanoseconds: f64) -> Option<Candidate> {
        let problem = Problem { blocking: [(self.isa, asked)].into(), ..self.problem.clone() };
        let plan = Plan::new(&problem, self.isa);
        let estimated_nanoseconds = plan.estimated_nanoseconds();
        (estimated_nanoseconds <= nanoseconds).then(|| Candidate {
            asked,
            resolved: plan.blocking(),
            estimated_nanoseconds,
            emitted: Arc::new(Emitted::new(&plan)),
        })
    }

    /// The spec's own blocking.
    pub fn present(&self) -> Option<Blocking> {
        self.problem.blocking.get(&self.isa).copied()
    }

    /// Each algorithm and Winograd tile that the kernel allows.
    pub fn methods(&self) -> Vec<Blocking> {
        let direct = Blocking { algorithm: Some(Algorithm::Direct), ..Blocking::default() };
        let tiles = Blocking::WINOGRAD_TILES.rev().map(|tile| Blocking {
            algorithm: Some(Algorithm::Winograd),
            winograd_tile: Some(tile),
            ..Blocking::default()
        });
        let allowed = |method: &Blocking| {
            [Some(Algorithm::Auto), method.algorithm].contains(&Some(self.problem.algorithm))
        };
        [direct].into_iter().chain(tiles).filter(allowed).collect()
    }

    /// Those that tend to gain most come first, since a search may not get through them all.
    pub fn steps(&self) -> Vec<Step> {
        let scale = |factor: f64| {
            [
                Step::Scale(|blocking| &mut blocking.row_block, factor),
                Step::Scale(|blocking| &mut blocking.channel_block, factor),
                Step::Scale(|blocking| &mut blocking.reduction_block, factor),
                Step::Scale(|blocking| &mut blocking.unroll, factor),
            ]
        };
        let mut steps = vec![Step::Source, Step::Order, Step::Schedule];
        steps.extend((1..=MAX_VECTORS).map(Step::Vectors));
        steps.extend([2.0, 0.5].into_iter().flat_map(scale));
        steps.extend([-1, 1, -2, 2, -4].map(Step::Rows));
        steps.extend([4.0, 0.25, 1.5, 0.7, 16.0].into_iter().flat_map(scale));
        steps
    }

    /// `None` if the step does not apply to the candidate's method, or leaves what a spec allows.
    pub fn take(&self, step: Step, from: &Candidate) -> Option<Blocking> {
        use {LoopOrder::*, Source::*, WinogradSchedule::*};
        let mut now = from.resolved;
        // Or else a step that worsens the estimate would change the algorithm.
        let mut next = Blocking { algorithm: now.algorithm, ..from.asked };
        match step {
            Step::Source => next.source = Some(other(now.source?, [InPlace, Band])),
            Step::Order => next.order = Some(other(now.order?, [RowsInner, ChannelsInner])),
            Step::Schedule => next.schedule = Some(other(now.schedule?, [Fused, Staged])),
            Step::Vectors(vectors) => {
                (next.tile_vectors, next.tile_rows) = (Some(vectors), None);
            }
            Step::Rows(more) => {
                (next.tile_vectors, next.tile_rows) =
                    (now.tile_vectors, Some(now.tile_rows? + more));
            }
            Step::Scale(key, factor) => {
                *key(&mut next) = Some(((*key(&mut now))? as f64 * factor).round().max(1.0) as i64);
            }
        }
        self.allows(&next).then_some(next)
    }

    /// The blocking to write. With every key given, later changes to the planner leave it alone.
    pub fn spelled_out(&self, winner: &Candidate) -> Blocking {
        let is_faithful = Some(winner.asked) != self.present()
            && self.allows(&winner.resolved)
            && self.candidate(winner.resolved).has_program_of(winner);
        if is_faithful { winner.resolved } else { winner.asked }
    }

    fn allows(&self, blocking: &Blocking) -> bool {
        let within = |value: Option<i64>, most| (1..=most).contains(&value.unwrap_or(1));
        let blocks = [blocking.row_block, blocking.channel_block, blocking.reduction_block];
        within(blocking.tile_rows, self.registers.max_rows(blocking.tile_vectors.unwrap_or(1)))
            && within(blocking.unroll, Blocking::MAX_UNROLL)
            && blocks.into_iter().all(|block| within(block, MAX_BLOCK))
            && blocking.winograd_tile.is_none_or(|tile| Blocking::WINOGRAD_TILES.contains(&tile))
    }
}

fn other<T: PartialEq>(value: T, [first, second]: [T; 2]) -> T {
    if value == first { second } else { first }
}
