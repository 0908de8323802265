//! `kernelgen run --model`: one call, from a safetensors file to another.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use kernelgen::execute::model::{ModelTensor, words};
use kernelgen::execute::{self, CallOptions};
use kernelgen::graph::Type;
use kernelgen::import::quoted;
use kernelgen::lower::Lowered;
use kernelgen::model::Model;
use kernelgen::spec::ModelSpec;
use kernelgen::tensor::Placement;
use kernelgen_runtime::internal::model::Word;
use safetensors::Dtype;
use safetensors::tensor::TensorView;

use super::body::mapped;
use crate::output::Progress;
use crate::save::{self, OutputFile};
use crate::tensor_file::{self, Reader};

pub fn run(
    spec: &ModelSpec,
    input: &Path,
    output: &Path,
    threads: usize,
    block: Option<NonZeroUsize>,
) -> Result<()> {
    ensure!(
        block.is_none() || spec.streaming.is_some(),
        "`--block` needs a stream, but the model `{}` lacks the key `streaming`",
        spec.name
    );
    let progress = Progress::waiting("running");
    let Model { lowered, stream, isas, files, .. } = Model::load(spec)?;
    save::spare(output, files.iter().map(|file| file.as_path()))?;
    let (symbols, inputs) = read(&lowered, input, &progress)
        .with_context(|| format!("cannot use {}", input.display()))?;
    let body = mapped(&lowered, spec, execute::best_isa(&isas)?)?;
    let options = CallOptions { threads, ..CallOptions::default() };
    let results = match stream.zip(block) {
        Some((stream, block)) => {
            body.run_stream(&stream, &symbols, &inputs, &[block.get()], options)?
        }
        None => body.run(&symbols, &inputs, options)?,
    };

    drop(progress);

    let views = lowered.outputs.iter().zip(&results).map(|(port, tensor)| {
        Ok((
            &*port.name,
            TensorView::new(stored(tensor.dtype), tensor.shape.clone(), &tensor.bytes)?,
        ))
    });
    let views = views.collect::<Result<_>>()?;
    OutputFile::with(output, |file| tensor_file::write(file, &BTreeMap::new(), views))?.replace()
}

/// The size of each symbol, which the shapes of the file's tensors give, and the inputs.
fn read(
    lowered: &Lowered,
    path: &Path,
    progress: &Progress,
) -> Result<(Vec<usize>, Vec<ModelTensor>)> {
    let (reader, mut symbols) = (Reader::open(path)?, vec![None; lowered.symbols.len()]);
    let mut unused = reader.header().offset_keys();
    unused.retain(|name| lowered.inputs.iter().all(|port| port.name != *name));
    if !unused.is_empty() {
        progress.remark(format_args!("warning: the model does not read the tensors {unused:?}"));
    }
    for port in &lowered.inputs {
        let (name, dtype) = (quoted(&port.name), stored(port.dtype));
        let expected = format!("expected {dtype} {}", port.description);
        let info = reader
            .header()
            .info(&port.name)
            .with_context(|| format!("{name} is missing, {expected}"))?;
        let fits = |(extent, &size): (&Word, &usize)| match *extent {
            Word::Known(extent) => extent as usize == size,
            Word::Given(symbol) => *symbols[symbol].get_or_insert(size) == size,
        };
        let is_alike = info.dtype == dtype && info.shape.len() == port.shape.len();
        let found = format!("{name} is {} {:?}", info.dtype, info.shape);
        ensure!(
            is_alike && port.shape.iter().zip(&info.shape).all(fits),
            "{found}, {expected}, with one size for each symbol"
        );
    }
    let symbols = Vec::from_iter(symbols.into_iter().flatten());
    let sizes = lowered
        .symbols
        .iter()
        .zip(&symbols)
        .map(|((name, _), size)| format!("`{}` = {size}", name.escape_debug()));
    let words = words(lowered, &symbols)
        .with_context(|| format!("it has {}", Vec::from_iter(sizes).join(", ")))?;
    let inputs =
        lowered.inputs.iter().map(|port| ModelTensor::zeros(port, &words, Placement::Start));
    let mut inputs = inputs.collect::<Result<Vec<_>, _>>()?;
    reader.read(
        lowered
            .inputs
            .iter()
            .zip(&mut inputs)
            .map(|(port, it)| (port.name.clone(), &mut *it.bytes))
            .collect(),
    )?;
    Ok((symbols, inputs))
}

fn stored(dtype: Type) -> Dtype {
    match dtype {
        Type::Bool => Dtype::BOOL,
        Type::I64 => Dtype::I64,
        _ => tensor_file::stored_type(dtype.stored()),
    }
}
