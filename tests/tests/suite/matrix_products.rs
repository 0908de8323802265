//! `linear` and `matmul`, against results that follow from their definition and against the reference.

use kernelgen::reference::Values;
use kernelgen_tests::cases::{check_each, random};
use kernelgen_tests::properties::{correct, fill, inputs, yields};
use kernelgen_tests::random::{Family, Kernel};

use crate::dynamic::{made_dynamic, other_calls, serves};

#[test]
fn the_weights_of_linear_are_the_transpose_of_those_of_matmul() {
    // The rows are (1, 2) and (3, 4), and the weights are stored as 1 to 6.
    for (op, shape, expected) in [
        ("linear", [3, 2], [5., 11., 17., 11., 25., 39.]),
        ("matmul", [2, 3], [9., 12., 15., 19., 26., 33.]),
    ] {
        let keys = "in_channels = 2; out_channels = 3; input_size = [2]";
        check_each([Kernel::new(op).with_word("op", op).with_keys(keys)], |case| {
            let mut inputs = inputs(&case.problem, Values::Normal);
            assert_eq!(inputs["weights"].field().shape, shape);
            fill(&mut inputs["weights"], |index| (index + 1) as f64);
            fill(&mut inputs["src"], |index| (index + 1) as f64);
            yields(case, &inputs, |index| expected[index]);
        });
    }
}

/// With the channels, sizes, passes, types, layouts and post-ops of random convolutions.
fn random_products(count: u64) -> impl Iterator<Item = Kernel> {
    let filter = ["groups", "kernel_size", "stride", "dilation", "padding", "output_padding"];
    let kernels = random(&[Family::Layouts, Family::Half, Family::Int8], count).into_iter();
    let ops = ["linear", "matmul"].into_iter().cycle();
    kernels.zip(ops).map(move |(kernel, op)| kernel.without_keys(&filter).with_word("op", op))
}

#[test]
fn random_products_are_right() {
    check_each(random_products(14), correct);
}

#[test]
fn a_dynamic_product_serves_other_sizes() {
    let dynamic = |kernel: Kernel| made_dynamic(kernel).without_keys(&["padding"]);
    check_each(random_products(4).map(dynamic), |case| {
        serves(case, &[vec![case.problem.clone()], other_calls(&case.problem)].concat());
    });
}
