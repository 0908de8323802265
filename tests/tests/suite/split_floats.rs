//! Floats that AMX multiplies as heads and tails of bf16, and those that it cannot.

use kernelgen::execute::CallOptions;
use kernelgen::problem::Isa;
use kernelgen::reference::{Accuracy, Reference, Values};
use kernelgen::tensor::Placement;
use kernelgen_tests::cases::{Case, check_each, in_every_pass, random, seed};
use kernelgen_tests::properties::{bounded, correct, fill, inputs, run, yields};
use kernelgen_tests::random::{Family, Kernel, Rng};

use crate::matrix_registers::{expect_matrices, kernels, products};

fn splits(kernel: &Kernel) -> bool {
    products(&Case::new(kernel.clone())).starts_with("each f32")
}

/// Those of the dense layers whose floats are split under `auto`.
fn split_kernels(dtype: &str, keys: &str) -> Vec<Kernel> {
    let auto = |kernel: Kernel| kernel.with_word("algorithm", "auto");
    let passes = in_every_pass(kernels([dtype; 3], keys).map(auto)).into_iter();
    let all = Vec::from_iter(passes.filter(splits));
    assert!(all.len() >= 8, "only {} kernels split their floats", all.len());
    all
}

#[test]
fn split_floats_are_right() {
    let all = [("f32", "op = 'conv'"), ("f32", "op = 'deconv'"), ("f16", "dynamic = ['batch']")];
    check_each(all.into_iter().flat_map(|(dtype, keys)| split_kernels(dtype, keys)), correct);
}

#[test]
fn split_floats_keep_their_bound_with_a_margin() {
    let layer = Kernel::new("precise").with_isas(&[Isa::Amx]).with_keys("out_channels = 64");
    let shapes = [
        "in_channels = 64; input_size = [64, 64]; kernel_size = 1",
        "in_channels = 1024; input_size = [16, 16]; kernel_size = 1",
        // The most padding that they allow.
        "in_channels = 128; input_size = [2000]; kernel_size = 1; padding = 666",
    ];
    check_each(shapes.map(|shape| layer.clone().with_keys(shape)), |case| {
        expect_matrices(case);
        let inputs = inputs(&case.problem, Values::Normal);
        let outputs = run(&case.body(Isa::Amx), &inputs, CallOptions::default());
        let share = Reference::new(&case.problem, &inputs).unwrap().check(&outputs, Accuracy::Fast);
        let error = share.unwrap() * Accuracy::Fast.bound();
        assert!(error < 6e-5, "its error is {error:e}");
    });
}

#[test]
fn floats_of_any_size_keep_their_precision() {
    check_each(split_kernels("f32", "bias = false"), |case| {
        let input = &case.problem.args()[0].name;
        for scales in [[1e-36, 1e30], [1e30, 1e-36], [1e-17, 1e-17], [5e37, 1e-4], [1e-13, 1e-13]] {
            let mut inputs = inputs(&case.problem, Values::Normal);
            for (name, scale) in [input, "weights"].into_iter().zip(scales) {
                let tensor = &mut inputs[name];
                (0..tensor.elements()).for_each(|at| tensor.set(at, tensor.get(at) * scale));
            }
            bounded(case, &inputs, &[Placement::End]);
        }
    });
}

