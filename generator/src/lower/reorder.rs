//! Exchanges linear operations, so that the costlier one has fewer values to work on.

use crate::graph::{Binary, Function, Graph, Node, Op, Unary, Value};

/// The graph with the same outputs, in which nodes have other numbers.
pub fn reorder(graph: &Graph) -> Graph {
    let (readers, mut new, mut values) = (graph.readers(), graph.clone(), Vec::<Value>::new());
    new.nodes.clear();
    for node in &graph.nodes {
        let inputs = node.inputs.iter().map(|input| values[input.0]).collect();
        let is_alone = node.inputs.first().is_some_and(|first| readers[first.0].len() == 1);
        let node = Node { inputs, ..node.clone() };
        let exchanged = match node.op {
            Op::Pool(Binary::Add, _) if is_alone => pool_first(&new, &node),
            Op::MatMul if is_alone => divide_last(&new, &node),
            _ => None,
        };
        new.nodes.extend(exchanged.map_or(vec![node], Vec::from));
        values.push(Value(new.nodes.len() - 1));
    }
    let ports = new.inputs.iter_mut().chain(&mut new.outputs).chain(&mut new.named);
    let roots = ports.map(|port| &mut port.value).chain(&mut new.checks);
    roots.for_each(|value| *value = values[value.0]);
    new
}

/// The sums of windows after a convolution of one tap, as that convolution of the sums.
fn pool_first(graph: &Graph, pool: &Node) -> Option<[Node; 2]> {
    let (Op::Pool(_, windows), layer) = (&pool.op, &graph[pool.inputs[0]]) else { return None };
    let Op::Convolution { transposed: false, windows: taps, .. } = &layer.op else { return None };
    let (input, weights) = (&graph[layer.inputs[0]], &graph[layer.inputs[1]]);
    let is_pointwise = taps.iter().all(|it| it.taps == 1 && it.stride == 1 && it.pad.is(0))
        && input.shape[2..] == layer.shape[2..];
    let shrinks = windows.iter().flatten().any(|window| window.stride > 1);
    let is_fit =
        is_pointwise && shrinks && windows[..2] == [None, None] && weights.numbers().is_some();
    // An integer kernel could not read the sums.
    (is_fit && !graph.has_quantised_factor(layer)).then(|| {
        let shape = [&input.shape[..2], &pool.shape[2..]].concat();
        let sums = Node { inputs: vec![layer.inputs[0]], shape, ..pool.clone() };
        let inputs = vec![Value(graph.nodes.len()), layer.inputs[1]];
        [sums, Node { inputs, shape: pool.shape.clone(), ..layer.clone() }]
    })
}

/// The product of a softmax of rows, with each row divided by its sum afterwards. The powers are at
/// most 1, as the quotients are.
fn divide_last(graph: &Graph, product: &Node) -> Option<[Node; 2]> {
    let scaled = &graph[product.inputs[0]];
    let (Op::Combine(Binary::Mul), &[powers, factor]) = (&scaled.op, &scaled.inputs[..]) else {
        return None;
    };
    let input = |value: Value, op: Op, index: usize| {
        (graph[value].op == op).then(|| graph[value].inputs[index])
    };
    let rows = vec![scaled.shape.len() - 1];
    let lowered = input(powers, Op::Apply(Function::Unary(Unary::Exp)), 0)?;
    let most = input(lowered, Op::Combine(Binary::Sub), 1)?;
    let sum = input(factor, Op::Combine(Binary::Div), 1)?;
    let is_softmax = input(most, Op::Reduce(Binary::Max, rows.clone()), 0)?
        == graph[lowered].inputs[0]
        && input(sum, Op::Reduce(Binary::Add, rows), 0)? == powers;
    is_softmax.then(|| {
        let sums = Node { inputs: vec![powers, product.inputs[1]], ..product.clone() };
        let inputs = vec![Value(graph.nodes.len()), factor];
        [sums, Node { op: scaled.op.clone(), inputs, ..product.clone() }]
    })
}
