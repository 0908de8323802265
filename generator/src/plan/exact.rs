//! When Winograd's algorithm is exact on integers.
//!
//! Inputs and weights are transformed in 16 bits, and must fit them at every point. All that follows
//! wraps in 32 bits, and gives each sum times the transforms' scale. The odd part of that has an
//! inverse, so only its factors of 2 take bits from the sum.

use super::filter::Filter;
use super::transform::{Matrix, Transform};
use crate::backend::Format;

/// Bytes less a zero point lie within a range of this width, which holds 0.
const WIDTH: f64 = 255.0;
/// The greatest size of an `i8`.
const SIGNED: f64 = 128.0;

/// What takes the scale out of a sum: a product that wraps, and then a signed shift to the right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unscaling {
    pub factor: u32,
    pub shift: u8,
}

impl Unscaling {
    pub fn new([outer, inner]: [Transform; 2]) -> Unscaling {
        let scale = (outer.scale() * inner.scale()) as u32;
        let shift = scale.trailing_zeros();
        // The order of each odd number divides 2^30.
        Unscaling { factor: (scale >> shift).wrapping_pow((1 << 30) - 1), shift: shift as u8 }
    }
}

/// Whether nothing is lost with these transforms on the last two axes, whatever the data.
pub fn is_exact(filter: &Filter, transforms: [Transform; 2]) -> bool {
    let is_signed = filter.weights.format == Format::I8 && !filter.weights.has_zero_point;
    let fits = |matrix: fn(&Transform) -> Matrix, is_signed: bool| {
        let [outer, inner] = transforms.each_ref().map(matrix);
        outer.iter().all(|a| inner.iter().all(|b| reach(a, b, is_signed) <= f64::from(i16::MAX)))
    };
    let terms = filter.inputs as f64 * filter.volume(|walk| walk.phase_taps());
    let sum = terms * WIDTH * if is_signed { SIGNED } else { WIDTH };
    fits(Transform::input_matrix, false)
        && fits(Transform::filter_matrix, is_signed)
        && sum <= f64::from(i32::MAX >> Unscaling::new(transforms).shift)
}

/// The greatest size at the point that has these rows.
fn reach(outer: &[f64], inner: &[f64], is_signed: bool) -> f64 {
    let factors = || outer.iter().flat_map(|a| inner.iter().map(move |b| a * b));
    let [up, down] = [1.0, -1.0].map(|sign| factors().map(|it| (it * sign).max(0.0)).sum::<f64>());
    if is_signed { SIGNED * (up + down) } else { WIDTH * up.max(down) }
}
