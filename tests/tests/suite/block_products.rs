//! The emitters leave the shape of a product to the backend. One that takes several steps at once,
//! or hands on a few sums at a time, must get right results too.

use kernelgen::emit;
use kernelgen::execute::CallOptions;
use kernelgen::plan::Plan;
use kernelgen::problem::Isa;
use kernelgen::reference::{Accuracy, Reference, Values};
use kernelgen_tests::bodies::Engine;
use kernelgen_tests::cases::{check_each, random};
use kernelgen_tests::properties::{expect, inputs, run};
use kernelgen_tests::random::Family;

#[test]
fn with_deeper_blocks_and_fewer_sums_at_once() {
    // In vector registers, a long post-op needs all the sums at once.
    let kernels = random(&Family::ALL, 8).into_iter().map(|kernel| kernel.with("post_ops", "[]"));
    check_each(kernels, |case| {
        let given = inputs(&case.problem, Values::Normal);
        let reference = Reference::new(&case.problem, &given).expect("memory for the reference");
        case.on_each_isa(|isa| {
            if isa == Isa::Portable {
                return;
            }
            let mut plan = Plan::new(&case.problem, &case.tuning, isa);
            (plan.target.isa.block_depth, plan.target.isa.sums_at_once) = (3, 2);
            let program = emit::program(&plan);
            // SAFETY: the engine and the schedule are those of one program for this problem.
            let body =
                unsafe { Engine::running(&program).into_body(&case.problem, program.schedule) };
            let outputs = run(&body, &given, CallOptions::default());
            expect(&reference, &outputs, Accuracy::promised(&case.tuning, isa));
        });
    });
}
