//! The shape of every value of a model that can be told, and the numbers of its constants.
//!
//! The walk goes on past a node that is not served. Its results become opaque values, with the
//! shapes that `stand_in` finds or else those that the file states.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use anyhow::{Result, bail};

use super::call::{Call, Typed};
use super::file::ModelFile;
use super::operators::{self, Placed, place};
use super::proto::{Node, Tensor, ValueInfo};
use super::read::producers;
use super::stand_in::{self, PartialShape};
use super::types::{Element, FLOAT};
use super::walk::Walk;
use crate::graph::{Data, Dim, Graph, Op, Symbol, Value};
use crate::problem::StatedSize;

/// A stored tensor with more elements is read only if the parameters of a convolution need it.
const ALWAYS_READ: i64 = 1 << 18;

/// What the user says of a model's sizes.
#[derive(Default)]
pub struct SettledSizes {
    pub symbols: HashMap<String, i64>,
    pub shapes: HashMap<String, Vec<StatedSize>>,
    /// False if an input has another shape than the file's other shapes were derived from.
    pub trusts_file: bool,
}

pub struct Overview<'a> {
    /// The position of the node that gives each value.
    pub producers: HashMap<&'a str, usize>,
    walk: Walk<'a>,
    settled: &'a SettledSizes,
    named_symbols: HashMap<String, Dim>,
    /// What the walk made of each node's first output, before any shape was settled.
    walked: HashMap<&'a str, Value>,
    /// The symbols that stand for an extent of which nothing is known.
    guesses: HashSet<usize>,
    /// The values that come from stored tensors alone, with the reason if one of those is damaged.
    constants: HashMap<&'a str, Option<Rc<str>>>,
}

impl<'a> Overview<'a> {
    pub fn new(file: &'a ModelFile, settled: &'a SettledSizes) -> Result<Self> {
        let (mut walk, main) = (Walk::new(file), &file.graph);
        let producers = producers(&walk, &main.nodes)?;
        walk.declared.retain(|name, _| settled.trusts_file || !producers.contains_key(name));
        let (named_symbols, walked, guesses, constants) = Default::default();
        let mut overview =
            Self { producers, walk, settled, named_symbols, walked, guesses, constants };
        for input in &main.inputs {
            if !overview.walk.is_initializer(&input.name) {
                overview.settle(&input.name, None);
            }
        }
        // What an input leaves open is a size of the call, like a named one.
        overview.guesses.clear();

        let parameters = parameters(&main.nodes);
        let mut unread: HashMap<_, _> =
            main.initializers.iter().map(|tensor| (&*tensor.name, tensor)).collect();
        for node in &main.nodes {
            for tensor in node.reads().into_iter().filter_map(|name| unread.remove(name)) {
                overview.load(tensor, parameters.contains(&*tensor.name));
            }
            overview.visit(node);
        }
        for name in main.nodes.iter().flat_map(|node| &node.outputs) {
            let is_wanted = parameters.contains(&**name) && overview.is_constant(name);
            if let Some(found) = overview.walk.known(name).filter(|_| is_wanted) {
                // One that is too large to fold stays without numbers.
                let _ = overview.walk.graph.force(found.value);
            }
        }
        Ok(overview)
    }

    pub fn graph(&self) -> &Graph {
        &self.walk.graph
    }

    pub fn shape(&self, name: &str) -> Option<&[Dim]> {
        Some(&self.graph()[self.walk.known(name)?.value].shape)
    }

    pub fn element(&self, name: &str) -> Option<Element> {
        Some(self.walk.known(name)?.element)
    }

    /// The value that the graph computes for the first output of a node that is served.
    pub fn walked(&self, name: &str) -> Option<Value> {
        self.walked.get(name).copied()
    }

    /// Whether an extent depends on one that is unknown.
    pub fn is_guess(&self, extent: &Dim) -> bool {
        extent.symbols().iter().any(|symbol| self.guesses.contains(symbol))
    }

    /// Whether a value comes from stored tensors alone, be it folded or not.
    pub fn is_constant(&self, name: &str) -> bool {
        self.constants.contains_key(name)
    }

