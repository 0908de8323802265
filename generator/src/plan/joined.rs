//! Fills the words of a narrow type from neighbouring pixels, where one pixel has too few channels.
//!
//! In a channels-last row, the channels of all taps of an output follow one another. A joined filter
//! takes them as the channels of a single tap, from a band that is a plain copy of each row.

use super::band::{Band, Span};
use super::filter::{AXES, Filter, ROW, Strides};
use super::target::Target;
use super::walk::Walk;
use crate::backend::Format;
use crate::int::round_up;
use crate::problem::{Per, Problem};

/// Longer reductions lose little to a partial word at each tap.
const MAX_JOINED_INPUTS: i64 = 128;

impl Filter {
    /// The same filter with its taps along the row joined, if that saves products or a slow copy.
    pub fn joined(&self, problem: &Problem, target: &Target) -> Option<Filter> {
        let dot = self.matrix_dot(target).unwrap_or(self.widest_dot(target));
        let (walk, per_word) = (self.walks[ROW], dot.channels());
        let inputs = self.inputs * walk.taps;
        let is_dense = !walk.transposed && walk.dilation == 1 && walk.stride <= walk.taps;
        let serves = self.inputs % per_word != 0
            && inputs <= MAX_JOINED_INPUTS
            && self.groups == 1
            && self.input.strides.is_channels_last()
            && is_dense
            && walk.taps > 1
            && self.input.strides.axes[ROW] == self.inputs
            && walk.open.is_none()
            && !self.has_cut_row()
            && problem.zero_points.src != Some(Per::Channel);
        let mut walks = self.walks;
        walks[ROW].taps = 1;
        serves.then(|| Filter { walks, inputs, joined_taps: walk.taps, ..self.clone() })
    }

    /// The channels of a group in one pixel of `input`.
    pub fn pixel_inputs(&self) -> i64 {
        self.inputs / self.joined_taps
    }

    /// The input of a joined filter as pixels of one element, with the taps that fill whole words.
    pub fn by_elements(&self, format: Format) -> ([Walk; AXES], Strides) {
        let (mut walks, mut strides, size) = (self.walks, self.input.strides, self.pixel_inputs());
        let Walk { inputs, stride, pad, .. } = walks[ROW];
        let taps = round_up(self.inputs, 4 / format.bytes());
        walks[ROW] = Walk {
            inputs: inputs * size,
            taps,
            stride: stride * size,
            pad: pad * size,
            ..walks[ROW]
        };
        strides.axes[ROW] = 1;
        (walks, strides)
    }

    /// The band of a joined filter, for a box of outputs and these taps along the outer axes.
    pub fn joined_band(&self, outputs: [i64; AXES], taps: [i64; AXES], format: Format) -> Band {
        let (walks, _) = self.by_elements(format);
        let mut band = Band { format, ..Band::new(&walks, outputs, taps, 1) };
        band.spans[ROW] = Span::unbroken(&walks[ROW], outputs[ROW], walks[ROW].taps);
        band
    }
}
