//! Finds the convolutions, with the nodes after each that fold into its weights or join its epilogue.
//!
//! A node joins only if nothing else reads the value before it. The layer then runs in the place
//! of its last node, where every operand is ready.

use std::collections::HashMap;

use crate::graph::{Binary, Function, Graph, Node, Op, Type, Value};
use crate::problem::{DType, Operand, Per, PostOp};

/// Each post-op is emitted in every tile.
const MOST_POST_OPS: usize = 8;
/// A factor outside these could make weights overflow or lose their precision.
const FACTORS: std::ops::RangeInclusive<f64> = 1e-15..=1e15;

/// A convolution, or a product with a constant matrix.
pub struct Layer {
    /// That node, and then those that it has taken in.
    pub nodes: Vec<Value>,
    pub channel_axis: usize,
    /// What each channel's sums are multiplied by, and what is then added.
    pub factors: Vec<f64>,
    pub terms: Vec<f64>,
    pub post_ops: Vec<PostOp>,
    /// One for each binary post-op.
    pub operands: Vec<(Value, Per)>,
}

/// Each layer by its last node, and whether each node is one of a layer's before that.
pub fn find(graph: &Graph, readers: &[Vec<Value>]) -> (HashMap<Value, Layer>, Vec<bool>) {
    let (mut layers, mut is_inner) = (HashMap::new(), vec![false; graph.nodes.len()]);
    // Of two layers that meet in a sum, the later takes it.
    for first in (0..graph.nodes.len()).rev().filter(|&it| !readers[it].is_empty()).map(Value) {
        let Some(mut layer) = Layer::new(graph, first) else { continue };
        let mut last = first;
        while let [reader] = readers[last.0][..]
            && reader.0 < graph.nodes.len()
            && !is_inner[reader.0]
            && !layers.contains_key(&reader)
            && layer.take(graph, last, &graph[reader]).is_some()
        {
            (is_inner[last.0], last) = (true, reader);
            layer.nodes.push(reader);
        }
        layers.insert(last, layer);
    }
    (layers, is_inner)
}

impl Layer {
    fn new(graph: &Graph, first: Value) -> Option<Layer> {
        let node = &graph[first];
        let is_matrix = |weights: &Node| {
            weights.shape.iter().rev().skip(2).all(|it| it.is(1))
                && weights.numbers().is_some_and(|it| it.count() > 0)
        };
        let channel_axis = match node.op {
            Op::Convolution { .. } => 1,
            Op::MatMul if is_matrix(&graph[node.inputs[1]]) => node.shape.len() - 1,
            _ => return None,
        };
        let channels = node.shape[channel_axis].known()? as usize;
        let (factors, terms) = (vec![1.0; channels], vec![0.0; channels]);
        Some(Layer {
            nodes: vec![first],
            channel_axis,
            factors,
            terms,
            post_ops: Vec::new(),
            operands: Vec::new(),
        })
    }

    /// Takes in the one reader of its result, if it can.
    fn take(&mut self, graph: &Graph, result: Value, reader: &Node) -> Option<()> {
        if reader.dtype != Type::F32
            || reader.shape != graph[result].shape
            || self.post_ops.len() == MOST_POST_OPS
        {
            return None;
        }
        let op = match reader.op {
            Op::Apply(Function::Unary(op)) => {
                let is_finite = op.stated().all(|(_, value)| value.is_finite());
                return is_finite.then(|| self.post_ops.push(PostOp::Unary(op)));
            }
            Op::Combine(op) => op,
            _ => return None,
        };
        let is_first = reader.inputs[0] == result;
        let other = reader.inputs[usize::from(is_first)];
        let spread =
            Vec::from_iter((0..reader.shape.len()).filter(|&axis| !graph[other].shape[axis].is(1)));
        let per = match spread[..] {
            [] => Per::Scalar,
            [axis] if axis == self.channel_axis => Per::Channel,
            _ if graph[other].shape == reader.shape => Per::Element,
            _ => return None,
        };
        if per != Per::Element
            && self.post_ops.is_empty()
            && self.fold(graph, op, &graph[other], is_first).is_some()
        {
            return Some(());
        }
        (is_first || matches!(op, Binary::Add | Binary::Mul | Binary::Min | Binary::Max)).then(
            || {
                let name = format!("operand{}", self.operands.len());
                self.post_ops.push(PostOp::Binary(op, Operand { name, per, dtype: DType::F32 }));
                self.operands.push((other, per));
            },
        )
    }

    /// Folds arithmetic with a constant, which `is_first` says that the result comes before.
    fn fold(&mut self, graph: &Graph, op: Binary, constant: &Node, is_first: bool) -> Option<()> {
        let (data, has_weights) =
            (constant.numbers()?, graph[graph[self.nodes[0]].inputs[1]].numbers().is_some());
        let folded =
            self.factors.iter().zip(&self.terms).enumerate().map(|(channel, (&factor, &term))| {
                let number = data.get(channel % data.count());
                let (factor, term) = match (op, is_first) {
                    (Binary::Add, _) => (factor, term + number),
                    (Binary::Sub, true) => (factor, term - number),
                    (Binary::Sub, false) => (-factor, number - term),
                    (Binary::Mul, _) => (factor * number, term * number),
                    (Binary::Div, true) => (factor / number, term / number),
                    _ => return None,
                };
                let fits = factor == 1.0
                    || has_weights && (factor == 0.0 || FACTORS.contains(&factor.abs()));
                (fits && (term as f32).is_finite()).then_some((factor, term))
            });
        (self.factors, self.terms) = folded.collect::<Option<_>>()?;
        Some(())
    }
}
