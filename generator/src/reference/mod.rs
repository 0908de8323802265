//! The right answer to any problem, computed naively in `f64`, and the comparison with what a
//! body wrote. It shares nothing with the planner or the runtime.
//!
//! A [`Reference`] is computed once for some `inputs`, and then checks any number of bodies.

mod epilogue;
mod geometry;
mod inputs;
mod interval;
mod numbers;
mod pools;
mod post_ops;
mod sums;
#[cfg(test)]
pub(crate) mod tests;

use std::fmt;

use geometry::Image;
pub use geometry::in_layout_of;
pub use inputs::{Values, chain_inputs, inputs};
pub use interval::Interval;
use numbers::root_mean_square;
pub use post_ops::{binary, unary};
use sums::ReferenceSums;

use crate::problem::{Algorithm, ImageSide, Isa, Pass, PoolFold, Problem, Tuning};
use crate::tensor::{OutOfMemory, Tensors};

/// How close a sum must be. Integer passes are exact under each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accuracy {
    /// Equal, as direct sums of [`Values::SmallIntegers`] are.
    Exact,
    /// The promise for `direct`.
    Direct,
    /// The promise for other algorithms.
    Fast,
}

impl Accuracy {
    /// What a body promises on [`Values::Normal`].
    pub fn promised(tuning: &Tuning, isa: Isa) -> Self {
        let is_direct = tuning.algorithm == Algorithm::Direct || isa == Isa::Portable;
        if is_direct { Self::Direct } else { Self::Fast }
    }

    /// The largest error of a sum over the output's root mean square.
    pub fn bound(self) -> f64 {
        match self {
            Self::Exact => 0.0,
            Self::Direct => 2e-5,
            Self::Fast => 1e-4,
        }
    }

    /// How far a pool's result may be from its value, where all have this root mean square.
    fn of_pool(self, fold: PoolFold, magnitude: f64, value: f64) -> f64 {
        match (fold, self) {
            (PoolFold::Max, _) => 0.0,
            // An exact sum is still divided.
            (_, Self::Exact) => f64::from(f32::EPSILON) * value.abs(),
            _ => Self::Direct.bound() * magnitude,
        }
    }
}

/// The sums of a problem on given inputs.
pub struct Reference<'a> {
    problem: &'a Problem,
    inputs: &'a Tensors,
    /// The pixels of `dst` or `diff_src` that were computed.
    pixels: Vec<usize>,
    outputs: Vec<ExpectedOutput>,
}

struct ExpectedOutput {
    name: &'static str,
    /// With scales and bias.
    sums: Vec<f64>,
    /// What errors are relative to: the root mean square of the sums.
    magnitude: f64,
}

/// The elements of an output that break the promise.
#[derive(Clone, Debug, PartialEq)]
pub struct Mismatch {
    pub field: &'static str,
    /// The coordinates of the first, in the stored shape.
    pub at: Vec<usize>,
    pub found: f64,
    pub allowed: Interval,
    pub wrong: usize,
    pub compared: usize,
}

impl<'a> Reference<'a> {
    /// Computes every output.
    pub fn new(problem: &'a Problem, inputs: &'a Tensors) -> Result<Self, OutOfMemory> {
        let mut pixels = sums::zeros(written(problem).map_or(0, |image| image.pixels()))?;
        pixels.iter_mut().enumerate().for_each(|(index, pixel)| *pixel = index);
        Self::sampled(problem, inputs, pixels)
    }

    /// Computes only some pixels of `dst` or `diff_src`, which are numbered through the batch with
    /// the last axis varying fastest. A weight gradient is always computed whole.
    pub fn sampled(
        problem: &'a Problem,
        inputs: &'a Tensors,
        pixels: Vec<usize>,
    ) -> Result<Self, OutOfMemory> {
        let computed = match problem.pass {
            Pass::Forward => {
                let mut sums = match problem.kind.pool() {
                    Some(pool) => pools::pixels(problem, pool.fold, inputs, &pixels)?,
                    None => sums::pixels(problem, inputs, &pixels)?,
                };
                sums.typical *=
                    root_mean_square(epilogue::scale(problem, inputs, &mut sums.values));
                vec![("dst", sums)]
            }
            Pass::BackwardData => vec![("diff_src", sums::pixels(problem, inputs, &pixels)?)],
            Pass::BackwardWeights => {
                let names = ["diff_weights", "diff_bias"].into_iter();
                let present = 1 + usize::from(problem.bias);
                names.zip(sums::gradients(problem, inputs)?).take(present).collect()
            }
        };
        let outputs = computed.into_iter().map(|(name, ReferenceSums { values, typical })| {
            let magnitude = root_mean_square(values.iter().copied()).max(typical);
            ExpectedOutput { name, sums: values, magnitude }
        });
        Ok(Self { problem, inputs, pixels, outputs: outputs.collect() })
    }

