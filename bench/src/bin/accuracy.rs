//! Prints the rounding error of `direct` and of each Winograd tile that the planner may choose.
//!
//! A figure is the largest error against the `f64` reference, over the output's root mean square.

use std::collections::BTreeSet;
use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use kernelgen::execute::{self, Body, CallOptions};
use kernelgen::plan::{self, Plan};
use kernelgen::problem::{Algorithm, Blocking, Isa, Pass, Tuning};
use kernelgen::reference::{self, Accuracy, Reference, Values};
use kernelgen::spec::{KernelSpec, Spec};
use kernelgen::tensor::ensure_room;

/// Of the activations in the second column. Their deviation stays 1, so none is negative.
const LARGE_MEAN: f64 = 10.0;

/// Measures the error of each algorithm, on each of a kernel's bodies that this CPU can run.
#[derive(Parser)]
struct Arguments {
    /// The kernels to measure; their own `algorithm` and `blocking` are ignored
    #[arg(default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/accuracy.toml"))]
    spec: PathBuf,
    /// Selects the random inputs
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

fn main() -> ExitCode {
    kernelgen_bench::conclude(run(&Arguments::parse()))
}

fn run(arguments: &Arguments) -> Result<(), Box<dyn Error>> {
    let spec = Spec::read(&arguments.spec)?;
    let (mut out, shifted) = (io::stdout(), format!("mean {LARGE_MEAN}"));
    writeln!(out, "{:24} {:8} {:>8} {shifted:>8}  algorithm", "kernel", "body", "normal")?;
    for (index, kernel) in spec.kernels.iter().enumerate() {
        plan::check(&kernel.problem, &kernel.tuning)
            .map_err(|why| spec.fault(index, why.key, &why))?;
        for Row { isa, algorithm, errors } in measure(kernel, arguments.seed)? {
            let [normal, shifted] = errors.map(|error| match error {
                Some(error) => format!("{error:.1e}"),
                None => format!(">{:.0e}", Accuracy::Fast.bound()),
            });
            writeln!(out, "{:24} {isa:8} {normal:>8} {shifted:>8}  {algorithm}", kernel.name)?;
        }
    }
    Ok(())
}

struct Row {
    isa: Isa,
    algorithm: String,
    /// On normal data, and with the large mean. `None` is past the bound for Winograd's algorithm.
    errors: [Option<f64>; 2],
}

fn measure(kernel: &KernelSpec, seed: u64) -> Result<Vec<Row>, execute::RunError> {
    let KernelSpec { problem, isas, .. } = kernel;
    execute::best_isa(isas)?;
    ensure_room(problem, 2 * (8 + 4))?;
    let normal = reference::inputs(problem, Values::Normal, seed)?;
    let mut shifted = reference::inputs(problem, Values::Normal, seed)?;
    let activations =
        &mut shifted[if problem.pass == Pass::BackwardData { "diff_dst" } else { "src" }];
    for index in 0..activations.elements() {
        activations.set(index, activations.get(index) + LARGE_MEAN);
    }
    let references = [Reference::new(problem, &normal)?, Reference::new(problem, &shifted)?];

    let mut rows = Vec::new();
    for &isa in isas.iter().filter(|&&isa| isa != Isa::Portable) {
        if execute::obstacle(isa)?.is_some() {
            continue;
        }
        for (algorithm, variant) in variants(kernel, isa) {
            let body = Body::new(problem, &variant, isa)?;
            let error = |inputs, reference: &Reference| {
                let outputs = execute::run(&body, inputs, CallOptions::default())?;
                let share = reference.check(&outputs, Accuracy::Fast).ok();
                Ok::<_, execute::RunError>(share.map(|share| share * Accuracy::Fast.bound()))
            };
            let errors = [error(&normal, &references[0])?, error(&shifted, &references[1])?];
            rows.push(Row { isa, algorithm, errors });
        }
    }
    Ok(rows)
}

/// The tuning for `direct`, each bound on the tile, and the planner's own choice of tile: once
/// for each algorithm that results, with its name.
fn variants(kernel: &KernelSpec, isa: Isa) -> Vec<(String, Tuning)> {
    let tiles = Blocking::WINOGRAD_TILES.map(Some).chain([None]);
    let choices = tiles.map(|tile| (Algorithm::Winograd, tile));
    let mut seen = BTreeSet::new();
    let variant = |(algorithm, winograd_tile)| {
        let blocking = [(isa, Blocking { winograd_tile, ..Default::default() })].into();
        let variant = Tuning { algorithm, blocking, ..kernel.tuning.clone() };
        let mut lines = Plan::new(&kernel.problem, &variant, isa).describe().into_iter();
        let (_, name) = lines.find(|(label, _)| *label == "algorithm")?;
        seen.insert(name.clone()).then_some((name, variant))
    };
    [(Algorithm::Direct, None)].into_iter().chain(choices).filter_map(variant).collect()
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn a_larger_tile_shows_a_larger_error() {
        let text = r#"
            [[kernel]]
            name = "dense"
            in_channels = 32
            out_channels = 32
            input_size = [12, 12]
            kernel_size = 3
            isa = "sse41"
        "#;
        let spec = Spec::parse(text, "dense.toml".as_ref()).unwrap();
        let rows = measure(&spec.kernels[0], 0).unwrap();
        let errors = |name| rows.iter().find(|row| row.algorithm == name).unwrap().errors;
        assert!(errors("direct").iter().all(|error| error.unwrap() > 0.0));
        let tiles = errors("winograd F(2×2, 3×3)").into_iter().zip(errors("winograd F(4×4, 3×3)"));
        for (small, large) in tiles {
            assert!(0.0 < small.unwrap() && small < large);
        }
    }
}
