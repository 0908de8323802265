//! Finds the channels of a weight gradient that Winograd's algorithm may have got wrong.
//!
//! A tap's gradient depends on most pixels of its channel, so only those at the borders can leak
//! into it. A block of channels is spoilt if, in one of them, the energy that the border may leak
//! passes a ratio of that of the core. All are spoilt if a result is not finite.

use std::ops::Range;

use super::moments::{BLOCK, Spread, add_fourth_power, for_values};
use crate::backend::{Argument, Compare, Vector, VectorFn, VectorOp};
use crate::emit::bindings::Bindings;
use crate::emit::machine::{EmittedStage, Machine};
use crate::emit::math::MAGNITUDE;
use crate::emit::place::View;
use crate::emit::ranges::Ranges;
use crate::emit::schedule::aligned;
use crate::int::{Int, ceil_div};
use crate::plan::filter::{AXES, FilterSide, ROW};
use crate::plan::leak::{Factor, Lattice, MAX_ENERGY};
use crate::plan::winograd::Winograd;

/// The pixels of the core that are added between two comparisons.
const STRETCH: i64 = 256;

/// Words in shared scratch, each positive if something is spoilt.
pub struct Audit<'a> {
    plan: &'a Winograd,
    /// For each task that writes results: whether one is not finite.
    results: Range<i64>,
    /// For each block of channels of each audited tensor. The word after the last sums up `results`.
    blocks: Vec<(Factor, Range<i64>)>,
    /// For each audited tensor, that of the other one. They follow the words.
    spreads: Vec<Spread>,
    elements: i64,
    bindings: &'a Bindings<'a>,
}

