//! What every body must do, checked against the naive reference. Each call has guard pages around
//! its buffers and poison in its outputs and scratch.

use kernelgen::execute::{self, Body, CallOptions};
use kernelgen::problem::Problem;
use kernelgen::reference::{self, Accuracy, Reference, Values};
use kernelgen::tensor::{Placement, Tensor, Tensors};

use crate::cases::{Case, seed};

/// Seeded values for everything that a problem reads.
pub fn inputs(problem: &Problem, values: Values) -> Tensors {
    reference::inputs(problem, values, seed()).expect("memory for the inputs")
}

/// Sets each element from its position in storage.
pub fn fill(tensor: &mut Tensor, value: impl Fn(usize) -> f64) {
    (0..tensor.elements()).for_each(|index| tensor.set(index, value(index)));
}

/// The outputs of one guarded call.
pub fn run(body: &Body, inputs: &Tensors, options: CallOptions) -> Tensors {
    execute::run(body, inputs, options).unwrap_or_else(|error| panic!("{error}, with {options:?}"))
}

/// Panics unless the outputs keep the promise.
pub fn expect(reference: &Reference, outputs: &Tensors, accuracy: Accuracy) {
    if let Err(mismatch) = reference.check(outputs, accuracy) {
        panic!("{mismatch}, at accuracy {accuracy:?}");
    }
}

/// Results on these inputs are within the promised bound, and have the same bits in each placement.
pub fn bounded(case: &Case, inputs: &Tensors, placements: &[Placement]) {
    let reference = Reference::new(&case.problem, inputs).expect("memory for the reference");
    case.on_each_isa(|isa| {
        let (body, mut first) = (case.body(isa), None);
        for &placement in placements {
            let outputs = run(&body, inputs, CallOptions { placement, threads: 1 });
            let Some(first) = &first else {
                expect(&reference, &outputs, Accuracy::promised(&case.tuning, isa));
                first = Some(outputs);
                continue;
            };
            assert!(outputs == *first, "the bits change with placement {placement:?}");
        }
    });
}

/// Each element of `dst` is the one expected at its position, with no reference to vouch for it.
pub fn yields(case: &Case, inputs: &Tensors, expected: impl Fn(usize) -> f64) {
    case.on_each_isa(|isa| {
        let dst = &run(&case.body(isa), inputs, CallOptions::default())["dst"];
        for index in 0..dst.elements() {
            let (found, expected) = (dst.get(index), expected(index));
            let is_same = found == expected || found.is_nan() && expected.is_nan();
            assert!(is_same, "dst[{index}] is {found:?}, not {expected:?}");
        }
    });
}

/// Under `direct`, sums of small integers are exact.
pub fn exact(case: &Case) {
    let direct = Case::new(case.kernel.clone().with_word("algorithm", "direct"));
    let inputs = inputs(&direct.problem, Values::SmallIntegers);
    let reference = Reference::new(&direct.problem, &inputs).expect("memory for the reference");
    case.on_each_isa(|isa| {
        let outputs = run(&direct.body(isa), &inputs, CallOptions::default());
        expect(&reference, &outputs, Accuracy::Exact);
    });
}

/// Results on normally distributed values are bounded, wherever the buffers lie.
pub fn accurate(case: &Case) {
    bounded(case, &inputs(&case.problem, Values::Normal), &Placement::ALL);
}

/// [`exact`] and [`accurate`].
pub fn correct(case: &Case) {
    exact(case);
    accurate(case);
}
