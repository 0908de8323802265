//! Joins the schedules of a chain's links, and gives each value in between its memory.

use kernelgen_runtime::internal::{ALIGNMENT, CURSOR_BYTES, Link, Schedule, Source, Step};

use super::links::LinkPlan;
use super::search::ChainPlan;

/// Room for so many bytes, after which the next area is aligned. A size past the address space
/// saturates, and then fails to allocate.
fn room(bytes: f64) -> usize {
    (bytes as usize).checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX)
}

impl ChainPlan {
    /// The chain's schedule, from one for each link that has the link's own fields and memory.
    pub fn schedule(&self, own: Vec<Schedule>) -> Schedule {
        let most = |bytes: fn(&Schedule) -> usize| own.iter().map(bytes).max().unwrap_or(0);
        let local_bytes = room(most(|schedule| schedule.local_bytes) as f64);
        let (outputs, shared_bytes, kept_bytes) = self.outputs(most(|it| it.shared_bytes));
        let (mut steps, mut packed_bytes) = (Vec::new(), 0_usize);
        for (index, (schedule, strips)) in own.iter().zip(self.strip_counts()).enumerate() {
            let (link, mut step) = (&self.links[index], schedule.steps[0].clone());
            if let Some(strips) = strips {
                let sequence = &mut step.run.to_mut()[0];
                sequence.stages.to_mut()[0].nanoseconds /= strips as u64;
                sequence.rounds = strips;
            }
            let input = index.checked_sub(1).map_or(Source::Arg(0), |before| outputs[before]);
            let link = Link {
                first_param: self.chain.first_param(index),
                packed_at: packed_bytes,
                args: [input]
                    .into_iter()
                    .chain(self.operands(link))
                    .chain([outputs[index]])
                    .collect(),
                geometry: link.problem.geometry(),
                strips: link.strips.clone(),
            };
            steps.push(Step { link: Some(link), ..step });
            packed_bytes = packed_bytes.saturating_add(room(schedule.packed_bytes as f64));
        }
        Schedule { packed_bytes, shared_bytes, local_bytes, kept_bytes, steps: steps.into() }
    }

    fn operands(&self, link: &LinkPlan) -> Vec<Source> {
        let args = self.chain.args();
        let field = |name: &str| args.iter().position(|field| field.name == name);
        let operands = link.problem.operands().into_iter();
        operands
            .map(|it| Source::Arg(field(&it.name).expect("the chain has each operand")))
            .collect()
    }

    /// Where each link writes, with the bytes of shared and of kept scratch. The links themselves
    /// use the first bytes of the former. A part needs only the values at its two ends, so these
    /// take two areas in turns.
    fn outputs(&self, own_shared_bytes: usize) -> (Vec<Source>, usize, usize) {
        let inner = &self.links[..self.links.len() - 1];
        let area = |turn: usize| {
            let cuts = inner.iter().filter(|link| !link.is_followed());
            cuts.skip(turn).step_by(2).map(|link| room(stored_bytes(link))).max().unwrap_or(0)
        };
        let second = own_shared_bytes.saturating_add(area(0));
        let (mut cuts, mut kept, mut most_kept) = (0, CURSOR_BYTES, 0);
        let args = self.chain.owned_args();
        let outputs = inner.iter().enumerate().map(|(index, link)| {
            if !link.is_followed() {
                assert!(!link.problem.embedding.is_stored, "a model's chain is never cut");
                (cuts, kept) = (cuts + 1, CURSOR_BYTES);
                return Source::Shared(if cuts % 2 == 1 { own_shared_bytes } else { second });
            }
            let own = match link.writes_lines() {
                true => Source::Lines(kept),
                false => {
                    Source::Stored(args.iter().rposition(|it| it.0 == index).expect("its output"))
                }
            };
            kept = kept.saturating_add(room(link.line_bytes() as f64));
            most_kept = most_kept.max(kept);
            own
        });
        let outputs = outputs.chain([Source::Arg(args.len() - 1)]).collect();
        (outputs, second.saturating_add(area(1)), most_kept)
    }
}

/// Those of a link's whole output, with any spare lanes.
fn stored_bytes(link: &LinkPlan) -> f64 {
    let dst = link.problem.args().pop().expect("`dst` is the last field");
    (dst.elements() * dst.dtype.bytes()) as f64
}
