//! Saves each result as it comes, into the file as it is at that moment.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kernelgen::atomic::{self, Staged};
use kernelgen::problem::{Blocking, Isa};
use kernelgen::spec::{KernelSpec, Spec, read_text};

use super::edit;
use crate::save::{self, OutputFile};

pub struct Store {
    /// With links resolved, so that all results go into one file.
    path: PathBuf,
    /// Results that are not saved yet, each with its kernel as it was timed.
    pending: Vec<(KernelSpec, Isa, Option<Blocking>)>,
    notes: Vec<String>,
}

impl Store {
    /// Starts `out` as a copy of the spec. Fails now if no result could be saved later.
    pub fn open(spec: &Path, out: Option<&Path>) -> Result<Self> {
        let path = out.unwrap_or(spec);
        // It is read more than once.
        ensure!(spec.is_file(), "{} is not a regular file", spec.display());
        out.map_or(Ok(()), |out| save::spare(out, [spec]))?;
        let resolve = || {
            if let Ok(metadata) = fs::metadata(path) {
                ensure!(metadata.is_file(), "it is not a regular file");
                ensure!(!metadata.permissions().readonly(), "it is read-only");
                File::options().append(true).open(path)?;
            }
            Ok(atomic::destination(path)?)
        };
        let resolved = resolve().with_context(|| save::failure(path))?;
        let copy = OutputFile::new(path, read_text(spec)?.as_bytes())?;
        if out.is_some() {
            copy.replace()?;
        }
        Ok(Self { path: resolved, pending: vec![], notes: vec![] })
    }

    /// `None` removes the kernel's table for `isa`.
    pub fn record(&mut self, kernel: &KernelSpec, isa: Isa, blocking: Option<Blocking>) {
        if blocking != kernel.tuning.blocking.get(&isa).copied() {
            self.pending.push((kernel.clone(), isa, blocking));
        }
        // The file may be in the middle of an edit. The result stays pending, and `close` reports
        // a failure that lasts.
        let _ = self.save();
    }

    pub fn notes(&self) -> Vec<String> {
        self.notes.clone()
    }

    pub fn close(mut self) -> Result<()> {
        self.save().with_context(|| {
            let results = self.pending.iter().map(|(kernel, isa, blocking)| {
                let table = edit::inline(&blocking.unwrap_or_default());
                format!("  {}: blocking.{isa} = {table}\n", kernel.name)
            });
            let results: String = results.collect();
            format!("these results are not saved:\n{results}cannot update {}", self.path.display())
        })
    }

    fn save(&mut self) -> Result<()> {
        while let Some((timed, isa, blocking)) = self.pending.first() {
            // From here on another `tune` waits, and so it will read this result.
            let mut file = Staged::begin(&self.path)?;
            let text = read_text(&self.path)?;
            let mut kernels = Spec::parse(&text, &self.path)?.kernels;
            if let Some(index) = kernels.iter().position(|kernel| is_as_timed(kernel, timed, *isa))
            {
                let edited =
                    edit::set(&text, index, &kernels[index].tuning.blocking, *isa, *blocking)?;
                kernels[index].tuning.blocking.remove(isa);
                kernels[index].tuning.blocking.extend(blocking.map(|blocking| (*isa, blocking)));
                // An emptied table may stay for its comments.
                let mut found = Spec::parse(&edited, &self.path)?.kernels;
                found[index]
                    .tuning
                    .blocking
                    .retain(|key, table| key != isa || *table != Blocking::default());
                ensure!(found == kernels, "the edit would change more than one blocking");

                file.write_all(edited.as_bytes())?;
                file.sync()?;
                // An editor does not wait.
                if read_text(&self.path)? != text {
                    continue;
                }
                file.replace()?;
            } else {
                let name = &timed.name;
                self.notes.push(format!("`{name}` was edited meanwhile, and is left as it is"));
            }
            self.pending.remove(0);
        }
        Ok(())
    }
}

/// Whether a kernel's body for `isa` is still the one that was timed.
fn is_as_timed(kernel: &KernelSpec, timed: &KernelSpec, isa: Isa) -> bool {
    let body = |kernel: &KernelSpec| {
        let mut kernel = KernelSpec { isas: vec![isa], ..kernel.clone() };
        kernel.tuning.blocking.retain(|&key, _| key == isa);
        kernel
    };
    body(kernel) == body(timed)
}
