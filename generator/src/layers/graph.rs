//! A model's main graph, indexed by the names of its values.

use std::collections::{HashMap, HashSet};

use crate::onnx::proto::{Attribute, Node};
use crate::onnx::{ModelFile, Overview};
use crate::problem::Op;

pub struct Graph<'a> {
    /// Each after those whose outputs it reads.
    pub nodes: &'a [Node],
    pub file: &'a ModelFile,
    producers: &'a HashMap<&'a str, usize>,
    /// With an entry for each read, which includes those from within a node's subgraphs.
    readers: HashMap<&'a str, Vec<usize>>,
    outputs: HashSet<&'a str>,
}

impl<'a> Graph<'a> {
    pub fn new(file: &'a ModelFile, overview: &'a Overview) -> Self {
        let (nodes, mut readers) = (&file.graph.nodes, HashMap::<_, Vec<_>>::new());
        for (index, node) in nodes.iter().enumerate() {
            node.reads().into_iter().for_each(|name| readers.entry(name).or_default().push(index));
        }
        let outputs = file.graph.outputs.iter().map(|info| &*info.name).collect();
        Self { nodes, file, producers: &overview.producers, readers, outputs }
    }

    pub fn producer(&self, value: &str) -> Option<&'a Node> {
        self.producers.get(value).map(|&index| &self.nodes[index])
    }

    /// The nodes that read a value, unless the graph's caller reads it too.
    pub fn only_readers(&self, value: &str) -> Option<&[usize]> {
        let readers = self.readers.get(value).map_or(&[][..], Vec::as_slice);
        (!self.outputs.contains(value)).then_some(readers)
    }
}

/// The parts of a node. An optional input that is left out has an empty name in the file.
pub trait Parts {
    /// The name of a standard operator, and empty for any other.
    fn op(&self) -> &str;
    fn input(&self, index: usize) -> Option<&str>;
    /// The first output.
    fn result(&self) -> &str;
    fn attribute(&self, name: &str) -> Option<&Attribute>;

    fn integer(&self, name: &str, default: i64) -> i64 {
        self.attribute(name).map_or(default, |attribute| attribute.integer)
    }

    fn real(&self, name: &str, default: f32) -> f32 {
        self.attribute(name).map_or(default, |attribute| attribute.real)
    }
}

impl Parts for Node {
    fn op(&self) -> &str {
        if self.is_standard() { &self.op } else { "" }
    }

    fn input(&self, index: usize) -> Option<&str> {
        self.inputs.get(index).map(String::as_str).filter(|name| !name.is_empty())
    }

    fn result(&self) -> &str {
        self.outputs.first().map_or("", String::as_str)
    }

    fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }
}

pub fn convolution_op(node: &Node) -> Option<Op> {
    match node.op() {
        "Conv" | "QLinearConv" | "ConvInteger" => Some(Op::Conv),
        "ConvTranspose" => Some(Op::Deconv),
        _ => None,
    }
}
