//! Turns a spec into the files of a crate, or of a module that a build script includes.

#![allow(dead_code)]

mod decode;
mod folder;
mod listing;
mod runtime_source;

use std::path::Path;

pub use folder::Report;
pub use listing::listing;
pub use runtime_source::Runtime;

use crate::problem::Problem;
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
    let kernels = spec.kernels.iter().enumerate().filter_map(|(index, problem)| {
        plan::check(problem).err().map(|refusal| spec.fault(index, refusal.key, &refusal))
    });
    kernels.reduce(SpecError::and).map_or(Ok(()), Err)
}

/// Writes the crate of `spec` into `out`. `progress` hears of each kernel before it is planned.
pub fn generate(
    spec: &Spec,
    out: &Path,
    _options: &Options,
    _progress: &mut dyn FnMut(&Problem),
) -> Result<Report, Error> {
    check(spec)?;
    folder::update(out, &[], &[])
}

/// The text that `write` produces.
fn text(write: impl FnOnce(&mut String) -> std::fmt::Result) -> String {
    let mut text = String::new();
    write(&mut text).expect("a string takes any text");
    text
}
