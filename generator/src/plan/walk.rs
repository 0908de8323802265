//! One axis of a convolution: which taps join which inputs to which outputs, in every pass.

use std::ops::Range;

use crate::int::{Int, Size, ceil_div, gcd};

/// An axis as a kernel walks it, from the tensor that it reads to the one that it writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Walk {
    /// The extent to plan for; a body takes [`Walk::input_count`].
    pub inputs: i64,
    /// The extent to plan for; a body takes [`Walk::output_count`].
    pub outputs: i64,
    pub taps: i64,
    pub stride: i64,
    pub dilation: i64,
    pub pad: i64,
    /// Whether `output = input × stride + tap × dilation − pad`, and not the other way round.
    pub transposed: bool,
    pub open: Option<Open>,
}

/// Extents that each call decides: `unit`, times its batch, and times some of its spatial extents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Open {
    pub unit: i64,
    pub batch: bool,
    pub axes: [bool; 3],
    /// Whether the call moves the start of the inputs, as a stream's history does.
    pub history: bool,
}

impl Open {
    /// Extents that no call changes.
    pub fn fixed(unit: i64) -> Open {
        Open { unit, batch: false, axes: [false; 3], history: false }
    }

    /// The call's size for each of its spatial axes.
    fn sizes(self, size: fn(usize) -> Size) -> impl Iterator<Item = Size> {
        (0..3).filter(move |&axis| self.axes[axis]).map(size)
    }
}

/// The outputs of a walk that have one remainder by the stride. They are a plain convolution:
/// output `q` of the phase reads input `origin + q × input_step + j × tap_step` through filter tap
/// `first_tap + j × filter_step`. A walk that is not transposed has one phase.
#[derive(Clone, Debug)]
pub struct Phase {
    pub first_output: Int,
    pub outputs: Int,
    pub origin: Int,
    pub taps: Int,
    pub first_tap: Int,
}

/// The `i` in `0..count` for which `first + i × step` lies in `0..extent`.
pub fn inside(first: &Int, step: i64, count: &Int, extent: impl Into<Int>) -> Range<Int> {
    let reaching = |position: Int| (position - first).ceil_div(step).max(0).min(count);
    reaching(0.into())..reaching(extent.into())
}

impl Walk {
    /// An axis that the filter does not span.
    pub fn pointwise(extent: i64) -> Walk {
        let (inputs, outputs) = (extent, extent);
        Walk {
            inputs,
            outputs,
            taps: 1,
            stride: 1,
            dilation: 1,
            pad: 0,
            transposed: false,
            open: None,
        }
    }

    /// One pointwise walk for this one and the next inner, which are pointwise.
    pub fn joined(&self, inner: &Walk) -> Walk {
        let open = (self.open.is_some() || inner.open.is_some()).then(|| {
            let [a, b] = [self, inner].map(|walk| walk.open.unwrap_or(Open::fixed(walk.inputs)));
            let axes = std::array::from_fn(|axis| a.axes[axis] || b.axes[axis]);
            Open { batch: a.batch || b.batch, axes, ..Open::fixed(a.unit * b.unit) }
        });
        Walk { open, ..Walk::pointwise(self.inputs * inner.inputs) }
    }

    /// The pointwise walk over the outputs of an axis whose length is fixed.
    pub fn over_outputs(&self) -> Walk {
        Walk { open: self.open, ..Walk::pointwise(self.outputs) }
    }

    pub fn input_count(&self) -> Int {
        self.count(self.inputs, Size::Input)
    }

    pub fn output_count(&self) -> Int {
        self.count(self.outputs, Size::Output)
    }

    fn count(&self, planned: i64, size: fn(usize) -> Size) -> Int {
        let Some(open) = self.open else { return planned.into() };
        let sizes = open.batch.then_some(Size::Batch).into_iter().chain(open.sizes(size));
        sizes.map(Int::from).product::<Int>() * open.unit
    }

    /// The blocks of this many outputs that cover the longest phase.
    pub fn blocks(&self, outputs: i64) -> Int {
        self.output_count().ceil_div(self.output_step()).ceil_div(outputs)
    }

