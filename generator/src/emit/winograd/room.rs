//! The scratch of Winograd's algorithm.

use crate::emit::bindings::Bindings;
use crate::emit::place::Place;
use crate::emit::schedule::aligned;
use crate::plan::winograd::{Spectrum, Winograd};
use crate::problem::WinogradSchedule;

/// A batch's values at the interpolation points.
pub struct Spectra {
    pub place: Place,
    pub layout: Spectrum,
}

/// Where the steps keep a batch, and a strip of it.
pub struct Room<'a> {
    pub bindings: &'a Bindings<'a>,
    pub inputs: Spectra,
    pub outputs: Spectra,
    /// Whether `outputs` holds all channels, or else one block at a time.
    pub all_outputs: bool,
    pub band: Place,
    /// One vector of channels of a strip, after the transform down its columns.
    pub columns: Place,
}

/// The elements of the bound scratch that are in use.
pub struct Used<'a> {
    pub bindings: &'a Bindings<'a>,
    pub shared: i64,
    pub local: i64,
}

impl<'a> Room<'a> {
    /// Puts the spectra after what is `used`, and adds them to it.
    pub fn new(plan: &Winograd, band: Place, used: &mut Used<'a>) -> Room<'a> {
        let staged = plan.schedule == WinogradSchedule::Staged;
        let all_outputs = staged || plan.gradient;
        let outputs = if all_outputs { plan.filter.outputs } else { plan.panels.block_outputs() };
        // If a point's inputs are used once, the next point's outputs can take their place in the cache.
        let overlaid = !all_outputs && plan.panels.blocks() == 1;
        let widths =
            if overlaid { [plan.depth().max(outputs); 2] } else { [plan.depth(), outputs] };
        let [input_layout, output_layout] =
            widths.map(|channels| plan.spectrum(channels, plan.panels.channels.width));
        let apart = if overlaid { output_layout.point } else { output_layout.elements };
        let first = used.take(plan, apart + input_layout.elements);
        let columns = used.bindings.local.plus(used.local);
        used.local += aligned(plan.column_words());
        Room {
            columns,
            bindings: used.bindings,
            inputs: Spectra { place: first.plus(apart), layout: input_layout },
            outputs: Spectra { place: first, layout: output_layout },
            all_outputs,
            band,
        }
    }
}

impl Used<'_> {
    /// Room for something that lasts through a batch, and so is shared if the steps are stages.
    pub fn take(&mut self, plan: &Winograd, elements: i64) -> Place {
        let (array, used) = match plan.schedule {
            WinogradSchedule::Staged => (&self.bindings.shared, &mut self.shared),
            WinogradSchedule::Fused => (&self.bindings.local, &mut self.local),
        };
        *used += elements;
        array.plus(*used - elements)
    }

    /// Room for the band of either side.
    pub fn take_band(&mut self, plan: &Winograd) -> Place {
        let band = self.bindings.local.plus(self.local);
        self.local +=
            aligned(plan.input_band(plan.strip.cells).words().max(plan.output_band().words()));
        band
    }
}
