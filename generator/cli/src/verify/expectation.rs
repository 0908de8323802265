//! The outputs that a model should give, and how far from them its own may be.

use anyhow::Result;
use kernelgen::execute::model::ModelTensor;
use kernelgen::graph::{Array, Data, Graph, Type, evaluate};
use kernelgen::import::quoted;
use kernelgen::tensor::{GuardedBuffer, Placement};

use crate::model::values;

/// Of the sum of an element's magnitude and its tensor's root mean square. No bound is proven for
/// errors that later layers amplify, so this is that of one Winograd layer, a few times over.
const TOLERANCE: f64 = 5e-4;
/// The naive evaluation holds a few values of the largest size at once, in `f64`.
const BYTES_PER_ELEMENT: usize = 4 * size_of::<f64>();

pub struct Expectation<'a> {
    graph: &'a Graph,
    outputs: Vec<Array>,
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
        Ok(Self { graph, outputs: evaluate::graph(graph, &inputs, &symbols)? })
    }

    /// Whether there are elements, and none of them is a number.
    pub fn is_all_nan(&self) -> bool {
        let all = self.outputs.iter().flat_map(|it| (0..it.data.count()).map(|at| it.data.get(at)));
        let mut all = all.peekable();
        all.peek().is_some() && all.all(f64::is_nan)
    }

    /// The share of the bound that the results take.
    pub fn check(&self, results: &[ModelTensor]) -> Result<f64, Mismatch> {
        let mut largest = 0.0;
        for (output, (tensor, expected)) in results.iter().zip(&self.outputs).enumerate() {
            let (found, expected) = (values(tensor).data, &expected.data);
            let share = compare(tensor.dtype, &found, expected).map_err(|index| {
                let name = quoted(&self.graph.outputs[output].name);
                let [found, expected] = [&found, expected].map(|data| data.get(index));
                let text = format!("element {index} of {name} is {found:.7e}, not {expected:.7e}");
                Mismatch { output, text }
            })?;
            largest = share.max(largest);
        }
        Ok(largest)
    }
}

/// The share of the bound, or the position of the first element beyond it. Integers must be equal.
fn compare(dtype: Type, found: &Data, expected: &Data) -> Result<f64, usize> {
    // The distance between neighbouring values: as a share of them, and near zero.
    let (spacing, least) = match dtype {
        Type::F32 => (0.0, f32::MIN_POSITIVE.into()),
        Type::F16 => (2f64.powi(-10), 2f64.powi(-24)),
        Type::Bf16 => (2f64.powi(-7), f32::MIN_POSITIVE.into()),
        _ => {
            let differs = |&index: &usize| found.integer(index) != expected.integer(index);
            return (0..expected.count()).find(differs).map_or(Ok(0.0), Err);
        }
    };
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
