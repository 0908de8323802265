//! Restates a `Resize` before a convolution as a transposed depthwise filter, which a chain can take
//! as a link. The enlarged value is then never stored whole.
//!
//! It goes by what the nodes compute: repeats of each pixel, or weighted lookups whose pattern repeats.

use std::collections::HashMap;

use anyhow::Result;

use super::links::FEWEST_CHANNELS;
use crate::graph::{Binary, Data, Dim, Graph, Node, Op, Type, Value, Window};

/// The most outputs for each input along an axis, and the most inputs that one reads on either side.
const MOST_REPEATS: i64 = 8;
const MOST_MARGIN: i64 = 2;
/// A smaller value stays in cache without a chain.
const FEWEST_ELEMENTS: i64 = 256 << 10;

/// One axis of such a filter. Input `i` adds `weights[k]` of itself to output `i × times + k − pad`.
#[derive(Clone)]
struct Stretch {
    times: i64,
    weights: Vec<f64>,
    pad: i64,
    /// The copies of the first and of the last pixel that its input must be given.
    margin: i64,
}

pub fn as_filters(graph: Graph, planned: &[i64]) -> Result<Graph> {
    // As a layer it would round its input to 16 bits, or take it from bytes to floats.
    let is_narrow =
        graph.precision.is_some() || graph.nodes.iter().any(|it| it.op == Op::Dequantise);
    let mut found = if is_narrow { HashMap::new() } else { find(&graph, planned) };
    if found.is_empty() {
        return Ok(graph);
    }
    let (mut new, mut values) = (graph.clone(), Vec::<Value>::new());
    new.nodes.clear();
    for (index, node) in graph.nodes.iter().enumerate() {
        let (first, inputs) =
            (new.nodes.len(), node.inputs.iter().map(|it| values[it.0]).collect());
        match found.remove(&index) {
            Some((source, stretches)) => add_filter(&mut new, node, values[source.0], &stretches)?,
            None => new.nodes.push(Node { inputs, ..node.clone() }),
        }
        new.nodes[first..].iter_mut().for_each(|added| added.origin = node.origin);
        values.push(Value(new.nodes.len() - 1));
    }
    new.renumber(&values);
    Ok(new)
}

/// The large results of resizes that a convolution alone reads, perhaps after element-wise nodes.
fn find(graph: &Graph, planned: &[i64]) -> HashMap<usize, (Value, Vec<Stretch>)> {
    let (readers, mut found) = (graph.readers(), HashMap::new());
    let mut feeds_layer = vec![false; graph.nodes.len()];
    for (index, node) in graph.nodes.iter().enumerate().rev() {
        let [Value(reader)] = readers[index][..] else { continue };
        feeds_layer[index] = graph.nodes.get(reader).is_some_and(|it| match it.op {
            Op::Convolution { .. } => it.inputs[0].0 == index,
            _ => it.op.is_element_wise() && feeds_layer[reader] && !found.contains_key(&reader),
        }) && node.dtype == Type::F32;
        let is_fit = feeds_layer[index]
            && (3..=5).contains(&node.shape.len())
            && node.shape[1].known().is_some_and(|channels| channels >= FEWEST_CHANNELS)
            && node.shape[3..].iter().all(|extent| extent.known().is_some())
            && node.elements().at(planned) >= FEWEST_ELEMENTS;
        found.extend(is_fit.then(|| Some((index, stretches(graph, Value(index))?))).flatten());
    }
    found
}

/// The value that another enlarges, and how along each spatial axis.
fn stretches(graph: &Graph, value: Value) -> Option<(Value, Vec<Stretch>)> {
    let (mut source, times) = repeated(graph, value);
    let repeats =
        |times: i64| Stretch { times, weights: vec![1.0; times as usize], pad: 0, margin: 0 };
    let mut all = Vec::from_iter(times.into_iter().map(repeats));
    while let Some((earlier, axis, stretch)) = interpolated(graph, source)
        && all[axis - 2].times == 1
    {
        (source, all[axis - 2]) = (earlier, stretch);
    }
    (graph[source].data().is_none() && all.iter().any(|stretch| stretch.times > 1))
        .then_some((source, all))
}

/// The value whose pixels another repeats, as a nearest `Resize` does, with the times along each axis.
pub fn repeated(graph: &Graph, mut value: Value) -> (Value, Vec<i64>) {
    let mut times = vec![1; graph.rank(value)];
    let before = |value: Value, op: Op| (graph[value].op == op).then(|| graph[value].inputs[0]);
    let once = |value: Value| {
        let wide = before(value, Op::Reshape)?;
        let narrow = before(wide, Op::Expand)?;
        let source = before(narrow, Op::Reshape)?;
        let repeats = |&axis: &usize| {
            let (mut shape, mut longer) =
                (graph[source].shape.clone(), graph[source].shape.clone());
            shape.insert(axis + 1, 1.into());
            let is_unsqueezed = graph[narrow].shape == shape;
            shape[axis + 1] = graph[wide].shape.get(axis + 1).cloned().unwrap_or(1.into());
            longer[axis] = &longer[axis] * &shape[axis + 1];
            is_unsqueezed && graph[wide].shape == shape && graph[value].shape == longer
        };
        let axis = (2..graph.rank(source)).find(repeats)?;
        Some((source, axis, graph[wide].shape[axis + 1].known().filter(|&it| it <= MOST_REPEATS)?))
    };
    while let Some((source, axis, own)) = once(value).filter(|it| times[it.1] == 1) {
        (value, times[axis]) = (source, own);
    }
    (value, times.split_off(2))
}

