//! The sums of each pass, in `f64`, before scales, bias and post-ops.

use super::geometry::{Image, filter_start};
use super::numbers::{parameter, root_mean_square};
use crate::problem::{ImageSide, Pass, Problem};
use crate::tensor::{OutOfMemory, Tensor, Tensors};

/// The values of one output.
pub struct ReferenceSums {
    pub values: Vec<f64>,
    /// The root mean square that they would have on average if every term had a random sign. It
    /// stands in for the actual one when a few values happen to be small.
    pub typical: f64,
}

/// Every channel of some pixels of `dst` or `diff_src`, a pixel after another.
pub fn pixels(
    problem: &Problem,
    inputs: &Tensors,
    chosen: &[usize],
) -> Result<ReferenceSums, OutOfMemory> {
    let forward = problem.pass == Pass::Forward;
    let to = Image::new(problem, if forward { ImageSide::Dst } else { ImageSide::Src });
    let from = to.opposite();
    let source = &inputs[if forward { "src" } else { "diff_dst" }];
    let (groups, taps) = (problem.groups as usize, problem.taps() as usize);
    let (depth, width) = (from.channels / groups, to.channels / groups);

    // [tap][channel read][channel written, within the group]
    let mut table = zeros(taps * from.channels * width)?;
    let (weights, weights_zero) =
        (&inputs["weights"], parameter(inputs, "weights_zero_point", 0.0));
    for read in 0..from.channels {
        for lane in 0..width {
            let written = read / depth * width + lane;
            let (input, output) = if forward { (read, written) } else { (written, read) };
            let start = filter_start(problem, input, output);
            for tap in 0..taps {
                table[(tap * from.channels + read) * width + lane] =
                    weights.get(start + tap) - weights_zero(output);
            }
        }
    }

    let source_zero = parameter(inputs, "src_zero_point", 0.0);
    let mut values = zeros(chosen.len() * to.channels)?;
    let (mut pixel_values, mut squares) = (zeros(from.channels)?, 0.0);
    for (&pixel, sums) in chosen.iter().zip(values.chunks_mut(to.channels)) {
        for (tap, joined) in to.joins(pixel) {
            gather(source, &from, joined, &mut pixel_values);
            let mut rows = table[tap * from.channels * width..].chunks(width).enumerate();
            for (values, sums) in pixel_values.chunks(depth).zip(sums.chunks_mut(width)) {
                for (value, (channel, row)) in values.iter().zip(&mut rows) {
                    let value = value - source_zero(channel);
                    add_multiple(sums, value, row);
                    squares += if value.is_finite() { value * value } else { 0.0 };
                }
            }
        }
    }
    let typical = root_mean_square(table) * (squares / (chosen.len() * groups) as f64).sqrt();
    Ok(ReferenceSums { values, typical })
}

/// `diff_weights` as stored, and `diff_bias`.
pub fn gradients(problem: &Problem, inputs: &Tensors) -> Result<[ReferenceSums; 2], OutOfMemory> {
    let (src, dst) = (Image::new(problem, ImageSide::Src), Image::new(problem, ImageSide::Dst));
    let (groups, taps) = (problem.groups as usize, problem.taps() as usize);
    let (depth, width) = (src.channels / groups, dst.channels / groups);

    // [tap][input channel][output channel, within the group]
    let mut table = zeros(taps * src.channels * width)?;
    let (mut bias, mut terms) = (zeros(dst.channels)?, 0);
    let (mut src_values, mut dst_values) = (zeros(src.channels)?, zeros(dst.channels)?);
    for pixel in 0..dst.pixels() {
        gather(&inputs["diff_dst"], &dst, pixel, &mut dst_values);
        add_multiple(&mut bias, 1.0, &dst_values);
        for (tap, joined) in dst.joins(pixel) {
            gather(&inputs["src"], &src, joined, &mut src_values);
            let mut rows = table[tap * src.channels * width..].chunks_mut(width);
            for (values, gradient) in src_values.chunks(depth).zip(dst_values.chunks(width)) {
                for (&value, row) in values.iter().zip(&mut rows) {
                    add_multiple(row, value, gradient);
                }
            }
            terms += 1;
        }
    }

    let mut weights = zeros(table.len())?;
    for (index, value) in table.into_iter().enumerate() {
        let (tap, input) = (index / width / src.channels, index / width % src.channels);
        weights[filter_start(problem, input, input / depth * width + index % width) + tap] = value;
    }
    let [src_size, dst_size] = [("src", src), ("diff_dst", dst)].map(|(name, image)| {
        let indices = (0..image.pixels()).flat_map(|p| image.indices(p).take(image.channels));
        root_mean_square(indices.map(|index| inputs[name].get(index)))
    });
    Ok([
        ReferenceSums {
            values: weights,
            typical: src_size * dst_size * (terms as f64 / taps as f64).sqrt(),
        },
        ReferenceSums { values: bias, typical: dst_size * (dst.pixels() as f64).sqrt() },
    ])
}

pub fn gather(tensor: &Tensor, image: &Image, pixel: usize, channels: &mut [f64]) {
    for (value, index) in channels.iter_mut().zip(image.indices(pixel)) {
        *value = tensor.get(index);
    }
}

fn add_multiple(sums: &mut [f64], factor: f64, values: &[f64]) {
    for (sum, value) in sums.iter_mut().zip(values) {
        *sum += factor * value;
    }
}

/// A vector whose allocation may fail.
pub fn zeros<T: Clone + Default>(length: usize) -> Result<Vec<T>, OutOfMemory> {
    let mut values = Vec::new();
    values.try_reserve_exact(length).map_err(|cause| OutOfMemory {
        bytes: length * size_of::<T>(),
        cause: cause.to_string(),
    })?;
    values.resize(length, T::default());
    Ok(values)
}
