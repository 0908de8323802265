//! Chooses the size of each symbol to plan for.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use crate::graph::{Graph, Op};
use crate::import::{SHORTEST_LAYER, USUAL_LENGTH, quoted, trial_lengths};

/// The index of the symbol that a `key` of the spec names.
pub fn named_symbol(graph: &Graph, key: &str, name: &str) -> Result<usize> {
    graph.symbols.iter().position(|it| it.name == name).with_context(|| {
        let known = Vec::from_iter(graph.symbols.iter().map(|it| quoted(&it.name))).join(", ");
        format!("`{key}` names {}, but the symbols that a call chooses are [{known}]", quoted(name))
    })
}

/// Those that are `stated`, 1 for another batch, and for the rest a length that the graph serves.
pub fn planned_sizes(graph: &Graph, stated: &BTreeMap<String, i64>) -> Result<Vec<i64>> {
    for name in stated.keys() {
        named_symbol(graph, "plan_for", name)?;
    }
    let at = |(length, batch): (i64, Option<i64>)| {
        let usual = |is_batch: bool| batch.filter(|_| is_batch).unwrap_or(length);
        Vec::from_iter(
            graph
                .symbols
                .iter()
                .map(|it| stated.get(&it.name).copied().unwrap_or(usual(it.is_batch))),
        )
    };
    let is_served = |sizes: &Vec<i64>| graph.conditions.iter().all(|it| it.value.at(sizes) >= 0);
    let is_long = |sizes: &Vec<i64>| {
        let layers = graph.nodes.iter().filter(|node| matches!(node.op, Op::Convolution { .. }));
        // Only a signal is planned longer, since an image would grow with the square.
        let mut lengths = layers.filter(|node| node.shape.len() == 3).map(|node| &node.shape[2]);
        lengths.all(|length| length.known().is_some() || length.at(sizes) >= SHORTEST_LAYER)
    };
    let lengths = trial_lengths().chain((1..8 * USUAL_LENGTH).rev());
    let others = lengths.flat_map(|length| [(length, Some(1)), (length, None)]).map(at);
    let usual =
        trial_lengths().map(|length| at((length, Some(1)))).find(|it| is_served(it) && is_long(it));
    Ok(usual
        .or_else(|| others.into_iter().find(is_served))
        .unwrap_or_else(|| at((USUAL_LENGTH, Some(1)))))
}
