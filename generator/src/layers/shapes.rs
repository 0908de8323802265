//! The shapes of a model's values, with a size to plan for in place of each symbol.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};

use super::graph::Graph;
use super::options::ModelOptions;
use crate::graph::Dim;
use crate::import::{MAGNITUDE, SHORTEST_LAYER, USUAL_LENGTH, quoted, trial_lengths};
use crate::onnx::proto::ValueInfo;
use crate::onnx::{ModelFile, Overview, SettledSizes};
use crate::problem::StatedSize;

pub struct Shapes<'a> {
    overview: &'a Overview<'a>,
    /// The size of each symbol.
    planned: Vec<i64>,
}

impl<'a> Shapes<'a> {
    pub fn new(graph: &Graph, overview: &'a Overview<'a>, options: &ModelOptions) -> Result<Self> {
        for (name, _) in &options.shapes {
            if graph.producer(name).is_none() && !own_inputs(graph.file).any(|it| it.name == *name)
            {
                bail!("it has no value {}; {}", quoted(name), inputs(graph.file));
            }
        }
        let at = |length| {
            let (symbols, batch) = (overview.graph().symbols.iter(), options.batch.unwrap_or(1));
            let planned = symbols.map(|it| if it.is_batch { batch } else { length }).collect();
            Self { overview, planned }
        };
        if let Some(length) = options.length {
            return Ok(at(length));
        }
        let mut tried = trial_lengths().map(at);
        Ok(tried.find(|shapes| !shapes.has_short_layer(graph)).unwrap_or_else(|| at(USUAL_LENGTH)))
    }

    /// `None` if not even the rank is known.
    pub fn of(&self, value: &str) -> Option<&'a [Dim]> {
        self.overview.shape(value)
    }

    /// The shape, if no call changes it.
    pub fn fixed(&self, value: &str) -> Option<Vec<i64>> {
        self.of(value)?.iter().map(Dim::known).collect()
    }

    /// The size to plan an extent for.
    pub fn planned(&self, extent: &Dim) -> i64 {
        extent.known().unwrap_or_else(|| extent.at(&self.planned).clamp(1, MAGNITUDE))
    }

    fn has_short_layer(&self, graph: &Graph) -> bool {
        let layers = graph.nodes.iter().filter(|node| node.is_convolution());
        let shapes = layers.filter_map(|node| self.of(node.result()));
        let mut lengths = shapes.flat_map(|shape| shape.iter().skip(2));
        lengths.any(|length| length.known().is_none() && self.planned(length) < SHORTEST_LAYER)
    }
}

/// Checks the symbols in the options, and joins what they say with what the file says.
pub fn settled(file: &ModelFile, options: &ModelOptions) -> Result<SettledSizes> {
    let mut given = SettledSizes { trusts_file: true, ..SettledSizes::default() };
    let main = &file.graph;
    let declared = main.inputs.iter().chain(&main.declared).chain(&main.outputs);
    let sizes = declared.filter_map(ValueInfo::sizes).flatten();
    for (name, size) in &options.dims {
        let is_symbol =
            sizes.clone().any(|it| matches!(it, StatedSize::Symbol(own) if own == *name));
        ensure!(is_symbol, "it has no symbolic size {}; {}", quoted(name), inputs(file));
        given.symbols.insert(name.clone(), *size);
    }
    for (name, shape) in &options.shapes {
        let input = own_inputs(file).find(|input| input.name == *name);
        if let Some(stated) = input.and_then(ValueInfo::sizes) {
            let rank = stated.len();
            ensure!(rank == shape.len(), "the input {} has {rank} axes", quoted(name));
            for pair in stated.into_iter().zip(shape) {
                match pair {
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

/// Those that are not initializers.
fn own_inputs(file: &ModelFile) -> impl Iterator<Item = &ValueInfo> {
    let stored = file.graph.initializers.iter().map(|tensor| &tensor.name);
    let stored = HashSet::<&String>::from_iter(stored);
    file.graph.inputs.iter().filter(move |input| !stored.contains(&input.name))
}

/// A clause that lists the inputs with their shapes.
pub fn inputs(file: &ModelFile) -> String {
    let shown = |size: &StatedSize| match size {
        StatedSize::Fixed(size) => size.to_string(),
        StatedSize::Symbol(name) => quoted(name),
        StatedSize::Unknown => "?".to_owned(),
    };
    let inputs = own_inputs(file).take(8).map(|input| {
        let sizes = input.sizes().map(|shape| {
            format!("[{}]", Vec::from_iter(shape.iter().take(8).map(shown)).join(", "))
        });
        format!("{} {}", quoted(&input.name), sizes.as_deref().unwrap_or("of unknown shape"))
    });
    format!("the model's inputs are {}", Vec::from_iter(inputs).join(", "))
}
