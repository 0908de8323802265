//! Winograd's algorithm on the integers that come nearest to overflowing it.

use kernelgen::plan::Plan;
use kernelgen::problem::{DType, Isa};
use kernelgen::reference::Values;
use kernelgen::tensor::Placement;
use kernelgen_tests::cases::{Case, check_each};
use kernelgen_tests::properties::{bounded, fill, inputs, yields};
use kernelgen_tests::random::Kernel;

fn kernel(weights: &str, keys: &str, tile: i64) -> Kernel {
    let kernel = Kernel::new("extreme").with_narrow_types("u8", weights, "i32", "f32");
    let tables = Isa::ALL.iter().filter(|isa| ![Isa::Portable, Isa::Sse41].contains(isa));
    let tables = Vec::from_iter(tables.map(|isa| format!("{isa} = {{ winograd_tile = {tile} }}")));
    kernel.with_keys(keys).with("blocking", format!("{{ {} }}", tables.join(", ")))
}

fn algorithm(case: &Case) -> String {
    Plan::new(&case.problem, &case.tuning, Isa::Avx2).describe().remove(0).1
}

/// The value at a point is greatest when the signs along both axes are those of one row of a
/// transform. The low bits of `pattern` are such signs, and the next one turns them all.
fn is_high(pattern: usize, side: usize, position: usize) -> bool {
    (pattern >> (position / side) ^ pattern >> (position % side) ^ pattern >> side) & 1 == 1
}

#[test]
fn no_pattern_of_extreme_values_overflows_a_point() {
    let types = [("i8", ""), ("i8", ", weights = 'scalar'"), ("u8", "")];
    let kernels = (2..=5).flat_map(|taps| {
        types.into_iter().flat_map(move |(weights, zero_point)| {
            let keys = format!(
                "batch = 128; in_channels = 2; out_channels = {}; input_size = [6, 6]; \
                 kernel_size = {taps}; zero_points = {{ src = 'scalar'{zero_point} }}",
                2 << taps
            );
            (2..=7 - taps).map(move |tile| kernel(weights, &keys, tile))
        })
    });
    check_each(kernels, |case| {
        assert!(algorithm(case).starts_with("winograd"));
        let taps = case.problem.axes[0].kernel as usize;
        let is_signed = case.problem.types.weights == DType::I8;
        let range = if is_signed { [-128., 127.] } else { [0., 255.] };
        for side in [0, 1] {
            let mut inputs = inputs(&case.problem, Values::SmallIntegers);
            fill(&mut inputs["src"], |at| 255. * f64::from(is_high(at / 72, 6, at / 2 % 36)));
            fill(&mut inputs["src_zero_point"], |_| [0., 255.][side]);
            let area = taps * taps;
            fill(&mut inputs["weights"], |at| {
                range[usize::from(is_high(at / area / 2, taps, at % area))]
            });
            if case.problem.zero_points.weights.is_some() {
                fill(&mut inputs["weights_zero_point"], |_| range[side]);
            }
            bounded(case, &inputs, &[Placement::End]);
        }
    });
}

/// F(4×4, 3×3) leaves 29 bits and a sign for a sum. A longer one takes a tile that leaves more, or none.
#[test]
fn the_longest_sums_of_extreme_values_are_exact() {
    let of = |channels: i64| {
        let keys = "out_channels = 3; input_size = [6, 6]; kernel_size = 3";
        kernel("i8", &format!("in_channels = {channels}; {keys}"), 4)
    };
    check_each([1826, 1828, 3640].map(of), |case| {
        assert_eq!(algorithm(case) == "winograd F(4×4, 3×3)", case.problem.in_channels == 1826);
        for weight in [-128., 127.] {
            let mut inputs = inputs(&case.problem, Values::SmallIntegers);
            fill(&mut inputs["src"], |_| 255.);
            fill(&mut inputs["weights"], |_| weight);
            yields(case, &inputs, |_| 9. * 255. * weight * case.problem.in_channels as f64);
        }
    });
}
