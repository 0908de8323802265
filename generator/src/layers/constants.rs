//! The values that are known without running the model, and the nodes that only make them.

use anyhow::Result;
use half::{bf16, f16};

use super::graph::Graph;
use super::shapes::Shapes;
use crate::graph::Type;
use crate::onnx::Overview;
use crate::onnx::proto::Node;
use crate::problem::DType;

/// The most nodes between a stored tensor and a value that counts as stored.
const DEPTH: usize = 8;

#[derive(Clone, Copy)]
pub struct Constants<'a> {
    pub graph: &'a Graph<'a>,
    pub shapes: &'a Shapes<'a>,
    pub overview: &'a Overview<'a>,
}

impl Constants<'_> {
    /// The elements of a value, or `None` if they are not known. An error means that the file is
    /// damaged.
    pub fn get(&self, value: &str) -> Result<Option<Vec<f32>>> {
        let dtype = self.float_type(value).unwrap_or(DType::F32);
        let data = self.overview.numbers(value)?;
        Ok(data.map(|it| (0..it.count()).map(|at| rounded(it.get(at) as f32, dtype)).collect()))
    }

    /// The one element of a value.
    pub fn scalar(&self, value: &str) -> Result<Option<f32>> {
        match self.shapes.of(value) {
            Some(shape) if shape.iter().all(|extent| extent.is(1)) => {
                Ok(self.get(value)?.and_then(|numbers| numbers.first().copied()))
            }
            _ => Ok(None),
        }
    }

    /// The type of a value, if a kernel can have it.
    pub fn float_type(&self, value: &str) -> Option<DType> {
        self.overview.element(value)?.in_a_call.filter(|it| it.is_float()).map(Type::stored)
    }

    /// Whether a value is a stored tensor, or one in the nodes that exporters wrap it in.
    pub fn is_stored<'b>(&'b self, mut value: &'b str) -> bool {
        for _ in 0..=DEPTH {
            match self.graph.producer(value) {
                None => return self.overview.is_constant(value),
                Some(node) if is_wrapper(node) => value = node.input(0).unwrap_or_default(),
                Some(node) => return node.op() == "Constant",
            }
        }
        false
    }

    /// For each node, whether the caller can do without it: it gives a stored tensor, or it is
    /// folded and only the parameters of convolutions come of it.
    pub fn idle_nodes(&self) -> Vec<bool> {
        let nodes = self.graph.nodes;
        let mut is_folded = vec![false; nodes.len()];
        for (index, node) in nodes.iter().enumerate().rev() {
            let is_absorbed = |name: &String| {
                let absorbs = |&reader: &usize| match nodes[reader].is_convolution() {
                    true => nodes[reader].input(0) != Some(name),
                    false => is_folded[reader],
                };
                let readers = self.graph.only_readers(name).filter(|it| !it.is_empty());
                matches!(self.overview.numbers(name), Ok(Some(_)))
                    && readers.is_some_and(|it| it.iter().all(absorbs))
            };
            is_folded[index] = !node.outputs.is_empty() && node.outputs.iter().all(is_absorbed);
        }
        nodes.iter().zip(is_folded).map(|(node, is)| is || self.is_stored(node.result())).collect()
    }
}

/// Whether the node keeps the order of its first input's elements, and needs no call to compute.
fn is_wrapper(node: &Node) -> bool {
    matches!(
        node.op(),
        "Identity" | "Cast" | "CastLike" | "Reshape" | "Squeeze" | "Unsqueeze" | "DequantizeLinear"
    )
}

/// What a number becomes when it is stored as `dtype`.
pub fn rounded(number: f32, dtype: DType) -> f32 {
    match dtype {
        DType::F16 => f16::from_f32(number).to_f32(),
        DType::Bf16 => bf16::from_f32(number).to_f32(),
        _ => number,
    }
}
