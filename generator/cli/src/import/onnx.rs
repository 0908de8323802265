//! ONNX models: the options for them, and the way from the library's reader into a document.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use kernelgen::import::{MAGNITUDE, quoted};
use kernelgen::layers::{self as onnx, ModelOptions, StatedSize};
use kernelgen::problem::{DType, Layout};

use super::document::Document;
use super::outline::Outline;
use crate::select::keyword;

#[derive(clap::Args, Default, PartialEq)]
#[group(id = "onnx")]
pub struct ModelArgs {
    /// Fix a symbolic size, as in `--dim width=640`
    #[arg(long = "dim", value_name = "NAME=N", value_delimiter = ',', value_parser = dim)]
    dims: Vec<(String, i64)>,
    /// Give an input or any other value a shape, as in `--shape image=N,3,224,224`
    #[arg(long = "shape", value_name = "VALUE=SIZES", value_parser = shape)]
    shapes: Vec<(String, Vec<StatedSize>)>,
    /// The size to plan a symbolic batch for [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(i64).range(ModelOptions::BATCHES))]
    batch: Option<i64>,
    /// The size to plan other symbols for [default: 128, or more if a layer would get under 8]
    #[arg(long, value_name = "N", value_parser = value_parser!(i64).range(ModelOptions::LENGTHS))]
    length: Option<i64>,
    /// The type of activations and weights [default: the model's]
    #[arg(long, ignore_case = true, value_parser = keyword(ModelOptions::TYPES))]
    dtype: Option<DType>,
    /// Make a kernel of each convolution alone, with nothing folded or fused
    #[arg(long)]
    no_fuse: bool,
}

pub fn import(bytes: Vec<u8>, path: &Path, layout: Layout, args: &ModelArgs) -> Result<Document> {
    let options = ModelOptions {
        layout,
        dims: args.dims.clone(),
        shapes: args.shapes.clone(),
        batch: args.batch,
        length: args.length,
        dtype: args.dtype,
        fuse: !args.no_fuse,
    };
    let mut outline = Outline::new(path, layout);
    let provenance = onnx::read(bytes, path, &options, |finding| outline.add(finding))?;
    Ok(outline.finish(provenance))
}

fn dim(text: &str) -> Result<(String, i64)> {
    let (name, size) = text.rsplit_once('=').context("expected NAME=N")?;
    Ok((name.to_owned(), extent(size.trim())?))
}

fn shape(text: &str) -> Result<(String, Vec<StatedSize>)> {
    let (name, sizes) = text.rsplit_once('=').context("expected VALUE=SIZES")?;
    // Other tools write `1x3x224x224`.
    let separator = if sizes.contains(',') { ',' } else { 'x' };
    let sizes = sizes.split(separator).map(str::trim).map(|size| {
        if size.starts_with(char::is_alphabetic) {
            return Ok(StatedSize::Symbol(size.to_owned()));
        }
        extent(size).map(StatedSize::Fixed)
    });
    Ok((name.to_owned(), sizes.collect::<Result<_>>()?))
}

fn extent(text: &str) -> Result<i64> {
    let size = text.parse().ok().filter(|&size| size > 0);
    let size = size.with_context(|| format!("{} is not a positive integer", quoted(text)))?;
    ensure!(size <= MAGNITUDE, "{size} exceeds the limit of 2^31");
    Ok(size)
}
