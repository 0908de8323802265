//! `kernelgen import`: a spec from an ONNX model, or from oneDNN's problem descriptors.
//!
//! Each format fills a [`Document`] with drafts of kernels. `Problem::new` judges every draft,
//! so what is written passes `kernelgen check`.

mod document;
mod input;
mod onednn;
mod onnx;
mod outline;
mod params;
mod seal;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kernelgen::atomic;
use kernelgen::import::folder_of;
use kernelgen::problem::{Keyword, Layout};
use kernelgen::spec::read_text;

use crate::output::{Progress, count, print, remark};
use crate::save::{self, OutputFile};
use crate::select::keyword;
use document::Document;
use input::{FILE_BYTES, check_size, read_model};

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
    onnx: onnx::ModelArgs,
    #[command(flatten, next_help_heading = "benchdnn descriptors")]
    onednn: onednn::DescriptorArgs,
}

impl Import {
    pub fn execute(self) -> Result<()> {
        let context = || format!("cannot import {}", self.file.display());
        // Standard input may be what someone is typing.
        let progress = (self.file != Path::new("-")).then(|| Progress::waiting("importing"));
        let document = self.read().with_context(context)?;
        let spec = self.out.clone().unwrap_or_else(|| self.default_spec());
        let text = document.text(&spec).with_context(context)?;
        let params = self.save(&document, &spec, &text)?;
        drop(progress);

        document.warnings.iter().for_each(|warning| remark(format_args!("warning: {warning}")));
        let kernels = count(document.kernels(), "kernel", "kernels");
        let chains = match document.chains() {
            0 => String::new(),
            chains => format!(" and {}", count(chains, "chain", "chains")),
        };
        print(format_args!("{}: {kernels}{chains}", spec.display()))?;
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
                self.onnx == onnx::ModelArgs::default() && self.params.is_none(),
                "it is not an ONNX model, which some of the options are for"
            );
            let document = onednn::import(&mut source, &self.file, self.layout, &self.onednn)?;
            check_size(FILE_BYTES + 1 - source.get_ref().limit())?;
            return Ok(document);
        }
        ensure!(self.onednn == onednn::DescriptorArgs::default(), "`--op` is not for ONNX models");
        let bytes = read_model(&mut source)?;
        onnx::import(bytes, &self.file, self.layout.unwrap_or(Layout::Nchw), &self.onnx)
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
        let parameters = document.parameters.as_ref();
        for output in [spec].into_iter().chain(parameters.map(|_| &*params)) {
            save::spare(output, document.sources.iter().map(PathBuf::as_path))?;
            if self.file == Path::new("-") {
                save::spare_standard_input(output)?;
            } else if self.descriptor().is_none() {
                save::spare(output, [&*self.file])?;
            }
        }
        let shown = params.display();
        ensure!(
            parameters.is_none() || !save::is_same(spec, &params),
            "{shown} is the other output"
        );

        // Each file is judged once it is staged, when no other import can change it.
        let staged_spec = OutputFile::new(spec, text.as_bytes())?;
        // A spec is there to be edited and tuned, so even an imported one is the user's.
        let is_unchanged = || spec.is_file() && read_text(spec).is_ok_and(|old| old == text);
        ensure!(
            self.out.is_some() || !save::is_taken(spec) || is_unchanged(),
            "{} would be lost; name it with `--out` to replace it, or name another",
            spec.display()
        );
        if let Some(parameters) = parameters {
            let bytes = parameters.serialize(spec).with_context(|| save::failure(&params))?;
            let staged = OutputFile::new(&params, &bytes)?;
            ensure!(
                self.params.is_some()
                    || !save::is_taken(&params)
                    || seal::is_intact(&params, parameters.origin(spec)),
                "{shown} would be lost, since it is edited or belongs to another model or spec; \
                 name it with `--params` to replace it, or name another"
            );
            staged.replace()?;
            atomic::sweep(folder_of(&params));
        }
        staged_spec.replace()?;
        atomic::sweep(folder_of(spec));
        Ok(parameters.map(|_| params))
    }
}