    /// Compares a body's outputs with the promise, spare lanes included. Returns the largest
    /// error, as a share of what was allowed.
    pub fn check(&self, outputs: &Tensors, accuracy: Accuracy) -> Result<f64, Mismatch> {
        let mut largest: f64 = 0.0;
        for output in &self.outputs {
            let tensor = &outputs[output.name];
            let (mut first, mut wrong, mut compared) = (None, 0, 0);
            self.visit(output, accuracy, |index, allowed, ideal| {
                let (dtype, found) = (tensor.field().dtype, tensor.get(index));
                compared += 1;
                if allowed.allows(dtype, found) {
                    largest = largest.max(allowed.share_used(ideal, dtype, found));
                } else {
                    first.get_or_insert((index, found, allowed));
                    wrong += 1;
                }
            });
            if let Some((index, found, allowed)) = first {
                let at = geometry::coordinates(index, &tensor.field().shape);
                return Err(Mismatch { field: output.name, at, found, allowed, wrong, compared });
            }
        }
        Ok(largest)
    }

    /// The sums of the pass's first output, before any post-op, each with its position in storage.
    pub fn sums(&self) -> Vec<(usize, f64)> {
        let sums = self.outputs[0].sums.iter().copied();
        let Some(image) = written(self.problem) else { return sums.enumerate().collect() };
        let indices = |&pixel: &usize| image.indices(pixel).take(image.channels);
        self.pixels.iter().flat_map(indices).zip(sums).collect()
    }

    /// Passes on each computed element's position in storage, the values allowed there, and
    /// those that an exact sum would allow.
    fn visit(
        &self,
        output: &ExpectedOutput,
        accuracy: Accuracy,
        mut visit: impl FnMut(usize, Interval, Interval),
    ) {
        let Self { problem, inputs, .. } = *self;
        let error = accuracy.bound() * output.magnitude;
        let Some(image) = written(problem) else {
            for (index, &sum) in output.sums.iter().enumerate() {
                visit(index, Interval::around(sum, error), Interval::around(sum, 0.0));
            }
            return;
        };

        let is_integer = problem.types.src.is_quantised();
        let scaling_error = epilogue::scaling_error(problem, inputs);
        let finish = epilogue::finish(problem, inputs, accuracy == Accuracy::Exact);
        for (&pixel, sums) in self.pixels.iter().zip(output.sums.chunks(image.channels)) {
            for (channel, index) in image.indices(pixel).enumerate() {
                let Some(&sum) = sums.get(channel) else {
                    visit(index, Interval::ZERO, Interval::ZERO);
                    continue;
                };
                let scales = is_integer && accuracy != Accuracy::Exact;
                let error = match problem.kind.pool() {
                    Some(pool) => accuracy.of_pool(pool.fold, output.magnitude, sum),
                    None if scales => scaling_error(channel, sum),
                    None => error,
                };
                let finish = |error| finish(Interval::around(sum, error), channel, index);
                visit(index, finish(error), finish(0.0));
            }
        }
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { field, at, allowed, wrong, compared, .. } = self;
        let found = self.found as f32;
        write!(f, "{field}{at:?} is {found:?}, expected {allowed}; {wrong} of {compared} are wrong")
    }
}

impl std::error::Error for Mismatch {}

/// The output of a pass, unless that is a weight gradient.
fn written(problem: &Problem) -> Option<Image<'_>> {
    match problem.pass {
        Pass::Forward => Some(Image::new(problem, ImageSide::Dst)),
        Pass::BackwardData => Some(Image::new(problem, ImageSide::Src)),
        Pass::BackwardWeights => None,
    }
}
