//! The outputs that a model should give, and how far from them its own may be.

use anyhow::Result;
use kernelgen::execute::model::ModelTensor;
use kernelgen::graph::evaluate::{self, Rounding};
use kernelgen::graph::{Array, Data, Graph, Op, Type};
use kernelgen::import::quoted;
use kernelgen::tensor::{GuardedBuffer, Placement};

use crate::model::values;

/// Of the sum of an element's magnitude and its tensor's root mean square. No bound is proven for
/// errors that later layers amplify, so this is that of one Winograd layer, a few times over.
const TOLERANCE: f64 = 5e-4;
/// How many times as far as the reference's own rounding moves a result a body's may: in the root mean
/// square, and in any element.
const NOISE_IN_MEAN: f64 = 2.0;
const NOISE_IN_ELEMENT: f64 = 4.0;
/// The naive evaluation holds a few values of the largest size at once, in `f64`.
const BYTES_PER_ELEMENT: usize = 4 * size_of::<f64>();

pub struct Expectation<'a> {
    graph: &'a Graph,
    outputs: Vec<Array>,
    /// Those without rounding, if the model is quantised or has a 16-bit type.
    unrounded: Option<Vec<Array>>,
}

/// How near some outputs are to what they should be.
#[derive(Clone, Copy, Default)]
pub struct Closeness {
    /// Of the bound.
    pub share: f64,
    /// If they were judged by it: their distance from the result without rounding, over the size of that.
    pub distance: Option<f64>,
}

impl Closeness {
    /// The worse of the two in each respect.
    pub fn or(self, other: Closeness) -> Closeness {
        let distance = self.distance.into_iter().chain(other.distance).reduce(f64::max);
        Closeness { share: self.share.max(other.share), distance }
    }
}

/// An output that is wrong, and a description of its first wrong element.
pub struct Mismatch {
    pub output: usize,
    pub text: String,
}

impl<'a> Expectation<'a> {
    pub fn new(graph: &'a Graph, inputs: &[ModelTensor], symbols: &[usize]) -> Result<Self> {
        let symbols = Vec::from_iter(symbols.iter().map(|&size| size as i64));
        let largest = graph.nodes.iter().map(|node| node.elements().at(&symbols)).fold(1, i64::max);
        // A system refuses such an amount as a whole, but may grant it in parts and then kill the process.
        GuardedBuffer::new(
            (largest as usize).saturating_mul(BYTES_PER_ELEMENT),
            1,
            Placement::Start,
        )?;
        let inputs = Vec::from_iter(inputs.iter().map(values));
        let evaluated = |rounding| evaluate::graph(graph, &inputs, &symbols, rounding);
        let quantises = graph.nodes.iter().any(|node| node.op == Op::Quantise);
        let stated = graph.precision.map_or(Rounding::Stated, Rounding::Narrow);
        let unrounded = (quantises || graph.precision.is_some()).then_some(Rounding::Unquantised);
        Ok(Self {
            graph,
            outputs: evaluated(stated)?,
            unrounded: unrounded.map(evaluated).transpose()?,
        })
    }

    /// Whether there are elements, and none of them is a number.
    pub fn is_all_nan(&self) -> bool {
        let all = self.outputs.iter().flat_map(|it| (0..it.data.count()).map(|at| it.data.get(at)));
        let mut all = all.peekable();
        all.peek().is_some() && all.all(f64::is_nan)
    }

    /// One rounding that falls the other way changes all that follow it. So results that differ from
    /// those of a rounding reference pass if they are about as close to the unrounded ones.
    pub fn check(&self, results: &[ModelTensor]) -> Result<Closeness, Mismatch> {
        let mut worst = Closeness::default();
        for (output, (tensor, expected)) in results.iter().zip(&self.outputs).enumerate() {
            let (found, expected) = (values(tensor).data, &expected.data);
            let precision = self.graph.precision;
            let closeness = match (compare(tensor.dtype, &found, expected), &self.unrounded) {
                (Ok(share), _) if precision.is_none() => Ok(Closeness { share, distance: None }),
                (_, Some(unrounded)) => {
                    let spacing = precision.map_or(0.0, |it| spacing(it).0);
                    compare_noise(spacing, &found, expected, &unrounded[output].data)
                }
                (compared, None) => compared.map(|share| Closeness { share, distance: None }),
            };
            worst = worst.or(closeness.map_err(|index| {
                let name = quoted(&self.graph.outputs[output].name);
                let [found, expected] = [&found, expected].map(|data| data.get(index));
                let text = format!("element {index} of {name} is {found:.7e}, not {expected:.7e}");
                Mismatch { output, text }
            })?);
        }
        Ok(worst)
    }
}

/// The distance between neighbouring floats: as a share of them, and near zero.
fn spacing(dtype: Type) -> (f64, f64) {
    match dtype {
        Type::F16 => (2f64.powi(-10), 2f64.powi(-24)),
        Type::Bf16 => (2f64.powi(-7), f32::MIN_POSITIVE.into()),
        _ => (0.0, f32::MIN_POSITIVE.into()),
    }
}

