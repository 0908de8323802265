//! What random chains compute, whatever their cuts, their strips and the threads that take these.

use kernelgen::execute::{BareKernel, Body, CallOptions};
use kernelgen::plan::chain::{ChainPlan, LinkPlan};
use kernelgen::problem::{Isa, Layout, Role};
use kernelgen::reference::{Accuracy, Reference, Values};
use kernelgen::tensor::{Placement, Tensor, Tensors};
use kernelgen_runtime::{Context, Executor};
use kernelgen_tests::bodies;
use kernelgen_tests::cases::seed;
use kernelgen_tests::chains::{
    ChainCase, body, check_each, expect_links, inputs, link_bodies, random,
};
use kernelgen_tests::properties::{self, expect, run};
use kernelgen_tests::random::{ChainFamily, Rng};

use crate::outliers::PATTERNS;

/// Has this many threads in name, and runs each job on the calling one. The first job then takes
/// its own chunks and those of the others out of order, all with one scratch.
struct Alone(usize);

impl Executor for Alone {
    fn threads(&self) -> usize {
        self.0
    }

    fn run(&self, jobs: usize, job: &(dyn Fn() + Sync)) {
        (0..jobs).for_each(|_| job());
    }
}

/// Panics unless a body whose chunks run out of order gives the `usual` bits.
fn expect_in_any_order(body: &Body, inputs: &Tensors, usual: &Tensors) {
    let copy = |tensor: &Tensor| {
        let mut copy = Tensor::zeros(tensor.field().clone(), Placement::End).unwrap();
        copy.bytes_mut().copy_from_slice(tensor.bytes());
        copy
    };
    for threads in [2, 5] {
        let mut kernel =
            BareKernel::new(body, Tensors(inputs.0.iter().map(copy).collect())).unwrap();
        kernel.run(&mut Context::with_executor(Alone(threads))).unwrap();
        let is_same = **kernel.tensors()["dst"].bytes() == **usual["dst"].bytes();
        assert!(is_same, "the bits change with the order of the chunks of {threads} threads");
    }
}

#[test]
fn a_chain_equals_its_links_at_every_size() {
    check_each(random(&ChainFamily::ALL, 12), |case| {
        let calls = Vec::from_iter(case.calls().into_iter().map(|call| (inputs(&call), call)));
        case.on_each_isa(|isa| {
            let plan = case.plan(isa);
            let (mut body, mut links) = (body(&plan, isa), link_bodies(&plan, isa));
            for (inputs, call) in &calls {
                body.resize(call);
                expect_links(&mut links, call, inputs, &run(&body, inputs, CallOptions::default()));
            }
        });
    });
}

/// A link has another plan than its kernel has, so the tests of kernels do not vouch for it.
#[test]
fn each_link_is_accurate() {
    check_each(random(&ChainFamily::ALL, 4), |case| {
        case.on_each_isa(|isa| {
            let plan = case.plan(isa);
            let links = plan.links.iter().zip(&case.tuning.links);
            for ((link, tuning), body) in links.zip(link_bodies(&plan, isa)) {
                let inputs = properties::inputs(&link.problem, Values::Normal);
                let reference = Reference::new(&link.problem, &inputs).unwrap();
                let outputs = run(&body, &inputs, CallOptions::default());
                expect(&reference, &outputs, Accuracy::promised(tuning, isa));
            }
        });
    });
}

#[test]
fn integers_equal_those_of_the_specs_own_kernels() {
    check_each(random(&[ChainFamily::Integer], 16), |case| {
        let inputs = inputs(&case.chain);
        case.on_each_isa(|isa| {
            let links = case.chain.links().iter().zip(&case.tuning.links);
            let kernels = links.map(|(link, tuning)| bodies::body(&link.problem, tuning, isa));
            let outputs = run(&body(&case.plan(isa), isa), &inputs, CallOptions::default());
            expect_links(&mut Vec::from_iter(kernels), &case.chain, &inputs, &outputs);
        });
    });
}

