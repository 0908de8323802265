//! The portable body serves every problem, whatever the planner accepts.

use kernelgen::execute::{self, Body, CallOptions};
use kernelgen::problem::{Isa, Tuning};
use kernelgen::reference::{self, Accuracy, Reference, Values};
use kernelgen::tensor::Placement;
use kernelgen_tests::random::{Family, Kernel, Rng};

const PASSES: [&str; 3] = ["forward", "backward_data", "backward_weights"];

/// Checks a kernel on normal values, with a NaN somewhere in each tensor named in `spoilt`.
fn check(kernel: &Kernel, seed: u64, spoilt: &[&str]) {
    let problem = kernel.problem();
    let mut inputs = reference::inputs(&problem, Values::Normal, seed).unwrap();
    let mut rng = Rng::with_seed(seed);
    for tensor in inputs.0.iter_mut().filter(|tensor| spoilt.contains(&&*tensor.field().name)) {
        tensor.set(rng.usize(..tensor.elements()), f64::NAN);
    }
    let body = Body::new(&problem, &Tuning::default(), Isa::Portable).unwrap().eager_for_threads();
    let placement = if rng.bool() { Placement::Start } else { Placement::End };
    let options = CallOptions { placement, threads: rng.usize(1..=2) };
    let outputs = execute::run(&body, &inputs, options).unwrap();
    let reference = Reference::new(&problem, &inputs).unwrap();
    if let Err(mismatch) = reference.check(&outputs, Accuracy::Direct) {
        panic!("{mismatch}\n{kernel}");
    }
}

/// `keys` as each operation in each pass.
fn in_every_pass(keys: &str) -> impl Iterator<Item = Kernel> {
    let kernel = Kernel::new("portable").with_keys(keys).with("bias", true);
    let ops = ["conv", "deconv"].map(|op| kernel.clone().with_word("op", op));
    ops.into_iter().flat_map(|kernel| PASSES.map(|pass| kernel.clone().with_word("pass", pass)))
}

#[test]
fn every_family_is_right_and_confines_a_nan() {
    for family in Family::ALL {
        for case in 0..24 {
            check(
                &family.case(7, case),
                case,
                if case % 2 == 0 { &[] } else { &["src", "diff_dst"] },
            );
        }
    }
}

#[test]
fn shapes_larger_than_a_task_are_right() {
    for keys in [
        "in_channels = 300; out_channels = 270; input_size = [53]; kernel_size = 2",
        "in_channels = 21; out_channels = 63; groups = 21; input_size = [20, 20]; \
         kernel_size = 5; layout = 'nchw8c'",
        "in_channels = 2; out_channels = 3; input_size = [9, 9, 12]; kernel_size = [3, 4, 5]; \
         stride = [2, 4, 6]; dilation = [3, 2, 2]; padding = 1",
    ] {
        in_every_pass(keys).for_each(|kernel| check(&kernel, 1, &[]));
    }
}
