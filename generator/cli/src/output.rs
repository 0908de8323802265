//! Results on standard output; remarks and progress on standard error.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

/// Prints a line. When its reader has left, the command still ends with its own exit status.
pub fn print(line: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(serde_json::to_string_pretty(value)?)
}

pub fn remark(line: impl Display) {
    // There is nowhere left to report a failure.
    let _ = writeln!(io::stderr(), "{line}");
}

/// Such as "1 kernel" and "2 kernels".
pub fn count(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

/// A bar over kernels, drawn on terminals only and cleared at the end.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(activity: &'static str, kernels: usize) -> Self {
        let style = ProgressStyle::with_template("{prefix} {bar:24} {pos}/{len} {wide_msg}");
        let bar =
            ProgressBar::new(kernels as u64).with_style(style.expect("the template is valid"));
        Self(bar.with_prefix(activity).with_finish(ProgressFinish::AndClear))
    }

    /// Moves on to a kernel.
    pub fn begin(&self, name: &str) {
        self.0.inc(1);
        self.0.set_message(name.to_owned());
    }

    /// Prints a line above the bar.
    pub fn print(&self, line: impl Display) -> Result<()> {
        self.0.suspend(|| print(line))
    }
}
