//! The values that are known without running the model: initializers and `Constant` nodes, and
//! what exporters wrap them in.

use anyhow::{Context, Result};
use half::{bf16, f16};
use onnx_rs::ast::{DataType, Node, TensorProto};

use super::graph::{Graph, Parts};
use super::shapes::Shapes;
use super::tensor::{self, Storage};
use crate::import::quoted;
use crate::problem::DType;

/// The most nodes between a stored tensor and its use.
pub const DEPTH: usize = 8;

#[derive(Clone, Copy)]
pub struct Constants<'a> {
    pub graph: &'a Graph<'a>,
    pub shapes: &'a Shapes<'a>,
    pub storage: &'a Storage,
}

impl Constants<'_> {
    /// The elements of a value, or `None` if they depend on the model's inputs. An error means
    /// that the file is damaged.
    pub fn get(&self, value: &str) -> Result<Option<Vec<f32>>> {
        self.within(value, DEPTH)
    }

    /// The one element of a value.
    pub fn scalar(&self, value: &str) -> Result<Option<f32>> {
        match self.shapes.fixed(value) {
            Some(shape) if tensor::elements(&shape) == Some(1) => {
                Ok(self.get(value)?.and_then(|numbers| numbers.first().copied()))
            }
            _ => Ok(None),
        }
    }

    /// Whether a node is a constant, or wraps one in at most `depth` nodes.
    pub fn only_wraps(&self, node: &Node, depth: usize) -> bool {
        let is_constant = |input| match self.graph.producer(input) {
            Some(producer) => depth > 0 && self.only_wraps(producer, depth - 1),
            None => self.graph.initializers.contains_key(input),
        };
        node.op() == "Constant" || is_wrapper(node) && node.input(0).is_some_and(is_constant)
    }

    fn within(&self, value: &str, depth: usize) -> Result<Option<Vec<f32>>> {
        if let Some(tensor) = self.graph.initializers.get(value) {
            return self.stored(value, tensor);
        }
        let Some(node) = self.graph.producer(value).filter(|_| depth > 0) else { return Ok(None) };
        if node.op() == "Constant" {
            return tensor::of_constant(node).map_or(Ok(None), |it| self.stored(value, &it));
        }
        let Some(input) = node.input(0).filter(|_| is_wrapper(node)) else { return Ok(None) };
        let Some(numbers) = self.within(input, depth - 1)? else { return Ok(None) };
        let numbers = match node.op() {
            "DequantizeLinear" => self.dequantised(node, numbers, depth - 1)?,
            _ => Some(numbers),
        };
        let (Some(numbers), Some(dtype)) = (numbers, float_type(self.shapes.dtype(value))) else {
            return Ok(None);
        };
        let count = self.shapes.fixed(value).and_then(|shape| tensor::elements(&shape));
        let fits = count == Some(numbers.len());
        Ok(fits.then(|| numbers.into_iter().map(|number| rounded(number, dtype)).collect()))
    }

    fn stored(&self, value: &str, tensor: &TensorProto) -> Result<Option<Vec<f32>>> {
        if !tensor::is_readable(tensor.data_type()) {
            return Ok(None);
        }
        let numbers = self.storage.numbers(tensor);
        let numbers =
            numbers.with_context(|| format!("cannot read the tensor {}", quoted(value)))?;
        Ok(Some(numbers.into_iter().map(|number| number as f32).collect()))
    }

    /// With one scale and zero point, or with those of one axis.
    fn dequantised(
        &self,
        node: &Node,
        mut numbers: Vec<f32>,
        depth: usize,
    ) -> Result<Option<Vec<f32>>> {
        let scales = self.within(node.input(1).unwrap_or_default(), depth)?;
        let zeros = node.input(2).map_or(Ok(Some(vec![0.0])), |name| self.within(name, depth))?;
        let apply = || {
            let (scales, zeros, shape) = (scales?, zeros?, self.shapes.fixed(node.result())?);
            let mut run = 1;
            if scales.len() != 1 || zeros.len() != 1 {
                let axis = node.integer("axis", 1).checked_rem_euclid(shape.len() as i64)? as usize;
                let fits = |length: usize| length == 1 || length as i64 == shape[axis];
                (fits(scales.len()) && fits(zeros.len())).then_some(())?;
                run = tensor::elements(&shape[axis + 1..])?;
            }
            (node.integer("block_size", 0) == 0).then_some(())?;
            for (index, number) in numbers.iter_mut().enumerate() {
                let of = |all: &[f32]| Some(all[index.checked_div(run)?.checked_rem(all.len())?]);
                *number = (*number - of(&zeros)?) * of(&scales)?;
            }
            Some(numbers)
        };
        Ok(apply())
    }
}

/// Whether the node keeps the order of its first input's elements, and needs no call to compute.
fn is_wrapper(node: &Node) -> bool {
    matches!(
        node.op(),
        "Identity" | "Cast" | "CastLike" | "Reshape" | "Squeeze" | "Unsqueeze" | "DequantizeLinear"
    )
}

pub fn float_type(dtype: DataType) -> Option<DType> {
    match dtype {
        DataType::Float => Some(DType::F32),
        DataType::Float16 => Some(DType::F16),
        DataType::Bfloat16 => Some(DType::Bf16),
        _ => None,
    }
}

/// What a number becomes when it is stored as `dtype`.
pub fn rounded(number: f32, dtype: DType) -> f32 {
    match dtype {
        DType::F16 => f16::from_f32(number).to_f32(),
        DType::Bf16 => bf16::from_f32(number).to_f32(),
        _ => number,
    }
}