    /// The elements of a value, if they were folded. An error means that the file is damaged.
    pub fn numbers(&self, name: &str) -> Result<Option<&Data>> {
        if let Some(Some(damage)) = self.constants.get(name) {
            bail!("{damage}");
        }
        Ok(self.walk.known(name).and_then(|found| self.graph()[found.value].numbers()))
    }

    /// The spatial axes of a convolution. An input that is `None` becomes symbol 0.
    pub fn windows(
        &self,
        node: &Node,
        inputs: &[Option<i64>],
        taps: &[i64],
    ) -> Result<Vec<Placed>> {
        let mut graph = Graph::default();
        let length = graph.symbol("length", false);
        let inputs = Vec::from_iter(inputs.iter().map(|it| it.map_or(length.clone(), Dim::from)));
        let declared = self.stated_result(node);
        let mut call = call(&mut graph, self.walk.file, node, Vec::new(), declared);
        place(&mut call, &inputs, taps, node.op == "ConvTranspose")
    }

    fn load(&mut self, tensor: &'a Tensor, is_parameter: bool) {
        let count = tensor.dims.iter().fold(1_i64, |count, &it| count.saturating_mul(it));
        let element = Element::of_code(tensor.code.into()).ok();
        let is_read = element.is_some() && (is_parameter || count <= ALWAYS_READ);
        let damage = is_read.then(|| self.walk.get(&tensor.name).err()).flatten();
        if !is_read || damage.is_some() {
            let shape = tensor.dims.iter().map(|&extent| extent.into()).collect();
            self.define(&tensor.name, shape, element.unwrap_or(FLOAT));
        }
        self.constants.insert(&tensor.name, damage.map(|it| format!("{it:#}").into()));
    }

    fn visit(&mut self, node: &'a Node) {
        if node.is_convolution() {
            self.complete_source(node);
        }
        let mut results = Vec::new();
        if stand_in::has_old_broadcast(node) || self.walk.node(node).is_err() {
            let inputs = node.inputs.iter().map(|name| self.walk.known(name)).collect();
            let (declared, file) = (self.stated_result(node), self.walk.file);
            let mut call = call(&mut self.walk.graph, file, node, inputs, declared);
            results = stand_in::results(node, &mut call).unwrap_or_default();
        } else if let Some(name) = node.outputs.first() {
            self.walked.extend(self.walk.known(name).map(|found| (&**name, found.value)));
        }
        let sources: Option<Vec<_>> =
            node.reads().into_iter().map(|name| self.constants.get(name).cloned()).collect();
        let damage = sources.map(|all| all.into_iter().flatten().next());
        let mut results = results.into_iter();
        for name in &node.outputs {
            let result = results.next();
            if !name.is_empty() {
                self.settle(name, result);
                self.constants.extend(damage.clone().map(|damage| (&**name, damage)));
            }
        }
    }

    /// A convolution tells the rank of its input.
    fn complete_source(&mut self, node: &'a Node) {
        if let (Some(source), Some(weights)) = (node.inputs.first(), node.weights())
            && !source.is_empty()
            && let (None, Some(weights)) = (self.walk.known(source), self.walk.known(weights))
        {
            let rank = self.graph().rank(weights.value);
            self.settle(source, Some((vec![None; rank], weights.element)));
        }
    }

