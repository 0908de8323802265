//! Splits floats into a head and a tail of bf16, for matrix registers to multiply.
//!
//! Those flush small numbers to zero, and an infinity has no tail. So a chunk is split only if each
//! of its pixels is of a moderate size or zero, and the weights too. Any other takes multiply-adds.
//! The packed weights are the split panels, the same panels unsplit, and a word for their own check.

use super::task::{Chunk, DirectTask};
use crate::backend::{Argument, Memory, Pointer, Shift, Vector, VectorOp};
use crate::emit::band::Fill;
use crate::emit::machine::{Level, Machine};
use crate::emit::math::MAGNITUDE;
use crate::emit::panels;
use crate::emit::place::Place;
use crate::int::Int;
use crate::plan::direct::Direct;

/// The bits of 2^−48 and of 2^48. Beside a product of two such numbers, what is flushed is
/// negligible, and no sum of them overflows.
const MODERATE: [u32; 2] = [(127 - 48) << 23, (127 + 48) << 23];
const UPPER_HALF: Argument = Argument::Bits(0xffff_0000);
/// Half of the last place of a bf16.
const HALF_STEP: Argument = Argument::Bits(0x8000);

/// Fills the packed weights, and returns their words.
pub fn pack(m: &mut Machine, plan: &Direct, plain: &Place, packed: &Place) -> i64 {
    let Direct { filter, panels, .. } = plan;
    let (steps, words, lanes) = (panels.steps(), panels.elements(), m.lanes());
    panels::pack(m, filter, panels, plain, &packed.plus(words), None);
    m.for_pieces(&filter.inputs.into(), &[panels.chunk_inputs], |m, first, inputs| {
        let depth = block_depth(plan, inputs);
        let levels = [
            (words / steps.block, steps.block),
            (steps.chunk / steps.tap, steps.tap),
            (inputs / depth, depth * steps.input),
            (depth / 2 * panels.vectors, lanes),
        ];
        let levels = levels.map(|(count, step)| Level::new(count, [step * 4; 2]));
        let to = packed.plus(first.floor_div(panels.chunk_inputs) * steps.chunk);
        let [from, to] = [to.plus(words), to].map(|place| m.pointer(&place.address()));
        m.nest(&levels, [&from, &to], &mut |m| {
            let halves = |at: &Pointer| [0, depth / 2 * steps.input * 4].map(|it| at.at(it));
            split(m, halves(&from), halves(&to), lanes);
            Default::default()
        });
    });
    let (flaws, start) = (m.load(0.0), m.pointer(&packed.plus(words).address()));
    add_flaws(m, &flaws, &start, words);
    let (flaws, to) = (m.fold_lanes(VectorOp::Or, vec![flaws]), m.pointer(&check(plan, packed)));
    m.store(to.at(0), &flaws, 1);
    2 * words + lanes
}

/// The address of the word that is not zero if the weights cannot be split.
fn check(plan: &Direct, packed: &Place) -> Int {
    packed.plus(2 * plan.panels.elements()).address()
}

fn block_depth(plan: &Direct, inputs: i64) -> i64 {
    plan.tile.matrix_depth(inputs, plan.panels.channels.dot).expect("its sums lie in matrices")
}

impl DirectTask<'_> {
    /// Splits a band that has just been filled, where it lies. The result is positive if it is left as it is.
    pub(super) fn split_band(&self, m: &mut Machine, fill: &Fill, band: &Place) -> Int {
        m.remark("split the band");
        let of_weights = m.pointer(&check(self.plan, &self.bindings.weights));
        let flaws = m.load(Argument::Broadcast(of_weights.at(0)));
        drop(of_weights);
        fill.for_pixels(m, band, &mut |m, pixel| add_flaws(m, &flaws, pixel, fill.channels));
        let (flawed, depth) = (m.any_bit(flaws), block_depth(self.plan, fill.channels));
        m.when_equal(&flawed, 0, |m| {
            fill.for_pixels(m, band, &mut |m, pixel| {
                along(m, pixel, fill.channels / depth, depth, &mut |m| {
                    let halves = [0, depth / 2 * 4].map(|offset| pixel.at(offset));
                    split(m, halves, halves, depth / 2);
                })
            })
        });
        flawed
    }

    /// Takes such a chunk to tiles in vectors.
    pub(super) fn unsplit_chunk(&self, m: &mut Machine, chunk: &Chunk) {
        let plan = self.plan.unsplit().expect("it splits floats");
        let weights = &chunk.weights + plan.panels.elements() * 4;
        DirectTask { plan: &plan, tiles: None, ..self.clone() }
            .chunk(m, &Chunk { weights, ..chunk.clone() });
    }
}

/// Runs `body` so many times, with a pointer that moves on by `words` and is then put back.
fn along(
    m: &mut Machine,
    at: &Pointer,
    count: i64,
    words: i64,
    body: &mut dyn FnMut(&mut Machine),
) {
    let [moved] = m.nest(&[Level::new(count, [words * 4])], [at], &mut |m| {
        body(m);
        [0.into()]
    });
    m.advance(at, &(moved * -1));
}

/// Sets bits of `flaws` unless, in each lane, the largest of these floats is moderate or zero.
fn add_flaws(m: &mut Machine, flaws: &Vector, start: &Pointer, count: i64) {
    let (largest, lanes) = (m.load(0.0), m.lanes());
    // As integers, magnitudes keep their order, and a NaN is the largest.
    let take = |m: &mut Machine, at: Memory, lanes: i64| {
        let magnitude = m.load_lanes(at, lanes);
        m.update(VectorOp::And, &magnitude, MAGNITUDE);
        m.update(VectorOp::MaxInt, &largest, &magnitude);
    };
    along(m, start, count / lanes, lanes, &mut |m| take(m, start.at(0), lanes));
    if count % lanes > 0 {
        take(m, start.at(count / lanes * lanes * 4), count % lanes);
    }
    let change = m.combine(VectorOp::MaxInt, &largest, Argument::Bits(MODERATE[0]));
    m.update(VectorOp::MinInt, &change, Argument::Bits(MODERATE[1]));
    m.update(VectorOp::Xor, &change, &largest);
    m.update(VectorOp::MinInt, &change, &largest);
    m.update(VectorOp::Or, flaws, &change);
}

/// Of two vectors of floats, stores one with both heads in each lane, and one with both tails.
fn split(m: &mut Machine, from: [Memory; 2], to: [Memory; 2], lanes: i64) {
    let rests = from.map(|at| m.load_lanes(at, lanes));
    for (at, is_head) in to.into_iter().zip([true, false]) {
        let [lower, upper] = rests.each_ref().map(|rest| {
            let nearest = m.combine(VectorOp::AddInt, rest, HALF_STEP);
            m.update(VectorOp::And, &nearest, UPPER_HALF);
            if is_head {
                m.update(VectorOp::Sub, rest, &nearest);
            }
            nearest
        });
        m.shift(Shift::Right, &lower, &lower, 16);
        m.update(VectorOp::Or, &lower, &upper);
        m.store(at, &lower, lanes);
    }
}
