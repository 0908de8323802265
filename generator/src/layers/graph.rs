//! A model's main graph, indexed by the names of its values.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use onnx_rs::ast::{self, Attribute, Model, Node, TensorProto, ValueInfo};

use crate::import::quoted;
use crate::problem::Op;

pub struct Graph<'a> {
    /// Each after those whose outputs it reads.
    pub nodes: &'a [Node<'a>],
    /// Those that are not initializers.
    pub inputs: Vec<&'a ValueInfo<'a>>,
    pub initializers: HashMap<&'a str, &'a TensorProto<'a>>,
    /// The types that the file states for the outputs of nodes.
    pub declared: HashMap<&'a str, &'a ValueInfo<'a>>,
    /// The version of the standard operators.
    pub opset: i64,
    producers: HashMap<&'a str, usize>,
    /// With an entry for each read, which includes those from within a node's subgraphs.
    readers: HashMap<&'a str, Vec<usize>>,
    outputs: HashSet<&'a str>,
}

impl<'a> Graph<'a> {
    pub fn new(model: &'a Model<'a>) -> Result<Self> {
        let graph = model.graph.as_ref().context("it has no graph")?;
        // The operator sets follow the graph, so this also finds a file that is cut between fields.
        let standard = model.opset_import.iter().find(|set| is_standard(set.domain));
        let opset = standard.context("it names no version of the standard operators")?.version;
        let initializers: HashMap<_, _> =
            graph.initializer.iter().map(|tensor| (tensor.name(), tensor)).collect();

        let (mut producers, mut readers) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for (index, node) in graph.node.iter().enumerate() {
            let inner =
                nested_nodes(node).into_iter().flat_map(|inner| inner.input.iter().copied());
            let returned = nested_graphs(node).into_iter().flat_map(|graph| &graph.output);
            for name in node.input.iter().copied().chain(inner).chain(returned.map(|out| out.name))
            {
                readers.entry(name).or_default().push(index);
            }
            for &name in node.output.iter().filter(|name| !name.is_empty()) {
                let is_new = !initializers.contains_key(name);
                ensure!(
                    producers.insert(name, index).is_none() && is_new,
                    "the value {} is defined twice",
                    quoted(name)
                );
            }
        }
        for (index, node) in graph.node.iter().enumerate() {
            let is_late = |name: &&&str| producers.get(**name).is_some_and(|&at| at >= index);
            let late = node.input.iter().find(is_late);
            let name = late.map(|name| quoted(name)).unwrap_or_default();
            ensure!(late.is_none(), "the value {name} is read before it is computed");
        }

        let declared = graph.value_info.iter().chain(&graph.output);
        Ok(Self {
            nodes: &graph.node,
            inputs: graph.input.iter().filter(|it| !initializers.contains_key(it.name)).collect(),
            declared: declared.map(|info| (info.name, info)).collect(),
            outputs: graph.output.iter().map(|info| info.name).collect(),
            initializers,
            opset,
            producers,
            readers,
        })
    }

    pub fn producer(&self, value: &str) -> Option<&'a Node<'a>> {
        self.producers.get(value).map(|&index| &self.nodes[index])
    }

    /// The nodes that read a value, unless the graph's caller reads it too.
    pub fn only_readers(&self, value: &str) -> Option<&[usize]> {
        let readers = self.readers.get(value).map_or(&[][..], Vec::as_slice);
        (!self.outputs.contains(value)).then_some(readers)
    }
}

/// The parts of a node. An optional input that is left out has an empty name in the file.
pub trait Parts<'a> {
    /// The name of a standard operator, and empty for any other.
    fn op(&self) -> &str;
    fn input(&self, index: usize) -> Option<&'a str>;
    /// The first output.
    fn result(&self) -> &'a str;
    fn attribute(&self, name: &str) -> Option<&Attribute<'a>>;

    fn integer(&self, name: &str, default: i64) -> i64 {
        self.attribute(name).map_or(default, |attribute| attribute.i)
    }

    fn real(&self, name: &str, default: f32) -> f32 {
        self.attribute(name).map_or(default, |attribute| attribute.f)
    }
}

impl<'a> Parts<'a> for Node<'a> {
    fn op(&self) -> &str {
        if is_standard(self.domain) { self.op_type.as_str() } else { "" }
    }

    fn input(&self, index: usize) -> Option<&'a str> {
        self.input.get(index).copied().filter(|name| !name.is_empty())
    }

    fn result(&self) -> &'a str {
        self.output.first().copied().unwrap_or_default()
    }

    fn attribute(&self, name: &str) -> Option<&Attribute<'a>> {
        self.attribute.iter().find(|attribute| attribute.name == name)
    }
}

pub fn convolution_op(node: &Node) -> Option<Op> {
    match node.op() {
        "Conv" => Some(Op::Conv),
        "ConvTranspose" => Some(Op::Deconv),
        _ => None,
    }
}

/// The node's operator, as messages and comments show it.
pub fn operator(node: &Node) -> String {
    let op = node.op_type.as_str();
    if op.len() < 40 && !node.op().is_empty() && op.chars().all(|c| c.is_ascii_alphanumeric()) {
        return op.to_owned();
    }
    quoted(&format!("{}.{op}", node.domain))
}

/// Such as `Conv "conv1"`.
pub fn describe(node: &Node) -> String {
    match node.name {
        "" => format!("{} that gives {}", operator(node), quoted(node.result())),
        name => format!("{} {}", operator(node), quoted(name)),
    }
}

/// Those in the node's subgraphs, at any depth.
pub fn nested_nodes<'a>(node: &'a Node<'a>) -> Vec<&'a Node<'a>> {
    nested_graphs(node).into_iter().flat_map(|graph| &graph.node).collect()
}

fn nested_graphs<'a>(node: &'a Node<'a>) -> Vec<&'a ast::Graph<'a>> {
    let own = |node: &'a Node<'a>| {
        node.attribute
            .iter()
            .flat_map(|attribute| attribute.g.as_deref().into_iter().chain(&attribute.graphs))
    };
    let mut graphs: Vec<_> = own(node).collect();
    let mut next = 0;
    while let Some(&graph) = graphs.get(next) {
        graphs.extend(graph.node.iter().flat_map(own));
        next += 1;
    }
    graphs
}

fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}