    /// The same walk, without a stride or dilation that has no effect.
    pub fn simplified(mut self) -> Walk {
        if self.taps == 1 {
            self.dilation = 1;
        }
        if self.open.is_none() && 1 == if self.transposed { self.inputs } else { self.outputs } {
            self.stride = 1;
        }
        if self.transposed && self.taps == 1 && self.stride == 1 {
            (self.transposed, self.pad) = (false, -self.pad);
        }
        self
    }

    pub fn is_pointwise(&self) -> bool {
        *self == Walk { open: self.open, ..Walk::pointwise(self.inputs) }
    }

    pub fn phases(&self) -> i64 {
        self.output_step().min(if self.open.is_some() { i64::MAX } else { self.outputs })
    }

    pub fn output_step(&self) -> i64 {
        if self.transposed { self.stride } else { 1 }
    }

    pub fn input_step(&self) -> i64 {
        if self.transposed { 1 } else { self.stride }
    }

    pub fn tap_step(&self) -> i64 {
        self.dilation / gcd(self.dilation, self.output_step())
    }

    pub fn filter_step(&self) -> i64 {
        if self.transposed { -self.stride / gcd(self.stride, self.dilation) } else { 1 }
    }

    /// The most outputs of any phase.
    pub fn phase_outputs(&self) -> i64 {
        ceil_div(self.outputs, self.output_step())
    }

    /// The most taps of any phase.
    pub fn phase_taps(&self) -> i64 {
        ceil_div(self.taps, self.filter_step().abs())
    }

    /// The taps of a phase, if all have the same number.
    pub fn common_taps(&self) -> Option<i64> {
        let taps = |phase: i64| self.phase(&phase.into()).taps.known();
        taps(0).filter(|&first| (1..self.phases()).all(|phase| taps(phase) == Some(first)))
    }

    pub fn phase(&self, index: &Int) -> Phase {
        let first_output = index.clone();
        let moved = self.open.filter(|open| open.history);
        let history: Int = moved.iter().flat_map(|it| it.sizes(Size::History)).map(Int::from).sum();
        if !self.transposed {
            let (outputs, taps) = (self.output_count(), self.taps.into());
            return Phase {
                first_output,
                outputs,
                origin: history - self.pad,
                taps,
                first_tap: 0.into(),
            };
        }
        // The phase's taps solve tap × dilation ≡ index + pad modulo the stride.
        let (common, period) = (gcd(self.stride, self.dilation), -self.filter_step());
        let target = index + self.pad;
        let inverse = modular_inverse(self.tap_step(), period);
        let lowest = target.floor_div(common).product_modulo(inverse, period).min(self.taps);
        let taps = (Int::from(self.taps) - &lowest).ceil_div(period);
        let taps = (taps - target.modulo(common) * self.taps).max(0);
        let first_tap = lowest + (&taps - 1).max(0) * period;
        let outputs = match self.outputs % self.stride {
            0 => self.output_count().floor_div(self.stride),
            _ => (self.output_count() - index).ceil_div(self.stride),
        };
        let origin = (target - &first_tap * self.dilation).floor_div(self.stride) + history;
        Phase { first_output, outputs, origin, taps, first_tap }
    }

    /// The taps of a phase that reach an input for its output `q`.
    pub fn valid_taps(&self, phase: &Phase, q: &Int) -> Range<Int> {
        if !self.is_padded() {
            return 0.into()..phase.taps.clone();
        }
        inside(
            &(&phase.origin + q * self.input_step()),
            self.tap_step(),
            &phase.taps,
            self.input_count(),
        )
    }

    /// The first output after some output for which other taps are valid than its `valid` ones, or
    /// `end` if that is sooner. As outputs go on, earlier taps enter the input and later ones leave it.
    pub fn next_change(&self, phase: &Phase, valid: &Range<Int>, end: &Int) -> Int {
        let crossing = |taps: &Int, position: Int| {
            let first = &phase.origin + (taps - 1) * self.tap_step();
            let never = (Int::from(1) - taps).max(0) * (1 << 50);
            (position - first).ceil_div(self.input_step()) + never
        };
        end.min(crossing(&valid.start, 0.into())).min(crossing(&valid.end, self.input_count()))
    }

