//! Gives the layers of a model that is not quantised a 16-bit type.
//!
//! Each reads that type, and writes it if another layer depends on its result. All other work stays in
//! `f32`, since it may be on coordinates, means or variances.

use std::collections::HashSet;

use anyhow::Result;

use super::coding::{Coding, recode};
use super::layers;
use crate::graph::{Graph, Op, Type, Unary, Value};
use crate::problem::PostOp;

pub fn in_halves(graph: Graph) -> Result<Graph> {
    let Some(coding) = graph.precision.map(Coding::Half) else { return Ok(graph) };
    let readers = graph.readers();
    let (mut firsts, mut lasts) = (HashSet::new(), HashSet::new());
    for (last, layer) in layers::find(&graph, &readers).0 {
        let first = layer.nodes[0];
        // Sums that are wanted as integers must stay exact.
        let is_whole = |it: &Value| graph.nodes.get(it.0).is_some_and(|it| it.dtype == Type::I32);
        if graph[graph[first].inputs[0]].dtype == Type::F32
            && !readers[first.0].iter().any(is_whole)
        {
            firsts.insert(first);
            lasts.extend(Some(last).filter(|_| !layer.post_ops.iter().any(widens_range)));
        }
    }
    let mut feeds_layer = vec![false; graph.nodes.len() + 1];
    for index in (0..graph.nodes.len()).rev() {
        feeds_layer[index] =
            readers[index].iter().any(|it| firsts.contains(it) || feeds_layer[it.0]);
    }
    recode(&graph, &readers, |copy, value, mut node| {
        for (index, factor) in
            node.inputs.iter_mut().enumerate().filter(|_| firsts.contains(&value))
        {
            // Constant weights are rounded when all factors have been folded into them.
            if index == 0 || !matches!(copy.graph[*factor].op, Op::Constant(_)) {
                *factor = copy.encode(*factor, coding);
            }
        }
        let result = copy.add(node);
        if !lasts.contains(&value) || !feeds_layer[value.0] {
            return Ok(result);
        }
        let codes = copy.encode(result, coding);
        Ok(copy.decode(codes, coding))
    })
}

/// Such a result may be a term of a norm or a softmax, and far larger than what the next layer reads.
fn widens_range(op: &PostOp) -> bool {
    matches!(op, PostOp::Unary(Unary::Square | Unary::Exp | Unary::Pow { .. }))
}
