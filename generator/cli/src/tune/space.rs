//! The blockings of one kernel's body: where a search starts, and the steps that it may take.
//!
//! A step sets few keys and leaves the rest to the planner, which adapts them to it. Every
//! candidate keeps the choice of algorithm that the user wrote.

use std::sync::Arc;

use kernelgen::backend::{self, Facts};
use kernelgen::plan::Plan;
use kernelgen::problem::{
    Algorithm, AlgorithmChoice, Blocking, Isa, LoopOrder, TileSource, Tuning, WinogradSchedule,
};
use kernelgen::spec::KernelSpec;
use kernelgen::timing::Emitted;

use super::candidate::{Candidate, SearchSpace};

/// Wider tiles have too few rows to pay for loading their weights.
const MAX_VECTORS: i64 = 6;
/// More than any cache holds.
const MAX_BLOCK: i64 = 1 << 24;

pub struct Space<'a> {
    kernel: &'a KernelSpec,
    isa: Isa,
    facts: &'static Facts,
    /// What the spec says of the algorithm, and no earlier search put there.
    fixed: AlgorithmChoice,
}

#[derive(Clone, Copy)]
pub enum SearchStep {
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

impl<'a> Space<'a> {
    pub fn new(kernel: &'a KernelSpec, isa: Isa) -> Self {
        let facts = backend::facts(isa).expect("a vector instruction set");
        let present = kernel.tuning.blocking.get(&isa).copied().unwrap_or_default();
        Self { kernel, isa, facts, fixed: present.choice_apart_from(present.tuned) }
    }

    /// With the user's choice of algorithm in place of any other.
    fn confined(&self, blocking: Blocking) -> Blocking {
        let blocking = Blocking { tuned: AlgorithmChoice::default(), ..blocking };
        let AlgorithmChoice { algorithm, winograd_tile, schedule } = self.fixed;
        match algorithm {
            _ if self.fixed == AlgorithmChoice::default() => blocking,
            Some(Algorithm::Direct) => Blocking { algorithm, winograd_tile, schedule, ..blocking },
            // Either of the other two keys asks for Winograd's algorithm by itself.
            _ => Blocking {
                algorithm,
                winograd_tile: winograd_tile.or(blocking.winograd_tile),
                schedule: schedule.or(blocking.schedule),
                ..blocking
            },
        }
    }

    /// The table that asks for this, with a note of what the user did not choose.
    pub fn noted(&self, blocking: Blocking) -> Blocking {
        Blocking { tuned: blocking.choice_apart_from(self.fixed), ..blocking }
    }

    fn allows(&self, blocking: &Blocking) -> bool {
        let within = |value: Option<i64>, most| (1..=most).contains(&value.unwrap_or(1));
        let blocks = [blocking.row_block, blocking.channel_block, blocking.reduction_block];
        within(blocking.tile_rows, self.facts.max_rows(blocking.tile_vectors.unwrap_or(1)))
            && within(blocking.unroll, Blocking::MAX_UNROLL)
            && blocks.into_iter().all(|block| within(block, MAX_BLOCK))
            && blocking.winograd_tile.is_none_or(|tile| Blocking::WINOGRAD_TILES.contains(&tile))
    }
}

impl SearchSpace<Blocking> for Space<'_> {
    type Step = SearchStep;

    fn candidate_within(&self, asked: Blocking, nanoseconds: f64) -> Option<Candidate<Blocking>> {
        let asked = self.confined(asked);
        let tuning = Tuning { blocking: [(self.isa, asked)].into(), ..self.kernel.tuning.clone() };
        let plan = Plan::new(&self.kernel.problem, &tuning, self.isa);
        let estimated_nanoseconds = plan.estimated_nanoseconds();
        (estimated_nanoseconds <= nanoseconds).then(|| Candidate {
            asked,
            resolved: plan.blocking(),
            estimated_nanoseconds,
            emitted: Arc::new(Emitted::new(&plan)),
        })
    }

    fn present(&self) -> Option<Blocking> {
        self.kernel.tuning.blocking.get(&self.isa).map(|&blocking| self.confined(blocking))
    }

    /// Each algorithm and Winograd tile that the kernel allows.
    fn methods(&self) -> Vec<Blocking> {
        let direct = Blocking { algorithm: Some(Algorithm::Direct), ..Blocking::default() };
        let tiles = Blocking::WINOGRAD_TILES.rev().map(|tile| Blocking {
            algorithm: Some(Algorithm::Winograd),
            winograd_tile: Some(tile),
            ..Blocking::default()
        });
        let allowed = |method: &Blocking| {
            [Some(Algorithm::Auto), method.algorithm].contains(&Some(self.kernel.tuning.algorithm))
        };
        [direct].into_iter().chain(tiles).filter(allowed).map(|it| self.confined(it)).collect()
    }

    fn steps(&self) -> Vec<SearchStep> {
        let scale = |factor: f64| {
            [
                SearchStep::Scale(|blocking| &mut blocking.row_block, factor),
                SearchStep::Scale(|blocking| &mut blocking.channel_block, factor),
                SearchStep::Scale(|blocking| &mut blocking.reduction_block, factor),
                SearchStep::Scale(|blocking| &mut blocking.unroll, factor),
            ]
        };
        let mut steps = vec![SearchStep::Source, SearchStep::Order, SearchStep::Schedule];
        steps.extend((1..=MAX_VECTORS).map(SearchStep::Vectors));
        steps.extend([2.0, 0.5].into_iter().flat_map(scale));
        steps.extend([-1, 1, -2, 2, -4].map(SearchStep::Rows));
        steps.extend([4.0, 0.25, 1.5, 0.7, 16.0].into_iter().flat_map(scale));
        steps
    }

    fn take(&self, step: SearchStep, from: &Candidate<Blocking>) -> Option<Blocking> {
        use {LoopOrder::*, TileSource::*, WinogradSchedule::*};
        let mut now = from.resolved;
        // Or else a step that worsens the estimate would change the algorithm.
        let mut next = Blocking { algorithm: now.algorithm, ..from.asked };
        match step {
            SearchStep::Source => next.source = Some(other(now.source?, [InPlace, Band])),
            SearchStep::Order => next.order = Some(other(now.order?, [RowsInner, ChannelsInner])),
            SearchStep::Schedule => next.schedule = Some(other(now.schedule?, [Fused, Staged])),
            SearchStep::Vectors(vectors) => {
                (next.tile_vectors, next.tile_rows) = (Some(vectors), None);
            }
            SearchStep::Rows(more) => {
                (next.tile_vectors, next.tile_rows) =
                    (now.tile_vectors, Some(now.tile_rows? + more));
            }
            SearchStep::Scale(key, factor) => {
                *key(&mut next) = Some(((*key(&mut now))? as f64 * factor).round().max(1.0) as i64);
            }
        }
        self.allows(&next).then(|| self.confined(next))
    }

    /// If the planner's choice stands, only the user's choice of algorithm is left.
    fn table(&self, winner: Option<&Candidate<Blocking>>) -> Option<Blocking> {
        let Some(winner) = winner else {
            return (self.fixed != AlgorithmChoice::default())
                .then(|| self.confined(Blocking::default()));
        };
        let resolved = self.confined(winner.resolved);
        let is_faithful = Some(winner.asked) != self.present()
            && self.allows(&resolved)
            && self.candidate(resolved).has_program_of(winner);
        Some(self.noted(if is_faithful { resolved } else { winner.asked }))
    }
}

fn other<T: PartialEq>(value: T, [first, second]: [T; 2]) -> T {
    if value == first { second } else { first }
}
