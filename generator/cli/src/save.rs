//! Writes files whole or not at all.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::TempPath;

/// A complete file beside its destination. Dropping it leaves no trace.
pub struct Staged {
    file: TempPath,
    path: PathBuf,
}

impl Staged {
    pub fn new(path: &Path, bytes: &[u8]) -> Result<Self> {
        let stage = || {
            // Renaming would replace a device or a pipe, where writing to it was meant.
            ensure!(!path.exists() || path.is_file(), "it is not a regular file");
            // Replacing what a link leads to keeps the link.
            let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
            // `File` gives the usual permissions, where a plain temporary file would be private.
            let folder = path.parent().unwrap_or(&path);
            let mut file = tempfile::Builder::new().make_in(folder, |at| File::create_new(at))?;
            file.write_all(bytes)?;
            Ok(Self { file: file.into_temp_path(), path })
        };
        stage().with_context(|| format!("cannot write {}", path.display()))
    }

    /// Takes the place of any file at the destination.
    pub fn replace(self) -> Result<()> {
        let moved = self.file.persist(&self.path).map_err(|failure| failure.error);
        moved.with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Fails if there is a file at the destination.
    pub fn create(self) -> Result<()> {
        let moved = self.file.persist_noclobber(&self.path).map_err(|failure| failure.error);
        moved.with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// Whether anything is at the path, a broken link too.
pub fn is_taken(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok()
}
