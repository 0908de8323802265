//! Goes through the nodes of a model, into its functions and the chosen branch of each `If`.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};

use super::call::{Call, Typed, constant};
use super::file::ModelFile;
use super::node::describe;
use super::proto::{self, Attribute, Function, Node, Tensor, ValueInfo};
use super::types::Element;
use super::{census, doubles, operators};
use crate::graph::{Dim, Graph, Op, Port, limits};
use crate::import::{MAGNITUDE, quoted};
use crate::problem::StatedSize;

/// The most functions and branches within one another.
const DEPTH: usize = 32;

/// The type and the shape of an input.
pub type Signature = (Element, Vec<StatedSize>);

pub struct Walk<'a> {
    pub file: &'a ModelFile,
    pub graph: Graph,
    /// The types that the file states for the values of its main graph.
    pub declared: HashMap<&'a str, &'a ValueInfo>,
    /// The main graph's, and one for each function and branch that is being walked.
    scopes: Vec<Scope<'a>>,
    functions: HashMap<[&'a str; 3], &'a Function>,
    /// The nodes so far, with those of a function for each call.
    visited: usize,
    /// The values of the main graph that may be `double` in a call.
    doubles: OnceCell<HashSet<&'a str>>,
}

#[derive(Default)]
struct Scope<'a> {
    /// An optional input of a function may be absent.
    values: HashMap<&'a str, Option<Typed>>,
    initializers: HashMap<&'a str, &'a Tensor>,
    /// Those of the node that called the function.
    attributes: Vec<(&'a str, &'a Attribute)>,
    opset: i64,
    /// Whether it is a branch, which can read the values around it.
    is_branch: bool,
}

/// The symbol of an input's extent that has neither a number nor a name.
pub fn unnamed_symbol(input: &str, axis: usize) -> String {
    format!("{input}_{axis}")
}

fn initializers(graph: &proto::Graph) -> HashMap<&str, &Tensor> {
    graph.initializers.iter().map(|tensor| (&*tensor.name, tensor)).collect()
}

impl<'a> Walk<'a> {
    pub fn new(file: &'a ModelFile) -> Self {
        let main = &file.graph;
        let declared = main.declared.iter().chain(&main.inputs).chain(&main.outputs);
        let functions =
            file.functions.iter().map(|it| ([&*it.domain, &*it.name, &*it.overload], it));
        let scope =
            Scope { initializers: initializers(main), opset: file.opset, ..Scope::default() };
        Self {
            file,
            graph: Graph::default(),
            declared: declared.map(|info| (&*info.name, info)).collect(),
            scopes: vec![scope],
            functions: functions.collect(),
            visited: 0,
            doubles: OnceCell::new(),
        }
    }

    /// Whether a name of the main graph has a value so far.
    pub fn has(&self, name: &str) -> bool {
        self.scopes[0].values.contains_key(name) || self.is_initializer(name)
    }

    /// The value that a name of the main graph has so far.
    pub fn known(&self, name: &str) -> Option<Typed> {
        self.scopes[0].values.get(name).copied().flatten()
    }

    /// Gives a name of the main graph this value, in place of any other.
    pub fn define(&mut self, name: &'a str, value: Typed) {
        self.scopes[0].values.insert(name, Some(value));
    }

    pub fn is_initializer(&self, name: &str) -> bool {
        self.scopes[0].initializers.contains_key(name)
    }

    /// What the file states of a value.
    pub fn stated(&self, name: &str) -> Option<Signature> {
        let info = self.declared.get(name)?;
        Some((Element::of_code(info.tensor()?.code.into()).ok()?, info.sizes()?))
    }

    /// Whether some inputs could make a node one that is served.
    pub fn knows(&self, node: &Node) -> bool {
        self.function(node).is_some() || operators::is_served(node)
    }

