//! The blockings of one chain's body: its cuts, and the size of its strips. Its links keep the
//! blockings of their kernels.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use kernelgen::plan::chain::ChainPlan;
use kernelgen::problem::{ChainBlocking, ChainTuning, Isa};
use kernelgen::spec::ModuleSpec;
use kernelgen::timing::Emitted;

use super::candidate::{Candidate, SearchSpace};

/// More than any cache holds.
const MAX_STRIP_PIXELS: i64 = 1 << 24;

pub struct ChainSpace<'a> {
    module: &'a ModuleSpec,
    isa: Isa,
}

#[derive(Clone, Copy)]
pub enum ChainStep {
    /// Makes or removes the cut after so many links.
    Cut(usize),
    /// Multiplies the pixels of a strip.
    Scale(f64),
}

impl<'a> ChainSpace<'a> {
    pub fn new(module: &'a ModuleSpec, isa: Isa) -> Self {
        Self { module, isa }
    }

    /// Where it may be cut. A `dynamic` chain never is.
    fn places(&self) -> Range<usize> {
        let chain = &self.module.chain;
        1..if chain.first().is_open() { 1 } else { chain.links().len() }
    }
}

impl SearchSpace<ChainBlocking> for ChainSpace<'_> {
    type Step = ChainStep;

    fn candidate_within(
        &self,
        asked: ChainBlocking,
        nanoseconds: f64,
    ) -> Option<Candidate<ChainBlocking>> {
        let ModuleSpec { chain, tuning, .. } = self.module;
        let tuning = ChainTuning { blocking: [(self.isa, asked.clone())].into(), ..tuning.clone() };
        let plan = ChainPlan::new(chain, &tuning, self.isa);
        (plan.nanoseconds <= nanoseconds).then(|| Candidate {
            asked,
            resolved: plan.blocking(),
            estimated_nanoseconds: plan.nanoseconds,
            emitted: Arc::new(Emitted::of_chain(&plan)),
        })
    }

    fn present(&self) -> Option<ChainBlocking> {
        self.module.tuning.blocking.get(&self.isa).cloned()
    }

    /// No cut, and every cut.
    fn methods(&self) -> Vec<ChainBlocking> {
        let with = |cuts| ChainBlocking { cuts: Some(cuts), strip_pixels: None };
        vec![with(Vec::new()), with(self.places().collect())]
    }

    fn steps(&self) -> Vec<ChainStep> {
        let mut steps = Vec::from([2.0, 0.5].map(ChainStep::Scale));
        steps.extend(self.places().map(ChainStep::Cut));
        steps.extend([4.0, 0.25, 1.5, 0.75].map(ChainStep::Scale));
        steps
    }

    fn take(&self, step: ChainStep, from: &Candidate<ChainBlocking>) -> Option<ChainBlocking> {
        let ChainBlocking { cuts, strip_pixels } = from.resolved.clone();
        match step {
            // The parts are others then, so the planner sizes their strips anew.
            ChainStep::Cut(place) => {
                let cuts = &BTreeSet::from_iter(cuts?) ^ &BTreeSet::from([place]);
                Some(ChainBlocking { cuts: Some(Vec::from_iter(cuts)), strip_pixels: None })
            }
            ChainStep::Scale(factor) => {
                let pixels = (strip_pixels? as f64 * factor).round().max(1.0) as i64;
                (pixels <= MAX_STRIP_PIXELS)
                    .then_some(ChainBlocking { cuts, strip_pixels: Some(pixels) })
            }
        }
    }

    fn table(&self, winner: Option<&Candidate<ChainBlocking>>) -> Option<ChainBlocking> {
        let winner @ Candidate { asked, resolved, .. } = winner?;
        // The planner may give each part strips of another size, which one key cannot say.
        let is_faithful = Some(asked) != self.present().as_ref()
            && resolved.strip_pixels <= Some(MAX_STRIP_PIXELS)
            && self.candidate(resolved.clone()).has_program_of(winner);
        Some(if is_faithful { resolved } else { asked }.clone())
    }
}
