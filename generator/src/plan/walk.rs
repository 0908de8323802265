//! One axis of a convolution: which taps join which inputs to which outputs, in every pass.

use std::ops::Range;

use crate::int::{Int, ceil_div, gcd};

/// An axis as a kernel walks it, from the tensor that it reads to the one that it writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Walk {
    pub inputs: i64,
    pub outputs: i64,
    pub taps: i64,
    pub stride: i64,
    pub dilation: i64,
    pub pad: i64,
    /// Whether `output = input × stride + tap × dilation − pad`, and not the other way round.
    pub transposed: bool,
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
pub fn inside(first: &Int, step: i64, count: &Int, extent: i64) -> Range<Int> {
    let reaching = |position: i64| (Int::from(position) - first).ceil_div(step).max(0).min(count);
    reaching(0)..reaching(extent)
}

impl Walk {
    /// An axis that the filter does not span.
    pub fn pointwise(extent: i64) -> Walk {
        let (inputs, outputs) = (extent, extent);
        Walk { inputs, outputs, taps: 1, stride: 1, dilation: 1, pad: 0, transposed: false }
    }

    /// The same walk, without a stride or dilation that has no effect.
    pub fn simplified(mut self) -> Walk {
        if self.taps == 1 {
            self.dilation = 1;
        }
        if 1 == if self.transposed { self.inputs } else { self.outputs } {
            self.stride = 1;
        }
        if self.transposed && self.taps == 1 && self.stride == 1 {
            (self.transposed, self.pad) = (false, -self.pad);
        }
        self
    }

    pub fn is_pointwise(&self) -> bool {
        *self == Walk::pointwise(self.inputs)
    }

    pub fn phases(&self) -> i64 {
        self.output_step().min(self.outputs)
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

    pub fn phase(&self, index: &Int) -> Phase {
        let first_output = index.clone();
        if !self.transposed {
            let (outputs, taps) = (self.outputs.into(), self.taps.into());
            return Phase {
                first_output,
                outputs,
                origin: (-self.pad).into(),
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
            0 => Int::from(self.phase_outputs()),
            _ => (Int::from(self.outputs) - index).ceil_div(self.stride),
        };
        let origin = (target - &first_tap * self.dilation).floor_div(self.stride);
        Phase { first_output, outputs, origin, taps, first_tap }
    }

    /// The taps of a phase that reach an input for its output `q`.
    pub fn valid_taps(&self, phase: &Phase, q: &Int) -> Range<Int> {
        if !self.is_padded() {
            return 0.into()..phase.taps.clone();
        }
        inside(&(&phase.origin + q * self.input_step()), self.tap_step(), &phase.taps, self.inputs)
    }

    /// The outputs of a known phase for which every tap is valid.
    pub fn interior(&self, phase: &Phase) -> Range<i64> {
        let reach = (phase.taps.offset - 1).max(0) * self.tap_step();
        let range =
            inside(&phase.origin, self.input_step(), &phase.outputs, (self.inputs - reach).max(0));
        range.start.offset..range.end.offset
    }

    /// Whether some tap may miss the input.
    pub fn is_padded(&self) -> bool {
        let reach = (self.taps - 1) * self.dilation + 1;
        if self.transposed {
            let tiles = self.dilation == 1 && self.taps <= self.stride && self.pad >= 0;
            !(tiles && self.outputs + self.pad <= self.inputs * self.stride)
        } else {
            self.pad > 0 || (self.outputs - 1) * self.stride + reach - self.pad > self.inputs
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
            let walk = Walk { inputs, outputs, taps, stride, dilation, pad, transposed };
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
