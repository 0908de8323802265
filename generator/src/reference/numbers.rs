//! What the sums and the epilogue both read from tensors and lists of values.

use crate::tensor::Tensors;

/// A parameter's value by channel, whether it is a scalar, has one for each, or is `absent`.
pub fn parameter<'a>(
    inputs: &'a Tensors,
    name: &str,
    absent: f64,
) -> impl Fn(usize) -> f64 + use<'a> {
    let found = inputs.find(name).map(|tensor| (tensor, tensor.elements() - 1));
    move |channel| found.map_or(absent, |(tensor, last)| tensor.get(channel.min(last)))
}

/// Of the finite values, or 0 if there are none.
pub fn root_mean_square(values: impl IntoIterator<Item = f64>) -> f64 {
    let finite = values.into_iter().filter(|value| value.is_finite());
    let (count, squares) = finite.fold((0usize, 0.0), |(count, sum), x| (count + 1, sum + x * x));
    (squares / count.max(1) as f64).sqrt()
}
