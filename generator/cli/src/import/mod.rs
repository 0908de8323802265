//! `kernelgen import`: a spec from an ONNX model, or from oneDNN's problem descriptors.
//!
//! Each format fills a [`Document`] with drafts of kernels. The spec's own parser judges every
//! draft, so what is written passes `kernelgen check`.

mod document;
mod draft;
mod onednn;
mod onnx;
pub mod params;

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use kernelgen::problem::Layout;
use kernelgen::spec::Keyword;

use crate::output::{count, print, remark};
use crate::save::{self, Staged};
use document::Document;

/// The most that a protocol buffer, and so an ONNX file, can hold.
const FILE_BYTES: u64 = 2 << 30;

#[derive(clap::Args)]
pub struct Import {
    /// An ONNX model, a benchdnn batch file or descriptor, or a ONEDNN_VERBOSE log; `-` reads
    /// standard input
    file: PathBuf,
    /// The spec to write [default: FILE's stem with `.toml`, in the current folder]
    #[arg(long, value_name = "SPEC")]
    out: Option<PathBuf>,
    /// The file for a model's parameters [default: SPEC with `.params.safetensors`]
    #[arg(long, value_name = "FILE")]
    params: Option<PathBuf>,
    /// The layout of `src` and `dst` [default: that of FILE, which is `nchw` in ONNX]
    #[arg(long, ignore_case = true, value_parser = keyword(Layout::VALUES))]
    layout: Option<Layout>,
    #[command(flatten, next_help_heading = "ONNX models")]
    onnx: onnx::Options,
    #[command(flatten, next_help_heading = "benchdnn descriptors")]
    onednn: onednn::Options,
}

impl Import {
    pub fn execute(self) -> Result<()> {
        let context = || format!("cannot import {}", self.file.display());
        let document = self.read().with_context(context)?;
        let spec = self.out.clone().unwrap_or_else(|| self.default_spec());
        let text = document.text(&spec).with_context(context)?;
        let params = self.save(&document, &spec, &text)?;

        document.warnings.iter().for_each(|warning| remark(format_args!("warning: {warning}")));
        let kernels = count(document.kernels(), "kernel", "kernels");
        print(format_args!("{}: {kernels}", spec.display()))?;
        if let Some(params) = params {
            print(format_args!("{}: their parameters", params.display()))?;
        }
        document.summary.iter().try_for_each(print)
    }

    fn read(&self) -> Result<Document> {
        let source: Box<dyn Read> = if let Some(descriptor) = self.descriptor() {
            Box::new(descriptor.as_bytes())
        } else if self.file == Path::new("-") {
            Box::new(io::stdin())
        } else {
            let file = File::open(&self.file)?;
            check_size(file.metadata()?.len())?;
            Box::new(file)
        };
        let mut source = BufReader::new(source.take(FILE_BYTES + 1));
        // A model starts with the tag of its `ir_version`, which no text does.
        let is_onnx = source.fill_buf()?.first() == Some(&8)
            || self.file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("onnx"));
        if !is_onnx {
            ensure!(
                self.onnx == onnx::Options::default() && self.params.is_none(),
                "it is not an ONNX model, which some of the options are for"
            );
            let document = onednn::import(&mut source, &self.file, self.layout, &self.onednn)?;
            check_size(FILE_BYTES + 1 - source.get_ref().limit())?;
            return Ok(document);
        }
        ensure!(self.onednn == onednn::Options::default(), "`--op` is not for ONNX models");
        let mut bytes = Vec::new();
        check_size(source.read_to_end(&mut bytes)? as u64)?;
        onnx::import(&bytes, &self.file, self.layout.unwrap_or(Layout::Nchw), &self.onnx)
    }

    /// The argument, if it is a descriptor and not the name of a file.
    fn descriptor(&self) -> Option<&str> {
        self.file.to_str().filter(|text| !self.file.exists() && onednn::has_descriptor(text))
    }

    fn default_spec(&self) -> PathBuf {
        let stem = self.file.file_stem().filter(|&stem| stem != "-" && self.descriptor().is_none());
        let mut name = stem.unwrap_or("kernels".as_ref()).to_owned();
        name.push(".toml");
        name.into()
    }

    /// Writes both files or neither, and returns the path of the parameters if there are any.
    fn save(&self, document: &Document, spec: &Path, text: &str) -> Result<Option<PathBuf>> {
        let params = self.params.clone().unwrap_or(spec.with_extension("params.safetensors"));
        let mut claimed: Vec<_> = document.sources.iter().map(|path| resolved(path)).collect();
        claimed.push(resolved(&self.file));
        let mut stage = |path: &Path, bytes: &[u8], may_replace: bool, option: &str| {
            let (place, shown) = (resolved(path), path.display());
            ensure!(!claimed.contains(&place), "{shown} is an input or the other output");
            ensure!(
                may_replace || !save::is_taken(path),
                "{shown} would be lost; name it with `{option}` to replace it, or name another"
            );
            claimed.push(place);
            Staged::new(path, bytes)
        };

        // A spec is there to be edited and tuned, so even an imported one is the user's.
        let is_unchanged = spec.is_file() && fs::read(spec).is_ok_and(|old| old == text.as_bytes());
        let spec = stage(spec, text.as_bytes(), self.out.is_some() || is_unchanged, "--out")?;
        if let Some(parameters) = &document.parameters {
            let may_replace = self.params.is_some() || params::is_imported(&params);
            stage(&params, &parameters.serialize()?, may_replace, "--params")?.replace()?;
        }
        spec.replace()?;
        Ok(document.parameters.is_some().then_some(params))
    }
}

fn check_size(bytes: u64) -> Result<()> {
    ensure!(bytes <= FILE_BYTES, "it exceeds the limit of {} GiB", FILE_BYTES >> 30);
    Ok(())
}

/// The folder that holds a file.
fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A path by which to tell whether two are one file, which need not exist.
fn resolved(path: &Path) -> PathBuf {
    let in_folder = || Some(fs::canonicalize(folder_of(path)).ok()?.join(path.file_name()?));
    fs::canonicalize(path).ok().or_else(in_folder).unwrap_or_else(|| path.to_owned())
}

/// Parses an option whose values are words of a spec.
fn keyword<T: Keyword + Send + Sync>(values: &[T]) -> impl TypedValueParser<Value = T> + use<T> {
    PossibleValuesParser::new(values.iter().map(|value| value.word()))
        .map(|word| T::from_word(&word).expect("clap passes only the possible values"))
}

/// Text from a file in quotes, escaped so that it stays on its line, and cut short.
fn quoted(text: &str) -> String {
    let mut letters = text.chars();
    let start: String = letters.by_ref().take(200).collect();
    format!("{start:?}{}", if letters.next().is_some() { "…" } else { "" })
}
