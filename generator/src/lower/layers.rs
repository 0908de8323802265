//! Finds the convolutions, with the nodes after each that fold into its weights or join its epilogue.
//!
//! A node joins only if nothing else reads the value before it. The layer then runs in the place
//! of its last node, where every operand is ready.

use std::collections::HashMap;

use kernelgen_runtime::internal::Link;

use super::coding::Coding;
use crate::graph::{Binary, Filters, Function, Graph, Grid, Node, Op, Type, Unary, Value};
use crate::problem::{Operand, Per, PostOp};

/// Each post-op is emitted in every tile.
pub const MOST_POST_OPS: usize = 8;
/// An integer layer takes up to four for each rounding that it goes on from.
const MOST_INTEGER_POST_OPS: usize = 16;
/// Each operand of bytes brings two parameters, beside the seven that an integer layer may have.
const MOST_BYTE_OPERANDS: usize = (Link::MOST_ARGS - 7) / 2;
/// A factor outside these could make weights overflow or lose their precision.
const FACTORS: std::ops::RangeInclusive<f64> = 1e-15..=1e15;
/// Likewise for the largest weight in `f16`.
const F16_PEAKS: std::ops::RangeInclusive<f64> = 1e-2..=6e4;

/// A convolution, or a product with a constant matrix.
#[derive(Clone)]
pub struct Layer {
    /// That node, and then those that it has taken in.
    pub nodes: Vec<Value>,
    pub channel_axis: usize,
    /// That of its input. The last node has that of its output.
    pub dtype: Type,
    /// What each channel's sums are multiplied by, and what is then added.
    pub factors: Vec<f64>,
    pub terms: Vec<f64>,
    pub post_ops: Vec<PostOp>,
    /// One for each binary post-op.
    pub operands: Vec<(Value, Per)>,
    /// One for each operand of bytes.
    pub operand_grids: Vec<Grid>,
    /// What its results are divided by in the end, and what is then added.
    pub dst_scale: f32,
    pub dst_zero: i32,
    /// The largest magnitude of its weights, if they are constant and will be `f16`.
    peak: Option<f64>,
}

/// Each layer by its last node, and whether each node is one of a layer's before that.
pub fn find(graph: &Graph, readers: &[Vec<Value>]) -> (HashMap<Value, Layer>, Vec<bool>) {
    let (mut layers, mut is_inner) = (HashMap::new(), vec![false; graph.nodes.len()]);
    // Of two layers that meet in a sum, the later takes it.
    for first in (0..graph.nodes.len()).rev().filter(|&it| !readers[it].is_empty()).map(Value) {
        let Some(mut layer) = Layer::new(graph, first) else { continue };
        // The layer as it was at its last rounding, if it has gone on from one.
        let (mut last, mut rounded) = (first, None);
        while let [reader] = readers[last.0][..]
            && reader.0 < graph.nodes.len()
            && !is_inner[reader.0]
            && !layers.contains_key(&reader)
        {
            if graph[last].dtype.is_byte() {
                rounded = Some(layer.clone());
            }
            if layer.take(graph, last, &graph[reader]).is_none() {
                break;
            }
            last = reader;
            layer.nodes.push(reader);
        }
        // It stores bytes rather than the wider numbers that follow from them, unless those are an output.
        let is_output = readers[last.0] == [Value(graph.nodes.len())];
        if let Some(earlier) = rounded.filter(|_| graph[last].dtype == Type::F32 && !is_output) {
            layer = earlier;
        }
        let (&last, inner) = layer.nodes.split_last().expect("it has its first");
        inner.iter().for_each(|node| is_inner[node.0] = true);
        if let Some(Coding::Bytes(grid)) = Coding::encoded_by(graph, &graph[last]) {
            layer.write_bytes(graph, grid);
        }
        layers.insert(last, layer);
    }
    (layers, is_inner)
}

/// Whether a post-op may take the result for either input.
pub fn commutes(op: Binary) -> bool {
    matches!(op, Binary::Add | Binary::Mul | Binary::Min | Binary::Max)
}

impl Layer {
    fn new(graph: &Graph, first: Value) -> Option<Layer> {
        let node = &graph[first];
        let filters = Filters::new(graph, node);
        let channel_axis = match node.op {
            Op::Convolution { .. } => 1,
            Op::MatMul if filters.is_some() => node.shape.len() - 1,
            _ => return None,
        };
        let channels = node.shape[channel_axis].known()? as usize;
        let (factors, terms) = (vec![1.0; channels], vec![0.0; channels]);
        let dtype = graph[node.inputs[0]].dtype;
        let is_f16 = !dtype.is_byte() && graph.precision == Some(Type::F16);
        let peak =
            |it: Filters| it.all().fold(0.0, |most, (at, _)| it.data.get(at).abs().max(most));
        Some(Layer {
            dtype,
            nodes: vec![first],
            channel_axis,
            factors,
            terms,
            post_ops: Vec::new(),
            operands: Vec::new(),
            operand_grids: Vec::new(),
            dst_scale: 1.0,
            dst_zero: 0,
            peak: filters.filter(|_| is_f16).map(peak),
        })
    }

