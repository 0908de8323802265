//! Random kernels of each family against the reference.

use kernelgen::problem::{Pass, Problem};
use kernelgen::reference::Values;
use kernelgen::tensor::Placement;
use kernelgen_tests::cases::{Case, check_each, random, seed};
use kernelgen_tests::properties::{accurate, bounded, correct, inputs};
use kernelgen_tests::random::{Family, Rng};

fn check(family: Family) {
    // A narrow family spans every operation, layout and pass that its types have.
    let count =
        if matches!(family, Family::Half | Family::Int8 | Family::Int8Winograd) { 200 } else { 40 };
    check_each(random(&[family], count), if family.is_winograd() { accurate } else { correct });
}

macro_rules! families {
    ($($test:ident: $family:ident,)*) => {
        const _: () = assert!([$(Family::$family),*].len() == Family::ALL.len());
        $(#[test]
        fn $test() {
            check(Family::$family);
        })*
    };
}

families! {
    dense: Dense,
    borders: Borders,
    post_ops: PostOps,
    thin: Thin,
    blocking: Blocking,
    grouped: Grouped,
    depthwise: Depthwise,
    deconv: Deconv,
    backward_data: BackwardData,
    backward_weights: BackwardWeights,
    layouts: Layouts,
    winograd: Winograd,
    winograd_other: WinogradOther,
    winograd_strided: WinogradStrided,
    half: Half,
    half_winograd: HalfWinograd,
    int8: Int8,
    int8_winograd: Int8Winograd,
}

#[test]
fn a_nan_reaches_the_outputs_that_depend_on_it() {
    check_nan(Pass::Forward, &Family::ALL, 12);
}

#[test]
fn a_nan_reaches_the_weight_gradients_that_depend_on_it() {
    check_nan(
        Pass::BackwardWeights,
        &[Family::BackwardWeights, Family::Winograd, Family::Half],
        30,
    );
}

/// It reaches no others.
fn check_nan(pass: Pass, families: &[Family], count: u64) {
    let applies = |problem: Problem| problem.pass == pass && !problem.types.src.is_quantised();
    let kernels = random(families, count).into_iter();
    check_each(kernels.filter(|kernel| applies(kernel.problem())), |case: &Case| {
        let mut inputs = inputs(&case.problem, Values::Normal);
        let (src, mut rng) = (&mut inputs["src"], rng_for(&case.problem));
        // A corner is where filler, tails and neighbouring rows lie close.
        let corner = if rng.bool() { 0 } else { src.elements() - 1 };
        for index in [corner, rng.usize(..src.elements())] {
            src.set(index, f64::NAN);
        }
        bounded(case, &inputs, &[Placement::End]);
    });
}

fn rng_for(problem: &Problem) -> Rng {
    Rng::with_seed(seed() ^ problem.flops() as u64)
}
