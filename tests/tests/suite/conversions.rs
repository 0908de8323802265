//! Loads and stores of each narrow type at its edges: ties, saturation, infinities and NaN.

use kernelgen::problem::DType;
use kernelgen::reference::Values;
use kernelgen_tests::cases::check_each;
use kernelgen_tests::properties::{fill, inputs, yields};
use kernelgen_tests::random::Kernel;

const INFINITY: f64 = f64::INFINITY;

/// Checks that each value, added to a sum of zero, is stored as its partner.
fn stores(sources: &[&str], dst: &str, pairs: &[(f64, f64)]) {
    let layer = Kernel::new("stored").with_keys(
        "in_channels = 37; out_channels = 37; input_size = [41]; kernel_size = 1; \
         post_ops = [{ op = 'add', operand = 'value', per = 'element' }]",
    );
    let kernels = sources.iter().flat_map(|src| {
        let layer = layer.clone().with_narrow_types(src, src, dst, "f32");
        ["", "groups = 37", "layout = 'nchw'"].map(|keys| layer.clone().with_keys(keys))
    });
    check_each(kernels, |case| {
        let mut inputs = inputs(&case.problem, Values::SmallIntegers);
        fill(&mut inputs["src"], |_| 0.);
        fill(&mut inputs["value"], |index| pairs[index % pairs.len()].0);
        yields(case, &inputs, |index| pairs[index % pairs.len()].1);
    });
}

/// With the same pairs negated, the infinities, and NaNs whose payload would carry when rounded.
fn floating(pairs: &[(f64, f64)]) -> Vec<(f64, f64)> {
    let nans = [0x7fc0_0000, 0x7fff_ffff].map(|bits| (f32::from_bits(bits).into(), f64::NAN));
    let positive = [pairs, &nans, &[(INFINITY, INFINITY), (f32::MAX.into(), INFINITY)]].concat();
    positive.into_iter().flat_map(|(value, stored)| [(value, stored), (-value, -stored)]).collect()
}

#[test]
fn bf16_rounds_to_nearest_even() {
    let (largest, half_step) = (255. * 2f64.powi(120), 2f64.powi(119));
    let pairs = [
        (257., 256.),
        (259., 260.),
        (257.000_03, 258.),
        (258.999_97, 258.),
        (511., 512.),
        (largest + half_step * 0.999, largest),
        (largest + half_step, INFINITY),
        (f32::MIN_POSITIVE.into(), f32::MIN_POSITIVE.into()),
    ];
    stores(&["bf16", "i8"], "bf16", &floating(&pairs));
}

#[test]
fn f16_rounds_to_nearest_even_and_keeps_subnormals() {
    let tiny = 2f64.powi(-24);
    let pairs = [
        (2049., 2048.),
        (2051., 2052.),
        (2_049.000_3, 2050.),
        (65_519.99, 65_504.),
        (65_520., INFINITY),
        (0.5 * tiny, 0.),
        (0.51 * tiny, tiny),
        (1.5 * tiny, 2. * tiny),
    ];
    stores(&["f16", "i8"], "f16", &floating(&pairs));
}

#[test]
fn integers_round_to_nearest_even_and_saturate() {
    for (dst, least, greatest) in
        [("u8", 0., 255.), ("i8", -128., 127.), ("i32", i32::MIN.into(), i32::MAX.into())]
    {
        let ties = [(0.5, 0.), (1.5, 2.), (2.5, 2.), (0.500_000_1, 1.), (126.5, 126.)];
        let edges = [(127.5, 128.), (128.5, 128.), (254.5, 254.), (255.5, 256.)];
        // Where a conversion through a 16-bit or a 32-bit integer would wrap.
        let whole = [32_768., 65_536., 2_147_483_520., 2_147_483_648., 4_294_967_296., INFINITY];
        let pairs = ties.into_iter().chain(edges).chain(whole.map(|value| (value, value)));
        let signed = pairs.flat_map(|(value, nearest): (f64, f64)| {
            [1., -1.].map(|sign| (sign * value, (sign * nearest).clamp(least, greatest)))
        });
        stores(&["u8"], dst, &signed.collect::<Vec<_>>());
    }
}

#[test]
fn an_integer_stores_nan_as_zero_whatever_its_zero_point() {
    let layer = Kernel::new("undefined")
        .with_keys("in_channels = 37; out_channels = 37; input_size = [5]; kernel_size = 1");
    // Each with what it stores for a sum of 4.
    let variants = [
        ("post_ops = ['sqrt']", 2.),
        ("post_ops = ['sqrt', 'relu']; layout = 'nchw'", 2.),
        ("post_ops = ['sqrt', 'relu6']", 2.),
        ("post_ops = ['sqrt']; zero_points = { dst = 'channel' }", 9.),
    ];
    for (keys, defined) in variants {
        let kernels = ["u8", "i8", "i32"].map(|dst| {
            let layer = layer.clone().with_narrow_types("i8", "i8", dst, "f32");
            layer.with_keys("groups = 37").with_keys(keys)
        });
        check_each(kernels, |case| {
            let mut inputs = inputs(&case.problem, Values::SmallIntegers);
            fill(&mut inputs["weights"], |_| 1.);
            fill(&mut inputs["src"], |index| if index % 3 == 0 { -4. } else { 4. });
            if case.problem.zero_points.dst.is_some() {
                fill(&mut inputs["dst_zero_point"], |_| 7.);
            }
            yields(case, &inputs, |index| if index % 3 == 0 { 0. } else { defined });
        });
    }
    let nans =
        [0x7fc0_0000, 0xffc0_0000, 0x7fff_ffff].map(|bits| (f32::from_bits(bits).into(), 0.));
    for dst in ["u8", "i8", "i32"] {
        stores(&["u8"], dst, &[&nans[..], &[(5., 5.)]].concat());
    }
}

#[test]
fn every_16_bit_value_is_loaded_as_it_is() {
    let layer = Kernel::new("loaded").with_keys("kernel_size = 1; algorithm = 'direct'");
    let variants = [
        "in_channels = 1; out_channels = 1; input_size = [65536]",
        "in_channels = 32; out_channels = 32; groups = 32; input_size = [2048]",
    ];
    let kernels = ["bf16", "f16"].into_iter().flat_map(|dtype| {
        variants
            .map(|keys| layer.clone().with_narrow_types(dtype, dtype, "f32", "f32").with_keys(keys))
    });
    check_each(kernels, |case| {
        let mut inputs = inputs(&case.problem, Values::SmallIntegers);
        fill(&mut inputs["weights"], |_| 1.);
        let may_flush = |bits: u16| case.problem.types.src == DType::Bf16 && bits & 0x7f80 == 0;
        for (element, bits) in inputs["src"].bytes_mut().as_chunks_mut().0.iter_mut().zip(0..=!0) {
            *element = if may_flush(bits) { [0; 2] } else { bits.to_ne_bytes() };
        }
        yields(case, &inputs, |index| inputs["src"].get(index));
    });
}
