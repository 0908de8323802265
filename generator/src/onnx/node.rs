//! The parts of a node in the file, and what messages call it.

use std::collections::HashMap;

use super::proto::{Attribute, Graph, Node, is_standard};
use crate::import::quoted;

impl Node {
    pub fn is_standard(&self) -> bool {
        is_standard(&self.domain)
    }

    /// The name of a standard operator, and empty for any other.
    pub fn op(&self) -> &str {
        if self.is_standard() { &self.op } else { "" }
    }

    /// `None` for an optional one that is left out.
    pub fn input(&self, index: usize) -> Option<&str> {
        self.inputs.get(index).map(String::as_str).filter(|name| !name.is_empty())
    }

    /// The first output.
    pub fn result(&self) -> &str {
        self.outputs.first().map_or("", String::as_str)
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    pub fn integer(&self, name: &str, default: i64) -> i64 {
        self.attribute(name).map_or(default, |attribute| attribute.integer)
    }

    pub fn real(&self, name: &str, default: f32) -> f32 {
        self.attribute(name).map_or(default, |attribute| attribute.real)
    }

    pub fn is_convolution(&self) -> bool {
        matches!(self.op(), "Conv" | "ConvTranspose" | "QLinearConv" | "ConvInteger")
    }

    /// The names of a convolution's weights and of its bias.
    pub fn weights(&self) -> Option<&str> {
        self.input(if self.op == "QLinearConv" { 3 } else { 1 })
    }

    pub fn bias(&self) -> Option<&str> {
        self.input(if self.op == "QLinearConv" { 8 } else { 2 })
            .filter(|_| self.op != "ConvInteger")
    }

    /// Those in its subgraphs, at any depth.
    pub fn nested(&self) -> Vec<&Node> {
        let graphs = self.attributes.iter().filter_map(|attribute| attribute.graph.as_deref());
        let own = graphs.flat_map(|graph| &graph.nodes);
        own.flat_map(|node| [node].into_iter().chain(node.nested())).collect()
    }

    /// The names that it reads, those within its subgraphs too.
    pub fn reads(&self) -> Vec<&str> {
        let graphs = self.attributes.iter().filter_map(|attribute| attribute.graph.as_deref());
        let inner = graphs.flat_map(|graph| {
            graph.nodes.iter().flat_map(Node::reads).chain(graph.outputs.iter().map(|it| &*it.name))
        });
        self.inputs
            .iter()
            .map(String::as_str)
            .chain(inner)
            .filter(|name| !name.is_empty())
            .collect()
    }
}

impl Graph {
    /// For each name, the positions of the nodes that read it, with an entry for each read.
    pub fn readers(&self) -> HashMap<&str, Vec<usize>> {
        let mut readers = HashMap::<_, Vec<_>>::new();
        for (index, node) in self.nodes.iter().enumerate() {
            node.reads().into_iter().for_each(|name| readers.entry(name).or_default().push(index));
        }
        readers
    }
}

/// The node's operator, as messages show it.
pub fn operator(node: &Node) -> String {
    let is_plain = node.op.len() < 40 && node.op.chars().all(|it| it.is_ascii_alphanumeric());
    match node.is_standard() && is_plain && !node.op.is_empty() {
        true => node.op.clone(),
        false => quoted(&format!("{}.{}", node.domain, node.op)),
    }
}

/// Such as `Conv "conv1"`.
pub fn describe(node: &Node) -> String {
    match (&*node.name, node.outputs.iter().find(|name| !name.is_empty())) {
        ("", Some(result)) => format!("{} that gives {}", operator(node), quoted(result)),
        (name, _) => format!("{} {}", operator(node), quoted(name)),
    }
}
