//! Writes the files that commands make, and never over one that they read.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use kernelgen::atomic::{self, Staged};
use same_file::Handle;

/// A complete file beside its destination. Dropping it leaves no trace.
pub struct OutputFile<'a> {
    file: Staged,
    path: &'a Path,
}

impl<'a> OutputFile<'a> {
    pub fn new(path: &'a Path, bytes: &[u8]) -> Result<Self> {
        Self::with(path, |file| file.write_all(bytes))
    }

    pub fn with(path: &'a Path, write: impl FnOnce(&mut Staged) -> io::Result<()>) -> Result<Self> {
        let stage = || -> io::Result<_> {
            let mut file = Staged::begin(path)?;
            write(&mut file)?;
            file.sync()?;
            Ok(Self { file, path })
        };
        stage().with_context(|| failure(path))
    }

    /// Takes the place of any file at the destination.
    pub fn replace(self) -> Result<()> {
        self.file.replace().with_context(|| failure(self.path))
    }

    /// Fails if there is a file at the destination.
    pub fn create(self) -> Result<()> {
        self.file.create().with_context(|| failure(self.path))
    }
}

pub fn failure(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Refuses an output that is one of a command's inputs.
pub fn spare<'a>(output: &Path, inputs: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    for input in inputs {
        ensure!(
            !is_same(output, input),
            "{}: it is an input, as {}; name another file",
            failure(output),
            input.display()
        );
    }
    Ok(())
}

/// Refuses an output that standard input comes from.
pub fn spare_standard_input(output: &Path) -> Result<()> {
    let is_input = || Ok::<_, io::Error>(Handle::from_path(output)? == Handle::stdin()?);
    ensure!(
        !(output.is_file() && is_input().unwrap_or(false)),
        "{}: it is an input, as standard input; name another file",
        failure(output)
    );
    Ok(())
}

/// Whether two paths lead to one file, which need not exist.
pub fn is_same(one: &Path, other: &Path) -> bool {
    // Comparing files opens them, which would wait on a pipe.
    if one.is_file() && other.is_file() && same_file::is_same_file(one, other).unwrap_or(false) {
        return true;
    }
    matches!([one, other].map(atomic::destination), [Ok(one), Ok(other)] if one == other)
}

/// Whether anything is at the path, a broken link too.
pub fn is_taken(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok()
}
