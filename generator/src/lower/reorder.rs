//! Exchanges linear operations, so that the costlier one has fewer values to work on.

use super::resizes::repeated;
use crate::graph::{Binary, Data, Dim, Graph, Node, Op, Value, Window};

/// The factor by which a filter may grow to take in the repeats of a pixel, and its taps.
const MOST_GROWTH: i64 = 4;
const MOST_TAPS: i64 = 256;

/// The graph with the same outputs, in which nodes have other numbers.
pub fn reorder(graph: &Graph) -> Graph {
    let (readers, mut new, mut values) = (graph.readers(), graph.clone(), Vec::<Value>::new());
    new.nodes.clear();
    for node in &graph.nodes {
        let inputs = node.inputs.iter().map(|input| values[input.0]).collect();
        let is_alone = node.inputs.first().is_some_and(|first| readers[first.0].len() == 1);
        let (old, node) = (&node.inputs, Node { inputs, ..node.clone() });
        // Weights that several layers share would grow for each.
        let has_own = node.inputs.len() > 1 && readers[old[1].0].len() == 1;
        let exchanged = match node.op {
            Op::Pool(Binary::Add, _) if is_alone => pool_first(&new, &node),
            // Sums of quantised weights would be no bytes.
            Op::Convolution { .. } if has_own && !new.has_quantised_factor(&node) => {
                repeat_within(&new, &node)
            }
            _ => None,
        };
        new.nodes.extend(exchanged.unwrap_or_else(|| vec![node]));
        values.push(Value(new.nodes.len() - 1));
    }
    new.renumber(&values);
    new
}

/// The sums of windows after a convolution of one tap, as that convolution of the sums. The
/// inputs are scaled down by a power of two, so that no sum overflows where the model's do not.
fn pool_first(graph: &Graph, pool: &Node) -> Option<Vec<Node>> {
    let (Op::Pool(_, windows), layer) = (&pool.op, &graph[pool.inputs[0]]) else { return None };
    let Op::Convolution { transposed: false, windows: taps, .. } = &layer.op else { return None };
    let (input, weights) = (&graph[layer.inputs[0]], &graph[layer.inputs[1]]);
    let is_pointwise = taps.iter().all(|it| it.taps == 1 && it.stride == 1 && it.pad.is(0))
        && input.shape[2..] == layer.shape[2..];
    let are_apart = windows.iter().flatten().all(Window::is_apart);
    let terms = windows.iter().flatten().fold(1_i64, |all, it| all.saturating_mul(it.taps));
    let is_fit = is_pointwise
        && are_apart
        && (2..=MOST_TAPS).contains(&terms)
        && windows[..2] == [None, None]
        && weights.numbers().is_some();
    // An integer kernel could not read the sums.
    (is_fit && !graph.has_quantised_factor(layer)).then(|| {
        let (scale, at) =
            ((terms as u64).next_power_of_two() as f64, |n| Value(graph.nodes.len() + n));
        let new =
            |op, inputs, shape: &[Dim]| Node { op, inputs, shape: shape.to_vec(), ..pool.clone() };
        let number = |x: f64| {
            new(Op::Constant(Data::F64([x].into())), Vec::new(), &vec![1.into(); pool.shape.len()])
        };
        vec![
            number(1.0 / scale),
            new(Op::Combine(Binary::Mul), vec![layer.inputs[0], at(0)], &input.shape),
            new(pool.op.clone(), vec![at(1)], &[&input.shape[..2], &pool.shape[2..]].concat()),
            Node {
                inputs: vec![at(2), layer.inputs[1]],
                shape: pool.shape.clone(),
                ..layer.clone()
            },
            number(scale),
            new(Op::Combine(Binary::Mul), vec![at(3), at(4)], &pool.shape),
        ]
    })
}

/// A convolution of repeated pixels, as a transposed one of the pixels themselves. The taps that
/// meet one pixel become their sum.
fn repeat_within(graph: &Graph, layer: &Node) -> Option<Vec<Node>> {
    let Op::Convolution { transposed: false, groups, windows } = &layer.op else { return None };
    let ((source, times), weights) = (repeated(graph, layer.inputs[0]), &graph[layer.inputs[1]]);
    let (data, shape) = (weights.numbers()?, weights.fixed_shape()?);
    let spread = |(window, &stride): (&Window, &i64)| {
        let pad = window.pad.known().filter(|pad| (0..window.taps).contains(pad))?;
        let (taps, pad) = (window.taps + stride - 1, (window.taps - 1 - pad).into());
        (window.stride == 1 && window.dilation == 1 && stride > 0).then_some(Window {
            taps,
            stride,
            dilation: 1,
            pad,
        })
    };
    let spread = windows.iter().zip(&times).map(spread).collect::<Option<Vec<_>>>()?;
    let saves = windows.iter().zip(&times).any(|(window, &times)| window.taps > 1 && times > 1);
    let (taps, all): (usize, i64) =
        (shape[2..].iter().product(), spread.iter().map(|it| it.taps).product());
    if !saves || all > MOST_GROWTH * taps as i64 || all > MOST_TAPS {
        return None;
    }

    // For each tap, those of the new filter that it adds to.
    let mut targets = vec![vec![0]];
    for (old, new) in windows.iter().zip(&spread) {
        let along = |outer: &Vec<i64>, tap: i64| {
            let own = old.taps - 1 - tap..new.taps - tap;
            Vec::from_iter(
                outer.iter().flat_map(|at| own.clone().map(move |it| at * new.taps + it)),
            )
        };
        targets = targets.iter().flat_map(|it| (0..old.taps).map(|tap| along(it, tap))).collect();
    }
    let (inputs, outputs) = (shape[1], shape[0] / *groups as usize);
    let mut sums = vec![0.0; shape[0] * inputs * all as usize];
    for index in 0..data.count() {
        let (output, input) = (index / taps / inputs, index / taps % inputs);
        let filter = (output / outputs * inputs + input) * outputs + output % outputs;
        for &target in &targets[index % taps] {
            sums[filter * all as usize + target as usize] += data.get(index);
        }
    }
    if sums.iter().any(|&sum| !(sum as f32).is_finite()) {
        return None;
    }
    let channels = [inputs as i64 * groups, outputs as i64];
    let shape =
        channels.into_iter().chain(spread.iter().map(|it| it.taps)).map(Dim::from).collect();
    let sums = Node { op: Op::Constant(Data::F64(sums.into())), shape, ..weights.clone() };
    let op = Op::Convolution { transposed: true, groups: *groups, windows: spread };
    Some(vec![sums, Node { op, inputs: vec![source, Value(graph.nodes.len())], ..layer.clone() }])
}
