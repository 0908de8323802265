//! Pools against results that follow from their definition, and against the reference.

use kernelgen::execute::CallOptions;
use kernelgen::reference::Values;
use kernelgen::tensor::Placement;
use kernelgen_tests::cases::{check_each, random_pools, seed};
use kernelgen_tests::chains;
use kernelgen_tests::properties::{bounded, correct, fill, inputs, run, yields};
use kernelgen_tests::random::{ChainText, Kernel, Rng};

use crate::dynamic::{made_dynamic, other_calls, serves};

#[test]
fn padding_and_ceil_mode_mean_what_they_do_in_pytorch() {
    const INFINITY: f64 = f64::INFINITY;
    // The input is −6, −12, … −36.
    let cases: [(&str, &[f64]); 10] = [
        ("op = 'max_pool'; kernel_size = 2", &[-6., -18., -30.]),
        ("op = 'max_pool'; kernel_size = 3; stride = 2; padding = 1", &[-6., -12., -24.]),
        ("op = 'max_pool'; kernel_size = 4; ceil_mode = true", &[-6., -30.]),
        ("op = 'max_pool'; kernel_size = 2; dilation = 7; padding = 1", &[-INFINITY]),
        ("op = 'avg_pool'; kernel_size = 3; stride = 2; padding = 1", &[-6., -18., -30.]),
        (
            "op = 'avg_pool'; kernel_size = 3; stride = 2; padding = 1; count_include_pad = false",
            &[-9., -18., -30.],
        ),
        // What overhangs the padding never counts.
        ("op = 'avg_pool'; kernel_size = 4; ceil_mode = true", &[-15., -33.]),
        (
            "op = 'avg_pool'; kernel_size = 3; stride = 2; padding = 1; ceil_mode = true",
            &[-6., -18., -30., -18.],
        ),
        // No window starts in the padding at the end.
        ("op = 'avg_pool'; kernel_size = 2; stride = 7; padding = 1; ceil_mode = true", &[-3.]),
        ("op = 'avg_pool'; kernel_size = 6; post_ops = ['abs']", &[21.]),
    ];
    for (keys, expected) in cases {
        let kernel = Kernel::new("line").with_keys("in_channels = 1; input_size = [6]");
        check_each([kernel.with_keys(keys)], |case| {
            let mut inputs = inputs(&case.problem, Values::Normal);
            fill(&mut inputs["src"], |index| -6.0 * (index + 1) as f64);
            assert_eq!(case.problem.axes[0].output, expected.len() as i64);
            yields(case, &inputs, |index| expected[index]);
            bounded(case, &inputs, &[Placement::End]);
        });
    }
}

#[test]
fn random_pools_are_right() {
    check_each(random_pools(150), correct);
}

#[test]
fn a_window_of_several_chunks_is_right() {
    let kernels = ["max_pool", "avg_pool"].into_iter().flat_map(|op| {
        let shapes = [
            "input_size = [70, 70]; kernel_size = 70",
            "input_size = [61, 66]; kernel_size = 60; stride = 37; padding = 20; ceil_mode = true",
            "input_size = [5000]; kernel_size = 4099; stride = 700; padding = 900; layout = 'nchw'",
        ];
        let kernel = Kernel::new(op).with_word("op", op).with("in_channels", 9);
        shapes.map(|shape| kernel.clone().with_keys(shape))
    });
    check_each(kernels, correct);
}

#[test]
fn a_nan_or_an_infinity_reaches_the_windows_that_hold_it() {
    let plain = random_pools(60).into_iter().map(|kernel| kernel.without_keys(&["post_ops"]));
    check_each(plain, |case| {
        let (mut inputs, mut rng) = (inputs(&case.problem, Values::Normal), Rng::with_seed(seed()));
        let src = &mut inputs["src"];
        src.set(if rng.bool() { 0 } else { src.elements() - 1 }, f64::NAN);
        for value in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
            src.set(rng.usize(..src.elements()), value);
        }
        bounded(case, &inputs, &[Placement::End]);
    });
}

#[test]
fn a_dynamic_pool_serves_other_sizes_on_any_threads() {
    check_each(random_pools(40).into_iter().map(made_dynamic), |case| {
        let length = case.problem.axes[0].input as usize;
        let lengths = (1..4).filter(|_| case.problem.dynamic_length).map(|more| length + more);
        let batch = case.problem.batch as usize;
        let longer = lengths.map(|length| case.problem.resized(batch, length).unwrap()).collect();
        serves(case, &[other_calls(&case.problem), longer, vec![case.problem.clone()]].concat());
    });
}

/// Pools and convolutions in any order, each of which fits the one before.
fn random_chain(number: u64) -> ChainText {
    let rng = &mut Rng::with_seed(Rng::with_seed(seed()).u64(..) ^ number);
    let (batch, channels) = (rng.i64(1..=2), rng.i64(1..=20));
    let mut size =
        if rng.bool() { vec![rng.i64(20..200)] } else { vec![rng.i64(8..40), rng.i64(4..20)] };
    let dynamic = ["[]", "[]", "['length']", "['batch', 'length']"][rng.usize(..4)];
    let layout = ["nhwc", "nhwc", "nchw", "nchw8c"][rng.usize(..4)];
    let (mut kernels, count) = (Vec::new(), rng.usize(2..=4));
    while kernels.len() < count {
        let kernel = Kernel::new(&format!("link_{}", kernels.len())).with("batch", batch);
        let kernel = kernel.with("dynamic", dynamic).with_word("layout", layout);
        let kernel = match rng.u8(..3) {
            0 => Some(kernel.with_keys(&format!(
                "in_channels = {channels}; out_channels = {channels}; input_size = {size:?}; \
                 kernel_size = 3; padding = 1; bias = true"
            ))),
            _ => kernel.pooling(rng, batch, channels, &size),
        };
        if let Some(kernel) = kernel {
            size = kernel.problem().axes.iter().map(|axis| axis.output).collect();
            kernels.push(kernel);
        }
    }
    let cuts = if dynamic == "[]" { "cuts = [], " } else { "" };
    ChainText::new(&format!("pools_{number}"), kernels)
        .with_blocking(|| format!("{cuts}strip_pixels = {}", rng.i64(1..40)))
}

#[test]
fn a_chain_with_pools_equals_its_links() {
    chains::check_each((0..40).map(random_chain), |case| {
        case.on_each_isa(|isa| {
            let plan = case.plan(isa);
            let (mut body, mut links) = (chains::body(&plan, isa), chains::link_bodies(&plan, isa));
            for call in case.calls() {
                let inputs = chains::inputs(&call);
                let threads = if isa.is_available() { 3 } else { 1 };
                body.resize(&call);
                let outputs = run(&body, &inputs, CallOptions { threads, ..Default::default() });
                chains::expect_links(&mut links, &call, &inputs, &outputs);
            }
        });
    });
}