impl<'a> Audit<'a> {
    /// At the start of the shared scratch, for a body that writes its results in this many tasks.
    pub fn new(plan: &'a Winograd, bindings: &'a Bindings<'a>, result_tasks: i64) -> Audit<'a> {
        let mut words = 0;
        let blocks = plan.filter.leaking_factors().iter().map(|&factor| {
            let first = words;
            words += ceil_div(tensor(plan, factor).channels, BLOCK);
            (factor, first..words)
        });
        let blocks = blocks.collect();
        let results = words + 1..words + 1 + result_tasks;
        let mut elements = 2 * results.end;
        let spreads = plan.filter.leaking_factors().iter().map(|&factor| {
            let (filter, is_output) = (&plan.filter, factor == Factor::Input);
            let channels = if is_output { filter.output.channels } else { filter.input.channels };
            let extents = filter
                .walks
                .map(|walk| if is_output { walk.output_count() } else { walk.input_count() });
            let (view, results) =
                (bindings.side(is_output).clone(), bindings.shared.plus(elements));
            let spread = Spread::new(view, channels, plan.panels.channels.width, extents, results);
            elements += spread.elements();
            spread
        });
        let spreads = spreads.collect();
        Audit { plan, results, blocks, spreads, elements, bindings }
    }

    /// The scratch that it takes.
    pub fn elements(&self) -> i64 {
        aligned(self.elements)
    }

    /// Notes whether a task's results are finite. `differences` holds the bits of each less itself.
    pub fn note_results(&self, m: &mut Machine, task: &Int, differences: Vector) {
        let spoilt = m.any_bit(differences);
        m.store_word(&self.word(task + self.results.start), &spoilt);
    }

    /// Positive if the gradients that join these channels of the filter's two sides need the direct method.
    pub fn is_spoilt(&self, m: &mut Machine, inputs: &Range<Int>, outputs: &Range<Int>) -> Int {
        let blocks = self.blocks.iter().map(|(factor, words)| {
            let channels = if *factor == Factor::Input { inputs } else { outputs };
            let end = (channels.end.ceil_div(BLOCK) + words.start).min(words.end);
            self.any(m, &(channels.start.floor_div(BLOCK) + words.start..end))
        });
        blocks.sum::<Int>() + self.word((self.results.start - 1).into()).load()
    }

    /// They must follow the results.
    pub fn stages(&self, m: &mut Machine) -> Vec<EmittedStage> {
        let nanoseconds = m.nanoseconds(self.plan.cycles.spread);
        let mut stages: Vec<_> =
            self.spreads.iter().map(|spread| spread.stage(m, nanoseconds)).collect();
        stages.push(self.verdict_stage(m));
        stages
    }

    fn verdict_stage(&self, m: &mut Machine) -> EmittedStage {
        let nanoseconds = m.nanoseconds(self.plan.cycles.audit);
        m.stage("audit the gradient", self.results.start, nanoseconds, |m, index| {
            m.when_equal(&index, self.results.start - 1, |m| {
                let spoilt = self.any(m, &(self.results.start.into()..self.results.end.into()));
                m.store_word(&self.word(index.clone()), &spoilt);
            });
            for ((factor, words), other) in self.blocks.iter().zip(&self.spreads) {
                let (block, tensor) = (&index - words.start, tensor(self.plan, *factor));
                m.when_positive(&(&block + 1).min(Int::from(words.end) - &index), |m| {
                    let mut view = self.bindings.side(*factor == Factor::Output).fetched(m);
                    view.start = view.channel(&(&block * BLOCK)).bound(m);
                    let ratio = other.evenness(m);
                    m.update(VectorOp::Mul, &ratio, self.plan.trusted_ratio());
                    m.with_block_size(&block, BLOCK, tensor.channels, |m, channels| {
                        let spoilt = self.judge(m, *factor, &view, channels, &ratio);
                        m.store_word(&self.word(index.clone()), &spoilt);
                    });
                });
            }
        })
    }

    /// Positive if a border outweighs its core in one of the first `channels` of a view.
    fn judge(
        &self,
        m: &mut Machine,
        factor: Factor,
        view: &View,
        channels: i64,
        ratio: &Vector,
    ) -> Int {
        let walks = &self.plan.filter.walks;
        let counts = walks.each_ref().map(|walk| factor.lattices(walk));
        m.any(&(0.into()..counts.iter().product::<i64>().into()), |m, index| {
            let at = m.unravel(&index, counts);
            let lattices: [Lattice; AXES] = std::array::from_fn(|axis| {
                let Lattice { first, step, count, core } = factor.lattice(&walks[axis], &at[axis]);
                let [first, count, start, end] =
                    [first, count, core.start, core.end].map(|int| m.bind(int));
                Lattice { first, step, count, core: start..end }
            });
            let view = view
                .at(&lattices.each_ref().map(|lattice| lattice.first.clone()))
                .every(lattices.each_ref().map(|lattice| lattice.step));
            let [border, core] = [(); 2].map(|()| m.zeros(ceil_div(channels, m.lanes())));
            for slab in slabs(&lattices) {
                for_values(m, &view, &slab, channels, |m, vector, x| {
                    // A power may underflow, and must still not count as zero.
                    let least = m.combine(VectorOp::And, &x, MAGNITUDE);
                    m.update(VectorOp::Min, &least, f32::MIN_POSITIVE);
                    add_fourth_power(m, &least, x);
                    m.update(VectorOp::Add, &border[vector], &least);
                });
            }
            border.iter().for_each(|sum| m.unary(VectorFn::Sqrt, sum, sum));
            // A small part of the core is usually enough.
            let mut grid =
                lattices.each_ref().map(|lattice| &lattice.core.end - &lattice.core.start);
            grid[ROW] = m.bind(grid[ROW].ceil_div(STRETCH));
            m.first_where(&(0.into()..grid.iter().cloned().product()), |m, index| {
                let at = m.unravel(&index, grid.clone());
                let stretch = std::array::from_fn(|axis| {
                    let (core, size) =
                        (&lattices[axis].core, if axis == ROW { STRETCH } else { 1 });
                    let start = &core.start + &at[axis] * size;
                    let end = &start + size;
                    start..if axis == ROW { end.min(&core.end) } else { end }
                });
                for_values(m, &view, &stretch, channels, |m, vector, x| {
                    m.mul_add(&core[vector], &x, &x)
                });
                Int::from(1) - self.outweighs(m, &border, &core, ratio)
            });
            self.outweighs(m, &border, &core, ratio)
        })
    }

    fn outweighs(
        &self,
        m: &mut Machine,
        border: &[Vector],
        core: &[Vector],
        ratio: &Vector,
    ) -> Int {
        let fails = m.load(0.0);
        for (border, core) in border.iter().zip(core) {
            let bound = m.combine(VectorOp::Min, core, MAX_ENERGY);
            m.update(VectorOp::Mul, &bound, ratio);
            m.update(VectorOp::Min, &bound, MAX_ENERGY);
            m.select(&fails, Compare::Less.of(&bound, border), Argument::Bits(1));
        }
        m.any_bit(fails)
    }

    fn word(&self, index: Int) -> Int {
        self.bindings.shared.address() + index * 8
    }

    fn any(&self, m: &mut Machine, words: &Range<Int>) -> Int {
        m.any(words, |_, index| self.word(index).load())
    }
}

fn tensor(plan: &Winograd, factor: Factor) -> &FilterSide {
    if factor == Factor::Input { &plan.filter.input } else { &plan.filter.output }
}

/// Boxes that cover the border: each lies beside the core along one axis, and within it along the outer ones.
fn slabs(lattices: &[Lattice; AXES]) -> impl Iterator<Item = Ranges> {
    let sides = (0..AXES).flat_map(|axis| {
        let Lattice { count, core, .. } = &lattices[axis];
        [0.into()..core.start.clone(), core.end.clone()..count.clone()].map(|side| (axis, side))
    });
    sides.filter(|(_, side)| side.start != side.end).map(|(beside, side)| {
        std::array::from_fn(|axis| match axis.cmp(&beside) {
            std::cmp::Ordering::Less => lattices[axis].core.clone(),
            std::cmp::Ordering::Equal => side.clone(),
            std::cmp::Ordering::Greater => 0.into()..lattices[axis].count.clone(),
        })
    })
}
