//! One node as an operator sees it: its inputs as values of the graph, and its attributes.

use std::ops::{Deref, DerefMut};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::file::ModelFile;
use super::proto::{Attribute, Tensor};
use super::types::Element;
use crate::graph::{Dim, Graph, Value};
use crate::import::quoted;

/// A value with the type that the file gives it.
#[derive(Clone, Copy, Debug)]
pub struct Typed {
    pub value: Value,
    pub element: Element,
}

/// It stands for the graph too, whose methods make the result.
pub struct Call<'a> {
    pub graph: &'a mut Graph,
    pub file: &'a ModelFile,
    pub op: &'a str,
    pub opset: i64,
    pub inputs: Vec<Option<Typed>>,
    pub attributes: Vec<(&'a str, &'a Attribute)>,
    /// Whether the node names each of its outputs.
    pub wanted: Vec<bool>,
    /// The extents that the file states for the first output, with 0 for an unknown one.
    pub declared: Vec<i64>,
    /// The type of the first output, if it is not that of the first input with the same carrier.
    pub element: Option<Element>,
}

impl Deref for Call<'_> {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        self.graph
    }
}

impl DerefMut for Call<'_> {
    fn deref_mut(&mut self) -> &mut Graph {
        self.graph
    }
}

/// A stored tensor as a constant of a graph.
pub fn constant(graph: &mut Graph, file: &ModelFile, tensor: &Tensor) -> Result<Typed> {
    let (data, shape, element) = file.numbers(tensor, &mut graph.stored_bytes)?;
    Ok(Typed { value: graph.constant(data, &shape, element.carrier())?, element })
}

impl<'a> Call<'a> {
    pub fn optional(&self, index: usize) -> Option<Value> {
        Some(self.inputs.get(index).copied()??.value)
    }

    /// The same, where an empty tensor counts as absent.
    pub fn filled(&self, index: usize) -> Option<Value> {
        self.optional(index).filter(|&value| !self[value].elements().is(0))
    }

    pub fn typed(&self, index: usize) -> Result<Typed> {
        self.inputs.get(index).copied().flatten().with_context(|| format!("it lacks input {index}"))
    }

    pub fn input(&self, index: usize) -> Result<Value> {
        Ok(self.typed(index)?.value)
    }

    /// An input that must be in floating point.
    pub fn real_input(&self, index: usize) -> Result<Value> {
        self.input(index).and_then(|value| self.require_float(value).map(|()| value))
    }

    /// The first input with its shape, which must have at least so many axes.
    pub fn tensor(&self, least_rank: usize) -> Result<(Value, Vec<Dim>)> {
        let x = self.input(0)?;
        ensure!(
            self.rank(x) >= least_rank,
            "its input has the shape {}",
            self.describe_shape(&self[x].shape)
        );
        Ok((x, self[x].shape.clone()))
    }

    /// All inputs, of which there must be one.
    pub fn all(&self) -> Result<Vec<Value>> {
        (0..self.inputs.len().max(1)).map(|index| self.input(index)).collect()
    }

    pub fn attribute(&self, name: &str) -> Option<&'a Attribute> {
        self.attributes.iter().find(|found| found.0 == name).map(|found| found.1)
    }

    pub fn integer(&self, name: &str, default: i64) -> i64 {
        self.attribute(name).map_or(default, |attribute| attribute.integer)
    }

    pub fn flag(&self, name: &str, default: bool) -> bool {
        self.integer(name, default.into()) != 0
    }

    pub fn real(&self, name: &str, default: f32) -> f32 {
        self.attribute(name).map_or(default, |attribute| attribute.real)
    }

    /// `None` if it is absent or empty.
    pub fn integers(&self, name: &str) -> Option<&'a [i64]> {
        self.attribute(name).map(|it| &it.integers[..]).filter(|it| !it.is_empty())
    }

    /// An attribute that is one of these words, and by default the first.
    pub fn word(&self, name: &str, words: &[&'static str]) -> Result<&'static str> {
        let Some(text) = self.attribute(name).map(|it| &it.text[..]).filter(|it| !it.is_empty())
        else {
            return Ok(words[0]);
        };
        let found = words.iter().find(|word| word.as_bytes().eq_ignore_ascii_case(text)).copied();
        found.ok_or_else(|| {
            anyhow!(
                "its `{name}` is {}, which is not served",
                quoted(&String::from_utf8_lossy(text))
            )
        })
    }

    /// An axis of a tensor of this rank, which may count from the end.
    pub fn axis(&self, axis: i64, rank: usize) -> Result<usize> {
        ensure!((-(rank as i64)..rank as i64).contains(&axis), "it names axis {axis} of {rank}");
        Ok(axis.rem_euclid(rank as i64) as usize)
    }

    /// Sizes that older opsets give as an attribute, and newer ones as an input.
    pub fn sizes(&mut self, name: &str, index: usize) -> Result<Option<Vec<Dim>>> {
        match (self.attribute(name), self.optional(index)) {
            (_, Some(value)) => self.sizes_of(value, &format!("its `{name}`")).map(Some),
            (attribute, None) => {
                Ok(attribute.map(|it| it.integers.iter().map(|&n| n.into()).collect()))
            }
        }
    }

    /// The same for numbers that no call may change.
    pub fn known(&mut self, name: &str, index: usize) -> Result<Option<Vec<i64>>> {
        let known = |sizes: Vec<Dim>| sizes.iter().map(Dim::known).collect::<Option<Vec<_>>>();
        let context = || format!("its `{name}` depends on the sizes of a call");
        self.sizes(name, index)?.map(|sizes| known(sizes).with_context(context)).transpose()
    }

    /// The same for distinct axes of a tensor of this rank.
    pub fn axes(&mut self, index: usize, rank: usize) -> Result<Option<Vec<usize>>> {
        let Some(given) = self.known("axes", index)? else { return Ok(None) };
        ensure!(given.len() <= rank, "it names {} axes of {rank}", given.len());
        let axes = given.iter().map(|&axis| self.axis(axis, rank)).collect::<Result<Vec<_>>>()?;
        ensure!(
            (0..axes.len()).all(|it| !axes[..it].contains(&axes[it])),
            "it names an axis twice"
        );
        Ok(Some(axes))
    }

    /// The elements of an input that must be constant. `what` is the subject of the error otherwise.
    pub fn reals(&mut self, value: Value, what: &str) -> Result<Vec<f64>> {
        match (self.force(value)?, self[value].numbers()) {
            (_, Some(data)) => Ok(data.reals().into_owned()),
            (Some(_), None) => bail!("{what} depends on the sizes of a call"),
            (None, None) => bail!("{what} depends on the model's data"),
        }
    }

    /// A tensor with one axis, or one element, as one that lies along `axis` of another of this rank.
    pub fn along(&mut self, x: Value, axis: usize, rank: usize) -> Result<Value> {
        let count = self[x].elements();
        self.reshape(
            x,
            (0..rank).map(|it| if it == axis { count.clone() } else { 1.into() }).collect(),
        )
    }
}
