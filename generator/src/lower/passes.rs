//! Calls the passes of lowering in order.

use anyhow::Result;

use super::calls::Calls;
use super::halves::in_halves;
use super::integers::on_bytes;
use super::network::Lowered;
use super::reorder::reorder;
use super::resizes::as_filters;
use super::simplify::simplify;
use super::values;
use crate::graph::Graph;
use crate::problem::Tuning;

/// Lowers a graph, with the size of each symbol to plan for.
pub fn lower(graph: &Graph, planned: &[i64], tuning: &Tuning) -> Result<Lowered> {
    calls_of(graph, Calls::new(graph, planned), tuning)?.finish(graph, Vec::new())
}

/// Lowers two graphs to networks that have one list of kernels and one file of weights. Only the
/// first result holds these.
pub fn lower_together(
    [first, second]: [(&Graph, &[i64]); 2],
    tuning: &Tuning,
) -> Result<[Lowered; 2]> {
    let mut earlier = calls_of(first.0, Calls::new(first.0, first.1), tuning)?;
    let later = calls_of(second.0, earlier.successor(second.0, second.1), tuning)?;
    earlier.catch_up(&later);
    let further = later.notes.iter().filter(|note| !earlier.notes.contains(note));
    earlier.notes.extend(Vec::from_iter(further.map(|note| format!("{note} (in a stream)"))));
    let mut later = Lowered { weights: Vec::new(), ..later.finish(second.0, Vec::new())? };
    let earlier = earlier.finish(first.0, std::mem::take(&mut later.kernels))?;
    later.network.header = earlier.network.header.clone();
    Ok([earlier, later])
}

fn calls_of(graph: &Graph, calls: Calls, tuning: &Tuning) -> Result<Calls> {
    let mut graph = reorder(graph);
    simplify(&mut graph);
    let graph = as_filters(graph, &calls.planned)?;
    let (graph, notes) = on_bytes(graph)?;
    let graph = in_halves(graph)?;
    let mut calls = values::add_calls(&graph, calls)?;
    calls.join_chains(tuning);
    calls.take_turns()?;
    calls.fetch_ahead();
    calls.notes = notes;
    Ok(calls)
}
