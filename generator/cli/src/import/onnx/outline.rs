//! Writes a model into a document in the order in which it runs: the kernels, the values that their
//! fields stand for, and the nodes between them that are left to the caller.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use anyhow::Result;
use kernelgen::problem::Keyword;
use kernelgen::problem::{DType, Layout};
use onnx_rs::ast::Node;

use super::constants::{self, Constants};
use super::graph::{Parts, describe, operator};
use super::layer::{Content, Layer};
use crate::import::document::Document;
use crate::import::params::Parameters;
use crate::import::quoted;

/// A longer run of nodes is only counted by operator.
const LISTED: usize = 8;

pub struct Outline<'a> {
    model: Constants<'a>,
    document: Document,
    parameters: Parameters,
    /// The nodes that no kernel has, and how many of them the document lists so far.
    left: Vec<&'a Node<'a>>,
    listed: usize,
    /// Whether each node only wraps a constant.
    constant: Vec<bool>,
}

impl<'a> Outline<'a> {
    pub fn new(model: Constants<'a>, path: &Path, layout: Layout) -> Self {
        let file = quoted(&path.file_name().unwrap_or_default().to_string_lossy());
        let word = layout.word();
        let layout = match layout {
            Layout::Nchw => {
                format!("layout: `{word}`, as in the model; `--layout nhwc` is often faster")
            }
            _ => format!("layout: `{word}`, so reorder the model's values, which are `nchw`"),
        };
        let mut document = Document::default();
        document.header = vec![
            format!("Imported from {file}, in the order in which the model runs."),
            "Above each kernel are its nodes, and the model's value for each field.".to_owned(),
            "The other fields are in the file of parameters, as `<kernel>.<field>`.".to_owned(),
        ];
        document.summary = vec![layout];
        let constant = model
            .graph
            .nodes
            .iter()
            .map(|node| is_constant(node, model, constants::DEPTH))
            .collect();
        Self {
            model,
            document,
            parameters: Parameters::default(),
            left: vec![],
            listed: 0,
            constant,
        }
    }

    pub fn refuse(&mut self, node: &Node, reason: impl Display) {
        self.warn(node, format_args!("gets no kernel: {reason:#}"));
    }

    pub fn warn(&mut self, node: &Node, remark: impl Display) {
        self.document.warn(format!("{} {remark}", describe(node)));
    }

    /// Notes a node that no kernel has.
    pub fn leave(&mut self, index: usize) {
        if !self.constant[index] {
            self.left.push(&self.model.graph.nodes[index]);
        }
    }

    pub fn add(&mut self, layer: Layer) -> Result<()> {
        self.list_left();
        let weights_shape = layer.draft.weights_shape();
        let Layer { draft, nodes, src, dst, weights, bias, operands } = layer;
        let nodes: Vec<_> = nodes.iter().map(|&index| &self.model.graph.nodes[index]).collect();
        let mut fields =
            vec![("src".to_owned(), Content::Value(src)), ("weights".to_owned(), weights)];
        fields.extend(bias.map(|bias| ("bias".to_owned(), bias)));
        fields.extend(operands);
        fields.push(("dst".to_owned(), Content::Value(dst)));

        let operators = nodes[1..].iter().map(|node| format!(", {}", operator(node)));
        let mut comments = vec![describe(nodes[0]) + &String::from_iter(operators)];
        comments.extend(fields.iter().filter_map(|(field, content)| match content {
            Content::Value(value) => Some(format!("  {field}: {}", quoted(value))),
            Content::Stored(_) => None,
        }));
        let kernel = self.document.add(&label(nodes[0]), &comments, &draft)?;
        for (field, content) in &fields {
            let key = [&kernel[..], field];
            match content {
                Content::Value(value) => self.parameters.link(key, value),
                Content::Stored(numbers) if field == "weights" => {
                    self.parameters.insert(key, draft.types.weights, &weights_shape, numbers)?;
                }
                Content::Stored(numbers) => {
                    self.parameters.insert(key, DType::F32, &[draft.out_channels], numbers)?;
                }
            }
        }
        Ok(())
    }

    /// `checksum` is that of the model.
    pub fn finish(mut self, checksum: u64) -> Document {
        self.parameters.model = checksum;
        self.list_left();
        let left = if self.left.is_empty() { "nothing".to_owned() } else { tally(&self.left) };
        self.document.summary.push(format!("left to the caller: {left}"));
        self.document.parameters = Some(self.parameters);
        self.document.sources = self.model.storage.opened();
        self.document
    }

    fn list_left(&mut self) {
        let nodes = &self.left[std::mem::replace(&mut self.listed, self.left.len())..];
        let names = |values: &[&str]| {
            let given = values.iter().filter(|name| !name.is_empty()).take(LISTED);
            Vec::from_iter(given.map(|name| quoted(name))).join(", ")
        };
        let line = |node: &&Node| {
            let (inputs, outputs) = (names(&node.input), names(&node.output));
            format!("Left to the caller: {outputs} = {}({inputs})", operator(node))
        };
        match nodes.len() {
            0 => {}
            1..=LISTED => self.document.comment(&Vec::from_iter(nodes.iter().map(line))),
            _ => self.document.comment(&[format!("Left to the caller: {}", tally(nodes))]),
        }
    }
}

fn is_constant(node: &Node, model: Constants, depth: usize) -> bool {
    let wraps_constant = |input| match model.graph.producer(input) {
        Some(producer) => depth > 0 && is_constant(producer, model, depth - 1),
        None => model.graph.initializers.contains_key(input),
    };
    node.op() == "Constant"
        || constants::is_wrapper(node) && node.input(0).is_some_and(wraps_constant)
}

/// Such as "3 Add, 1 Gemm", the most frequent first.
fn tally(nodes: &[&Node]) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    nodes.iter().for_each(|node| *counts.entry(operator(node)).or_default() += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    Vec::from_iter(counts.iter().map(|(operator, count)| format!("{count} {operator}"))).join(", ")
}

/// What to name a kernel after. PyTorch's "/layer1/layer1.0/conv1/Conv" gives "layer1.0/conv1".
fn label(node: &Node) -> String {
    if node.name.is_empty() {
        return node.input[1].strip_suffix(".weight").unwrap_or(node.result()).to_owned();
    }
    let mut parts: Vec<_> = node.name.split('/').filter(|part| !part.is_empty()).collect();
    if parts.len() > 1 && parts.last() == Some(&node.op()) {
        parts.pop();
    }
    let is_repeated = |index: usize| {
        let rest = parts.get(index + 1).and_then(|next| next.strip_prefix(parts[index]));
        rest.is_some_and(|rest| rest.starts_with('.'))
    };
    let kept = (0..parts.len()).filter(|&index| !is_repeated(index));
    Vec::from_iter(kept.map(|index| parts[index])).join("/")
}
