//! The `kernelgen` program. It exits with 0, with 1 for a bad spec, input or result, and with 2
//! for bad usage.

mod bench;
mod completions;
mod explain;
mod generate;
mod import;
mod init;
mod model;
mod output;
mod run;
mod save;
mod schema;
mod select;
mod tensor_file;
mod tune;
mod verify;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use kernelgen::spec::SpecError;

/// Generates, verifies and times ONNX models and convolutions as Rust, specialised to their shapes
#[derive(Parser)]
#[command(name = "kernelgen", version, after_help = AFTER_HELP)]
enum Command {
    /// Write a crate with the kernels and models of a spec
    Generate(generate::Generate),
    /// Validate a spec
    Check(generate::Check),
    /// Run one kernel or model on the tensors of a safetensors file
    Run(run::RunCommand),
    /// Compare each body that this CPU can run with a float64 reference
    Verify(verify::Verify),
    /// Show how each kernel and model is computed
    Explain(explain::Explain),
    /// Time each kernel and model
    Bench(bench::Bench),
    /// Search for faster blockings by measurement, and write them into the spec
    Tune(tune::Tune),
    /// Make a spec from an ONNX model, benchdnn descriptors or a ONEDNN_VERBOSE log
    Import(import::Import),
    /// Write a commented spec to start from
    Init(init::Init),
    /// Print the JSON Schema of specs, for editors
    Schema,
    /// Print a shell's completion script
    Completions(completions::Completions),
}

const AFTER_HELP: &str =
    "KERNELGEN_MAX_ISA names the best instruction set that run, verify, bench and tune may use.";

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Generate(command) => command.execute(),
        Command::Check(command) => command.execute(),
        Command::Run(command) => command.execute(),
        Command::Verify(command) => command.execute(),
        Command::Explain(command) => command.execute(),
        Command::Bench(command) => command.execute(),
        Command::Tune(command) => command.execute(),
        Command::Import(command) => command.execute(),
        Command::Init(command) => command.execute(),
        Command::Schema => schema::execute(),
        Command::Completions(command) => command.execute(Command::command()),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    // A spec's faults each bring their own label.
    let label = if error.is::<SpecError>() { "" } else { "error: " };
    output::remark(format_args!("{label}{error:#}"));
    ExitCode::FAILURE
}