    /// The user's word comes first, then the walk's and `found`. The file's fills what remains.
    fn settle(&mut self, name: &'a str, found: Option<(PartialShape, Element)>) {
        let (walked, stated) = (self.walk.known(name), self.stated(name));
        let declared = self.walk.declared.get(name).and_then(|info| info.tensor());
        let declared = declared.and_then(|it| Element::of_code(it.code.into()).ok());
        let (shape, element) = found.unzip();
        let element = walked.map(|it| it.element).or(declared).or(element).unwrap_or(FLOAT);
        let own = self.shape(name).map(<[Dim]>::to_vec);
        let shape = own.clone().map(|own| own.into_iter().map(Some).collect()).or(shape);
        let shape = shape.filter(|_| !self.settled.shapes.contains_key(name));
        let Some(shape) = shape.or_else(|| Some(vec![None; stated.as_ref()?.len()])) else {
            return;
        };
        let stated = stated.filter(|it| it.len() == shape.len()).unwrap_or_default();
        // A computed list, such as the `Range` over a predicted duration, has a length and no batch.
        let has_batch = shape.len() > 1 || !self.producers.contains_key(name);
        let mut extents = Vec::new();
        for (axis, extent) in shape.into_iter().enumerate() {
            extents.push(match (extent, stated.get(axis)) {
                (Some(extent), Some(&StatedSize::Fixed(size))) if self.is_guess(&extent) => {
                    size.into()
                }
                (Some(extent), _) => extent,
                (None, Some(&StatedSize::Fixed(size))) => size.into(),
                (None, Some(StatedSize::Symbol(symbol))) => {
                    self.named_symbol(symbol, has_batch && axis == 0)
                }
                (None, _) => {
                    self.guesses.insert(self.graph().symbols.len());
                    self.new_symbol("?", has_batch && axis == 0)
                }
            });
        }
        if own.as_ref() != Some(&extents) {
            self.define(name, extents, element);
        }
    }

    /// Gives a name an opaque value, unless no tensor can have this shape.
    fn define(&mut self, name: &'a str, shape: Vec<Dim>, element: Element) {
        if let Ok(value) = self.walk.graph.add(Op::Input(0), &[], shape, element.carrier()) {
            self.walk.define(name, Typed { value, element });
        }
    }

    /// What the user or else the file says of a value.
    fn stated(&self, name: &str) -> Option<Vec<StatedSize>> {
        let declared = || self.walk.declared.get(name).copied().and_then(ValueInfo::sizes);
        let shape = self.settled.shapes.get(name).cloned().or_else(declared)?;
        let size = |size: StatedSize| match &size {
            StatedSize::Symbol(name) => {
                self.settled.symbols.get(name).map_or(size, |&it| StatedSize::Fixed(it))
            }
            _ => size,
        };
        Some(shape.into_iter().map(size).collect())
    }

    /// The same for a node's first output, with 0 for an extent that is not fixed.
    fn stated_result(&self, node: &Node) -> Vec<i64> {
        let shape = node.outputs.first().and_then(|name| self.stated(name)).unwrap_or_default();
        shape
            .into_iter()
            .map(|it| if let StatedSize::Fixed(size) = it { size } else { 0 })
            .collect()
    }

    fn named_symbol(&mut self, name: &str, is_batch: bool) -> Dim {
        if let Some(known) = self.named_symbols.get(name) {
            return known.clone();
        }
        let symbol = self.new_symbol(name, is_batch);
        self.named_symbols.insert(name.to_owned(), symbol.clone());
        symbol
    }

    fn new_symbol(&mut self, name: &str, is_batch: bool) -> Dim {
        let symbols = &mut self.walk.graph.symbols;
        symbols.push(Symbol { name: name.to_owned(), is_batch });
        Dim::symbol(symbols.len() - 1)
    }
}

/// The values that the weights and biases of convolutions are made from.
fn parameters(nodes: &[Node]) -> HashSet<&str> {
    let mut names = HashSet::new();
    for node in nodes.iter().rev() {
        if node.outputs.iter().any(|name| names.contains(&**name)) {
            names.extend(node.reads());
        } else if node.is_convolution() {
            names
                .extend(node.inputs.iter().skip(1).map(String::as_str).filter(|it| !it.is_empty()));
        }
    }
    names
}

fn call<'a>(
    graph: &'a mut Graph,
    file: &'a ModelFile,
    node: &'a Node,
    inputs: Vec<Option<Typed>>,
    declared: Vec<i64>,
) -> Call<'a> {
    Call {
        graph,
        file,
        op: operators::name(node),
        opset: file.opset,
        inputs,
        attributes: node.attributes.iter().map(|it| (&*it.name, it)).collect(),
        wanted: node.outputs.iter().map(|name| !name.is_empty()).collect(),
        declared,
        element: None,
    }
}
