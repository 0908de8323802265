//! Prints what subnormal inputs cost, with and without `Context::flush_subnormals`.
//!
//! A figure is a call's time over that of a call on normal inputs without flushing.

use std::cell::RefCell;
use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use kernelgen::driver;
use kernelgen::execute::{BareKernel, Body, Context};
use kernelgen::problem::Isa;
use kernelgen::reference::{self, Values};
use kernelgen::spec::{KernelSpec, Spec};
use kernelgen::timing;

/// Takes normally distributed values below the least normal `f32`, 1.2e-38.
const SUBNORMAL: f64 = 1e-39;
/// Each column's factor on the activations, and whether it flushes.
const CASES: [(f64, bool); 4] = [(1.0, false), (SUBNORMAL, false), (1.0, true), (SUBNORMAL, true)];

/// Times each of a kernel's bodies that this CPU can run.
#[derive(Parser)]
struct Arguments {
    /// The kernels to time
    #[arg(default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/subnormals.toml"))]
    spec: PathBuf,
}

fn main() -> ExitCode {
    kernelgen_bench::conclude(run(&Arguments::parse()))
}

fn run(arguments: &Arguments) -> Result<(), Box<dyn Error>> {
    let spec = Spec::read(&arguments.spec)?;
    driver::check(&spec)?;
    let mut out = io::stdout();
    writeln!(out, "{:24} {:12} subnormal  flushing: normal  subnormal", "kernel", "body")?;
    for kernel in &spec.kernels {
        for &isa in kernel.isas.iter().filter(|isa| isa.is_available()) {
            let times = measure(kernel, isa)?;
            let [slow, normal, flushed] = [1, 2, 3].map(|case| times[case] / times[0]);
            writeln!(out, "{:24} {isa:12} {slow:9.2} {normal:17.2} {flushed:10.2}", kernel.name)?;
        }
    }
    Ok(())
}

fn measure(
    KernelSpec { problem, tuning, .. }: &KernelSpec,
    isa: Isa,
) -> Result<Vec<f64>, Box<dyn Error>> {
    let (body, activations) = (Body::new(problem, tuning, isa)?, problem.args().remove(0));
    // One context, so that no case has better placed scratch.
    let context = &RefCell::new(Context::serial());
    let mut calls = Vec::new();
    for (factor, flush) in CASES {
        let mut inputs = reference::inputs(problem, Values::Normal, 0)?;
        for tensor in inputs.0.iter_mut().filter(|tensor| *tensor.field() == activations) {
            (0..tensor.elements()).for_each(|index| tensor.set(index, factor * tensor.get(index)));
        }
        let mut kernel = BareKernel::new(&body, inputs)?;
        kernel.run(&mut context.borrow_mut())?;
        calls.push(move || {
            let mut own = context.replace(Context::serial()).flush_subnormals(flush);
            kernel.run(&mut own).expect("the scratch is reserved");
            context.replace(own);
        });
    }
    let mut calls: Vec<_> = calls.iter_mut().map(|call| call as &mut dyn FnMut()).collect();
    Ok(timing::in_turns(&mut calls, Duration::from_secs(1)))
}
