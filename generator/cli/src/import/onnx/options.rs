//! What the user says about a model.

use std::fmt;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use kernelgen::problem::DType;
use onnx_rs::ast::Dimension;

use crate::import::draft::MAGNITUDE;
use crate::import::{keyword, quoted};

#[derive(clap::Args, Default, PartialEq)]
#[group(id = "onnx")]
pub struct Options {
    /// Fix a symbolic size, as in `--dim width=640`
    #[arg(long = "dim", value_name = "NAME=N", value_delimiter = ',', value_parser = dim)]
    pub dims: Vec<(String, i64)>,
    /// Give an input or any other value a shape, as in `--shape image=N,3,224,224`
    #[arg(long = "shape", value_name = "VALUE=SIZES", value_parser = shape)]
    pub shapes: Vec<(String, Vec<Size>)>,
    /// The size to plan a symbolic batch for [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(i64).range(1..=1 << 16))]
    pub batch: Option<i64>,
    /// The size to plan other symbols for [default: 128, or more if a layer would get under 8]
    #[arg(long, value_name = "N", value_parser = value_parser!(i64).range(1..=1 << 24))]
    pub length: Option<i64>,
    /// The type of activations and weights [default: the model's]
    #[arg(long, ignore_case = true, value_parser = keyword(&[DType::F32, DType::Bf16, DType::F16]))]
    pub dtype: Option<DType>,
    /// Make a kernel of each convolution alone, with nothing folded or fused
    #[arg(long)]
    pub no_fuse: bool,
}

/// An extent, as a file or the user states it.
#[derive(Clone, PartialEq, Eq)]
pub enum Size {
    Fixed(i64),
    Symbol(String),
    Unknown,
}

impl Size {
    /// Exporters mark an unknown extent with 0, −1 or a question mark.
    pub fn stated(dimension: &Dimension) -> Self {
        match *dimension {
            Dimension::Value(size @ 1..) => Self::Fixed(size),
            Dimension::Value(_) | Dimension::Param("" | "?") => Self::Unknown,
            Dimension::Param(name) => Self::Symbol(name.to_owned()),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => write!(f, "{size}"),
            Self::Symbol(name) => f.write_str(&quoted(name)),
            Self::Unknown => f.write_str("?"),
        }
    }
}

fn dim(text: &str) -> Result<(String, i64)> {
    let (name, size) = text.rsplit_once('=').context("expected NAME=N")?;
    Ok((name.to_owned(), extent(size.trim())?))
}

fn shape(text: &str) -> Result<(String, Vec<Size>)> {
    let (name, sizes) = text.rsplit_once('=').context("expected VALUE=SIZES")?;
    // Other tools write `1x3x224x224`.
    let separator = if sizes.contains(',') { ',' } else { 'x' };
    let sizes = sizes.split(separator).map(str::trim).map(|size| {
        if size.starts_with(char::is_alphabetic) {
            return Ok(Size::Symbol(size.to_owned()));
        }
        extent(size).map(Size::Fixed)
    });
    Ok((name.to_owned(), sizes.collect::<Result<_>>()?))
}

fn extent(text: &str) -> Result<i64> {
    let size = text.parse().ok().filter(|&size| size > 0);
    let size = size.with_context(|| format!("{} is not a positive integer", quoted(text)))?;
    ensure!(size <= MAGNITUDE, "{size} exceeds the limit of 2^31");
    Ok(size)
}
