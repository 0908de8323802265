//! Kernels that are called with other sizes than they were planned for, against the reference.

use kernelgen::execute::CallOptions;
use kernelgen::problem::{Chain, Pass, Problem};
use kernelgen::reference::{Accuracy, Reference, Values};
use kernelgen_tests::cases::{Case, check_each, random, seed};
use kernelgen_tests::properties::{expect, inputs, run};
use kernelgen_tests::random::{Family, Kernel, Rng};

/// With the padding that it has now, and some of the sizes that may be `dynamic`.
pub fn made_dynamic(kernel: Kernel) -> Kernel {
    let problem = kernel.problem();
    let padding: Vec<_> = problem.axes.iter().map(|axis| [axis.pad_begin, axis.pad_end]).collect();
    let choices: &[&[&str]] = match problem.pass {
        Pass::Forward => &[&["batch"], &["length"], &["length"], &["batch", "length"]],
        _ => &[&["batch"]],
    };
    let sizes = choices[Rng::with_seed(seed() ^ problem.flops() as u64).usize(..choices.len())];
    kernel.with("padding", format!("{padding:?}")).with("dynamic", format!("{sizes:?}"))
}

pub fn other_calls(problem: &Problem) -> Vec<Problem> {
    Chain::from(problem).other_calls().iter().map(|call| call.first().clone()).collect()
}

/// One body serves each call in turn, with the same bits on one thread and on three.
pub fn serves(case: &Case, calls: &[Problem]) {
    let inputs: Vec<_> = calls.iter().map(|call| inputs(call, Values::Normal)).collect();
    let trials = calls.iter().zip(&inputs).map(|(call, inputs)| {
        (call, Reference::new(call, inputs).expect("memory for the reference"), inputs)
    });
    let trials: Vec<_> = trials.collect();
    case.on_each_isa(|isa| {
        let mut body = case.body(isa).eager_for_threads();
        for (index, (call, reference, inputs)) in trials.iter().enumerate() {
            eprintln!("{}: batch {}, length {}", case.name, call.batch, call.axes[0].input);
            body.resize(*call);
            let outputs = run(&body, inputs, CallOptions::default());
            expect(reference, &outputs, Accuracy::promised(&case.tuning, isa));
            if index + 1 == trials.len() && isa.is_available() {
                assert!(
                    run(&body, inputs, CallOptions { threads: 3, ..CallOptions::default() })
                        == outputs
                );
            }
        }
    });
}

#[test]
fn every_family_serves_other_sizes() {
    check_each(random(&Family::ALL, 10).into_iter().map(made_dynamic), |case| {
        serves(case, &[vec![case.problem.clone()], other_calls(&case.problem)].concat());
    });
}

#[test]
fn every_length_is_served_where_the_borders_meet() {
    let shapes = [
        "in_channels = 8; out_channels = 24; kernel_size = 5; padding = 2",
        "in_channels = 8; out_channels = 24; kernel_size = 3; dilation = 7; padding = [[14, 9]]",
        "in_channels = 3; out_channels = 9; kernel_size = 4; stride = 3; padding = [[5, -1]]",
        "in_channels = 16; out_channels = 16; groups = 16; kernel_size = 7; padding = 3",
        "in_channels = 32; out_channels = 1; kernel_size = 7; padding = 3",
        "in_channels = 5; out_channels = 9; kernel_size = 3; padding = 1; layout = 'nchw'",
        "op = 'deconv'; in_channels = 8; out_channels = 8; kernel_size = 16; stride = 8; padding = 4",
        "op = 'deconv'; in_channels = 8; out_channels = 8; kernel_size = 2; stride = 40",
        "in_channels = 8; out_channels = 8; kernel_size = 11; padding = 5; algorithm = 'winograd'",
    ];
    let kernels = shapes.iter().enumerate().flat_map(|(index, keys)| {
        [1, 64].map(|planned| {
            let kernel = Kernel::new(&format!("shape_{index}_{planned}")).with_keys(keys);
            kernel.with("input_size", format!("[{planned}]")).with("dynamic", "['length']")
        })
    });
    // The planned length needs an output, and Winograd's algorithm a tile.
    check_each(kernels, |case| {
        let calls = (1..=40).filter_map(|length| case.problem.resized(1, length).ok());
        serves(case, &calls.collect::<Vec<_>>());
    });
}

#[test]
fn a_long_stride_keeps_the_trial_calls_small() {
    let shape = "in_channels = 4; out_channels = 4; input_size = [9]; kernel_size = 3";
    for (keys, expected) in [
        ("stride = 1000", &[3, 1003, 14][..]),
        ("stride = 1000000000", &[3, 14]),
        ("stride = 65536; op = 'deconv'", &[1, 3, 14]),
    ] {
        let kernel = Kernel::new("k").with_keys(shape).with_keys(keys);
        let calls = other_calls(&kernel.with("dynamic", "['length']").problem());
        assert_eq!(Vec::from_iter(calls.iter().map(|call| call.axes[0].input)), expected, "{keys}");
    }
}

#[test]
fn a_weight_gradient_takes_as_many_rounds_as_its_batch_needs() {
    let shape = "pass = 'backward_weights'; dynamic = ['batch']; bias = true; in_channels = 2; \
        out_channels = 3; input_size = [4, 4]; kernel_size = 3; padding = 1";
    let kernels = ["algorithm = 'direct'", "algorithm = 'winograd'", "op = 'deconv'"];
    let kernels = kernels.iter().enumerate().map(|(index, keys)| {
        Kernel::new(&format!("rounds_{index}")).with_keys(shape).with_keys(keys)
    });
    check_each(kernels, |case| {
        serves(case, &[512, 513, 1300].map(|batch| case.problem.resized(batch, 4).unwrap()));
    });
}

#[test]
fn a_call_without_an_output_or_past_the_limit_is_refused() {
    let keys = "in_channels = 4; out_channels = 8; input_size = [9]; kernel_size = 5; stride = 2";
    let conv = Kernel::new("conv").with_keys(keys).problem();
    let deconv =
        Kernel::new("deconv").with_keys(keys).with_keys("op = 'deconv'; padding = 4").problem();
    let refusal =
        |problem: &Problem, batch, length| problem.resized(batch, length).unwrap_err().to_string();
    assert_eq!(refusal(&conv, 1, 4), "`length` is 4, but the shortest with an output is 5");
    assert_eq!(refusal(&deconv, 1, 2), "`length` is 2, but the shortest with an output is 3");
    assert_eq!(deconv.resized(1, 3).unwrap().axes[0].output, 1);
    assert_eq!(refusal(&conv, 0, 9), "`batch` is 0, so the call has no output");
    for (batch, length) in
        [(usize::MAX, usize::MAX), (1, usize::MAX), (usize::MAX, 9), (1, (1 << 36) + 1)]
    {
        assert!(refusal(&conv, batch, length).contains("limit"));
    }
    assert!(conv.resized(1, 1 << 36).is_ok());
    assert!(refusal(&deconv, 1, 1 << 36).contains("limit"), "`dst` alone is too large");
}
