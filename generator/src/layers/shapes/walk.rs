//! One walk over a graph, with a size for each symbol.

use std::collections::HashMap;

use onnx_rs::ast::{DataType, Node, ValueInfo};

use super::rules;
use super::value::{Call, InferredValue};
use crate::import::MAGNITUDE;
use crate::layers::graph::{Graph, Parts, convolution_op};
use crate::layers::options::StatedSize;
use crate::layers::tensor::{self, Storage};

/// So long that no strides bring it down to what they leave of a short planned length.
const STRETCHED_LENGTH: i64 = 1 << 14;

/// What the options settle.
#[derive(Default)]
pub struct SettledSizes {
    pub symbols: HashMap<String, i64>,
    pub shapes: HashMap<String, Vec<StatedSize>>,
    /// False if an input has another shape than the file's other shapes were derived from.
    pub trusts_file: bool,
}

pub struct ShapeWalk<'a, 'given> {
    graph: &'a Graph<'a>,
    given: &'given SettledSizes,
    /// The sizes to plan a batch and a length for.
    planned: [i64; 2],
    stretch: bool,
    symbols: HashMap<Symbol<'a>, i64>,
    values: HashMap<&'a str, InferredValue>,
}

#[derive(PartialEq, Eq, Hash)]
enum Symbol<'a> {
    Named(String),
    /// An axis of a value, of which nothing else is known.
    Axis(&'a str, usize),
}

impl<'a, 'given> ShapeWalk<'a, 'given> {
    pub fn new(
        graph: &'a Graph<'a>,
        given: &'given SettledSizes,
        planned: [i64; 2],
        stretch: bool,
    ) -> Self {
        Self { graph, given, planned, stretch, symbols: HashMap::new(), values: HashMap::new() }
    }

    pub fn run(mut self, storage: &Storage) -> HashMap<&'a str, InferredValue> {
        let graph = self.graph;
        for (&name, tensor) in &graph.initializers {
            self.values.extend(InferredValue::stored(tensor, storage).map(|value| (name, value)));
        }
        for input in &graph.inputs {
            self.define(input.name, None, Some(input));
            let rank = self.values.get(input.name).map_or(0, InferredValue::rank);
            (0..rank).for_each(|axis| self.assume(input.name, axis, axis == 0));
        }
        for node in graph.nodes {
            self.visit(node, storage);
        }
        self.values
    }

    fn visit(&mut self, node: &'a Node<'a>, storage: &Storage) {
        if convolution_op(node).is_some() {
            self.complete_source(node);
        }
        let inputs = node.input.iter().map(|name| self.values.get(name)).collect();
        let results = match node.op() {
            "Constant" => Vec::from_iter(
                tensor::of_constant(node).and_then(|it| InferredValue::stored(&it, storage)),
            ),
            _ => rules::infer(&Call { node, inputs }, storage),
        };
        let mut results = results.into_iter();
        for &name in &node.output {
            let declared = self.graph.declared.get(name).filter(|_| self.given.trusts_file);
            match results.next() {
                _ if name.is_empty() => {}
                inferred => self.define(name, inferred, declared.copied()),
            }
        }
        // The usual source of a length that depends on data, such as a predicted duration.
        if node.op() == "Range" {
            self.assume(node.result(), 0, false);
        }
    }

    /// The user's word comes first, then inference, and the file's fills what remains.
    fn define(
        &mut self,
        name: &'a str,
        inferred: Option<InferredValue>,
        declared: Option<&ValueInfo>,
    ) {
        let declared_type = declared.and_then(ValueInfo::tensor_elem_type);
        let dtype = declared_type.or(inferred.as_ref().map(|it| it.dtype)).unwrap_or_default();
        let (mut value, stated) = match self.given.shapes.get(name) {
            Some(shape) => (None, Some(shape.clone())),
            None => {
                let shape = declared.and_then(ValueInfo::tensor_shape);
                (
                    inferred,
                    shape.map(|it| {
                        it.dim.iter().map(|dim| StatedSize::stated(&dim.value)).collect()
                    }),
                )
            }
        };
        if let Some(stated) = stated
            && value.as_ref().is_none_or(|it| it.rank() == stated.len() && it.shape.contains(&None))
        {
            let shape = stated.into_iter().enumerate().map(|(axis, size)| {
                value.as_ref().and_then(|value| value.shape[axis]).or_else(|| match size {
                    StatedSize::Fixed(size) => Some(size),
                    StatedSize::Symbol(name) => Some(self.size(Symbol::Named(name), axis == 0)),
                    StatedSize::Unknown => None,
                })
            });
            value = InferredValue::opaque(dtype, shape);
        }
        self.values.extend(value.map(|value| (name, value)));
    }

    /// A convolution tells the rank of its input, and can take any batch and length.
    fn complete_source(&mut self, node: &'a Node<'a>) {
        let (Some(source), Some(weights)) = (node.input(0), node.input(1)) else { return };
        let Some(rank) = self.values.get(weights).map(InferredValue::rank) else { return };
        let unknown = InferredValue::opaque(DataType::Undefined, vec![None; rank]);
        let Some(unknown) = unknown.filter(|_| rank > 2) else { return };
        let shape = &self.values.entry(source).or_insert(unknown).shape;
        // Where the other extents are unknown too, a symbol would only hide that.
        let lacks_only_length = shape.len() == rank && !shape[3..].contains(&None);
        self.assume(source, 0, true);
        if lacks_only_length {
            self.assume(source, 2, false);
        }
    }

    /// Makes an extent a symbol of its own, if it is unknown.
    fn assume(&mut self, name: &'a str, axis: usize, is_batch: bool) {
        if self.values.get(name).and_then(|value| value.shape.get(axis)) == Some(&None) {
            let size = self.size(Symbol::Axis(name, axis), is_batch);
            self.values.entry(name).and_modify(|value| value.shape[axis] = Some(size));
        }
    }

    fn size(&mut self, symbol: Symbol<'a>, is_batch: bool) -> i64 {
        if let Symbol::Named(name) = &symbol
            && let Some(&size) = self.given.symbols.get(name)
        {
            return size;
        }
        let planned = self.planned[usize::from(!is_batch)];
        // A multiple keeps whatever divisibility the model needs.
        let least = if is_batch { 1 } else { (STRETCHED_LENGTH / planned).max(1) };
        let factor = if self.stretch { least * (3 + self.symbols.len() as i64) } else { 1 };
        *self.symbols.entry(symbol).or_insert((planned * factor).min(MAGNITUDE))
    }
}
