//! oneDNN's problem descriptors, from benchdnn's batch files and from `ONEDNN_VERBOSE` logs.

mod attributes;
mod benchdnn;
mod depthwise;
mod descriptor;
mod entry;
mod kernel;
mod lines;
mod logged;
mod masks;
mod post_ops;
mod settings;
mod verbose;

use std::collections::HashMap;
use std::io::BufRead;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use kernelgen::import::{check, quoted};
use kernelgen::problem::{Chain, Keyword, Layout, Op, Problem};

use super::document::Document;
use crate::output::count;
use crate::select::keyword;
use benchdnn::BatchFile;
pub use descriptor::has_descriptor;
use entry::Occurrence;
use kernel::NotedDraft;
use lines::{FOREIGN, for_each_line};

const NO_BIAS: &str = "Without `--dir` a kernel has no bias, while benchdnn assumes `--dir=FWD_B`.";
/// What the names of the two kernels of a chain end with.
const LINKS: [&str; 2] = ["conv", "dw"];

/// A kernel with its notes.
type Noted = (Problem, Vec<String>);

#[derive(clap::Args, Default, PartialEq)]
#[group(id = "onednn")]
pub struct DescriptorArgs {
    /// What the descriptors describe [default: `deconv` if FILE or its folder has that in its
    /// name, and otherwise `conv`]
    #[arg(long, ignore_case = true, value_parser = keyword(Op::VALUES))]
    op: Option<Op>,
}

pub fn import(
    source: &mut dyn BufRead,
    path: &Path,
    layout: Option<Layout>,
    options: &DescriptorArgs,
) -> Result<Document> {
    let names = path.iter().rev().take(2).map(|name| name.to_string_lossy());
    let is_deconv = names.into_iter().any(|name| name.contains("deconv"));
    let op = options.op.unwrap_or(if is_deconv { Op::Deconv } else { Op::Conv });

    // A log has a program's own output too, so only its end tells whether a text is one.
    let (mut log, mut batch, mut fault) = (verbose::Log::default(), BatchFile::new(op), None);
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
    for Occurrence { place, descriptor, name, kernel, calls } in entries {
        let ((problem, notes), depthwise) = match kernel.and_then(|it| checked(it, layout)) {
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
        let Some((second, notes)) = depthwise else {
            document.add(&label, &comments, &problem)?;
            continue;
        };
        noted += usize::from(!notes.is_empty());
        let comments_after = [vec!["Its `dw` post-op.".to_owned()], notes].concat();
        let kernels = [
            document.add(&format!("{label}_{}", LINKS[0]), &comments, &problem)?,
            document.add(&format!("{label}_{}", LINKS[1]), &comments_after, &second)?,
        ];
        document.add_chain(&label, &kernels);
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

/// The kernel of a draft, and that of its `dw` post-op if the two make a chain.
fn checked(mut kernel: NotedDraft, layout: Option<Layout>) -> Result<(Noted, Option<Noted>)> {
    let one = |NotedDraft { mut draft, notes, .. }| {
        if let Some(layout) = layout {
            (draft.src_layout, draft.dst_layout) = (layout, layout);
        }
        check(&draft).map(|problem| (problem, notes))
    };
    let depthwise = kernel.depthwise.take();
    let first = one(kernel)?;
    let Some(depthwise) = depthwise else { return Ok((first, None)) };
    let second = one(*depthwise).context("in its `dw` post-op")?;
    let links = LINKS.map(str::to_owned).into_iter().zip([first.0.clone(), second.0.clone()]);
    Chain::new(links.collect()).map_err(|faults| {
        anyhow!(Vec::from_iter(faults.into_iter().map(|it| it.message)).join("; "))
    })?;
    Ok((first, Some(second)))
}