#[test]
fn one_pixel_or_weight_that_cannot_be_split_is_multiplied_whole() {
    let kernel = Kernel::new("lone").with_isas(&[Isa::Amx]);
    let keys = "in_channels = 64; out_channels = 64; input_size = [96]; kernel_size = 1";
    let case = Case::new(kernel.with_keys(keys));
    assert!(products(&case).starts_with("each f32"));
    // This has a head, a tail of the other sign, and more bits than both hold.
    let odd = f64::from(f32::from_bits(0x3f80_d555));
    for special in [f64::INFINITY, f64::NEG_INFINITY, f64::NAN, odd * 2e-38, f32::MAX.into()] {
        let (special, mut inputs) =
            (f64::from(special as f32), inputs(&case.problem, Values::Normal));
        let product = |a: f64, b: f64| f64::from(a as f32 * b as f32);
        fill(&mut inputs["src"], |at| if at == 40 * 64 + 7 { special } else { 0.0 });
        fill(&mut inputs["weights"], |_| odd);
        yields(&case, &inputs, |at| if at / 64 == 40 { product(special, odd) } else { 0.0 });

        fill(&mut inputs["src"], |_| odd);
        fill(&mut inputs["weights"], |at| if at == 33 * 64 + 7 { special } else { 0.0 });
        yields(&case, &inputs, |at| if at % 64 == 33 { product(special, odd) } else { 0.0 });
    }
}

#[test]
fn a_pixel_that_cannot_be_split_changes_no_bit_of_other_outputs() {
    let kernel = Kernel::new("far").with_isas(&[Isa::Amx]).with_keys("out_channels = 64");
    for channels in [72, 4096] {
        let shape = format!("in_channels = {channels}; input_size = [32]; kernel_size = 1");
        let case = Case::new(kernel.clone().with_keys(&shape));
        expect_matrices(&case);
        let (body, mut inputs) = (case.body(Isa::Amx), inputs(&case.problem, Values::Normal));
        let before = run(&body, &inputs, CallOptions::default());
        inputs["src"].set(31 * channels + 70, f64::NAN);
        let after = run(&body, &inputs, CallOptions::default());
        assert!((0..31 * 64).all(|at| before["dst"].get(at) == after["dst"].get(at)));
        assert!((31 * 64..32 * 64).all(|at| after["dst"].get(at).is_nan()));
    }
}

#[test]
fn floats_are_split_only_under_auto_and_in_long_sums() {
    let kernel = Kernel::new("wide").with_keys("in_channels = 256; out_channels = 64");
    let kernel = kernel.with_keys("input_size = [28, 28]; kernel_size = 1");
    expect_matrices(&Case::new(kernel.clone()));
    for keys in [
        "algorithm = 'direct'",
        "blocking = { amx = { algorithm = 'direct' } }",
        "in_channels = 62; blocking = { amx = { tile_rows = 32 } }",
        "padding = 5; blocking = { amx = { tile_rows = 32 } }",
    ] {
        let kernel = kernel.clone().with_isas(&[Isa::Amx]).with_keys(keys);
        assert_eq!(products(&Case::new(kernel)), "one f32 a lane");
    }
}

#[test]
fn random_kernels_are_right_with_and_without_an_input_that_cannot_be_split() {
    let mut rng = Rng::with_seed(seed());
    let mut widened = |kernel: Kernel| {
        let (channels, rows) = (kernel.problem().groups * 2 * rng.i64(32..100), rng.i64(15..=32));
        let keys = format!(
            "in_channels = {channels}; algorithm = 'auto'; blocking = {{ amx = {{ tile_rows = {rows}, \
             reduction_block = {}, row_block = {} }} }}",
            rng.i64(1..200),
            rng.i64(1..200),
        );
        kernel.with_isas(&[Isa::Amx]).with_keys(&keys)
    };
    let all = random(&[Family::Dense, Family::Grouped, Family::Deconv, Family::Layouts], 16);
    let all = all.into_iter().map(&mut widened).filter(|it| it.problem().flops() < 1e7);
    let all = Vec::from_iter(all.filter(splits));
    assert!(!all.is_empty());
    check_each(all, |case| {
        let (mut inputs, name) =
            (inputs(&case.problem, Values::Normal), &case.problem.args()[0].name);
        bounded(case, &inputs, &[Placement::End]);
        let middle = inputs[name].elements() / 2;
        inputs[name].set(middle, f64::INFINITY);
        bounded(case, &inputs, &[Placement::End]);
    });
}
