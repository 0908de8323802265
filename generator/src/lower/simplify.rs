//! Rewrites nodes in place as ones that compute the same more cheaply.

use crate::graph::{Binary, Dim, Function, Graph, Op, Type, Unary, Value};

/// The activations that exporters spell in several nodes.
const SPELT_OUT: [Unary; 5] =
    [Unary::Silu, Unary::Gelu, Unary::GeluTanh, Unary::HardSwish, Unary::Mish];
/// The longest path through such a spelling.
const DEPTH: usize = 9;
/// A spelling must be this close at each of these numbers and their opposites, relative to a result above 1.
const TOLERANCE: f64 = 5e-7;
const SAMPLES: [f64; 14] =
    [1.3, 0.0, 0.01, 0.3, 0.8, 1.9, 2.6, 2.99, 3.01, 3.7, 5.0, 11.0, 300.0, 1e30];

pub fn simplify(graph: &mut Graph) {
    for value in (0..graph.nodes.len()).map(Value) {
        match graph[value].op {
            Op::Combine(Binary::Mul | Binary::Div) => recognise_activation(graph, value),
            Op::Convolution { transposed: false, .. } => {
                while absorb_zeros(graph, value).is_some() {}
            }
            Op::Concat(axis) => rejoin_slices(graph, value, axis),
            _ => {}
        }
    }
}

/// The value of `result` where `source` is `x`, if it is a function of that alone.
fn function_of(
    graph: &Graph,
    result: Value,
    (source, x): (Value, f64),
    depth: usize,
) -> Option<f64> {
    let input = |index: usize| {
        function_of(graph, graph[result].inputs[index], (source, x), depth.checked_sub(1)?)
    };
    let mut value = [x];
    match graph[result].op {
        _ if result == source => {}
        Op::Apply(function) => {
            value[0] = input(0)?;
            function.apply(&mut value);
        }
        Op::Combine(op) => {
            value[0] = input(0)?;
            op.apply(&mut value, [input(1)?].into_iter());
        }
        _ => value[0] = graph[result].scalar()?,
    }
    Some(value[0])
}

/// It goes by what the nodes compute, so their order does not matter.
fn recognise_activation(graph: &mut Graph, result: Value) {
    // Each spelling reads its source as one factor, perhaps scaled.
    let (mut sources, mut next) = (graph[result].inputs.clone(), 0);
    while let Some(&source) = sources.get(next).filter(|_| next < DEPTH) {
        if matches!(graph[source].op, Op::Combine(Binary::Mul | Binary::Div)) {
            sources.extend(&graph[source].inputs);
        }
        next += 1;
    }
    sources.retain(|&it| {
        graph[it].dtype == Type::F32
            && graph[it].shape == graph[result].shape
            && graph[it].data().is_none()
    });
    let agrees = |&(source, op): &(Value, Unary)| {
        SAMPLES.iter().flat_map(|&x| [x, -x]).all(|x| {
            let mut expected = [x];
            Function::Unary(op).apply(&mut expected);
            let is_close =
                |found: f64| (found - expected[0]).abs() <= TOLERANCE * expected[0].abs().max(1.0);
            function_of(graph, result, (source, x), DEPTH).is_some_and(is_close)
        })
    };
    if let Some((source, op)) =
        sources.iter().flat_map(|&source| SPELT_OUT.map(|op| (source, op))).find(agrees)
    {
        let node = &mut graph.nodes[result.0];
        (node.op, node.inputs) = (Op::Apply(Function::Unary(op)), vec![source]);
    }
}

/// Makes borders of zeros along one axis of a convolution's input its padding.
fn absorb_zeros(graph: &mut Graph, layer: Value) -> Option<()> {
    let padded = &graph[graph[layer].inputs[0]];
    let Op::Concat(axis @ 2..) = padded.op else { return None };
    let mut others = padded.inputs.iter().enumerate().filter(|it| !graph.is_zero(*it.1));
    let (position, &input) = others.next().filter(|_| others.next().is_none())?;
    let widths =
        padded.inputs.iter().filter(|&&it| it != input).map(|&it| graph[it].shape[axis].known());
    let widths: Vec<i64> = widths.collect::<Option<_>>()?;
    let (is_present, node) =
        (graph[input].shape[axis].bounds()[1] >= 1.0, &mut graph.nodes[layer.0]);
    let Op::Convolution { windows, .. } = &mut node.op else { return None };
    is_present.then(|| {
        windows[axis - 2].pad = &windows[axis - 2].pad + widths[..position].iter().sum::<i64>();
        node.inputs[0] = input;
    })
}

/// Neighbouring parts that together are all of one value become that value.
fn rejoin_slices(graph: &mut Graph, whole: Value, axis: usize) {
    let (mut parts, mut run) = (Vec::new(), None::<(Value, usize, Dim)>);
    for &part in &graph[whole].inputs {
        run = match &graph[part].op {
            Op::Slice { axis: own, start, step: 1 } if *own == axis => {
                let (source, end) = (graph[part].inputs[0], start + &graph[part].shape[axis]);
                let continued = run.filter(|it| it.0 == source && it.2 == *start).map(|it| it.1);
                continued.or(start.is(0).then_some(parts.len())).map(|first| (source, first, end))
            }
            _ => None,
        };
        parts.push(part);
        if let Some((source, first, _)) = run.take_if(|it| it.2 == graph[it.0].shape[axis]) {
            parts.splice(first.., [source]);
        }
    }
    graph.nodes[whole.0].inputs = parts;
}
