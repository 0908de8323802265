//! The spec that an import builds up: kernels and chains with unique names, and comments.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use kernelgen::import::check_count;
use kernelgen::problem::{Keyword, Problem};
use kernelgen::spec::{self, Spec};

use super::params::ParameterFile;

/// The most warnings that are shown. The spec's comments have them all.
const WARNINGS: usize = 20;
/// A longer name keeps its end, where layers differ.
const NAME_LENGTH: usize = 80;

#[derive(Default)]
pub struct Document {
    /// The comment at the top, by line.
    pub header: Vec<String>,
    /// Lines for standard output.
    pub summary: Vec<String>,
    pub warnings: Vec<String>,
    /// `None` if the format has no values.
    pub parameters: Option<ParameterFile>,
    /// The files that were read, beside the one that the user named.
    pub sources: Vec<PathBuf>,
    body: String,
    /// Those of kernels and chains.
    names: HashSet<String>,
    chains: usize,
    /// The last number that was tried after each stem.
    numbers: HashMap<String, usize>,
}

impl Document {
    pub fn kernels(&self) -> usize {
        self.names.len() - self.chains
    }

    pub fn chains(&self) -> usize {
        self.chains
    }

    /// Adds a kernel, and returns the name that `label` gives it.
    pub fn add(&mut self, label: &str, comments: &[String], problem: &Problem) -> Result<String> {
        check_count(self.kernels() + 1)?;
        let name = self.new_name(label, problem.op.word());
        self.comment(comments);
        self.body += &spec::table(&name, problem);
        Ok(name)
    }

    /// Adds a chain of kernels that have been added.
    pub fn add_chain(&mut self, label: &str, kernels: &[String]) {
        let name = self.new_name(label, "chain");
        self.chains += 1;
        self.body += &format!("\n[[chain]]\nname = {name:?}\nkernels = {kernels:?}\n");
    }

    /// Starts a paragraph. Text from the file must have passed through `quoted`.
    pub fn comment(&mut self, lines: &[String]) {
        self.body += "\n";
        self.body += &comment(lines);
    }

    /// Tells of something that is not imported, or is in doubt, on the terminal and in the spec.
    pub fn warn(&mut self, sentence: String) {
        self.comment(std::slice::from_ref(&sentence));
        match self.warnings.len() {
            ..WARNINGS => self.warnings.push(sentence),
            WARNINGS => self.warnings.push("there are more like these".to_owned()),
            _ => {}
        }
    }

    /// The whole spec, which is valid.
    pub fn text(&self, path: &Path) -> Result<String> {
        match (self.kernels(), &self.warnings[..]) {
            (0, []) => bail!("it has no convolution"),
            (0, reasons) => bail!("none of its convolutions fits:\n  {}", reasons.join("\n  ")),
            _ => {}
        }
        let text = format!("{}\nversion = {}\n{}", comment(&self.header), spec::VERSION, self.body);
        if let Err(error) = Spec::parse(&text, path) {
            bail!("{}", error.messages().collect::<Vec<_>>().join("; "));
        }
        Ok(text)
    }

    /// In lower case, so that names differ on any file system.
    fn new_name(&mut self, label: &str, fallback: &str) -> String {
        let words = label.split(|letter: char| !letter.is_ascii_alphanumeric());
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        let whole = words.join("_").to_ascii_lowercase();
        let stem = match whole[whole.len().saturating_sub(NAME_LENGTH)..].trim_matches('_') {
            "" => fallback.to_owned(),
            stem if spec::is_kernel_name(stem) => stem.to_owned(),
            stem => format!("{fallback}_{stem}"),
        };
        let number = self.numbers.entry(stem.clone()).or_insert(1);
        let mut name = stem.clone();
        while !self.names.insert(name.clone()) {
            *number += 1;
            name = format!("{stem}_{number}");
        }
        name
    }
}

fn comment(lines: &[String]) -> String {
    lines.iter().map(|line| format!("# {line}").trim_end().to_owned() + "\n").collect()
}
