//! Signals that are cut at random, against the reference on the whole signal.

use kernelgen::execute::{self, CallOptions};
use kernelgen::problem::{Op, Pass, Problem};
use kernelgen::reference::{Accuracy, Reference, Values};
use kernelgen::tensor::Placement;
use kernelgen_tests::cases::{Case, check_each, random, seed};
use kernelgen_tests::properties::{expect, inputs};
use kernelgen_tests::random::{Family, Kernel, Rng};

/// The most multiply-adds of a signal, which keeps the naive reference quick.
const MAX_MULTIPLY_ADDS: f64 = 6e6;

/// Those of the random kernels that can be streams, with blocks of any size up to their own.
fn streams(count: u64) -> impl Iterator<Item = Kernel> {
    random(&Family::ALL, count).into_iter().filter_map(|kernel| {
        let problem = kernel.problem();
        let axis = problem.axes[0];
        let longest = (axis.input / (1 + axis.input % 7)).max(axis.stride);
        (problem.axes.len() == 1 && problem.pass == Pass::Forward).then(|| {
            let keys = "streaming = true; padding = 'causal'; output_padding = 0";
            kernel.with_keys(keys).with("input_size", format!("[{longest}]"))
        })
    })
}

/// Enough blocks to fill the history several times, if the reference can afford them.
fn cut(problem: &Problem) -> Vec<usize> {
    let (stream, mut rng) =
        (problem.stream().unwrap(), Rng::with_seed(seed() ^ problem.flops() as u64));
    let unit = if problem.op == Op::Conv { problem.axes[0].stride as usize } else { 1 };
    let (most, wanted) =
        (stream.longest_block / unit, 9 * stream.kept as usize + 4 * stream.longest_block);
    let affordable = MAX_MULTIPLY_ADDS * 2.0 / problem.flops() * stream.longest_block as f64;
    let mut blocks = vec![most * unit];
    while blocks.iter().sum::<usize>() < wanted.min(affordable as usize) && blocks.len() < 100 {
        let choices = [0, 1, most, most, rng.usize(..=most), rng.usize(..=most)];
        blocks.push(unit * choices[rng.usize(..choices.len())]);
    }
    rng.shuffle(&mut blocks);
    blocks
}

fn joins(case: &Case, nan: bool) {
    let blocks = cut(&case.problem);
    let signal = case.problem.resized(case.problem.batch as usize, blocks.iter().sum()).unwrap();
    let mut inputs = inputs(&signal, Values::Normal);
    if nan {
        inputs["src"].set(0, f64::NAN);
    }
    let reference = Reference::new(&signal, &inputs).expect("memory for the reference");
    case.on_each_isa(|isa| {
        let options = CallOptions {
            placement: Placement::ALL[blocks.len() % Placement::ALL.len()],
            threads: 1,
        };
        let outputs = execute::run_stream(&case.body(isa), &signal, &inputs, &blocks, options);
        expect(&reference, &outputs.unwrap(), Accuracy::promised(&case.tuning, isa));
    });
}

#[test]
fn blocks_join_to_the_whole_signal() {
    check_each(streams(30), |case| joins(case, false));
}

#[test]
fn a_nan_leaves_the_stream_with_the_filter() {
    let floats = streams(10).filter(|kernel| !kernel.problem().types.src.is_quantised());
    check_each(floats, |case| joins(case, true));
}
