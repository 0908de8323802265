//! oneDNN's problem descriptors, from benchdnn's batch files and from `ONEDNN_VERBOSE` logs.

mod attributes;
mod benchdnn;
mod descriptor;
mod kernel;
mod masks;
mod post_ops;
mod settings;
mod verbose;

use std::collections::HashMap;
use std::io::{BufRead, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use kernelgen::problem::Keyword;
use kernelgen::problem::{Layout, Op};

use super::document::Document;
use crate::output::count;
use crate::select::keyword;
use benchdnn::Batch;
use kernel::Kernel;
use kernelgen::import::{check, check_count, quoted};

/// The rest of a longer line is read as another.
const LINE_BYTES: u64 = 1 << 20;
const FOREIGN: &str = "it is not an ONNX model, a benchdnn batch file or a ONEDNN_VERBOSE log";
const NO_BIAS: &str = "Without `--dir` a kernel has no bias, while benchdnn assumes `--dir=FWD_B`.";

#[derive(clap::Args, Default, PartialEq)]
#[group(id = "onednn")]
pub struct Options {
    /// What the descriptors describe [default: `deconv` if FILE or its folder has that in its
    /// name, and otherwise `conv`]
    #[arg(long, ignore_case = true, value_parser = keyword(Op::VALUES))]
    op: Option<Op>,
}

/// A convolution in a file.
struct Entry {
    /// Such as "line 3".
    place: String,
    descriptor: String,
    name: Option<String>,
    /// Or the reason why there is none.
    kernel: Result<Kernel>,
    /// The calls in a log, and the time of the fastest in milliseconds.
    calls: Option<(usize, f64)>,
}

/// Whether a text has both counts of channels, as a descriptor does, even a faulty one.
pub fn has_descriptor(text: &str) -> bool {
    let is_number = |rest: &str| rest.starts_with(|first: char| first.is_ascii_digit());
    ["ic", "oc"].iter().all(|key| text.split(key).skip(1).any(is_number))
}

pub fn import(
    source: &mut dyn BufRead,
    path: &Path,
    layout: Option<Layout>,
    options: &Options,
) -> Result<Document> {
    let names = path.iter().rev().take(2).map(|name| name.to_string_lossy());
    let is_deconv = names.into_iter().any(|name| name.contains("deconv"));
    let op = options.op.unwrap_or(if is_deconv { Op::Deconv } else { Op::Conv });

    // A log has a program's own output too, so only its end tells whether a text is one.
    let (mut log, mut batch, mut fault) = (verbose::Log::default(), Batch::new(op), None);
    // Whether the line of the fault was meant for benchdnn.
    let mut is_batch = false;
    for_each_line(source, |number, line| {
        log.read(number, line)?;
        if !log.is_log && fault.is_none() {
            is_batch = has_descriptor(line) || line.starts_with("--");
            fault = batch.read(path, number, line).err();
        }
        Ok(())
    })?;
    let mut document = Document::default();
    let entries = match fault {
        _ if log.is_log => log.entries(),
        Some(fault) if batch.entries.is_empty() && !is_batch => return Err(fault.context(FOREIGN)),
        Some(fault) => return Err(fault),
        None => {
            batch.end_file()?;
            document.header.extend(batch.omits_bias.then(|| NO_BIAS.to_owned()));
            batch.notes.into_iter().for_each(|note| document.warn(note));
            document.sources = batch.included;
            batch.entries
        }
    };

    let file = quoted(&path.file_name().unwrap_or_default().to_string_lossy());
    let origin = format!("Imported from {file}. Above each kernel is oneDNN's descriptor.");
    document.header.insert(0, origin);
    let replaced = |layout: Layout| format!("`--layout` gave all kernels `{}`.", layout.word());
    document.header.extend(layout.map(replaced));
    let (mut ops, mut noted) = (HashMap::<_, usize>::new(), 0);
    for Entry { place, descriptor, name, kernel, calls } in entries {
        let checked = kernel.and_then(|Kernel { mut draft, notes, .. }| {
            if let Some(layout) = layout {
                (draft.src_layout, draft.dst_layout) = (layout, layout);
            }
            check(&draft).map(|problem| (problem, notes))
        });
        let (problem, notes) = match checked {
            Ok(checked) => checked,
            Err(reason) => {
                document.warn(format!("{place} gets no kernel: {reason:#}"));
                continue;
            }
        };
        let mut comments = vec![quoted(&descriptor)];
        comments.extend(calls.map(|(calls, milliseconds)| {
            let calls = count(calls, "call", "calls");
            format!("The log has {calls}, of which the fastest took {:.1} µs.", 1e3 * milliseconds)
        }));
        noted += usize::from(!notes.is_empty());
        comments.extend(notes);
        let number = ops.entry(problem.op.word()).or_default();
        *number += 1;
        let label = name.unwrap_or_else(|| format!("{}{number}", problem.op.word()));
        document.add(&label, &comments, &problem)?;
    }
    let counts =
        Op::VALUES.iter().filter_map(|op| Some(format!("{} `{}`", ops.get(op.word())?, op.word())));
    document.summary = vec![format!("read as {}", Vec::from_iter(counts).join(" and "))];
    if noted > 0 {
        let kernels = count(noted, "kernel takes", "kernels take");
        document.summary.push(format!("{kernels} a tensor in another form; see the comments"));
    }
    Ok(document)
}

/// Gives `visit` each line with its number. A lone carriage return ends a line, but is not counted.
fn for_each_line(
    source: &mut dyn BufRead,
    mut visit: impl FnMut(usize, &str) -> Result<()>,
) -> Result<()> {
    let (mut bytes, mut number) = (Vec::new(), 1);
    while source.take(LINE_BYTES).read_until(b'\n', &mut bytes)? > 0 {
        ensure!(number > 1 || !bytes.contains(&0), "{FOREIGN}; if it is text, save it as UTF-8");
        let text = String::from_utf8_lossy(&bytes);
        let mut lines = text.trim_start_matches('\u{feff}').trim().split('\r');
        lines.try_for_each(|line| visit(number, line.trim()))?;
        number += usize::from(bytes.ends_with(b"\n"));
        bytes.clear();
    }
    Ok(())
}

fn push(entries: &mut Vec<Entry>, entry: Entry) -> Result<()> {
    check_count(entries.len() + 1).with_context(|| entry.place.clone())?;
    entries.push(entry);
    Ok(())
}
