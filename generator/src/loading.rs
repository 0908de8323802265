//! Reads a model, and hands it over as the renderer takes it.

use std::path::PathBuf;

use crate::error::Error;
use crate::graph::Type;
use crate::import::quoted;
use crate::lower::{Lowered, PortShape};
use crate::model::{self, Model};
use crate::render::{Element, Interface, LoadedModel, LoadedStream, Port};
use crate::spec::ModelSpec;
use crate::stream::LoweredStream;

/// The most sizes and offsets that follow from the symbols. A generated call has them on its stack.
const MOST_WORDS: usize = 1 << 15;

/// The model, and the files that it was read from.
pub fn load(spec: &ModelSpec) -> Result<(LoadedModel<'_>, Vec<PathBuf>), Error> {
    let Model { lowered, stream, isas, files, .. } =
        Model::load(spec).map_err(|error| Error::new(format!("{error:#}")))?;
    let Lowered { kernels, network, weights, symbols, inputs, outputs, notes, .. } = lowered;
    if network.formulas.words() > MOST_WORDS {
        let names = Vec::from_iter(symbols.iter().map(|it| quoted(&it.0))).join(", ");
        return Err(Error::new(format!(
            "cannot use the model {}: the sizes that depend on its symbols exceed the limit of \
             {MOST_WORDS}; fix some of {names} with `dims`",
            spec.file.display()
        )));
    }
    let stream = stream.map(|LoweredStream { block, layout, latency, .. }| LoadedStream {
        network: block.network,
        ports: ports(block.inputs, block.outputs),
        layout,
        latency,
    });
    let symbols = symbols.into_iter().map(|(name, _)| name);
    let interface = Interface::new(symbols.collect(), ports(inputs, outputs));
    let implement = Box::new(move |isa| model::implement(&kernels, &spec.tuning, isa));
    Ok((LoadedModel { spec, isas, notes, network, weights, interface, stream, implement }, files))
}

fn ports(inputs: Vec<PortShape>, outputs: Vec<PortShape>) -> Vec<Port> {
    let inputs = inputs.into_iter().map(|input| port(input, false));
    inputs.chain(outputs.into_iter().map(|output| port(output, true))).collect()
}

fn port(PortShape { name, dtype, shape, elements, .. }: PortShape, is_output: bool) -> Port {
    let element = match dtype {
        Type::I64 => Element::I64,
        Type::Bool => Element::Bool,
        _ => Element::Number(dtype.stored()),
    };
    Port { name, is_output, element, shape, elements }
}
