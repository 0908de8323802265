//! How far Winograd's algorithm lets an input move results that do not depend on it.
//!
//! Every result of a tile takes rounding errors from all the tile's inputs. The *energy* of some
//! values is the sum of their squares. A result is trusted if the energy that reaches it stays
//! within a ratio of the energy that it depends on; a body computes the others directly.

use std::ops::Range;

use super::filter::Filter;
use super::walk::Walk;
use crate::int::{Int, gcd};

/// The share of a result's own inputs by which the contract lets others move it.
const PROMISED_LEAK: f64 = 1e-3;
/// The leak as a share of the leaking inputs times their weights, for each unit of amplification. The
/// largest that was measured is 0.6 of this.
const LEAK: f64 = 2e-6;
/// Small amplifications are not extrapolated past this ratio.
const MAX_RATIO: f64 = 4096.0;
/// The least share of a gradient's lattice that its core needs, so that even data keeps a wide margin.
const MIN_CORE_SHARE: f64 = 1.0 / 32.0;

/// No greater energy is trusted, since products of such values may overflow at the interpolation points.
pub const MAX_ENERGY: f32 = 1e30;
/// No smaller energy is relied on, since squares may have underflowed.
pub const MIN_ENERGY: f32 = 1e-30;

/// The ratio of energies up to which a tile with this amplification keeps the promise.
pub fn trusted_ratio(amplification: f64) -> f32 {
    (PROMISED_LEAK / (LEAK * amplification)).powi(2).min(MAX_RATIO) as f32
}

/// Evenly spaced positions along one axis of a tensor, which share tiles in a weight gradient.
pub struct Lattice {
    pub first: Int,
    pub step: i64,
    pub count: Int,
    /// Those of them that all their taps meet. Only the others can leak.
    pub core: Range<Int>,
}

/// The tensors that a weight gradient multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Factor {
    /// The filter's input side.
    Input,
    /// Its output side.
    Output,
}

impl Filter {
    /// The factors of a weight gradient whose borders can leak. Padding on the input side stands
    /// for zeros that each tap multiplies, unless it was cropped from a `deconv`'s output.
    pub fn leaking_factors(&self) -> &'static [Factor] {
        if self.crops { &[Factor::Input, Factor::Output] } else { &[Factor::Input] }
    }

    /// Whether the cores are large enough for a gradient of evenly spread data to be trusted.
    pub fn has_cores(&self) -> bool {
        self.leaking_factors().iter().all(|factor| factor.core_share(&self.walks) >= MIN_CORE_SHARE)
    }

    /// Estimates the pixels of the input side that lie outside the cores.
    pub fn border_pixels(&self) -> f64 {
        self.volume(|walk| walk.inputs) * (1.0 - Factor::Input.core_share(&self.walks))
    }
}

impl Factor {
    /// Taps that meet the same remainder by the stride share a lattice.
    pub fn lattices(self, walk: &Walk) -> i64 {
        match self {
            Factor::Input => period(walk).min(walk.taps),
            Factor::Output => 1,
        }
    }

    pub fn lattice(self, walk: &Walk, index: &Int) -> Lattice {
        if walk.is_pointwise() {
            let count = walk.input_count();
            return Lattice { first: 0.into(), step: 1, core: 0.into()..count.clone(), count };
        }
        if self == Factor::Output {
            let Range { start, end } = walk.interior(&walk.phase(&0.into()));
            let (count, core) = (walk.outputs.into(), start.into()..end.into());
            return Lattice { first: 0.into(), step: 1, count, core };
        }
        let origin = |tap: &Int| tap * walk.dilation - walk.pad;
        let last =
            index + (Int::from(walk.taps - 1) - index).floor_div(period(walk)) * period(walk);
        let first = origin(index).modulo(walk.stride);
        let count = (Int::from(walk.inputs) - &first).ceil_div(walk.stride);
        let start = origin(&last).floor_div(walk.stride).max(0).min(&count);
        let end = (origin(index).floor_div(walk.stride) + walk.outputs).min(&count).max(&start);
        Lattice { first, step: walk.stride, count, core: start..end }
    }

    /// The least share of a lattice that its core has.
    fn core_share(self, walks: &[Walk]) -> f64 {
        let worst = |walk: &Walk| {
            let shares = (0..self.lattices(walk)).map(|index| {
                let Lattice { count, core, .. } = self.lattice(walk, &index.into());
                match (count.known(), (core.end - core.start).known()) {
                    (Some(count @ 1..), Some(core)) => core as f64 / count as f64,
                    _ => 1.0,
                }
            });
            shares.fold(1.0, f64::min)
        };
        walks.iter().map(worst).product()
    }
}

/// The taps from one to the next that meets the same remainder by the stride.
fn period(walk: &Walk) -> i64 {
    walk.stride / gcd(walk.stride, walk.dilation)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_core_holds_the_inputs_that_all_taps_of_its_lattice_meet() {
        for case in 0..4 * 3 * 5 * 6 * 9 * 6 {
            let mut rest = case;
            let [stride, dilation, taps, pad, inputs, outputs] = [4, 3, 5, 6, 9, 6].map(|n| {
                let digit = rest % n;
                rest /= n;
                digit + 1
            });
            let (pad, transposed) = (pad - 3, false);
            let walk =
                Walk { inputs, outputs, taps, stride, dilation, pad, transposed, open: None };
            let meets = |tap: i64, input: i64| {
                (0..outputs).any(|output| output * stride + tap * dilation - pad == input)
            };
            for index in 0..Factor::Input.lattices(&walk) {
                let Lattice { first, step, count, core } =
                    Factor::Input.lattice(&walk, &index.into());
                let at = |index: &Int| (&first + index * step).known().unwrap();
                let own = || (index..taps).step_by(period(&walk) as usize);
                let met = (0..inputs).filter(|&input| own().all(|tap| meets(tap, input)));
                assert!(
                    met.eq((at(&core.start)..at(&core.end)).step_by(step as usize)),
                    "{walk:?}"
                );
                assert!((inputs..inputs + step).contains(&at(&count)), "{walk:?}");
            }
        }
    }
}
