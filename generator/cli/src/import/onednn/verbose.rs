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
use kernelgen::import::quoted;
use kernelgen::problem::{ImageSide, Keyword, Op, Pass};

use super::attributes::{self, Attribute};
use super::descriptor::Descriptor;
use super::entry::{Occurrence, push};
use super::kernel::{NotedDraft, dtype};

const MARKS: [&str; 3] = ["onednn_verbose,", "dnnl_verbose,", "mkldnn_verbose,"];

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
        let index = kernel.as_ref().map_or(next, |it| {
            *self.seen.entry(kernelgen::spec::table("", &it.draft)).or_insert(next)
        });
        if index == next {
            let descriptor = fields[fields.len() - 1].to_owned();
            let place = format!("line {number}");
            push(
                &mut self.entries,
                Occurrence { place, descriptor, name: None, kernel, calls: None },
            )?;
        } else if let (Ok(first), Ok(kernel)) = (&mut self.entries[index].kernel, kernel) {
            kernel.notes.into_iter().for_each(|note| first.note(note));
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

    let tensors: Vec<_> = tensors.split(' ').map(LoggedTensor::parse).collect();
    let find = |name| tensors.iter().find(|tensor| tensor.name == name);
    let need = |name| find(name).with_context(|| format!("it has no tensor `{name}`"));
    let (src, weights, dst) = (need("src")?, need("wei")?, need("dst")?);
    if src.dtype.is_none() && implementation.contains("int8") {
        bail!("this release of MKL-DNN does not log its integer types");
    }
    let dtype = |tensor: &LoggedTensor| dtype(tensor.dtype.unwrap_or("f32"));
    let types = &mut kernel.draft.types;
    (types.src, types.weights, types.dst) = (dtype(src)?, dtype(weights)?, dtype(dst)?);
    for (image, tensor) in [(ImageSide::Src, src), (ImageSide::Dst, dst)] {
        match tensor.strides {
            Some(strides) => kernel.set_strides(image, strides),
            None => kernel.set_tag(image, tensor.tag),
        }
    }
    match weights.strides {
        Some(strides) => kernel.replace_layout("weights", "strides", strides),
        None => kernel.set_weights_tag(weights.tag),
    }
    if let Some(bias) = find("bia").filter(|bias| bias.tag != "undef") {
        kernel.set_bias(bias.dtype.unwrap_or("f32"))?;
    }

    let listed = others.iter().flat_map(|field| attributes::list(field));
    let listed = listed.filter(|text| !text.starts_with("alg:")).map(attribute);
    attributes::apply(&mut kernel, listed.collect::<Result<Vec<_>>>()?)?;
    Ok(kernel)
}

/// From `attr-a:x`, or the older `a:'y;z;'`.
fn attribute(text: &str) -> Result<(Attribute, &str)> {
    let named = text.trim_start_matches("attr-").split_once(':');
    let known = named.and_then(|(name, value)| Some((Attribute::named(name)?, value)));
    known.with_context(|| format!("kernels have no attribute like {}", quoted(text)))
}

struct LoggedTensor<'a> {
    name: &'a str,
    dtype: Option<&'a str>,
    tag: &'a str,
    /// A log has them if the tensor has gaps.
    strides: Option<&'a str>,
}

impl<'a> LoggedTensor<'a> {
    /// From `src:f32:a:blocked:acdb::f0`, `src_f32::blocked:acdb:f0` or `fsrc:nhwc`.
    fn parse(text: &'a str) -> Self {
        let parts: Vec<_> = text.trim_start_matches("diff_").split([':', '_']).collect();
        let part = |index: usize| parts.get(index).copied().unwrap_or_default();
        let strides = Some(part(5))
            .filter(|it| it.starts_with(|first: char| first.is_ascii_digit()) && it.contains('x'));
        match part(0).strip_prefix('f') {
            Some(name) => Self { name, dtype: None, tag: part(1), strides: None },
            None => Self { name: part(0), dtype: Some(part(1)), tag: part(4), strides },
        }
    }
}
