//! Decides for each value which axis is innermost, whether it is worth storing, and where it belongs.

use crate::graph::{Dim, Graph, Node, Op, Value};

/// The most views and concatenations between a value and the memory that it belongs in.
const MOST_NESTED: usize = 64;
/// The fewest elements along an axis for which it is worth being innermost.
const FEWEST_LANES: i64 = 4;

/// Where a value is wanted in the end. If it is made there, no copy is needed.
#[derive(Clone, Debug, PartialEq)]
pub enum Home {
    /// This output of the graph.
    Output(usize),
    /// In a concatenation, from a position on.
    Part { whole: Value, axis: usize, start: Dim },
    /// Wherever this view of it is wanted.
    Through(Value),
}

/// How often the elements of a value are needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Demand {
    /// By the one kernel that computes this value.
    Once(Value),
    /// By several kernels.
    Shared,
    /// Many times within one, or in memory.
    Stored,
}

pub struct Placement {
    pub inner: Vec<usize>,
    pub homes: Vec<Option<Home>>,
    pub demands: Vec<Demand>,
}

impl Placement {
    pub fn new(graph: &Graph, readers: &[Vec<Value>]) -> Placement {
        let mut inner = Vec::new();
        for (node, is_final) in graph.nodes.iter().zip(finals(graph, readers)) {
            // An output is row-major, and a value is cheaper to convert before it is enlarged.
            let converts = is_final && enlarges_rows(graph, node);
            inner.push(if converts {
                node.shape.len() - 1
            } else {
                inner_axis(graph, node, &inner)
            });
        }
        Placement { inner, homes: homes(graph, readers), demands: demands(graph, readers) }
    }
}

/// Whether each value goes to the outputs through element-wise nodes alone.
fn finals(graph: &Graph, readers: &[Vec<Value>]) -> Vec<bool> {
    let mut finals = vec![false; graph.nodes.len()];
    for index in (0..graph.nodes.len()).rev() {
        finals[index] = readers[index].iter().all(|reader| {
            graph.nodes.get(reader.0).is_none_or(|it| it.op.is_element_wise() && finals[reader.0])
        });
    }
    finals
}

/// Whether it looks up whole rows, and may give more than there are.
fn enlarges_rows(graph: &Graph, node: &Node) -> bool {
    let Op::Gather(axis) = node.op else { return false };
    let input = &graph[node.inputs[0]].shape;
    let has_rows = axis + 1 < input.len() && node.shape.len() == input.len();
    has_rows && (&node.shape[axis] - &input[axis]).bounds()[1] > 0.0
}

/// Whether an axis of this extent is worth being innermost.
pub fn is_wide(extent: &Dim) -> bool {
    extent.known().is_none_or(|it| it >= FEWEST_LANES)
}

/// Convolutions have their channels innermost, and other nodes follow their inputs.
fn inner_axis(graph: &Graph, node: &Node, inner: &[usize]) -> usize {
    let last = node.shape.len().saturating_sub(1);
    let Some(&first) = node.inputs.first() else { return last };
    let (own, input) = (inner[first.0], &graph[first].shape);
    match &node.op {
        Op::Convolution { .. } => 1,
        Op::MatMul | Op::State | Op::Turn(_) | Op::Assign | Op::Finish => last,
        Op::Transpose(axes) => axes.iter().position(|&axis| axis == own).unwrap_or(last),
        Op::Reshape if own + 1 < input.len() => {
            let after: Dim = input[own + 1..].iter().product();
            let ends_alike =
                |&axis: &usize| node.shape[axis + 1..].iter().product::<Dim>() == after;
            (0..node.shape.len()).find(ends_alike).unwrap_or(last)
        }
        Op::Reshape => last,
        // Vectors cannot run along a window or a lookup.
        Op::Pool(_, windows) if windows[own].is_some() => {
            let mut free = (0..windows.len()).rev().filter(|&axis| windows[axis].is_none());
            free.find(|&axis| !node.shape[axis].is(1)).unwrap_or(own)
        }
        &Op::Gather(axis) if own == axis => {
            Some(1).filter(|&it| it < axis && is_wide(&node.shape[it])).unwrap_or(last)
        }
        &Op::Gather(axis) if own > axis => own + node.shape.len() - input.len(),
        Op::Slice { .. }
        | Op::Expand
        | Op::Relabel
        | Op::Reduce(..)
        | Op::Pool(..)
        | Op::Gather(_) => own,
        _ => {
            let is_whole = |input: &&Value| {
                matches!(node.op, Op::Concat(_)) || graph[**input].shape == node.shape
            };
            let mut axes = node.inputs.iter().filter(is_whole).map(|input| inner[input.0]);
            axes.find(|&axis| axis != last && !node.shape[axis].is(1)).unwrap_or(last)
        }
    }
}

