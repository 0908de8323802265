//! Writes a model into a document in the order in which it runs: the kernels, the values that their
//! fields stand for, and the nodes between them that are left to the caller.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use kernelgen::import::quoted;
use kernelgen::layers::{Content, Finding, FoundKernel, Provenance};
use kernelgen::problem::{Keyword, Layout};

use super::document::Document;
use super::params::ParameterFile;

/// A longer run of nodes is only counted by operator.
const LISTED: usize = 8;

pub struct Outline {
    document: Document,
    parameters: ParameterFile,
    /// The operators of the nodes that no kernel has, and how many the document lists so far.
    left: Vec<String>,
    listed: usize,
    /// A line for each of the first of the others.
    lines: Vec<String>,
}

impl Outline {
    pub fn new(path: &Path, layout: Layout) -> Self {
        let file = quoted(&path.file_name().unwrap_or_default().to_string_lossy());
        let word = layout.word();
        let layout = match layout {
            Layout::Nchw => {
                format!("layout: `{word}`, as in the model; `--layout nhwc` is often faster")
            }
            _ => format!("layout: `{word}`, so reorder the model's values, which are `nchw`"),
        };
        let mut document = Document::default();
        document.header = vec![
            format!("Imported from {file}, in the order in which the model runs."),
            "Above each kernel are its nodes, and the model's value for each field.".to_owned(),
            "The other fields are in the file of parameters, as `<kernel>.<field>`.".to_owned(),
        ];
        document.summary = vec![layout];
        Self {
            document,
            parameters: ParameterFile::default(),
            left: vec![],
            listed: 0,
            lines: vec![],
        }
    }

    pub fn add(&mut self, finding: Finding) -> Result<()> {
        match finding {
            Finding::Kernel(kernel) => self.add_kernel(&kernel)?,
            Finding::Warning(sentence) => self.document.warn(sentence),
            Finding::Left { operator, inputs, outputs } => {
                if self.lines.len() < LISTED {
                    let (inputs, outputs) = (names(inputs), names(outputs));
                    self.lines
                        .push(format!("Left to the caller: {outputs} = {operator}({inputs})"));
                }
                self.left.push(operator);
            }
        }
        Ok(())
    }

    pub fn finish(mut self, provenance: Provenance) -> Document {
        self.parameters.model = provenance.checksum;
        self.list_left();
        let left = if self.left.is_empty() { "nothing".to_owned() } else { tally(&self.left) };
        self.document.summary.push(format!("left to the caller: {left}"));
        self.document.parameters = Some(self.parameters);
        self.document.sources = provenance.external_files;
        self.document
    }

    fn add_kernel(
        &mut self,
        FoundKernel { label, nodes, problem, fields }: &FoundKernel,
    ) -> Result<()> {
        self.list_left();
        let mut comments = vec![nodes.clone()];
        comments.extend(fields.iter().filter_map(|(field, content)| match content {
            Content::Value(value) => Some(format!("  {field}: {}", quoted(value))),
            Content::Stored(_) => None,
        }));
        let kernel = self.document.add(label, &comments, problem)?;
        for (field, content) in fields {
            match content {
                Content::Value(value) => self.parameters.link(&kernel, field, value),
                Content::Stored(numbers) => {
                    let mut all = problem.params().into_iter().chain(problem.args());
                    let own = all.find(|it| it.name == *field).expect("the kernel has the field");
                    self.parameters.insert(&kernel, field, own.dtype, &own.shape, numbers)?;
                }
            }
        }
        Ok(())
    }

    fn list_left(&mut self) {
        let operators = &self.left[std::mem::replace(&mut self.listed, self.left.len())..];
        let lines = std::mem::take(&mut self.lines);
        match operators.len() {
            0 => {}
            1..=LISTED => self.document.comment(&lines),
            _ => self.document.comment(&[format!("Left to the caller: {}", tally(operators))]),
        }
    }
}

fn names(values: &[String]) -> String {
    let given = values.iter().filter(|name| !name.is_empty()).take(LISTED);
    Vec::from_iter(given.map(|name| quoted(name))).join(", ")
}

/// Such as "3 Add, 1 Gemm", the most frequent first.
fn tally(operators: &[String]) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    operators.iter().for_each(|operator| *counts.entry(operator).or_default() += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    Vec::from_iter(counts.iter().map(|(operator, count)| format!("{count} {operator}"))).join(", ")
}