#[test]
fn no_thread_placement_or_order_changes_a_bit() {
    check_each(random(&ChainFamily::ALL, 6), |case| {
        let call = case.calls().pop().unwrap();
        let inputs = inputs(&call);
        case.on_each_isa(|isa| {
            let mut body = body(&case.plan(isa), isa);
            body.resize(&call);
            let usual = run(&body, &inputs, CallOptions::default());
            for (placement, threads) in [(Placement::Start, 3), (Placement::Unaligned, 7)] {
                let options = CallOptions { placement, threads };
                assert!(run(&body, &inputs, options) == usual, "the bits change with {options:?}");
            }
            expect_in_any_order(&body, &inputs, &usual);
        });
    });
}

/// Winograd's algorithm gives way to the direct one where values are far apart, and must do so in
/// the same places however its tiles fall into strips.
#[test]
fn nan_spikes_and_silence_change_nothing_between_strips() {
    check_each(random(&[ChainFamily::Winograd], 8), |case| {
        let rng = &mut Rng::with_seed(seed());
        let disturbed = PATTERNS.map(|pattern| {
            let mut inputs = inputs(&case.chain);
            // Anything that is added to a silent value would keep it from reaching the next link.
            let is_added = |name: &str| name.ends_with(".bias") || name.contains("skip");
            let added = inputs.0.iter_mut().filter(|tensor| is_added(&tensor.field().name));
            added.for_each(|tensor| tensor.bytes_mut().fill(0));
            pattern.apply(&mut inputs["src"], rng);
            inputs
        });
        case.on_each_isa(|isa| {
            let plan = case.plan(isa);
            let (body, mut links) = (body(&plan, isa), link_bodies(&plan, isa));
            for inputs in disturbed.iter().step_by(if isa.is_available() { 1 } else { 7 }) {
                let outputs = run(&body, inputs, CallOptions::default());
                expect_links(&mut links, &case.chain, inputs, &outputs);
                expect_in_any_order(&body, inputs, &outputs);
            }
        });
    });
}

#[test]
fn the_random_chains_reach_every_way_to_run_one() {
    fn writes(plan: &ChainPlan, is_such: fn(&LinkPlan) -> bool) -> bool {
        let mut links = plan.links.iter().zip(plan.strip_counts());
        links.any(|(link, strips)| link.writes_lines() && strips > Some(2) && is_such(link))
    }
    type Feature = (&'static str, fn(&ChainPlan) -> bool);
    let features: [Feature; 9] = [
        ("strips of images", |plan| writes(plan, |it| it.strips.as_ref().unwrap().along_batch)),
        ("Winograd", |plan| writes(plan, |it| it.plan().blocking().winograd_tile.is_some())),
        ("Winograd on integers", |plan| {
            writes(plan, |it| {
                it.problem.types.src.is_quantised() && it.plan().blocking().winograd_tile.is_some()
            })
        }),
        ("a dynamic length", |plan| writes(plan, |it| it.problem.dynamic_length)),
        ("an operand to copy", |plan| {
            writes(plan, |it| it.given.dst_layout != Layout::Nhwc && it.given.args().len() > 2)
        }),
        ("a cut", |plan| plan.parts().count() > 1 && writes(plan, |_| true)),
        ("a kernel twice", |plan| plan.chain.kernels().count() < plan.links.len()),
        ("a shared operand", |plan| {
            let operands = plan.chain.kernels().map(|link| link.problem.operands().len());
            operands.sum::<usize>() + 2 > plan.chain.args().len()
        }),
        ("a sum", |plan| plan.chain.args().pop().unwrap().role == Role::Updated),
    ];
    let texts = ChainFamily::ALL.map(|family| (0..12).map(move |case| family.case(0, case)));
    let plans = texts.into_iter().flatten().map(|text| ChainCase::new(text).plan(Isa::Avx2));
    let plans = Vec::from_iter(plans);
    for (feature, has) in features {
        assert!(plans.iter().any(has), "no chain has {feature}");
    }
}