fn homes(graph: &Graph, readers: &[Vec<Value>]) -> Vec<Option<Home>> {
    let (mut homes, mut depths) = (vec![None; graph.nodes.len()], vec![0; graph.nodes.len()]);
    for (index, port) in graph.outputs.iter().enumerate() {
        homes[port.value.0].get_or_insert(Home::Output(index));
    }
    for (index, node) in graph.nodes.iter().enumerate().rev().filter(|it| !readers[it.0].is_empty())
    {
        let wanted = match node.op {
            _ if depths[index] >= MOST_NESTED => Vec::new(),
            Op::Concat(axis) => {
                let starts = node.inputs.iter().scan(Dim::from(0), |next, &part| {
                    Some(std::mem::replace(next, &*next + &graph[part].shape[axis]))
                });
                let starts = Vec::from_iter(starts);
                // Parts that lie side by side in a later concatenation make this one a part of it.
                if let (None, Some(Home::Part { whole, start: first, .. })) =
                    (&homes[index], homes[node.inputs[0].0].clone())
                {
                    let at = |start: &Dim| Some(Home::Part { whole, axis, start: &first + start });
                    if node
                        .inputs
                        .iter()
                        .zip(&starts)
                        .all(|(part, start)| homes[part.0] == at(start))
                    {
                        (homes[index], depths[index]) = (at(&starts[0]), depths[whole.0] + 1);
                    }
                }
                starts
                    .into_iter()
                    .map(|start| Home::Part { whole: Value(index), axis, start })
                    .collect()
            }
            Op::Reshape | Op::Relabel | Op::Transpose(_)
                if homes[index].is_some() && readers[node.inputs[0].0].len() == 1 =>
            {
                vec![Home::Through(Value(index))]
            }
            _ => Vec::new(),
        };
        for (input, home) in node.inputs.iter().zip(wanted) {
            if homes[input.0].is_none() {
                (homes[input.0], depths[input.0]) = (Some(home), depths[index] + 1);
            }
        }
    }
    homes
}

fn demands(graph: &Graph, readers: &[Vec<Value>]) -> Vec<Demand> {
    let mut demands = vec![Demand::Stored; graph.nodes.len()];
    for (index, node) in graph.nodes.iter().enumerate().rev() {
        let by = |&value: &Value| {
            let Some(reader) = graph.nodes.get(value.0) else { return Demand::Stored };
            match (&reader.op, demands[value.0]) {
                (Op::Expand | Op::Turn(_), _) => Demand::Stored,
                (op, _) if op.is_element_wise() && reader.shape != node.shape => Demand::Stored,
                (op, once @ Demand::Once(_)) if op.is_element_wise() || op.is_view() => once,
                _ => Demand::Once(value),
            }
        };
        let joined = |a, b| match (a, b) {
            _ if a == b => a,
            (Demand::Stored, _) | (_, Demand::Stored) => Demand::Stored,
            _ => Demand::Shared,
        };
        demands[index] = readers[index].iter().map(by).reduce(joined).unwrap_or(Demand::Stored);
    }
    demands
}
