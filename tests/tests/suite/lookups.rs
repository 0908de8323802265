//! An activation between two quantisations, which some bodies take from a table.

use kernelgen::driver;
use kernelgen::execute::CallOptions;
use kernelgen::problem::Isa;
use kernelgen::reference::Values;
use kernelgen_tests::cases::{Case, check_each};
use kernelgen_tests::properties::{fill, inputs, run};
use kernelgen_tests::random::Kernel;

/// Gives `activation` the real number of `value` on a grid of steps from `min` on.
fn layer(dst: &str, min: i32, activation: &str, keys: &str) -> Kernel {
    let (max, kernel) = (min + 255, Kernel::new("activated"));
    let post_ops = format!(
        "post_ops = [{{ op = 'add', operand = 'value', per = 'element' }}, 'round', \
         {{ op = 'clamp', min = {min}, max = {max} }}, {{ op = 'linear', alpha = 0.03 }}, '{activation}']"
    );
    let shape = "in_channels = 37; out_channels = 37; input_size = [41]; kernel_size = 1";
    kernel
        .with_narrow_types("u8", "i8", dst, "f32")
        .with_keys(shape)
        .with_keys(&post_ops)
        .with_keys(keys)
}

fn has_table(case: &Case) -> bool {
    driver::program(&case.problem, &case.tuning, Isa::Avx512).listing().contains("vpermt2d")
}

#[test]
fn a_table_gives_the_bytes_of_its_post_ops() {
    let grid =
        |per: &str| format!("scales = {{ dst = '{per}' }}; zero_points = {{ dst = '{per}' }}");
    let ends = [("u8", 0, "silu"), ("i8", -128, "tanh"), ("u8", -255, "gelu"), ("i8", -77, "log")];
    let kernels = ends.into_iter().flat_map(|(dst, min, activation)| {
        let layer = layer(dst, min, activation, &grid("scalar"));
        ["", "groups = 37", "layout = 'nchw'"].map(|keys| layer.clone().with_keys(keys))
    });
    check_each(kernels, |case| {
        // A grid for each channel rules a table out.
        let cases = [case, &Case::new(case.kernel.clone().with_keys(&grid("channel")))];
        assert_eq!(cases.map(has_table), [true, false]);
        let special = [f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1e30, -0.0];
        case.on_each_isa(|isa| {
            let [tabulated, computed] = cases.map(|case| {
                let mut inputs = inputs(&case.problem, Values::SmallIntegers);
                fill(&mut inputs["src"], |_| 0.0);
                fill(&mut inputs["value"], |at| {
                    *special.get(at).unwrap_or(&(at as f64 / 2.0 - 380.0))
                });
                fill(&mut inputs["dst_scale"], |_| 0.02);
                fill(&mut inputs["dst_zero_point"], |_| 23.0);
                run(&case.body(isa), &inputs, CallOptions::default())
            });
            let dst = &tabulated["dst"];
            assert!(dst.get(0) == 0.0 && (0..dst.elements()).any(|at| dst.get(at) != 0.0));
            assert!(tabulated == computed);
        });
    });
}
