//! What the reader tells its caller of a model.

use anyhow::Result;

use super::graph::Graph;
use super::layer::{Content, Layer};
use crate::import::check;
use crate::onnx::proto::Node;
use crate::onnx::{describe, operator};
use crate::problem::Problem;

pub enum Finding<'a> {
    Kernel(Box<FoundKernel<'a>>),
    /// A node that no kernel has, with the names of its values. An absent one is empty.
    Left {
        operator: String,
        inputs: &'a [String],
        outputs: &'a [String],
    },
    /// A sentence on a convolution that gets no kernel, or is in doubt.
    Warning(String),
}

/// A convolution with what follows it folded or fused.
pub struct FoundKernel<'a> {
    /// What to name it after, which may be any text.
    pub label: String,
    /// Such as `Conv "conv1", Add, Relu`.
    pub nodes: String,
    pub problem: Problem,
    /// Every field of `Params` and `Args`, by name.
    pub fields: Vec<(String, Content<'a>)>,
}

impl<'a> Finding<'a> {
    pub(super) fn kernel(layer: Layer<'a>, graph: &Graph) -> Result<Self> {
        let Layer { draft, nodes, src, dst, weights, bias, operands, grids } = layer;
        let mut fields =
            vec![("src".to_owned(), Content::Value(src)), ("weights".to_owned(), weights)];
        fields.extend(bias.map(|bias| ("bias".to_owned(), bias)));
        fields.extend(grids.into_iter().map(|(name, content)| (name.to_owned(), content)));
        fields.extend(operands);
        fields.push(("dst".to_owned(), Content::Value(dst)));

        let convolution = &graph.nodes[nodes[0]];
        let others = nodes[1..].iter().map(|&index| format!(", {}", operator(&graph.nodes[index])));
        let nodes = describe(convolution) + &String::from_iter(others);
        let (label, problem) = (label(convolution), check(&draft)?);
        Ok(Self::Kernel(Box::new(FoundKernel { label, nodes, problem, fields })))
    }

    pub(super) fn left(node: &'a Node) -> Self {
        Self::Left { operator: operator(node), inputs: &node.inputs, outputs: &node.outputs }
    }
}

/// PyTorch's "/layer1/layer1.0/conv1/Conv" gives "layer1.0/conv1".
fn label(node: &Node) -> String {
    if node.name.is_empty() {
        return node
            .weights()
            .and_then(|it| it.strip_suffix(".weight"))
            .unwrap_or(node.result())
            .to_owned();
    }
    let mut parts: Vec<_> = node.name.split('/').filter(|part| !part.is_empty()).collect();
    if parts.len() > 1 && parts.last() == Some(&node.op()) {
        parts.pop();
    }
    let is_repeated = |index: usize| {
        let rest = parts.get(index + 1).and_then(|next| next.strip_prefix(parts[index]));
        rest.is_some_and(|rest| rest.starts_with('.'))
    };
    let kept = (0..parts.len()).filter(|&index| !is_repeated(index));
    Vec::from_iter(kept.map(|index| parts[index])).join("/")
}
