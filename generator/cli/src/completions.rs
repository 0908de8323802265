//! `kernelgen completions`: the script with which a shell completes commands and options.

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::output::print;

#[derive(clap::Args)]
pub struct Completions {
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub fn execute(self) -> Result<()> {
        // Written straight to a pipe, the library would panic when the reader leaves.
        let mut script = Vec::new();
        clap_complete::generate(
            self.shell,
            &mut crate::Command::command(),
            "kernelgen",
            &mut script,
        );
        print(String::from_utf8(script)?.trim_end())
    }
}
