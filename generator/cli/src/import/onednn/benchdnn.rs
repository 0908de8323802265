//! benchdnn's batch files and command lines: descriptors, and options that hold for those after them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use kernelgen::problem::{Op, Pass};
use kernelgen::spec;

use super::descriptor::Descriptor;
use super::{Entry, attributes, for_each_line, push};
use crate::import::draft::Draft;
use crate::import::{check_size, folder_of, quoted};

/// The options that shape a kernel. The others choose what benchdnn does with it.
const OPTIONS: [&str; 11] = [
    "dir",
    "dt",
    "cfg",
    "bia-dt",
    "mb",
    "stag",
    "dtag",
    "attr-oscale",
    "attr-scales",
    "attr-zero-points",
    "attr-post-ops",
];
/// The most files that `--batch` may name in all, which also ends a cycle.
const INCLUDED: usize = 256;

pub struct Batch {
    op: Op,
    options: BTreeMap<&'static str, String>,
    /// The start of a line that ended with a backslash.
    pub pending: String,
    pub entries: Vec<Entry>,
    pub notes: Vec<String>,
    pub included: Vec<PathBuf>,
}

impl Batch {
    pub fn new(op: Op) -> Self {
        let (options, pending) = Default::default();
        Self { op, options, pending, entries: vec![], notes: vec![], included: vec![] }
    }

    pub fn read(&mut self, path: &Path, number: usize, line: &str) -> Result<()> {
        if let Some(start) = line.strip_suffix('\\') {
            self.pending += start;
            return Ok(());
        }
        let line = std::mem::take(&mut self.pending) + line;
        let mut is_quoted = false;
        let words = line.split(|letter: char| {
            is_quoted ^= letter == '"';
            !is_quoted && letter.is_whitespace()
        });
        for word in words.filter(|it| !it.is_empty()).take_while(|it| !it.starts_with('#')) {
            let place = match self.included.iter().any(|included| included == path) {
                true => format!("line {number} of {}", quoted(&path.to_string_lossy())),
                false => format!("line {number}"),
            };
            match word.strip_prefix("--") {
                Some(option) => self.option(option, path, &place)?,
                None if word.ends_with("benchdnn") => {}
                None => self.descriptor(word, place)?,
            }
        }
        Ok(())
    }

    fn option(&mut self, option: &str, path: &Path, place: &str) -> Result<()> {
        let (name, values) = option.split_once('=').unwrap_or((option, ""));
        match (name, OPTIONS.iter().find(|&&known| known == name)) {
            ("conv", _) => self.op = Op::Conv,
            ("deconv", _) => self.op = Op::Deconv,
            ("reset", _) => self.options.clear(),
            ("batch", _) => self.include(&folder_of(path).join(values), place)?,
            (_, Some(name)) => {
                let (first, others) = values.split_once(',').unwrap_or((values, ""));
                if !others.is_empty() {
                    self.notes
                        .push(format!("{place}: only the first value of `--{name}` is taken"));
                }
                self.options.insert(name, first.to_owned());
            }
            _ => {}
        }
        Ok(())
    }

    fn include(&mut self, path: &Path, place: &str) -> Result<()> {
        ensure!(self.included.len() < INCLUDED, "`--batch` exceeds the limit of {INCLUDED} files");
        self.included.push(path.to_owned());
        let open = || {
            ensure!(path.is_file(), "there is no such file");
            check_size(path.metadata()?.len())?;
            Ok(File::open(path)?)
        };
        let name = quoted(&path.to_string_lossy());
        let file = open().with_context(|| format!("{place}: cannot read {name}"))?;
        for_each_line(&mut BufReader::new(file), |number, line| self.read(path, number, line))
    }

    fn descriptor(&mut self, word: &str, place: String) -> Result<()> {
        let descriptor = Descriptor::parse(word)
            .with_context(|| format!("{place}: {} is not a descriptor", quoted(word)))?;
        let draft = descriptor.draft(self.op).and_then(|draft| self.with_options(draft));
        // The name follows in the kernel's table.
        let sizes = word.split('n').next().unwrap_or(word).trim_end_matches('_').to_owned();
        push(
            &mut self.entries,
            Entry { place, descriptor: sizes, name: descriptor.name, draft, calls: None },
        )
    }

    fn with_options(&self, mut draft: Draft) -> Result<Draft> {
        let get = |name| self.options.get(name).map(String::as_str).filter(|it| !it.is_empty());
        (draft.pass, draft.bias) = match &*get("dir").unwrap_or("FWD_D").to_uppercase() {
            "FWD_D" | "FWD_I" => (Pass::Forward, false),
            "FWD_B" => (Pass::Forward, true),
            "BWD_D" => (Pass::BackwardData, false),
            "BWD_W" => (Pass::BackwardWeights, false),
            "BWD_WB" => (Pass::BackwardWeights, true),
            other => bail!("`--dir` is {}", quoted(other)),
        };
        if let Some(batch) = get("mb").filter(|&batch| batch != "0") {
            draft.batch = batch.parse().context("`--mb` is not a number")?;
        }
        if let Some(types) = get("dt").or(get("cfg")) {
            // Both `u8:s8:f32` and the older `u8s8f32`.
            let types =
                types.replace(':', "").replace('8', "8:").replace("16", "16:").replace("32", "32:");
            let types = types.split_terminator(':').map(attributes::dtype);
            (draft.types.src, draft.types.weights, draft.types.dst) =
                match types.collect::<Result<Vec<_>>>()?[..] {
                    [all] => (all, spec::uniform_types(all).weights, all),
                    [src, weights, dst] => (src, weights, dst),
                    _ => bail!("`--dt` has neither one type nor three"),
                };
        }
        if let Some(bias) = get("bia-dt") {
            attributes::set_bias(&mut draft, bias)?;
        }
        draft.layouts = ["stag", "dtag"].map(|name| attributes::layout(get(name).unwrap_or("any")));
        for (name, value) in &self.options {
            if let Some(attribute) = name.strip_prefix("attr-") {
                attributes::apply(&mut draft, attribute, value)?;
            }
        }
        Ok(draft)
    }
}
