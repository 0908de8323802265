//! Infers the shape of each value of a graph.
//!
//! Sizes are plain numbers, and the graph is walked twice: with each symbol at the size to plan
//! for, and with each stretched by a factor of its own. An extent that differs between the walks is
//! dynamic, and two extents that agree in both are the same. This sees through the arithmetic on
//! shapes that exporters leave in a graph, without any algebra.

mod layers;
mod rearrange;
mod rules;
mod value;
mod walk;

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use onnx_rs::ast::{DataType, Dimension};

use super::graph::{Graph, Parts, convolution_op};
use super::options::{ModelOptions, StatedSize};
use super::tensor::Storage;
use crate::import::quoted;
use value::InferredValue;
use walk::{SettledSizes, ShapeWalk};

/// The length to plan for, unless that leaves some layer less than [`SHORTEST`].
const LENGTH: i64 = 128;
const SHORTEST: i64 = 8;
const MOST_DOUBLINGS: u32 = 12;

pub struct Shapes<'a> {
    planned: HashMap<&'a str, InferredValue>,
    stretched: HashMap<&'a str, InferredValue>,
}

/// One axis of a value, in both walks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct InferredExtent {
    pub planned: i64,
    stretched: i64,
}

impl InferredExtent {
    pub fn fixed(self) -> Option<i64> {
        (self.planned == self.stretched).then_some(self.planned)
    }

    pub fn is_dynamic(self) -> bool {
        self.fixed().is_none()
    }
}

impl<'a> Shapes<'a> {
    pub fn infer(graph: &'a Graph<'a>, storage: &Storage, options: &ModelOptions) -> Result<Self> {
        let given = given(graph, options)?;
        let at = |length| {
            let sizes = [options.batch.unwrap_or(1), length];
            let [planned, stretched] = [false, true]
                .map(|stretch| ShapeWalk::new(graph, &given, sizes, stretch).run(storage));
            Self { planned, stretched }
        };
        if let Some(length) = options.length {
            return Ok(at(length));
        }
        // A model that takes raw audio may shorten it a thousandfold.
        let mut tried = (0..=MOST_DOUBLINGS).map(|doublings| at(LENGTH << doublings));
        Ok(tried.find(|shapes| !shapes.has_short_layer(graph)).unwrap_or_else(|| at(LENGTH)))
    }

    /// `None` if not even the rank is known.
    pub fn partial(&self, value: &str) -> Option<Vec<Option<InferredExtent>>> {
        let (planned, stretched) = (self.planned.get(value)?, self.stretched.get(value)?);
        let extents = planned.shape.iter().zip(&stretched.shape);
        let extents =
            extents.map(|(&one, &other)| Some(InferredExtent { planned: one?, stretched: other? }));
        (planned.shape.len() == stretched.shape.len()).then(|| extents.collect())
    }

    pub fn known(&self, value: &str) -> Option<Vec<InferredExtent>> {
        self.partial(value)?.into_iter().collect()
    }

    /// The shape, if no call changes it.
    pub fn fixed(&self, value: &str) -> Option<Vec<i64>> {
        self.known(value)?.into_iter().map(InferredExtent::fixed).collect()
    }

    pub fn dtype(&self, value: &str) -> DataType {
        self.planned.get(value).map_or(DataType::Undefined, |value| value.dtype)
    }

    fn has_short_layer(&self, graph: &Graph) -> bool {
        let layers = graph.nodes.iter().filter(|node| convolution_op(node).is_some());
        let shapes = layers.filter_map(|node| self.partial(node.result()));
        let mut lengths = shapes.flat_map(|shape| shape.into_iter().skip(2).flatten());
        lengths.any(|length| length.is_dynamic() && length.planned < SHORTEST)
    }
}

/// Checks the names in the options, and joins what they say with what the file says.
fn given<'a>(graph: &'a Graph<'a>, options: &ModelOptions) -> Result<SettledSizes> {
    let mut given = SettledSizes { trusts_file: true, ..SettledSizes::default() };
    let declared = graph.inputs.iter().chain(graph.declared.values());
    let dims = declared.filter_map(|info| info.tensor_shape()).flat_map(|shape| &shape.dim);
    let is_symbol = |name: &str| dims.clone().any(|dim| dim.value == Dimension::Param(name));
    for (name, size) in &options.dims {
        let name_shown = quoted(name);
        ensure!(is_symbol(name), "it has no symbolic size {name_shown}; {}", inputs(graph));
        given.symbols.insert(name.clone(), *size);
    }
    for (name, shape) in &options.shapes {
        let input = graph.inputs.iter().find(|input| input.name == name);
        if input.is_none() && graph.producer(name).is_none() {
            bail!("it has no value {}; {}", quoted(name), inputs(graph));
        }
        if let Some(stated) = input.and_then(|input| input.tensor_shape()) {
            let rank = stated.rank();
            ensure!(rank == shape.len(), "the input {} has {rank} axes", quoted(name));
            for (stated, size) in stated.dim.iter().zip(shape) {
                match (StatedSize::stated(&stated.value), size) {
                    (StatedSize::Symbol(symbol), &StatedSize::Fixed(size)) => {
                        given.symbols.entry(symbol).or_insert(size);
                    }
                    (StatedSize::Unknown, _) => {}
                    (stated, size) => given.trusts_file &= stated == *size,
                }
            }
        }
        given.shapes.insert(name.clone(), shape.clone());
    }
    Ok(given)
}

/// A clause that lists the inputs with their shapes.
pub fn inputs(graph: &Graph) -> String {
    let inputs = graph.inputs.iter().take(8).map(|input| {
        let sizes = input.tensor_shape().map(|shape| {
            let sizes =
                shape.dim.iter().take(8).map(|dim| StatedSize::stated(&dim.value).to_string());
            format!("[{}]", Vec::from_iter(sizes).join(", "))
        });
        format!("{} {}", quoted(input.name), sizes.as_deref().unwrap_or("of unknown shape"))
    });
    format!("the model's inputs are {}", Vec::from_iter(inputs).join(", "))
}
