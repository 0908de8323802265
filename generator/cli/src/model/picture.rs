//! Draws a model's steps in Graphviz's DOT language.

use std::collections::HashMap;
use std::fmt;

use anyhow::Result;
use kernelgen::execute;
use kernelgen::lower::Lowered;
use kernelgen::model::{self, Model};
use kernelgen::problem::Isa;
use kernelgen::spec::ModelSpec;

use super::steps::{PlannedSizes, StepRow, Steps, estimated_seconds, planned_words};

/// The nodes that a box names.
const SHOWN_NODES: usize = 12;

/// Where a line is cut off. Graphviz refuses a very long string.
const LINE_LETTERS: usize = 160;

/// A box for each step, which is the redder the longer it takes.
pub struct Picture<'a> {
    name: &'a str,
    isa: Isa,
    lowered: Lowered,
    words: Vec<i64>,
    steps: Vec<StepRow>,
}

impl<'a> Picture<'a> {
    /// Of the body that would run here, or else of the first.
    pub fn new(spec: &'a ModelSpec) -> Result<Self> {
        let model = Model::load(spec)?;
        let isa = execute::best_isa(&model.isas).unwrap_or(model.isas[0]);
        let words = planned_words(&model.lowered)?;
        let body = model::implement(&model.lowered.kernels, &spec.tuning, isa);
        let seconds = estimated_seconds(&model.lowered, &body.schedules, &words);
        let Steps(steps) = Steps::new(&model, &spec.tuning, isa, &words, &seconds);
        Ok(Self { name: &spec.name, isa, lowered: model.lowered, words, steps })
    }

    fn boxes(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let longest = self.steps.iter().map(|step| step.share).fold(f64::MIN_POSITIVE, f64::max);
        for (run, calls) in self.lowered.network.runs() {
            let turns = run.count(&self.words);
            if turns != 1 {
                let label = label([format!("{turns} turns")]);
                writeln!(f, "  subgraph cluster{} {{ style=dashed label={label}", calls.start)?;
            }
            for (index, step) in calls.clone().zip(&self.steps[calls]) {
                let heading = [
                    format!("{index}: {}", step.method()),
                    format!("{} {:?}", step.types(), step.shape),
                    format!("{:.1} %, {:.1} µs", step.share * 100.0, step.microseconds),
                ];
                let nodes = step.nodes.iter().take(SHOWN_NODES).cloned();
                let rest = step.nodes.len().saturating_sub(SHOWN_NODES);
                let rest = (rest > 0).then(|| format!("and {rest} more"));
                let label = label(heading.into_iter().chain(nodes).chain(rest));
                let saturation = 0.7 * step.share / longest;
                writeln!(f, "  step{index} [label={label} fillcolor=\"0.04 {saturation:.3} 1\"]")?;
            }
            if turns != 1 {
                writeln!(f, "  }}")?;
            }
        }
        Ok(())
    }

    /// Where several steps wrote a buffer, their arrows meet in a point before it is read.
    fn arrows(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Lowered { inputs, outputs, flows, .. } = &self.lowered;
        let mut sources: HashMap<usize, Vec<String>> =
            (0..inputs.len()).map(|port| (port, vec![format!("port{port}")])).collect();
        for (step, flow) in flows.iter().enumerate() {
            for (index, buffer) in flow.read.iter().enumerate() {
                let Some(writers) = sources.get_mut(buffer) else { continue };
                if writers.len() > 1 {
                    let join = format!("join{step}_{index}");
                    writeln!(f, "  {join} [shape=point]")?;
                    writers.drain(..).try_for_each(|writer| writeln!(f, "  {writer} -> {join}"))?;
                    writers.push(join);
                }
                writeln!(f, "  {} -> step{step}", writers[0])?;
            }
            for &buffer in &flow.written {
                sources.entry(buffer).or_default().push(format!("step{step}"));
            }
        }
        (inputs.len()..inputs.len() + outputs.len()).try_for_each(|port| {
            let mut writers = sources.get(&port).into_iter().flatten();
            writers.try_for_each(|writer| writeln!(f, "  {writer} -> port{port}"))
        })
    }
}

impl fmt::Display for Picture<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, isa, sizes) = (self.name, self.isa.name(), PlannedSizes::new(&self.lowered));
        let total = self.steps.iter().fold(0.0, |sum, step| sum + step.microseconds);
        let title = label([format!("{name} on {isa}: an estimated {total:.1} µs{sizes}")]);
        writeln!(f, "digraph {{\n  label={title} labelloc=t fontname=Helvetica")?;
        writeln!(f, "  node [shape=box style=filled fontname=Helvetica fontsize=11]")?;
        for (index, port) in self.lowered.inputs.iter().chain(&self.lowered.outputs).enumerate() {
            let shape = format!("{} {}", port.dtype.word(), port.description);
            let label = label([port.name.escape_debug().to_string(), shape]);
            writeln!(f, "  port{index} [label={label} style=rounded]")?;
        }
        self.boxes(f)?;
        self.arrows(f)?;
        write!(f, "}}")
    }
}

/// A string of left-justified lines. Graphviz reads escapes and HTML entities in one.
fn label(lines: impl IntoIterator<Item = String>) -> String {
    let line = |line: String| {
        String::from_iter(line.chars().take(LINE_LETTERS))
            .replace('\\', r"\\")
            .replace('"', "\\\"")
            .replace('&', "&amp;")
            + r"\l"
    };
    format!("\"{}\"", String::from_iter(lines.into_iter().map(line)))
}
