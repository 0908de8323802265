//! The lines that oneDNN prints under `ONEDNN_VERBOSE`, or did as DNNL and MKL-DNN.
//!
//! Releases differ in the fields before the primitive's kind and after its tensors, so fields are
//! found by what they hold:
//!
//! ```text
//! onednn_verbose,…,exec,…,convolution,<implementation>,<pass>,<tensors>,<attributes>,…,<descriptor>,<time>
//! ```

use std::collections::HashMap;

use anyhow::{Context, Result, bail};
use kernelgen::import::{MAGNITUDE, quoted};
use kernelgen::problem::{Keyword, Op, Pass};

use super::attributes::{self, Attribute};
use super::descriptor::Descriptor;
use super::entry::{Occurrence, push};
use super::kernel::NotedDraft;
use super::logged::LoggedTensors;

const MARKS: [&str; 3] = ["onednn_verbose,", "dnnl_verbose,", "mkldnn_verbose,"];
const UNLOGGED: &str =
    "The log omits its `src`, `weights` and `bias`, so they follow those of the kernel before.";

#[derive(Default)]
pub struct Log {
    /// Whether any line so far is oneDNN's.
    pub is_log: bool,
    entries: Vec<Occurrence>,
    /// The entry for the fields of a line, and for each kernel, which several lines may describe.
    seen: HashMap<String, usize>,
}

impl Log {
    pub fn read(&mut self, number: usize, line: &str) -> Result<()> {
        let Some(mark) = MARKS.iter().find(|&mark| line.contains(mark)) else { return Ok(()) };
        self.is_log = true;
        // A launcher may put a time or a rank in front, and two processes may share a line.
        line.split(mark).skip(1).try_for_each(|record| self.record(number, record.trim_end()))
    }

    fn record(&mut self, number: usize, record: &str) -> Result<()> {
        let fields: Vec<_> = record.split(',').collect();
        let kind = fields.iter().position(|&it| matches!(it, "convolution" | "deconvolution"));
        let Some((before, fields)) = kind.map(|kind| fields.split_at(kind)) else { return Ok(()) };
        let is_call = before.contains(&"exec");
        if !is_call && !before.iter().any(|it| *it == "create" || it.starts_with("create:cache")) {
            return Ok(());
        }

        let time = fields.last().and_then(|time| time.parse::<f64>().ok());
        let fields = if time.is_some() { &fields[..fields.len() - 1] } else { fields };
        let key = fields.join(",");
        let index = match self.seen.get(&key).filter(|_| time.is_some()) {
            Some(&index) => index,
            None if time.is_some() => {
                let index = self.add(number, fields, kernel(fields))?;
                *self.seen.entry(key).or_insert(index)
            }
            None => self.add(number, fields, Err(anyhow::anyhow!("it is truncated")))?,
        };
        if let (true, Some(time)) = (is_call, time) {
            let (calls, least) = self.entries[index].calls.get_or_insert((0, time));
            (*calls, *least) = (*calls + 1, least.min(time));
        }
        Ok(())
    }

    /// Each distinct convolution, in the order of its first line.
    pub fn entries(self) -> Vec<Occurrence> {
        self.entries
    }

    fn add(&mut self, number: usize, fields: &[&str], kernel: Result<NotedDraft>) -> Result<usize> {
        let next = self.entries.len();
        let index =
            kernel.as_ref().map_or(next, |it| *self.seen.entry(it.identity()).or_insert(next));
        if index == next {
            let descriptor = fields[fields.len() - 1].to_owned();
            let place = format!("line {number}");
            push(
                &mut self.entries,
                Occurrence { place, descriptor, name: None, kernel, calls: None },
            )?;
        } else if let (Ok(first), Ok(kernel)) = (&mut self.entries[index].kernel, kernel) {
            first.merge(kernel);
        }
        Ok(index)
    }
}

/// `fields` go from the kind to the descriptor.
fn kernel(fields: &[&str]) -> Result<NotedDraft> {
    let [kind, implementation, pass, tensors, others @ .., descriptor] = fields else {
        bail!("it lacks some fields");
    };
    let op = if *kind == "convolution" { Op::Conv } else { Op::Deconv };
    let mut kernel = Descriptor::parse(descriptor)?.kernel(op)?;
    kernel.draft.pass = match *pass {
        "forward_training" | "forward_inference" | "forward_scoring" => Pass::Forward,
        other => {
            Pass::from_word(other).with_context(|| format!("its pass is {}", quoted(other)))?
        }
    };

    let tensors = LoggedTensors::parse(tensors);
    if !tensors.need("src")?.has_type() && implementation.contains("int8") {
        bail!("this release of MKL-DNN does not log its integer types");
    }
    let listed = others.iter().flat_map(|field| attributes::list(field));
    let listed = listed.filter(|text| !text.starts_with("alg:")).map(attribute);
    let listed = listed.collect::<Result<Vec<_>>>()?;

    if tensors.has("src_fused") {
        tensors.give(&mut kernel, ["src", "wei", "bia", "src_fused"])?;
        let names = ["src_fused", "wei_fused", "bia_fused", "dst"];
        attributes::apply(&mut kernel, listed, |depthwise| tensors.give(depthwise, names))?;
        return Ok(kernel);
    }
    tensors.give(&mut kernel, ["src", "wei", "bia", "dst"])?;
    if listed.iter().any(|(attribute, value)| attribute.has_depthwise(value)) {
        infer_output(&mut kernel);
    }
    attributes::apply(&mut kernel, listed, |depthwise| {
        depthwise.note(UNLOGGED.to_owned());
        Ok(())
    })?;
    Ok(kernel)
}

/// Older releases do not log the value that `dw` reads, so its type and size follow from `src`.
fn infer_output(kernel: &mut NotedDraft) {
    let draft = &mut kernel.draft;
    draft.types.dst = draft.types.src;
    for axis in &mut draft.axes {
        axis.pad_end = axis.pad_begin;
        axis.output = axis.implied_output(Op::Conv).clamp(0, MAGNITUDE);
    }
}

/// From `attr-a:x`, or the older `a:'y;z;'`.
fn attribute(text: &str) -> Result<(Attribute, &str)> {
    let named = text.trim_start_matches("attr-").split_once(':');
    let known = named.and_then(|(name, value)| Some((Attribute::named(name)?, value)));
    known.with_context(|| format!("kernels have no attribute like {}", quoted(text)))
}
