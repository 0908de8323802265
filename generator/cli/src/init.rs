//! `kernelgen init`: a first spec.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::output::print;
use crate::save::{self, OutputFile};

const STARTER: &str = include_str!("starter.toml");

#[derive(clap::Args)]
pub struct Init {
    /// The TOML file to create
    #[arg(default_value = "kernels.toml")]
    spec: PathBuf,
}

impl Init {
    pub fn execute(self) -> Result<()> {
        let spec = self.spec.display();
        ensure!(!save::is_taken(&self.spec), "{spec} exists already; name another file");
        OutputFile::new(&self.spec, STARTER.as_bytes())?.create()?;
        print(format_args!("{spec}: edit it, then run `kernelgen generate {spec} --out DIR`"))
    }
}
