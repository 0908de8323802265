//! A band: a padded, channels-last copy in scratch of the inputs that a task reads.
//!
//! It serves any padding and layout in bounded code, since all that reads it sees no border.

use super::filter::{AXES, Strides};
use super::walk::Walk;
use crate::backend::Format;
use crate::int::{Int, ceil_div, gcd};

#[derive(Clone, Copy, Debug)]
pub struct Band {
    pub spans: [Span; AXES],
    /// Elements from one pixel to the next.
    pub pitch: i64,
    pub format: Format,
}

/// One axis of a band: `copies` runs of `length` inputs that are `step` apart in the tensor. Taps
/// share one run, unless they lie so far apart that a run for each is smaller.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub copies: i64,
    pub length: i64,
    pub step: i64,
    /// The outputs that it has room for.
    pub outputs: i64,
    /// Positions of the band from one output to the next.
    pub per_output: i64,
    /// Positions of the band from one tap to the next.
    pub per_tap: i64,
}

impl Span {
    /// Room for this many outputs and taps of a phase.
    pub fn new(walk: &Walk, outputs: i64, taps: i64) -> Span {
        let output_step = if outputs > 1 { walk.input_step() } else { 0 };
        let tap_step = if taps > 1 { walk.tap_step() } else { 0 };
        let step = gcd(output_step, tap_step).max(1);
        let (per_output, per_tap) = (output_step / step, tap_step / step);
        let length = (outputs - 1) * per_output + (taps - 1) * per_tap + 1;
        if length <= outputs * taps {
            return Span { copies: 1, length, step, outputs, per_output, per_tap };
        }
        Span {
            copies: taps,
            length: outputs,
            step: output_step,
            outputs,
            per_output: 1,
            per_tap: outputs,
        }
    }

    /// Like `new`, but with every input between the first and the last.
    pub fn unbroken(walk: &Walk, outputs: i64, taps: i64) -> Span {
        let (per_output, per_tap) = (walk.input_step(), walk.tap_step());
        let length = (outputs - 1) * per_output + (taps - 1) * per_tap + 1;
        Span { copies: 1, length, step: 1, outputs, per_output, per_tap }
    }

    pub fn positions(&self) -> i64 {
        self.copies * self.length
    }

    /// Those of each run that so many outputs read.
    pub fn length_for(&self, outputs: &Int) -> Int {
        (outputs - self.outputs) * self.per_output + self.length
    }

    /// Those of all runs, up to the last that so many outputs read.
    pub fn positions_for(&self, outputs: &Int) -> Int {
        self.length_for(outputs) + (self.copies - 1) * self.length
    }
}

impl Band {
    pub fn new(
        walks: &[Walk; AXES],
        outputs: [i64; AXES],
        taps: [i64; AXES],
        channels: i64,
    ) -> Band {
        let spans = std::array::from_fn(|axis| Span::new(&walks[axis], outputs[axis], taps[axis]));
        Band { spans, pitch: pitch(channels), format: Format::F32 }
    }

    /// The same for other elements, with each pixel's `channels` in a whole number of words.
    pub fn holding(self, channels: i64, format: Format) -> Band {
        let per_word = 4 / format.bytes();

        Band { pitch: pitch(ceil_div(channels, per_word)) * per_word, format, ..self }
    }

    pub fn strides(&self) -> Strides {
        Strides::channels_last(self.spans.map(|span| span.positions()), self.pitch)
    }

    /// Its size in 32-bit words.
    pub fn words(&self) -> i64 {
        let positions = self.spans.iter().map(Span::positions);
        ceil_div(
            positions.fold(self.pitch * self.format.bytes(), i64::saturating_mul).min(1 << 62),
            4,
        )
    }
}

/// Room for a row of f32 in scratch. Rows a large power of two apart would share few cache sets.
pub fn pitch(channels: i64) -> i64 {
    if channels % 64 == 0 { channels + 16 } else { channels }
}
