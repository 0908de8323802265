//! Splits floats into a head and a tail of bf16, for matrix registers to multiply.
//!
//! Those flush small numbers to zero, and an infinity has no tail. So inputs that are not of a moderate
//! size move to a second band, and leave zeros behind. That band is zero elsewhere, and takes
//! multiply-adds. An output thus depends on no other input than its own. If the weights are not moderate,
//! all inputs move.
//!
//! The packed weights are the split panels, the same panels unsplit, and a word for their own check.

use super::task::{Chunk, DirectTask};
use crate::backend::{Argument, Memory, Pointer, Shift, Vector, VectorOp};
use crate::emit::band::Fill;
use crate::emit::machine::{Level, Machine};
use crate::emit::math::MAGNITUDE;
use crate::emit::panels;
use crate::emit::place::Place;
use crate::emit::transfer::clear;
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
    let start = m.pointer(&packed.plus(words).address());
    let flaws = flaws(m, &start, words);
    let flawed = m.any_bit(flaws);
    let (flaws, to) = (m.broadcast_integer(&flawed.min(1)), m.pointer(&check(plan, packed)));
    m.store(to.at(0), &flaws, 1);
    drop((start, flaws, to));
    m.when_positive(&flawed, |m| clear(m, packed, words));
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
    /// Splits a band that has just been filled, where it lies. The result is 1 if inputs have moved
    /// to the second band, and else 0.
    pub(super) fn split_band(&self, m: &mut Machine, fill: &Fill, band: &Place) -> Int {
        m.remark("split the band");
        let (channels, second) = (fill.channels, fill.band.words() * 4);
        let of_weights = |m: &mut Machine| {
            let word = m.pointer(&check(self.plan, &self.bindings.weights));
            m.load(Argument::Broadcast(word.at(0)))
        };
        let all = of_weights(m);
        fill.for_pixels(m, band, &mut |m, pixel| {
            let own = flaws(m, pixel, channels);
            m.update(VectorOp::Or, &all, &own);
        });
        let flawed = m.any_bit(all);
        m.when_positive(&flawed, |m| {
            let always = of_weights(m);
            fill.for_pixels(m, band, &mut |m, pixel| {
                let (own, moves) = (flaws(m, pixel, channels), m.load(0.0));
                m.update(VectorOp::Or, &own, &always);
                m.update(VectorOp::SubInt, &moves, &own);
                m.shift(Shift::RightSigned, &moves, &moves, 31);
                for_vectors(m, pixel, channels, &mut |m, at, lanes| {
                    let inputs = m.load_lanes(at, lanes);
                    let moved = m.combine(VectorOp::And, &inputs, &moves);
                    m.update(VectorOp::Xor, &inputs, &moved);
                    m.store(at, &inputs, lanes);
                    m.store(at.plus(second), &moved, lanes);
                });
            });
        });
        let depth = block_depth(self.plan, channels);
        fill.for_pixels(m, band, &mut |m, pixel| {
            along(m, pixel, channels / depth, depth, &mut |m| {
                let halves = [0, depth / 2 * 4].map(|offset| pixel.at(offset));
                split(m, halves, halves, depth / 2);
            })
        });
        m.bind(flawed.min(1))
    }

    /// Takes the second band of a chunk to tiles in vectors, as if it were the chunk before.
    pub(super) fn unsplit_chunk(&self, m: &mut Machine, chunk: &Chunk) {
        let (Some(plan), mut chunk) = (self.plan.unsplit(), chunk.clone()) else { return };
        chunk.window.start = chunk.window.start.plus(plan.band.map_or(0, |band| band.words()));
        (chunk.weights, chunk.later) = (chunk.weights + plan.panels.elements() * 4, 1.into());
        DirectTask { plan: &plan, tiles: None, ..self.clone() }.chunk(m, &chunk);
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

/// Gives `body` each vector of so many floats, with its lanes.
fn for_vectors(
    m: &mut Machine,
    start: &Pointer,
    count: i64,
    body: &mut dyn FnMut(&mut Machine, Memory, i64),
) {
    let lanes = m.lanes();
    along(m, start, count / lanes, lanes, &mut |m| body(m, start.at(0), lanes));
    if count % lanes > 0 {
        body(m, start.at(count / lanes * lanes * 4), count % lanes);
    }
}

/// A new vector that is zero in each lane where the largest of these floats is moderate or zero, and
/// a positive integer elsewhere.
fn flaws(m: &mut Machine, start: &Pointer, count: i64) -> Vector {
    // As integers, magnitudes keep their order, and a NaN is the largest.
    let largest = m.load(0.0);
    for_vectors(m, start, count, &mut |m, at, lanes| {
        let magnitude = m.load_lanes(at, lanes);
        m.update(VectorOp::And, &magnitude, MAGNITUDE);
        m.update(VectorOp::MaxInt, &largest, &magnitude);
    });
    let change = m.combine(VectorOp::MaxInt, &largest, Argument::Bits(MODERATE[0]));
    m.update(VectorOp::MinInt, &change, Argument::Bits(MODERATE[1]));
    m.update(VectorOp::Xor, &change, &largest);
    m.update(VectorOp::MinInt, &change, &largest);
    change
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
