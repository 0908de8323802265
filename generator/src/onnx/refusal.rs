//! Walks on past the nodes that are not served, to name them all and the largest part without them.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use anyhow::{Result, bail};
use toml_writer::ToTomlValue;

use super::file::ModelFile;
use super::node::describe;
use super::operators::UNKNOWN;
use super::proto::Node;
use super::walk::{Signature, Walk};
use crate::graph::{Dim, Op};
use crate::problem::StatedSize;

/// The most nodes that an error lists.
const SHOWN: usize = 200;
/// The size of each symbol, when the work of parts is compared.
const NOMINAL: i64 = 128;

pub struct Survey<'a, 'b> {
    pub(super) walk: Walk<'a>,
    pub(super) nodes: &'b [&'a Node],
    /// For each node that is served, about its operations.
    pub(super) work: Vec<Option<f64>>,
    refused: Vec<String>,
    /// The values that no node gave, and that were taken as inputs to go on.
    pub(super) invented: HashMap<&'a str, Signature>,
}

impl<'a, 'b> Survey<'a, 'b> {
    /// Walks all nodes that can be.
    pub fn new(walk: Walk<'a>, nodes: &'b [&'a Node]) -> Self {
        let mut survey =
            Self { walk, nodes, work: Vec::new(), refused: Vec::new(), invented: HashMap::new() };
        let mut missing = HashSet::new();
        for &node in nodes {
            let lacking =
                Vec::from_iter(node.reads().into_iter().filter(|name| missing.contains(name)));
            let (first, is_known) = (survey.walk.graph.nodes.len(), survey.walk.knows(node));
            let outcome = match is_known && lacking.iter().all(|name| survey.invent(name, node)) {
                true => survey.walk.node(node).map_err(|reason| Some(format!("{reason:#}"))),
                false => Err((!is_known).then(|| UNKNOWN.to_owned())),
            };
            survey.work.push(outcome.is_ok().then(|| survey.work_since(first)));
            if let Err(reason) = outcome {
                missing.extend(node.outputs.iter().map(String::as_str));
                survey
                    .refused
                    .extend(reason.iter().map(|reason| format!("{}: {reason}", describe(node))));
                if reason.is_some_and(|reason| reason.contains("exceeds the limit")) {
                    break;
                }
            }
        }
        survey
    }

    /// Those of some values of a model, as far as they can be told from its own inputs.
    pub fn signatures(
        file: &'a ModelFile,
        inputs: &[(&'a str, Option<Signature>)],
        names: &[&'a str],
    ) -> HashMap<&'a str, Signature> {
        let mut walk = Walk::new(file);
        for (name, signature) in inputs {
            // One that cannot be an input leaves its readers without a value.
            let _ =
                signature.as_ref().map(|(element, shape)| walk.input(name, *element, shape, false));
        }
        let nodes = Vec::from_iter(&file.graph.nodes);
        let mut survey = Survey::new(walk, &nodes);
        names.iter().filter_map(|&name| Some((name, survey.signature(name)?))).collect()
    }

    /// An extent that is a formula becomes a symbol of its own, which equal ones share.
    fn signature(&mut self, name: &'a str) -> Option<Signature> {
        if let Some(invented) = self.invented.get(name) {
            return Some(invented.clone());
        }
        let found = self.walk.get(name).ok()??;
        let (graph, shape) = (&self.walk.graph, &self.walk.graph[found.value].shape);
        let size = |extent: &Dim| match (extent.known(), extent.symbols().first()) {
            (Some(size), _) => StatedSize::Fixed(size),
            (_, Some(&symbol)) if *extent == Dim::symbol(symbol) => {
                StatedSize::Symbol(graph.symbols[symbol].name.clone())
            }
            _ => StatedSize::Unknown,
        };
        Some((found.element, shape.iter().map(size).collect()))
    }

    /// Makes a missing value an input, if the file states its shape or `reader` is a convolution.
    fn invent(&mut self, name: &'a str, reader: &'a Node) -> bool {
        if self.walk.has(name) {
            return true;
        }
        let stated = self.walk.stated(name).filter(|it| it.0.is_float());
        let is_plain =
            |it: &Signature| it.1.iter().skip(1).any(|size| matches!(size, StatedSize::Fixed(_)));
        let Some((element, shape)) =
            stated.filter(is_plain).or_else(|| self.convolved(name, reader))
        else {
            return false;
        };
        let is_made = self.walk.input(name, element, &shape, false).is_ok();
        self.invented.extend(is_made.then_some((name, (element, shape))));
        is_made
    }

    fn convolved(&mut self, name: &str, reader: &'a Node) -> Option<Signature> {
        let [input, weights, ..] = &reader.inputs[..] else { return None };
        let weights = self.walk.get(weights).ok().filter(|_| input == name)??;
        let filter = self.walk.graph[weights.value]
            .fixed_shape()
            .filter(|it| (3..=5).contains(&it.len()))?;
        let groups = reader.integer("group", 1);
        let channels = match &*reader.op {
            "Conv" => (filter[1] as i64).checked_mul(groups).filter(|&it| it > 0)?,
            "ConvTranspose" => filter[0] as i64,
            _ => return None,
        };
        let names = [&["length"][..], &["height", "width"], &["depth", "height", "width"]]
            [filter.len() - 3];
        let symbol = |own: &&str| StatedSize::Symbol((*own).to_owned());
        let shape = [symbol(&"batch"), StatedSize::Fixed(channels)]
            .into_iter()
            .chain(names.iter().map(symbol));
        Some((weights.element, shape.collect()))
    }

    fn work_since(&self, first: usize) -> f64 {
        let graph = &self.walk.graph;
        let sizes =
            Vec::from_iter(graph.symbols.iter().map(|it| if it.is_batch { 1 } else { NOMINAL }));
        let work = graph.nodes[first..].iter().filter(|node| node.data().is_none()).map(|node| {
            let terms = match node.op {
                Op::Convolution { .. } => graph[node.inputs[1]].shape[1..].iter().product(),
                Op::MatMul => graph[node.inputs[0]].shape[node.shape.len() - 1].clone(),
                _ => Dim::from(1),
            };
            node.shape
                .iter()
                .chain([&terms])
                .map(|extent| extent.at(&sizes).max(1) as f64)
                .product::<f64>()
        });
        work.sum()
    }

    /// The walk, if every node was served.
    pub fn served(self, inputs: &[&'a str], outputs: &[&'a str]) -> Result<Walk<'a>> {
        if self.refused.is_empty() {
            return Ok(self.walk);
        }
        let count = self.refused.len();
        let mut text = format!("{count} of its nodes cannot be generated:");
        self.refused.iter().take(SHOWN).try_for_each(|line| write!(text, "\n  {line}"))?;
        if count > SHOWN {
            write!(text, "\n  and {} more", count - SHOWN)?;
        }
        if let Some((nodes, lists)) = self.largest_part(inputs, outputs) {
            let [inputs, outputs] = lists
                .map(|names| Vec::from_iter(names.iter().map(|it| it.to_toml_value())).join(", "));
            write!(
                text,
                "\nThe largest part that can be generated has {nodes} of {} nodes. ",
                self.nodes.len()
            )?;
            write!(
                text,
                "For that, write in a `[[model]]` table:\n  inputs = [{inputs}]\n  outputs = [{outputs}]"
            )?;
        } else {
            text += "\nTo generate a part between them, give its `inputs`, `outputs` and `shapes`.";
        }
        bail!(text)
    }
}
