//! Turns a spec into the files of a crate, or of a module that a build script includes.
//!
//! The text depends on the spec and the options alone. `folder` then brings the disk up to date.

mod body;
mod c;
mod decode;
mod dynasm;
mod folder;
mod kernel;
mod linked;
mod listing;
mod modules;
mod names;
mod package;
mod prose;
mod runtime_source;
mod rust;
mod sizes;
mod spelling;
mod stream;

use std::path::Path;

pub use dynasm::dynasm_source;
pub use folder::Report;
pub use listing::listing;
use modules::Root;
pub use runtime_source::Runtime;

use crate::spec::{Spec, SpecError};
use crate::{Error, plan};

/// How a crate fits into its user's project.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub runtime: Runtime,
    /// Leaves out the `[workspace]` table, so that a workspace around the folder can hold the crate.
    pub workspace_member: bool,
}

/// Refuses, by name and location, everything valid that this release cannot generate.
pub fn check(spec: &Spec) -> Result<(), SpecError> {
    let kernels = spec.kernels.iter().enumerate().filter_map(|(index, kernel)| {
        plan::check(&kernel.problem, &kernel.tuning)
            .err()
            .map(|refusal| spec.fault(index, refusal.key, &refusal))
    });
    kernels.reduce(SpecError::and).map_or(Ok(()), Err)
}

/// Writes the crate of `spec` into `out`. `progress` hears each kernel's name before its turn.
pub fn generate(
    spec: &Spec,
    out: &Path,
    options: &Options,
    progress: &mut dyn FnMut(&str),
) -> Result<Report, Error> {
    check(spec)?;
    let mut files = package::files(spec, out, options)?;
    let mut modules = modules::files(spec, Root::Library);
    if let Some(interface) = c::Interface::of(spec) {
        modules.push(interface.module());
        files.push(interface.header().within(c::INCLUDE_FOLDER));
    }
    files.extend(modules.into_iter().map(|file| file.within("src")));
    let mut swept = vec!["src", c::INCLUDE_FOLDER];
    swept.extend((!options.runtime.is_within(out)).then_some(package::RUNTIME_FOLDER));
    let mut report = folder::update(out, &files, &swept, progress)?;
    if !options.workspace_member && report.written.contains(&out.join("Cargo.toml")) {
        report.notes.extend(package::workspace_note(out));
    }
    Ok(report)
}

/// Writes `kernels.rs` and its modules into `out`, with machine code only if the target is x86-64.
/// A C header goes into `include`, which other specs may share.
pub(crate) fn generate_module(
    spec: &Spec,
    out: &Path,
    include: &Path,
    x86_64: bool,
) -> Result<Report, Error> {
    check(spec)?;
    let mut files = modules::files(spec, Root::Included { x86_64 });
    if let Some(interface) = c::Interface::of(spec) {
        files.push(interface.module());
        folder::update(include, &[interface.header()], &[], &mut |_| {})?;
    }
    folder::update(out, &files, &[""], &mut |_| {})
}

/// The text that `write` produces.
fn text(write: impl FnOnce(&mut String) -> std::fmt::Result) -> String {
    let mut text = String::new();
    write(&mut text).expect("a string takes any text");
    text
}
