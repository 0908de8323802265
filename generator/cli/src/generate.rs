//! `kernelgen generate` and `kernelgen check`.

use std::path::PathBuf;

use anyhow::Result;
use kernelgen::driver;
use kernelgen::render::{Options, Runtime};
use kernelgen::spec::Spec;

use crate::output::{Progress, count, print, remark};

#[derive(clap::Args)]
pub struct Generate {
    /// The TOML file, or an ONNX model
    spec: PathBuf,
    /// The crate's folder
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Depend on kernelgen-runtime at a path, a git URL or a version, instead of carrying a copy
    #[arg(long, value_name = "SOURCE")]
    runtime: Option<Runtime>,
    /// Leave out the `[workspace]` table, so that a workspace around DIR can hold the crate
    #[arg(long)]
    workspace_member: bool,
}

impl Generate {
    pub fn execute(self) -> Result<()> {
        let spec = Spec::read(&self.spec)?;
        driver::check(&spec)?;
        let runtime = self.runtime.unwrap_or_default();
        let options = Options { runtime, workspace_member: self.workspace_member };
        let progress = Progress::new("generating", spec.module_count() + spec.models.len());
        let report =
            driver::generate(&spec, &self.out, &options, &mut |name| progress.begin(name))?;
        drop(progress);
        report.notes.iter().for_each(|note| remark(format_args!("note: {note}")));
        print(format_args!(
            "{}: crate `{}` with {}; {} written, {} unchanged, {} removed",
            self.out.display(),
            spec.crate_name,
            contents(&spec, ""),
            count(report.written.len(), "file", "files"),
            report.unchanged.len(),
            report.removed.len(),
        ))
    }
}

#[derive(clap::Args)]
pub struct Check {
    /// The TOML file, or an ONNX model
    spec: PathBuf,
}

impl Check {
    pub fn execute(self) -> Result<()> {
        let spec = Spec::read(&self.spec)?;
        driver::check(&spec)?;
        let progress = Progress::waiting("checking");
        driver::check_models(&spec)?;
        drop(progress);
        print(format_args!("{}: {}", self.spec.display(), contents(&spec, "valid ")))
    }
}

/// As in "3 kernels and 1 chain", with an adjective before each noun.
fn contents(spec: &Spec, adjective: &str) -> String {
    let kinds = [
        (spec.kernels.len(), "kernel"),
        (spec.chains.len(), "chain"),
        (spec.models.len(), "model"),
    ];
    let commas = kinds.iter().filter(|kind| kind.0 > 0).count().saturating_sub(2);
    let counts = kinds.into_iter().filter(|kind| kind.0 > 0).map(|(number, noun)| {
        count(number, &format!("{adjective}{noun}"), &format!("{adjective}{noun}s"))
    });
    Vec::from_iter(counts).join(" and ").replacen(" and ", ", ", commas)
}
