//! benchdnn's batch files and command lines: descriptors, and options that hold for those after them.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kernelgen::import::{folder_of, quoted};
use kernelgen::problem::Op;

use super::descriptor::{Descriptor, has_descriptor};
use super::entry::{Occurrence, push};
use super::lines::for_each_line;
use super::settings::BatchOptions;
use crate::import::input::check_size;

/// The most files that `--batch` may name in all, which also ends a cycle.
const INCLUDED: usize = 256;

pub struct BatchFile {
    op: Op,
    settings: BatchOptions,
    /// The last word, until it is known to be whole.
    held: Option<Word>,
    pub entries: Vec<Occurrence>,
    pub notes: Vec<String>,
    pub included: Vec<PathBuf>,
    /// Whether benchdnn would give some kernel a bias only because it has no `--dir`.
    pub omits_bias: bool,
}

struct Word {
    text: String,
    /// Of its start, such as "line 3".
    place: String,
    end: End,
}

#[derive(Clone, Copy, PartialEq)]
enum End {
    Plain,
    Backslash,
    /// A space and then a backslash.
    LoneBackslash,
}

impl Word {
    /// benchdnn always joins words across a backslash, while a shell keeps them apart if there is
    /// a space. What only makes sense as a word of its own is taken for one.
    fn goes_on_with(&self, next: &str) -> bool {
        let is_option = next.starts_with("--") || is_verbosity(next);
        match self.end {
            End::Plain => false,
            End::Backslash => !is_option,
            End::LoneBackslash => !is_option && !has_descriptor(next),
        }
    }
}

/// Whether a word is such as `-v1`.
fn is_verbosity(word: &str) -> bool {
    word.strip_prefix("-v").is_some_and(|level| level.parse::<u32>().is_ok())
}

impl BatchFile {
    pub fn new(op: Op) -> Self {
        let (settings, entries, notes, included) = Default::default();
        Self { op, settings, held: None, entries, notes, included, omits_bias: false }
    }

    pub fn read(&mut self, path: &Path, number: usize, line: &str) -> Result<()> {
        let mut is_quoted = false;
        let words = line.split(|letter: char| {
            is_quoted ^= letter == '"';
            !is_quoted && letter.is_whitespace()
        });
        for word in words.filter(|it| !it.is_empty()).take_while(|it| !it.starts_with('#')) {
            let (text, end) =
                word.strip_suffix('\\').map_or((word, End::Plain), |text| (text, End::Backslash));
            match &mut self.held {
                Some(held) if text.is_empty() => held.end = End::LoneBackslash,
                None if text.is_empty() => {}
                Some(held) if held.goes_on_with(text) => {
                    held.text += text;
                    held.end = end;
                }
                _ => {
                    self.release(path)?;
                    let place = match self.included.iter().any(|included| included == path) {
                        true => format!("line {number} of {}", quoted(&path.to_string_lossy())),
                        false => format!("line {number}"),
                    };
                    self.held = Some(Word { text: text.to_owned(), place, end });
                }
            }
        }
        match &self.held {
            Some(held) if held.end == End::Plain => self.release(path),
            _ => Ok(()),
        }
    }

    /// Checks that a file does not end in the middle of a word.
    pub fn end_file(&self) -> Result<()> {
        ensure!(self.held.is_none(), "it is truncated: its last line ends with a backslash");
        Ok(())
    }

    /// Acts on the word that is held.
    fn release(&mut self, path: &Path) -> Result<()> {
        let Some(Word { text, place, .. }) = self.held.take() else { return Ok(()) };
        match text.strip_prefix("--") {
            Some(option) => self.option(option, path, &place),
            None if text.ends_with("benchdnn") || is_verbosity(&text) => Ok(()),
            None => self.descriptor(&text, place),
        }
    }

    fn option(&mut self, option: &str, path: &Path, place: &str) -> Result<()> {
        let (name, values) = option.split_once('=').map_or((option, None), |it| (it.0, Some(it.1)));
        match name {
            "conv" => self.op = Op::Conv,
            "deconv" => self.op = Op::Deconv,
            "reset" => self.settings = BatchOptions::default(),
            "batch" => self.include(&folder_of(path).join(values.unwrap_or_default()), place)?,
            _ => {
                if self.settings.set(name, values).with_context(|| place.to_owned())? {
                    self.notes
                        .push(format!("{place}: only the first value of `--{name}` is taken"));
                }
            }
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
        let context = || format!("{place}: cannot read {}", quoted(&path.to_string_lossy()));
        let file = open().with_context(context)?;
        for_each_line(&mut BufReader::new(file), |number, line| self.read(path, number, line))?;
        self.end_file().with_context(context)
    }

    fn descriptor(&mut self, word: &str, place: String) -> Result<()> {
        let descriptor = Descriptor::parse(word)
            .with_context(|| format!("{place}: {} is not a descriptor", quoted(word)))?;
        let kernel = descriptor.kernel(self.op).and_then(|kernel| self.settings.apply(kernel));
        self.omits_bias |= self.settings.implies_bias();
        // The name follows in the kernel's table.
        let sizes = word.split('n').next().unwrap_or(word).trim_end_matches('_').to_owned();
        push(
            &mut self.entries,
            Occurrence { place, descriptor: sizes, name: descriptor.name, kernel, calls: None },
        )
    }
}