    /// The outputs of a known phase for which every tap is valid.
    pub fn interior(&self, phase: &Phase) -> Range<i64> {
        let reach = (phase.taps.expect_known() - 1).max(0) * self.tap_step();
        let range =
            inside(&phase.origin, self.input_step(), &phase.outputs, (self.inputs - reach).max(0));
        range.start.expect_known()..range.end.expect_known()
    }

    /// Estimates the pairs of an output and a tap that meet an input, from a sample of the taps.
    pub fn valid_products(&self) -> f64 {
        let (narrow, wide) =
            if self.transposed { (self.inputs, self.outputs) } else { (self.outputs, self.inputs) };
        if self.open.is_some_and(|open| open.history) {
            return narrow as f64 * self.taps as f64;
        }
        let sampled = (0..self.taps).step_by(ceil_div(self.taps, 64) as usize);
        let valid = sampled.clone().map(|tap| {
            let range =
                inside(&(tap * self.dilation - self.pad).into(), self.stride, &narrow.into(), wide);
            (range.end - range.start).expect_known() as f64
        });
        valid.sum::<f64>() * self.taps as f64 / sampled.count() as f64
    }

    /// Whether some tap may miss the input.
    pub fn is_padded(&self) -> bool {
        let reach = (self.taps - 1) * self.dilation + 1;
        if self.transposed {
            let tiles = self.dilation == 1 && self.taps <= self.stride && self.pad >= 0;
            !(tiles && self.outputs + self.pad <= self.inputs * self.stride)
        } else {
            // At another length, the inputs that the stride leaves over may be padding.
            let spare = if self.open.is_some() { self.stride - 1 } else { 0 };
            self.pad > 0
                || self.open.is_some_and(|open| open.history)
                || (self.outputs - 1) * self.stride + reach - self.pad + spare > self.inputs
        }
    }
}

/// By the extended Euclidean algorithm, for coprime arguments.
fn modular_inverse(n: i64, modulus: i64) -> i64 {
    let (mut remainders, mut factors) = ((modulus, n % modulus), (0, 1));
    while remainders.1 != 0 {
        let quotient = remainders.0 / remainders.1;
        remainders = (remainders.1, remainders.0 - quotient * remainders.1);
        factors = (factors.1, factors.0 - quotient * factors.1);
    }
    i64::rem_euclid(factors.0, modulus)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every (output, tap, input) that the phases visit.
    fn visited(walk: &Walk) -> Vec<(i64, i64, i64)> {
        let known = |int: &Int| int.known().unwrap();
        let mut triples = Vec::new();
        for phase in (0..walk.phases()).map(|index| walk.phase(&index.into())) {
            for q in 0..known(&phase.outputs) {
                let taps = walk.valid_taps(&phase, &q.into());
                triples.extend((known(&taps.start)..known(&taps.end)).map(|j| {
                    let output = known(&phase.first_output) + q * walk.output_step();
                    let input = known(&phase.origin) + q * walk.input_step() + j * walk.tap_step();
                    (output, known(&phase.first_tap) + j * walk.filter_step(), input)
                }));
            }
        }
        triples.sort_unstable();
        triples
    }

    #[test]
    fn phases_visit_exactly_the_defining_triples() {
        for case in 0..2 * 6 * 6 * 5 * 7 * 3 * 4 {
            let mut rest = case;
            let [transposed, stride, dilation, taps, pad, inputs, outputs] = [2, 6, 6, 5, 7, 3, 4]
                .map(|n| {
                    let digit = rest % n;
                    rest /= n;
                    digit + 1
                });
            let (transposed, pad, outputs) = (transposed == 2, pad - 3, outputs * outputs);
            let walk =
                Walk { inputs, outputs, taps, stride, dilation, pad, transposed, open: None };
            let all = (0..outputs)
                .flat_map(|o| (0..taps).flat_map(move |k| (0..inputs).map(move |i| (o, k, i))));
            let joined = |&(output, tap, input): &(i64, i64, i64)| {
                let (wide, narrow) = if transposed { (output, input) } else { (input, output) };
                wide == narrow * stride + tap * dilation - pad
            };
            assert_eq!(
                visited(&walk.simplified()),
                all.filter(joined).collect::<Vec<_>>(),
                "{walk:?}"
            );
        }
    }
}
