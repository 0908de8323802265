//! Results on standard output; remarks and progress on standard error.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::time::Duration;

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

/// A line with the time so far, drawn on terminals only and cleared at the end.
pub struct Progress(ProgressBar);

impl Progress {
    /// With a bar over so many kernels and models.
    pub fn new(activity: &'static str, parts: usize) -> Self {
        let template = "{prefix} {bar:24} {pos}/{len} {elapsed} {wide_msg}";
        Self::start(ProgressBar::new(parts as u64), activity, template)
    }

    /// For work in one piece.
    pub fn waiting(activity: &'static str) -> Self {
        Self::start(ProgressBar::no_length(), activity, "{prefix} {elapsed}")
    }

    fn start(bar: ProgressBar, activity: &'static str, template: &str) -> Self {
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = bar.with_style(style).with_prefix(activity).with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_secs(1));
        }
        Self(bar)
    }

    /// Moves on to a kernel or model.
    pub fn begin(&self, name: &str) {
        self.0.inc(1);
        self.0.set_message(name.to_owned());
    }

    /// Prints a line above the bar.
    pub fn print(&self, line: impl Display) -> Result<()> {
        self.0.suspend(|| print(line))
    }

    /// The same on standard error.
    pub fn remark(&self, line: impl Display) {
        self.0.suspend(|| remark(line));
    }
}