/// The terms of a sum of up to `most` lookups along one axis, each with its indices and its weights.
fn lookups(graph: &Graph, sum: Value, most: i64) -> Option<Vec<(&Node, &Data, &Data)>> {
    match (&graph[sum].op, &graph[sum].inputs[..]) {
        (Op::Combine(Binary::Add), &[a, b]) if most > 1 => {
            Some([lookups(graph, a, most - 1)?, lookups(graph, b, 1)?].concat())
        }
        (Op::Combine(Binary::Mul), &[values, weights]) => {
            let (lookup, weights) = (&graph[values], &graph[weights]);
            let Op::Gather(axis) = lookup.op else { return None };
            let (indices, extent) = (&graph[lookup.inputs[1]], &lookup.shape.get(axis)?.clone());
            let is_along = indices.shape == [extent.clone()]
                && weights.shape[axis] == *extent
                && weights.elements() == *extent;
            Some(vec![(lookup, indices.numbers()?, weights.numbers().filter(|_| is_along)?)])
        }
        _ => None,
    }
}

/// The value that another interpolates along one spatial axis, if every input spreads alike.
fn interpolated(graph: &Graph, value: Value) -> Option<(Value, usize, Stretch)> {
    let terms = lookups(graph, value, 2 * MOST_MARGIN)?;
    let (&Op::Gather(axis @ 2..), source) = (&terms[0].0.op, terms[0].0.inputs[0]) else {
        return None;
    };
    let [inputs, outputs] = [source, value].map(|it| graph[it].shape[axis].known());
    let (inputs, outputs) = (inputs.filter(|&it| it > 2 * MOST_MARGIN)?, outputs?);
    let times = Some(outputs / inputs).filter(|it| (2..=MOST_REPEATS).contains(it))?;
    // The outputs of an input in the middle give the pattern, which all must follow.
    let middle = inputs / 2;
    let (mut weights, mut margin) = (vec![0.0; ((2 * MOST_MARGIN + 1) * times) as usize], 0);
    for (lookup, indices, factors) in &terms {
        (lookup.op == Op::Gather(axis) && lookup.inputs[0] == source).then_some(())?;
        for output in 0..outputs {
            let (input, like) = (output / times, (middle * times + output % times) as usize);
            let (offset, weight) = (indices.integer(like) - middle, factors.get(like));
            let follows = offset.abs() <= MOST_MARGIN
                && input < inputs
                && indices.integer(output as usize) == (input + offset).clamp(0, inputs - 1)
                && factors.get(output as usize) == weight;
            follows.then_some(())?;
            if input == middle {
                weights[(output % times + (MOST_MARGIN - offset) * times) as usize] += weight;
                margin = margin.max(offset.abs());
            }
        }
    }
    let first = weights.iter().position(|&it| it != 0.0)?;
    let weights = weights[first..=weights.iter().rposition(|&it| it != 0.0)?].to_vec();
    let pad = (MOST_MARGIN + margin) * times - first as i64;
    Some((source, axis, Stretch { times, weights, pad, margin }))
}

/// Adds the nodes that compute `result` from `source`, in the last of them.
fn add_filter(graph: &mut Graph, result: &Node, mut source: Value, all: &[Stretch]) -> Result<()> {
    for (index, Stretch { margin, .. }) in all.iter().enumerate().rev().filter(|it| it.1.margin > 0)
    {
        let axis = index + 2;
        let last = &graph[source].shape[axis] - 1;
        let [before, after] = [0.into(), last].map(|at| graph.slice(source, axis, at, 1, 1.into()));
        let parts = [vec![before?; *margin as usize], vec![source], vec![after?; *margin as usize]];
        source = graph.concat(&parts.concat(), axis)?;
    }
    let groups = result.shape[1].known().expect("its channels are fixed");
    let weights = all.iter().fold(vec![1.0; groups as usize], |outer, stretch| {
        outer.iter().flat_map(|a| stretch.weights.iter().map(move |b| a * b)).collect()
    });
    let taps = all.iter().map(|stretch| stretch.weights.len());
    let shape = Vec::from_iter([groups as usize, 1].into_iter().chain(taps));
    let weights = graph.constant(Data::F64(weights.into()), &shape, Type::F32)?;
    let window = |Stretch { times, weights, pad, .. }: &Stretch| Window {
        taps: weights.len() as i64,
        stride: *times,
        dilation: 1,
        pad: Dim::from(*pad),
    };
    let op =
        Op::Convolution { transposed: true, groups, windows: all.iter().map(window).collect() };
    graph.add(op, &[source, weights], result.shape.clone(), Type::F32).map(drop)
}
