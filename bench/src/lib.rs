//! Races kernelgen's bodies against oneDNN in one process. `README.md` has the method.
//!
//! This is a library so that it is compiled, linted and tested where oneDNN cannot be linked.

mod onednn;
mod options;
mod race;
mod report;

use std::error::Error;
use std::process::ExitCode;

use clap::Parser;

use options::{Options, Workload};
use report::Report;

type Failure = Box<dyn Error + Send + Sync>;

/// Runs the race that the command line asks for.
pub fn main() -> ExitCode {
    conclude(run(&Options::parse()))
}

/// Prints a program's failure, if any.
pub fn conclude(outcome: Result<(), impl ToString>) -> ExitCode {
    let Err(failure) = outcome else { return ExitCode::SUCCESS };
    // A spec's faults come with the word already.
    eprintln!("error: {}", failure.to_string().trim_start_matches("error: "));
    ExitCode::FAILURE
}

fn run(options: &Options) -> Result<(), Failure> {
    let workloads = options.workloads()?;
    if let Some(isa) = options.isa {
        onednn::cap_isa(isa)?;
    }
    let mut report = Report::start(onednn::version(), options)?;
    for Workload { name, kind, modules } in &workloads {
        report.begin_workload(name, *kind)?;
        for module in modules {
            let outcome = race::race(module, options)
                .map_err(|cause| format!("{name}, {} `{}`: {cause}", kind.word(), module.name))?;
            report.add(module, outcome)?;
        }
        report.end_workload()?;
    }
    match report.finish()? {
        Some(worst) if worst < options.floor => {
            Err(format!("a speed-up of {worst:.2} is under the floor of {}", options.floor).into())
        }
        _ => Ok(()),
    }
}
