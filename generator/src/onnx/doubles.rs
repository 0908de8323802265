//! The one use of `double` in a call that is served: a `Softmax` between two casts, as attention has.
//!
//! Its input is exactly a narrower number, and its result is rounded to one at once. Its terms are
//! all positive, so no digits cancel, and `f32` gives that result as accurately as any other softmax.

use std::collections::HashSet;

use super::proto::{Graph, Node};
use super::types::{DOUBLE, Element};

/// The values of a graph between such casts: the input and the result of each `Softmax`.
pub fn around_softmax(graph: &Graph) -> HashSet<&str> {
    let mut readers = graph.readers();
    graph.outputs.iter().for_each(|output| _ = readers.remove(&*output.name));
    let readers_of = |node: &Node| {
        let own = readers.get(&**node.outputs.first()?)?;
        Some(Vec::from_iter(own.iter().map(|&index| &graph.nodes[index])))
    };
    let narrows = |node: &&Node| cast_to(node).is_some_and(|to| to.is_float() && to != DOUBLE);
    let is_softmax = |node: &&Node| {
        node.op() == "Softmax" && readers_of(node).is_some_and(|all| all.iter().all(narrows))
    };
    let widening = graph.nodes.iter().filter(|node| cast_to(node) == Some(DOUBLE));
    let served = widening.filter_map(|cast| {
        let softmaxes = readers_of(cast).filter(|all| all.iter().all(is_softmax))?;
        Some(softmaxes.into_iter().chain([cast]))
    });
    served.flatten().map(|node| &*node.outputs[0]).collect()
}

fn cast_to(node: &Node) -> Option<Element> {
    let to = node.attribute("to").filter(|_| node.op() == "Cast")?;
    Element::of_code(to.integer).ok()
}
