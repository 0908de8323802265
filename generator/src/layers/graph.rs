//! A model's main graph, indexed by the names of its values.

use std::collections::{HashMap, HashSet};

use crate::onnx::proto::Node;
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
        let (nodes, readers) = (&file.graph.nodes, file.graph.readers());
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

pub fn convolution_op(node: &Node) -> Option<Op> {
    node.is_convolution().then(|| if node.op == "ConvTranspose" { Op::Deconv } else { Op::Conv })
}