    fn function(&self, node: &Node) -> Option<&'a Function> {
        self.functions.get(&[&*node.domain, &*node.op, &*node.overload]).copied()
    }

    /// The value of a name, or `None` for an optional input that is left out.
    pub fn get(&mut self, name: &'a str) -> Result<Option<Typed>> {
        if name.is_empty() {
            return Ok(None);
        }
        for scope in self.scopes.iter_mut().rev() {
            if let Some(&known) = scope.values.get(name) {
                return Ok(known);
            }
            if let Some(tensor) = scope.initializers.get(name) {
                let stored = constant(&mut self.graph, self.file, tensor);
                let stored =
                    stored.with_context(|| format!("cannot read the tensor {}", quoted(name)))?;
                scope.values.insert(name, Some(stored));
                return Ok(Some(stored));
            }
            if !scope.is_branch {
                break;
            }
        }
        bail!("the value {} is read before it is computed", quoted(name))
    }

    /// Adds an input of the graph, and gives the name its value. It is `channels_last` in a call.
    pub fn input(
        &mut self,
        name: &'a str,
        element: Element,
        shape: &[StatedSize],
        channels_last: bool,
    ) -> Result<()> {
        let graph = &mut self.graph;
        graph.origins.push(format!("the input {}", quoted(name)));
        let dtype = element
            .in_a_call
            .with_context(|| format!("its type is {}, which no call can bring", element.name))?;
        ensure!(shape.len() <= limits::RANK, "it exceeds the limit of {} axes", limits::RANK);
        let mut extents = Vec::new();
        for (axis, size) in shape.iter().enumerate() {
            extents.push(match size {
                StatedSize::Fixed(size) => Dim::from(*size.min(&(MAGNITUDE << 9))),
                StatedSize::Symbol(symbol) => graph.symbol(symbol, axis == 0),
                StatedSize::Unknown => graph.symbol(&unnamed_symbol(name, axis), axis == 0),
            });
        }
        ensure!(
            graph.symbols.len() <= limits::SYMBOLS,
            "it exceeds the limit of {} symbols",
            limits::SYMBOLS
        );
        let mut axes = Vec::from_iter(0..shape.len());
        if channels_last {
            extents[1..].rotate_left(1);
            axes[1..].rotate_right(1);
        }
        let value = graph.add(Op::Input(graph.inputs.len()), &[], extents, dtype)?;
        graph.inputs.push(Port { name: name.to_owned(), value });
        let value = graph.transpose(value, &axes)?;
        let value = graph.cast(value, element.carrier())?;
        self.scopes[0].values.insert(name, Some(Typed { value, element }));
        Ok(())
    }

    /// Makes the value of a name an output of the graph. It is `channels_last` in a call.
    pub fn output(&mut self, name: &'a str, channels_last: bool) -> Result<()> {
        self.graph.origins.push(format!("the output {}", quoted(name)));
        let Typed { value, element } = self.get(name)?.context("it has no name")?;
        let dtype = element
            .in_a_call
            .with_context(|| format!("its type is {}, which no call can give", element.name))?;
        let (mut axes, graph) = (Vec::from_iter(0..self.graph.rank(value)), &mut self.graph);
        if channels_last {
            axes[1..].rotate_left(1);
        }
        let value = graph.in_a_call(value)?;
        let value = graph.transpose(value, &axes)?;
        let value = graph.cast(value, dtype)?;
        graph.outputs.push(Port { name: name.to_owned(), value });
        Ok(())
    }

    /// Gives values to the outputs of a node that have none yet.
    pub fn node(&mut self, node: &'a Node) -> Result<()> {
        self.visited += 1;
        ensure!(
            self.visited <= census::NODES,
            "with its functions it exceeds the limit of {} nodes",
            census::NODES
        );
        let inputs = node.inputs.iter().map(|name| self.get(name)).collect::<Result<Vec<_>>>()?;
        let scope = self.scopes.last().expect("the main graph has a scope");
        let resolved = |own: &'a Attribute| match &*own.reference {
            "" => Some((&*own.name, own)),
            outer => scope.attributes.iter().find(|it| it.0 == outer).map(|it| (&*own.name, it.1)),
        };
        let (attributes, opset) =
            (Vec::from_iter(node.attributes.iter().filter_map(resolved)), scope.opset);
        let is_main = self.scopes.len() == 1;
        if is_main {
            self.graph.origins.push(describe(node));
        }
        let reads_floats = inputs.iter().flatten().all(|input| input.element.is_float());

        let results = if let Some(function) = self.function(node) {
            let given = inputs.into_iter().chain(std::iter::repeat(None));
            let defaults = function.defaults.iter().map(|it| (&*it.name, it));
            let scope = Scope {
                values: function.inputs.iter().map(String::as_str).zip(given).collect(),
                attributes: attributes.into_iter().chain(defaults).collect(),
                opset: proto::standard_version(&function.opsets).unwrap_or(opset),
                ..Scope::default()
            };
            self.within(scope, &function.nodes, function.outputs.iter().map(String::as_str))?
        } else if node.op() == "If" {
            self.branch(
                inputs.first().copied().flatten().context("it lacks its condition")?,
                &attributes,
            )?
        } else {
            let stated = node
                .outputs
                .first()
                .and_then(|name| self.declared.get(&**name))
                .filter(|_| is_main);
            let stated = stated
                .and_then(|info| info.tensor()?.shape.as_ref())
                .iter()
                .flat_map(|it| &it.extents)
                .map(|it| it.value)
                .collect();
            let wanted = node.outputs.iter().map(|name| !name.is_empty()).collect();
            let (graph, file, op) = (&mut self.graph, self.file, operators::name(node));
            let mut call = Call {
                graph,
                file,
                op,
                opset,
                inputs,
                attributes,
                wanted,
                declared: stated,
                element: None,
            };
            let values = operators::apply(&mut call)?;
            let typed = |value| {
                let like = call
                    .inputs
                    .iter()
                    .flatten()
                    .find(|it| call[it.value].dtype == call[value].dtype);
                let element = call.element.or(like.map(|it| it.element));
                Some(Typed {
                    value,
                    element: element.unwrap_or(Element::of_type(call[value].dtype)),
                })
            };
            values.into_iter().map(typed).collect()
        };
        for (index, name) in node.outputs.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let result = results.get(index).copied().flatten();
            let result = result
                .with_context(|| format!("its output {index}, {}, is not served", quoted(name)))?;
            let is_computed =
                self.graph[result.value].data().is_none() && result.element.in_a_call.is_none();
            let doubles = || self.doubles.get_or_init(|| doubles::around_softmax(&self.file.graph));
            ensure!(
                !is_computed || is_main && reads_floats && doubles().contains(&**name),
                "it computes in {}, but only `float` and narrower types are served",
                result.element.name
            );
            self.scopes
                .last_mut()
                .expect("the main graph has a scope")
                .values
                .entry(name)
                .or_insert(Some(result));
            if is_main {
                self.graph.named.push(Port { name: name.clone(), value: result.value });
            }
        }
        Ok(())
    }

    fn branch(
        &mut self,
        condition: Typed,
        attributes: &[(&str, &'a Attribute)],
    ) -> Result<Vec<Option<Typed>>> {
        let truth = self.graph.sizes_of(condition.value, "its condition")?;
        let truth = truth
            .first()
            .and_then(Dim::known)
            .context("its condition depends on the sizes of a call")?;
        let name = if truth == 0 { "else_branch" } else { "then_branch" };
        let branch = attributes.iter().find(|it| it.0 == name).and_then(|it| it.1.graph.as_deref());
        let (branch, outer) = (
            branch.with_context(|| format!("it has no `{name}`"))?,
            &self.scopes[self.scopes.len() - 1],
        );
        let (attributes, opset) = (outer.attributes.clone(), outer.opset);
        let scope = Scope {
            initializers: initializers(branch),
            attributes,
            opset,
            is_branch: true,
            ..Scope::default()
        };
        self.within(scope, &branch.nodes, branch.outputs.iter().map(|it| &*it.name))
    }

    /// The results of some nodes in a scope of their own.
    fn within(
        &mut self,
        scope: Scope<'a>,
        nodes: &'a [Node],
        results: impl Iterator<Item = &'a str>,
    ) -> Result<Vec<Option<Typed>>> {
        ensure!(
            self.scopes.len() <= DEPTH,
            "its functions and branches exceed the limit of {DEPTH} levels"
        );
        self.scopes.push(scope);
        let walked = nodes
            .iter()
            .try_for_each(|node| self.node(node).with_context(|| format!("in {}", describe(node))));
        let results = walked.and_then(|()| results.map(|name| self.get(name)).collect());
        self.scopes.pop();
        results
    }
}
