//! `kernelgen completions`: the script with which a shell completes commands and options.

use anyhow::Result;
use clap_complete::Shell;

use crate::output::print;

#[derive(clap::Args)]
pub struct Completions {
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    /// `program` describes the whole command line.
    pub fn execute(self, mut program: clap::Command) -> Result<()> {
        // Written straight to a pipe, the library would panic when the reader leaves.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut program, "kernelgen", &mut script);
        print(String::from_utf8(script)?.trim_end())
    }
}
