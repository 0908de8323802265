//! Prints what a call costs when outliers keep every tile from Winograd's algorithm.
//!
//! A figure is a call's time over that of the same kernel under `algorithm = "direct"`.

use std::cell::RefCell;
use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use kernelgen::driver;
use kernelgen::execute::{self, BareKernel, Body, Context};
use kernelgen::problem::{Algorithm, Tuning};
use kernelgen::reference::{self, Values};
use kernelgen::spec::{KernelSpec, Spec};
use kernelgen::timing;

/// Times the best body of each kernel that this CPU can run.
#[derive(Parser)]
struct Arguments {
    /// The kernels to time
    #[arg(default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/../kernel-specs/dense3x3.toml"))]
    spec: PathBuf,
}

fn main() -> ExitCode {
    kernelgen_bench::conclude(run(&Arguments::parse()))
}

fn run(arguments: &Arguments) -> Result<(), Box<dyn Error>> {
    let spec = Spec::read(&arguments.spec)?;
    driver::check(&spec)?;
    let mut out = io::stdout();
    writeln!(out, "{:24} normal  all NaN", "kernel")?;
    for kernel in &spec.kernels {
        let times = measure(kernel)?;
        let [normal, spoilt] = [1, 2].map(|case| times[case] / times[0]);
        writeln!(out, "{:24} {normal:6.2} {spoilt:8.2}", kernel.name)?;
    }
    Ok(())
}

/// The times of `direct`, and of the kernel as planned on normal data and on NaN.
fn measure(
    KernelSpec { problem, isas, tuning, .. }: &KernelSpec,
) -> Result<Vec<f64>, Box<dyn Error>> {
    let direct =
        Tuning { algorithm: Algorithm::Direct, blocking: Default::default(), ..tuning.clone() };
    let isa = execute::best_isa(isas)?;
    let (direct, planned) = (Body::new(problem, &direct, isa)?, Body::new(problem, tuning, isa)?);
    let (activations, context) = (problem.args().remove(0), &RefCell::new(Context::serial()));
    let mut calls = Vec::new();
    for (body, is_spoilt) in [(&direct, false), (&planned, false), (&planned, true)] {
        let mut inputs = reference::inputs(problem, Values::Normal, 0)?;
        if is_spoilt {
            let tensor = &mut inputs[&activations.name];
            (0..tensor.elements()).for_each(|index| tensor.set(index, f64::NAN));
        }
        let mut kernel = BareKernel::new(body, inputs)?;
        kernel.run(&mut context.borrow_mut())?;
        calls.push(move || kernel.run(&mut context.borrow_mut()).expect("the scratch is reserved"));
    }
    let mut calls: Vec<_> = calls.iter_mut().map(|call| call as &mut dyn FnMut()).collect();
    Ok(timing::in_turns(&mut calls, Duration::from_secs(1)))
}
