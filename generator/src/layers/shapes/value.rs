//! What is known of a value: its type, its shape, and its elements if they are few.

use onnx_rs::ast::{DataType, Node, TensorProto};

use crate::import::MAGNITUDE;
use crate::layers::graph::Parts;
use crate::layers::tensor::Storage;

/// A value with more elements is not a shape, so they are not tracked.
const TRACKED: i64 = 64;
const RANK: usize = 16;

/// An extent up to [`MAGNITUDE`], or `None` if it is unknown.
pub type MaybeExtent = Option<i64>;

#[derive(Clone)]
pub struct InferredValue {
    pub dtype: DataType,
    pub shape: Vec<MaybeExtent>,
    /// All of them, last axis fastest, or none.
    pub elements: Vec<Option<f64>>,
}

impl InferredValue {
    /// `None` past the greatest rank. `element` gives the one at an index.
    pub fn build(
        dtype: DataType,
        shape: impl IntoIterator<Item = MaybeExtent>,
        element: impl Fn(&[i64]) -> Option<f64>,
    ) -> Option<Self> {
        let in_range = |dim: MaybeExtent| dim.filter(|size| (0..=MAGNITUDE).contains(size));
        let shape: Vec<_> = shape.into_iter().take(RANK + 1).map(in_range).collect();
        let count = product(&shape).filter(|&count| count <= TRACKED).unwrap_or(0);
        let elements = (0..count).map(|mut rest| {
            let mut index = vec![0; shape.len()];
            for (position, &size) in index.iter_mut().zip(&shape).rev() {
                (*position, rest) = (rest % size?, rest / size?);
            }
            element(&index)
        });
        let elements = elements.collect();
        (shape.len() <= RANK).then_some(Self { dtype, shape, elements })
    }

    pub fn opaque(dtype: DataType, shape: impl IntoIterator<Item = MaybeExtent>) -> Option<Self> {
        Self::build(dtype, shape, |_| None)
    }

    /// A tensor that cannot be read counts as unknown here, and as an error if a kernel needs it.
    pub fn stored(tensor: &TensorProto, storage: &Storage) -> Option<Self> {
        let mut value = Self::opaque(tensor.data_type(), tensor.dims().iter().copied().map(Some))?;
        if !value.elements.is_empty()
            && let Ok(numbers) = storage.numbers(tensor)
        {
            value.elements = numbers.into_iter().map(Some).collect();
        }
        Some(value)
    }

    /// The same elements in another shape.
    pub fn reshaped(&self, shape: impl IntoIterator<Item = MaybeExtent>) -> Option<Self> {
        let mut value = Self::opaque(self.dtype, shape)?;
        if value.elements.len() == self.elements.len() {
            value.elements.clone_from(&self.elements);
        }
        Some(value)
    }

    /// The element that broadcasting puts at an index.
    pub fn at(&self, index: &[i64]) -> Option<f64> {
        let index = &index[index.len().checked_sub(self.rank())?..];
        self.elements.first()?;
        let offset = self.shape.iter().zip(index).try_fold(0, |offset, (&size, &position)| {
            let position = if size? == 1 { 0 } else { position };
            (0..size?).contains(&position).then_some(offset * size? + position)
        })?;
        self.elements[offset as usize]
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The elements as integers, of which some may be unknown.
    pub fn integers(&self) -> Option<Vec<MaybeExtent>> {
        let is_whole = product(&self.shape)? == self.elements.len() as i64;
        is_whole.then(|| self.elements.iter().map(|&it| Some(bounded(it? as i64))).collect())
    }
}

/// A node, with what is known of its inputs.
pub struct Call<'a> {
    pub node: &'a Node<'a>,
    pub inputs: Vec<Option<&'a InferredValue>>,
}

impl<'a> Call<'a> {
    pub fn input(&self, index: usize) -> Option<&'a InferredValue> {
        *self.inputs.get(index)?
    }

    /// A list that older operator sets have as an attribute and newer ones as an input.
    pub fn list(&self, name: &str, index: usize) -> Option<Vec<MaybeExtent>> {
        match self.node.attribute(name) {
            Some(attribute) => Some(attribute.ints.iter().map(|&it| Some(bounded(it))).collect()),
            None => self.input(index)?.integers(),
        }
    }

    /// Like [`Call::list`], for one that may be left out and must otherwise be known in full.
    pub fn list_or(
        &self,
        name: &str,
        index: usize,
        default: impl IntoIterator<Item = i64>,
    ) -> Option<Vec<i64>> {
        if self.node.attribute(name).is_none() && self.node.input(index).is_none() {
            return Some(default.into_iter().collect());
        }
        self.list(name, index)?.into_iter().collect()
    }

    /// The `axis` attribute, as an axis of the first input.
    pub fn axis(&self, default: i64) -> Option<usize> {
        position(self.node.integer("axis", default), self.input(0)?.rank())
    }
}

/// An index among `count`, where a negative one counts from the end.
pub fn position(index: i64, count: usize) -> Option<usize> {
    let index = if index < 0 { index + count as i64 } else { index };
    usize::try_from(index).ok().filter(|&index| index < count)
}

pub fn positions(indices: &[i64], count: usize) -> Option<Vec<usize>> {
    indices.iter().map(|&index| position(index, count)).collect()
}

pub fn product(dims: &[MaybeExtent]) -> MaybeExtent {
    dims.iter().try_fold(1i64, |product, &dim| product.checked_mul(dim?))
}

/// The shape that several are broadcast to.
pub fn broadcast(shapes: &[&[MaybeExtent]]) -> Vec<MaybeExtent> {
    let rank = shapes.iter().map(|shape| shape.len()).max().unwrap_or(0);
    let dims = (1..=rank).rev().map(|back| {
        let dims = shapes.iter().filter_map(|shape| Some(shape[shape.len().checked_sub(back)?]));
        // An unknown extent is 1 or that of the others, and `None` is the least `Dim`.
        dims.filter(|&dim| dim != Some(1)).max().unwrap_or(Some(1))
    });
    dims.collect()
}

/// Keeps the ends of a `Slice`, which are often the extremes of `i64`, out of reach of overflow.
pub fn bounded(number: i64) -> i64 {
    number.clamp(-MAGNITUDE - 1, MAGNITUDE + 1)
}