/// Judges results by their distance from the `unrounded` ones, beside that of the `rounded` ones.
/// `spacing` is that of the layers' type. An error is the position of the farthest element.
fn compare_noise(
    spacing: f64,
    found: &Data,
    rounded: &Data,
    unrounded: &Data,
) -> Result<Closeness, usize> {
    let [found, rounded, exact] = [found, rounded, unrounded].map(Data::reals);
    let is_number = |&at: &usize| rounded[at].is_finite() && exact[at].is_finite();
    let (numbers, others): (Vec<_>, Vec<_>) = (0..exact.len()).partition(is_number);
    let is_same = |a: f64, b: f64| a == b || a.is_nan() && b.is_nan();
    let differs = |&at: &usize| !is_same(found[at], rounded[at]) && !is_same(found[at], exact[at]);
    let is_lost = |&at: &usize| !found[at].is_finite();
    if let Some(index) = others.into_iter().find(differs).or(numbers.iter().copied().find(is_lost))
    {
        return Err(index);
    }
    let mean_and_most = |of: &dyn Fn(usize) -> f64| {
        let squares: f64 = numbers.iter().map(|&at| of(at).powi(2)).sum();
        let most = numbers.iter().fold(0.0, |most, &at| of(at).abs().max(most));
        [(squares / numbers.len().max(1) as f64).sqrt(), most]
    };
    let gap = |at: usize| (found[at] - exact[at]).abs();
    let (size, noise) =
        (mean_and_most(&|at| exact[at]), mean_and_most(&|at| rounded[at] - exact[at]));
    let error = mean_and_most(&gap);
    let share = |measure: usize, factor: f64| {
        let bound = factor * noise[measure] + (TOLERANCE + spacing) * size[measure];
        error[measure] / bound.max(f64::MIN_POSITIVE)
    };
    let share = share(0, NOISE_IN_MEAN).max(share(1, NOISE_IN_ELEMENT));
    match numbers.iter().copied().max_by(|&a, &b| gap(a).total_cmp(&gap(b))) {
        Some(farthest) if share > 1.0 => Err(farthest),
        _ => Ok(Closeness { share, distance: Some(error[0] / size[0].max(f64::MIN_POSITIVE)) }),
    }
}

/// The share of the bound, or the position of the first element beyond it. Integers must be equal.
fn compare(dtype: Type, found: &Data, expected: &Data) -> Result<f64, usize> {
    if !dtype.is_float() {
        let differs = |&index: &usize| found.integer(index) != expected.integer(index);
        return (0..expected.count()).find(differs).map_or(Ok(0.0), Err);
    }
    let (spacing, least) = spacing(dtype);
    // What is too large for `f32` is an infinity there.
    let expected = Vec::from_iter(expected.reals().iter().map(|&value| f64::from(value as f32)));
    let finite = || expected.iter().filter(|value| value.is_finite());
    let scale = (finite().map(|x| x * x).sum::<f64>() / finite().count().max(1) as f64).sqrt();
    expected.iter().enumerate().try_fold(0.0, |largest, (index, &expected)| {
        let found = found.get(index);
        let bound = TOLERANCE * (scale + expected.abs()) + spacing * expected.abs() + least;
        match (found - expected).abs() / bound {
            _ if found == expected || (found.is_nan() && expected.is_nan()) => Ok(largest),
            share @ ..=1.0 => Ok(share.max(largest)),
            _ => Err(index),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_noise_like_that_of_the_reference_passes() {
        let exact = Vec::from_iter((0..100).map(f64::from));
        let moved = |by: &dyn Fn(usize) -> f64| {
            Data::F64(exact.iter().enumerate().map(|(at, x)| x + by(at)).collect())
        };
        let (rounded, unrounded) = (moved(&|at| [0.5, -0.5][at % 2]), moved(&|_| 0.0));
        let judged =
            |by: &dyn Fn(usize) -> f64| compare_noise(0.0, &moved(by), &rounded, &unrounded);
        let distance = judged(&|_| 0.573).unwrap().distance.unwrap();
        assert!((distance - 0.01).abs() < 1e-5, "{distance}");
        assert!(judged(&|_| 1.1).is_err());
        assert_eq!(judged(&|at| if at == 7 { 2.2 } else { 0.0 }).err(), Some(7));
        assert_eq!(judged(&|at| if at == 9 { f64::NAN } else { 0.0 }).err(), Some(9));
    }

    #[test]
    fn only_small_errors_pass() {
        let (nan, infinity) = (f64::NAN, f64::INFINITY);
        let judged = |dtype, found: [f64; 4]| {
            compare(dtype, &Data::F64(found.into()), &Data::F64([1.0, -1.0, nan, infinity].into()))
        };
        assert_eq!(judged(Type::F32, [1.0, -1.0, nan, infinity]), Ok(0.0));
        assert!((judged(Type::F32, [1.0005, -1.0, nan, infinity]).unwrap() - 0.5).abs() < 1e-6);
        assert_eq!(judged(Type::F32, [1.0, -1.002, nan, infinity]), Err(1));
        assert!(judged(Type::Bf16, [1.0078125, -1.0, nan, infinity]).is_ok());
        assert_eq!(judged(Type::F32, [nan, -1.0, nan, infinity]), Err(0));
        assert_eq!(judged(Type::F32, [1.0, -1.0, 0.0, infinity]), Err(2));
        assert_eq!(judged(Type::F32, [1.0, -1.0, nan, 1e38]), Err(3));
        let large = |last: i64| Data::I64([0, (1 << 60) + last].into());
        assert_eq!(compare(Type::I64, &large(0), &large(1)), Err(1));
    }
}