    /// Takes in the one reader of its result, if it can.
    fn take(&mut self, graph: &Graph, result: Value, reader: &Node) -> Option<()> {
        let is_integer = self.dtype.is_byte();
        if reader.shape != graph[result].shape {
            return None;
        }
        if graph[result].dtype != Type::F32 {
            let coding = Coding::encoded_by(graph, &graph[result]);
            let is_undone = Coding::decoded_by(graph, reader) == coding;
            let Coding::Bytes(grid) = coding.filter(|_| is_undone)? else { return None };
            return (self.post_ops.len() < MOST_INTEGER_POST_OPS).then(|| self.round(graph, grid));
        }
        if let Some(coding) = Coding::encoded_by(graph, reader) {
            return (is_integer || coding.dtype() == self.dtype).then_some(());
        }
        if (&reader.op, reader.dtype) == (&Op::Cast, Type::I32) {
            return (is_integer && self.nodes.len() == 1).then_some(());
        }
        let most = if is_integer { MOST_INTEGER_POST_OPS } else { MOST_POST_OPS };
        if reader.dtype != Type::F32 || self.post_ops.len() >= most {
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
            && let Some(data) = graph[other].numbers()
            && self.fold(graph, op, |channel| data.get(channel % data.count()), is_first).is_some()
        {
            return Some(());
        }
        (is_first || commutes(op)).then(|| {
            let name = format!("operand{}", self.operands.len());
            let stored = self.narrow(graph, other, per).unwrap_or(other);
            let dtype = graph[stored].dtype.stored();
            self.post_ops.push(PostOp::Binary(op, Operand { name, per, dtype }));
            self.operands.push((stored, per));
        })
    }

    /// The codes that an operand is decoded from, if the layer is to read those.
    fn narrow(&mut self, graph: &Graph, operand: Value, per: Per) -> Option<Value> {
        let takes_bytes = self.dtype.is_byte() && self.operand_grids.len() < MOST_BYTE_OPERANDS;
        match Coding::decoded_by(graph, &graph[operand]).filter(|_| per == Per::Element)? {
            Coding::Bytes(grid) if takes_bytes => self.operand_grids.push(grid),
            Coding::Half(_) if self.dtype != Type::F32 => {}
            _ => return None,
        }
        Some(graph[operand].inputs[0])
    }

    /// Makes its results the nearest multiples of a scale, in units of that.
    fn count_steps(&mut self, graph: &Graph, scale: f32) {
        if self.fold(graph, Binary::Div, |_| scale.into(), true).is_none() {
            self.post_ops.push(PostOp::Unary(Unary::Linear { alpha: scale.recip(), beta: 0.0 }));
        }
        self.post_ops.push(PostOp::Unary(Unary::Round));
    }

    /// Makes them the real numbers that a grid holds.
    fn round(&mut self, graph: &Graph, grid: Grid) {
        let [min, max] = grid.steps();
        self.count_steps(graph, grid.scale);
        let back = Unary::Linear { alpha: grid.scale, beta: 0.0 };
        self.post_ops.extend([Unary::Clamp { min, max }, back].map(PostOp::Unary));
    }

    /// Makes them the bytes of a grid.
    fn write_bytes(&mut self, graph: &Graph, Grid { scale, zero, .. }: Grid) {
        // A kernel rounds after it adds the zero point, so an odd one would turn ties the other way.
        if zero % 2 != 0 {
            self.count_steps(graph, scale);
            self.dst_zero = zero;
        } else if self.fold(graph, Binary::Div, |_| scale.into(), true).is_some() {
            self.terms.iter_mut().for_each(|term| *term += f64::from(zero));
        } else {
            (self.dst_scale, self.dst_zero) = (scale, zero);
        }
    }

    /// Folds arithmetic with a number for each channel, which `is_first` says that the result comes before.
    fn fold(
        &mut self,
        graph: &Graph,
        op: Binary,
        number: impl Fn(usize) -> f64,
        is_first: bool,
    ) -> Option<()> {
        self.post_ops.is_empty().then_some(())?;
        let has_weights = graph[graph[self.nodes[0]].inputs[1]].numbers().is_some();
        let keeps_precision = |factor: f64| {
            FACTORS.contains(&factor)
                && self.peak.is_none_or(|it| F16_PEAKS.contains(&(it * factor)))
        };
        let folded =
            self.factors.iter().zip(&self.terms).enumerate().map(|(channel, (&factor, &term))| {
                let number = number(channel);
                let (factor, term) = match (op, is_first) {
                    (Binary::Add, _) => (factor, term + number),
                    (Binary::Sub, true) => (factor, term - number),
                    (Binary::Sub, false) => (-factor, number - term),
                    (Binary::Mul, _) => (factor * number, term * number),
                    (Binary::Div, true) => (factor / number, term / number),
                    _ => return None,
                };
                let fits = factor == 1.0
                    || has_weights && (factor == 0.0 || keeps_precision(factor.abs()));
                (fits && (term as f32).is_finite()).then_some((factor, term))
            });
        (self.factors, self.terms) = folded.collect::<Option<_>>()?;
        Some(())
    }
}
