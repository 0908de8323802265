//! The program behind `bench/run`.

use std::process::ExitCode;

#[cfg(onednn)]
fn main() -> ExitCode {
    kernelgen_bench::main()
}

#[cfg(not(onednn))]
fn main() -> ExitCode {
    eprintln!("error: this was built without oneDNN; use bench/run, which installs it");
    ExitCode::FAILURE
}
