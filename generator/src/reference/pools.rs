//! The results of a pool, in `f64`, before post-ops.

use super::geometry::Image;
use super::post_ops::binary;
use super::sums::{ReferenceSums, gather, zeros};
use crate::problem::{Axis, Binary, ImageSide, PoolFold, Problem};
use crate::tensor::{OutOfMemory, Tensors};

/// Every channel of some pixels of `dst`, a pixel after another.
pub fn pixels(
    problem: &Problem,
    fold: PoolFold,
    inputs: &Tensors,
    chosen: &[usize],
) -> Result<ReferenceSums, OutOfMemory> {
    let to = Image::new(problem, ImageSide::Dst);
    let (mut values, mut pixel_values) = (zeros(chosen.len() * to.channels)?, zeros(to.channels)?);
    let mut squares = 0.0;
    for (&pixel, results) in chosen.iter().zip(values.chunks_mut(to.channels)) {
        let window = to.joins(pixel);
        let (op, first, divisor) = match fold {
            PoolFold::Max => (Binary::Max, f64::NEG_INFINITY, 1),
            PoolFold::Sum => (Binary::Add, 0.0, 1),
            PoolFold::Mean { counts_padding: false } => (Binary::Add, 0.0, window.len()),
            PoolFold::Mean { counts_padding: true } => {
                let axes = problem.axes.iter().zip(to.position(pixel));
                (Binary::Add, 0.0, axes.map(|(axis, at)| padded_taps(axis, at)).product())
            }
        };
        results.fill(first);
        for (_, joined) in window {
            gather(&inputs["src"], &to.opposite(), joined, &mut pixel_values);
            for (result, &value) in results.iter_mut().zip(&pixel_values) {
                *result = binary(op, *result, value);
                squares += if value.is_finite() { (value / divisor as f64).powi(2) } else { 0.0 };
            }
        }
        results.iter_mut().for_each(|result| *result /= divisor as f64);
    }
    Ok(ReferenceSums { typical: (squares / values.len().max(1) as f64).sqrt(), values })
}

/// The taps of an output that end within the padded input.
fn padded_taps(axis: &Axis, output: usize) -> usize {
    let padded = axis.pad_begin + axis.input + axis.pad_end;
    (0..axis.kernel).filter(|tap| output as i64 * axis.stride + tap < padded).count()
}
