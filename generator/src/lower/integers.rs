//! Lets the convolutions and products of a quantised model read bytes, and says which cannot.
//!
//! Such a node gets a third input, the zero point of the first as an `I32`. It multiplies the bytes
//! less that, and the nodes after it apply their scale.

use anyhow::{Result, ensure};

use super::coding::{Coding, Recoder, recode};
use crate::graph::{
    Binary, ByteInput, Data, Dim, Filters, Function, Graph, Node, Op, Type, Unary, Value, Window,
    limits,
};

/// The gates that make an activation of the value that they multiply.
const GATES: [(Unary, Unary); 2] = [
    (Unary::Sigmoid, Unary::Silu),
    (Unary::HardSigmoid { alpha: 1.0 / 6.0, beta: 0.5 }, Unary::HardSwish),
];
/// The rounding of a gate is left out only if its steps are this fine.
const COARSEST_GATE: f32 = 1.0 / 120.0;
/// The greatest product of two bytes less their zero points.
const GREATEST_TERM: f64 = 255.0 * 255.0;

/// The graph with bytes between its layers, and a sentence for each way in which some of them are not
/// computed as the file says.
pub fn on_bytes(graph: Graph) -> Result<(Graph, Vec<String>)> {
    let is_quantised = |node: &Node| {
        matches!(node.op, Op::Quantise | Op::Dequantise | Op::Constant(Data::Scaled(_)))
    };
    if !graph.nodes.iter().any(is_quantised) {
        return Ok((graph, Vec::new()));
    }
    let (readers, mut remarks) = (graph.readers(), Remarks::default());
    let is_cast = |value: &Value, to: Type| {
        graph.nodes.get(value.0).is_some_and(|it| it.op == Op::Cast && it.dtype == to)
    };
    // Only the operators with integer results cast a product directly.
    let is_whole_sum =
        |value: Value| is_cast(&value, Type::I32) && is_product(&graph[graph[value].inputs[0]]);
    let becomes_real = |value: Value| readers[value.0].iter().all(|it| is_cast(it, Type::F32));
    let copy = recode(&graph, &readers, |copy, value, node| {
        if is_cast(&value, Type::F32)
            && is_whole_sum(graph[value].inputs[0])
            && becomes_real(graph[value].inputs[0])
        {
            return Ok(copy.graph[node.inputs[0]].inputs[0]);
        }
        if let Some((x, activation)) = gated(&copy.graph, &node) {
            remarks
                .add("multiplies by its gate without rounding that to bytes first".into(), &node);
            let op = Op::Apply(Function::Unary(activation));
            return Ok(copy.push(Node { op, inputs: vec![x], ..node }));
        }
        if !is_product(&node) {
            return Ok(copy.add(node));
        }
        let stays_whole =
            readers[value.0].iter().any(|cast| is_cast(cast, Type::I32) && !becomes_real(*cast));
        let reason = match ByteInput::new(&copy.graph, &node) {
            Ok(input) => return Ok(multiply(copy, input, node, stays_whole)),
            Err(reason) => reason,
        };
        if copy.graph.has_quantised_factor(&node) {
            ensure!(
                !stays_whole || terms(&copy.graph, &node) * GREATEST_TERM <= limits::EXACT as f64,
                "its sums would not be exact: they would be computed in f32, because {reason}"
            );
            let is_layer = node.op != Op::MatMul || Filters::new(&copy.graph, &node).is_some();
            let dtype = graph.precision.filter(|_| is_layer && !stays_whole).unwrap_or(Type::F32);
            remarks
                .add(format!("is quantised but runs in {}, because {reason}", dtype.word()), &node);
        }
        Ok(copy.push(node))
    })?;
    Ok((copy, remarks.sentences(&graph)))
}

fn is_product(node: &Node) -> bool {
    matches!(node.op, Op::Convolution { .. } | Op::MatMul)
}

/// The most terms of one of a product's sums.
fn terms(graph: &Graph, product: &Node) -> f64 {
    let weights = &graph[product.inputs[1]].shape;
    let extents = match product.op {
        Op::MatMul => &weights[weights.len() - 2..][..1],
        _ => &weights[1..],
    };
    extents.iter().map(|extent| extent.bounds()[1]).product()
}

/// The value and the activation, if a node multiplies a quantised value by a quantised gate of it
/// that never saturates.
fn gated(graph: &Graph, node: &Node) -> Option<(Value, Unary)> {
    let (Op::Combine(Binary::Mul), &[a, b]) = (&node.op, &node.inputs[..]) else { return None };
    [(a, b), (b, a)].into_iter().find_map(|(x, gate)| {
        let grid_of = |value: Value| match Coding::decoded_by(graph, &graph[value])? {
            Coding::Bytes(grid) => Some(grid),
            Coding::Half(_) => None,
        };
        let (own, grid) = (grid_of(x)?, grid_of(gate)?);
        let rounded = &graph[graph[gate].inputs[0]];
        let is_same = Coding::encoded_by(graph, rounded) == Some(Coding::Bytes(grid));
        let applied = &graph[*rounded.inputs.first().filter(|_| is_same)?];
        let &(function, activation) =
            GATES.iter().find(|it| applied.op == Op::Apply(Function::Unary(it.0)))?;
        let mut ends = own.steps().map(|steps| f64::from(steps * own.scale));
        Function::Unary(function).apply(&mut ends);
        let [low, high] = grid.steps();
        let fits = |end: &f64| (low - 1.0..=high + 1.0).contains(&(*end as f32 / grid.scale));
        (applied.inputs[0] == x && grid.scale <= COARSEST_GATE && ends.iter().all(fits))
            .then_some((x, activation))
    })
}

