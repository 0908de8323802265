//! Saves each result as it comes, into the file as it is at that moment.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kernelgen::atomic::{self, Staged};
use kernelgen::problem::{Blocking, Isa};
use kernelgen::spec::{ModelSpec, ModuleSpec, Spec, read_text};

use super::edit;
use super::table::Table;
use crate::save::{self, OutputFile};

pub struct Store {
    /// With links resolved, so that all results go into one file.
    path: PathBuf,
    pending: Vec<Pending>,
    notes: Vec<String>,
}

/// A result that is not saved yet.
struct Pending {
    name: String,
    /// As a spec would have it.
    line: String,
    edit: Edit,
}

/// Puts a result into the text of a spec, unless its kernel or chain is no longer as it was timed.
type Edit = Box<dyn Fn(&str) -> Result<Option<String>>>;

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

    /// `None` removes the table for `isa` of a kernel or chain, which is given as it was timed.
    pub fn record<B: Table>(&mut self, timed: &ModuleSpec, isa: Isa, blocking: Option<B>) {
        let (mut timed, path) = (timed.clone(), self.path.clone());
        if blocking.as_ref() != B::tables(&mut timed).get(&isa) {
            let table = edit::inline(&blocking.clone().unwrap_or_default());
            self.pending.push(Pending {
                name: timed.name.clone(),
                line: format!("blocking.{isa} = {table}"),
                edit: Box::new(move |text| edited(text, &path, &timed, isa, blocking.clone())),
            });
        }
        // The file may be in the middle of an edit. The result stays pending, and `close` reports
        // a failure that lasts.
        let _ = self.save();
    }

    /// Sets the tables of some layers of a model, which is given as it was timed.
    pub fn record_layers(
        &mut self,
        timed: &ModelSpec,
        isa: Isa,
        layers: BTreeMap<String, Blocking>,
    ) {
        let line = |(label, table)| format!("blocking.{isa}.\"{label}\" = {}", edit::inline(table));
        let line = Vec::from_iter(layers.iter().map(line)).join("\n    ");
        let (name, timed, path) = (timed.name.clone(), timed.clone(), self.path.clone());
        let edit = move |text: &str| {
            let spec = Spec::parse(text, &path)?;
            let is_timed = |model: &ModelSpec| model_body(model, isa) == model_body(&timed, isa);
            let Some(index) = spec.models.iter().position(is_timed) else { return Ok(None) };
            let edited = edit::set_layers(text, index, isa, &layers)?;
            Spec::parse(&edited, &path)?;
            Ok(Some(edited))
        };
        self.pending.push(Pending { name, line, edit: Box::new(edit) });
        let _ = self.save();
    }

    pub fn notes(&self) -> Vec<String> {
        self.notes.clone()
    }

    pub fn close(mut self) -> Result<()> {
        self.save().with_context(|| {
            let results = self.pending.iter().map(|it| format!("  {}: {}\n", it.name, it.line));
            let results: String = results.collect();
            format!("these results are not saved:\n{results}cannot update {}", self.path.display())
        })
    }

    fn save(&mut self) -> Result<()> {
        while let Some(Pending { name, edit, .. }) = self.pending.first() {
            // From here on another `tune` waits, and so it will read this result.
            let mut file = Staged::begin(&self.path)?;
            let text = read_text(&self.path)?;
            if let Some(edited) = edit(&text)? {
                file.write_all(edited.as_bytes())?;
                file.sync()?;
                // An editor does not wait.
                if read_text(&self.path)? != text {
                    continue;
                }
                file.replace()?;
            } else {
                self.notes.push(format!("`{name}` was edited meanwhile, and is left as it is"));
            }
            self.pending.remove(0);
        }
        Ok(())
    }
}

/// The text of a spec with one table set or removed, if its owner is as it was `timed`.
fn edited<B: Table>(
    text: &str,
    path: &Path,
    timed: &ModuleSpec,
    isa: Isa,
    blocking: Option<B>,
) -> Result<Option<String>> {
    let (spec, timed) = (Spec::parse(text, path)?, body(timed.clone(), isa));
    let index = spec.module_names().iter().position(|name| *name == timed.name);
    let Some(index) = index.filter(|&index| body(spec.module(index), isa) == timed) else {
        return Ok(None);
    };
    let mut expected = own_keys(&spec);
    let tables = B::tables(&mut expected[index]);
    let among_its_kind = index.checked_sub(spec.kernels.len()).unwrap_or(index);
    let edited = edit::set(text, among_its_kind, tables, isa, blocking.clone())?;
    tables.remove(&isa);
    tables.extend(blocking.map(|blocking| (isa, blocking)));

    let mut found = own_keys(&Spec::parse(&edited, path)?);
    // An emptied table may stay for its comments.
    B::tables(&mut found[index]).retain(|key, table| *key != isa || *table != B::default());
    ensure!(found == expected, "the edit would change more than one blocking");
    Ok(Some(edited))
}

/// The modules of a spec, where a chain lacks the tunings that it has from its kernels.
fn own_keys(spec: &Spec) -> Vec<ModuleSpec> {
    let mut modules = Vec::from_iter(spec.modules());
    modules[spec.kernels.len()..].iter_mut().for_each(|chain| chain.tuning.links.clear());
    modules
}

/// Only what decides a module's body for `isa`.
fn body(mut module: ModuleSpec, isa: Isa) -> ModuleSpec {
    for link in &mut module.tuning.links {
        link.blocking.retain(|&key, table| key == isa && *table != Blocking::default());
    }
    module.tuning.blocking.retain(|&key, _| key == isa);
    ModuleSpec { isas: vec![isa], ..module }
}

/// Likewise of a model. Its file is named from the folder of whichever copy of the spec was read.
fn model_body(model: &ModelSpec, isa: Isa) -> ModelSpec {
    let file = model.file.file_name().unwrap_or_default().into();
    let mut model = ModelSpec { isas: vec![isa], file, ..model.clone() };
    model.tuning.layers.retain(|&key, _| key == isa);
    model
}
