//! The two forms of output: a whole crate, and a module for a build script.

use std::path::Path;

use super::c;
use super::folder::{self, Report};
use super::model::LoadedModel;
use super::modules::{self, Implement, Root};
use super::package::{self, Options};
use super::runtime_source::RUNTIME_FOLDER;
use crate::error::Error;
use crate::spec::Spec;

/// Writes the crate of `spec` into `out`. `progress` hears each kernel's name before its turn.
pub fn write_crate(
    spec: &Spec,
    models: &[LoadedModel],
    implement: Implement,
    out: &Path,
    options: &Options,
    progress: &mut dyn FnMut(&str),
) -> Result<Report, Error> {
    let mut files = package::files(spec, models, out, options)?;
    let mut modules = modules::files(spec, models, implement, Root::Library);
    if let Some(interface) = c::Interface::of(spec, models) {
        modules.push(interface.module());
        files.push(interface.header().within(c::INCLUDE_FOLDER));
    }
    files.extend(modules.into_iter().map(|file| file.within("src")));
    let mut swept = vec!["src", c::INCLUDE_FOLDER];
    swept.extend((!options.runtime.is_within(out)).then_some(RUNTIME_FOLDER));
    let mut report = folder::update(out, &files, &swept, progress)?;
    report.notes.extend(notes(models));
    if !options.workspace_member && report.written.contains(&out.join("Cargo.toml")) {
        report.notes.extend(package::workspace_note(out));
    }
    Ok(report)
}

/// Writes `kernels.rs` and its modules into `out`, with machine code only for `architecture`,
/// if that is given. A C header goes into `include`, which other specs may share.
pub fn write_module(
    spec: &Spec,
    models: &[LoadedModel],
    implement: Implement,
    out: &Path,
    include: &Path,
    architecture: Option<&str>,
) -> Result<Report, Error> {
    let mut files = modules::files(spec, models, implement, Root::Included { architecture });
    if let Some(interface) = c::Interface::of(spec, models) {
        files.push(interface.module());
        folder::update(include, &[interface.header()], &[], &mut |_| {})?;
    }
    let mut report = folder::update(out, &files, &[""], &mut |_| {})?;
    report.notes.extend(notes(models));
    Ok(report)
}

fn notes<'a>(models: &'a [LoadedModel]) -> impl Iterator<Item = String> + 'a {
    let own =
        |it: &'a LoadedModel| it.notes.iter().map(|note| format!("in `{}`, {note}", it.spec.name));
    models.iter().flat_map(own)
}