/// The value of a product in an integer kernel. It `stays_whole` if its sums are wanted as integers.
fn multiply(copy: &mut Recoder, input: ByteInput, mut product: Node, stays_whole: bool) -> Value {
    let (shape, dtype) = (product.shape.clone(), copy.graph[input.bytes].dtype);
    let ones = vec![Dim::from(1); shape.len()];
    let single = |copy: &mut Recoder, value: Value| match copy.graph[value].scalar() {
        Some(number) => copy.number(number, shape.len(), Type::F32),
        None => copy.node(Op::Reshape, &[value], &ones, Type::F32),
    };
    let (scale, zero) = (single(copy, input.scale), single(copy, input.zero));
    // A kernel packs its weights anew for each zero point, so its share is taken out afterwards
    // where every sum has the same.
    let mut share = None;
    let in_kernel = match copy.graph[zero].scalar() {
        Some(number) => copy.number(number, shape.len(), Type::I32),
        None if stays_whole
            || meets_padding(&copy.graph, &product)
            || !sums_fit_f32(&copy.graph, &product) =>
        {
            copy.node(Op::Cast, &[zero], &ones, Type::I32)
        }
        None => {
            let sums = sums_of_weights(copy, &product);
            let along = copy.graph[sums].shape.clone();
            share = Some(copy.node(Op::Combine(Binary::Mul), &[sums, zero], &along, Type::F32));
            copy.number(0.0, shape.len(), Type::I32)
        }
    };
    product.inputs[0] =
        input.views.into_iter().rev().fold(input.bytes, |bytes, view| {
            copy.push(Node { inputs: vec![bytes], dtype, ..view })
        });
    product.inputs.push(in_kernel);
    let scale = Some(scale).filter(|&it| copy.graph[it].scalar() != Some(1.0));
    let steps = [(Binary::Sub, share), (Binary::Mul, scale)];
    steps.into_iter().fold(copy.push(product), |sums, (op, other)| {
        other.map_or(sums, |it| copy.node(Op::Combine(op), &[sums, it], &shape, Type::F32))
    })
}

/// Whether the sums are exact in `f32` for any bytes, before the share of a zero point is taken out.
fn sums_fit_f32(graph: &Graph, product: &Node) -> bool {
    let filters = Filters::new(graph, product).expect("an integer kernel serves it");
    let Data::Scaled(weights) = filters.data else { unreachable!("its weights are quantised") };
    // Those of each channel's negative weights, and of its positive ones.
    let mut sums = vec![[0_i64; 2]; filters.channels];
    for (index, channel) in filters.all() {
        let steps = i64::from(weights[index].steps);
        sums[channel][usize::from(steps > 0)] += steps.abs();
    }
    sums.as_flattened().iter().all(|&sum| 255 * sum <= limits::EXACT)
}

/// Whether some sum may lack a tap.
fn meets_padding(graph: &Graph, product: &Node) -> bool {
    let Op::Convolution { transposed, windows, .. } = &product.op else { return false };
    let overhangs = |(axis, window): (usize, &Window)| {
        let last = (&product.shape[axis] - 1) * window.stride + (window.taps - 1) * window.dilation;
        !window.pad.is(0) || (last - &graph[product.inputs[0]].shape[axis]).bounds()[1] >= 0.0
    };
    *transposed || (2..).zip(windows).any(overhangs)
}

/// That of each output channel, as a constant that broadcasts to the product.
fn sums_of_weights(copy: &mut Recoder, product: &Node) -> Value {
    let filters = Filters::new(&copy.graph, product).expect("an integer kernel serves it");
    let (mut sums, mut shape) = (vec![0.0; filters.channels], vec![1.into(); product.shape.len()]);
    filters.all().for_each(|(index, channel)| sums[channel] += filters.data.get(index));
    let axis = if product.op == Op::MatMul { shape.len() - 1 } else { 1 };
    shape[axis] = product.shape[axis].clone();
    copy.node(Op::Constant(Data::F64(sums.into())), &[], &shape, Type::F32)
}

/// Predicates, each with the origin of the first node that it holds for and the number of others.
#[derive(Default)]
struct Remarks(Vec<(String, usize, usize)>);

impl Remarks {
    fn add(&mut self, predicate: String, node: &Node) {
        match self.0.iter_mut().find(|known| known.0 == predicate) {
            Some((_, _, others)) => *others += 1,
            None => self.0.push((predicate, node.origin, 0)),
        }
    }

    fn sentences(self, graph: &Graph) -> Vec<String> {
        let sentence = |(predicate, first, others): (String, usize, usize)| match others {
            0 => format!("{} {predicate}", graph.origins[first]),
            _ => format!("{} {predicate}; the same holds for {others} more", graph.origins[first]),
        };
        self.0.into_iter().map(sentence).collect()
    }
}
