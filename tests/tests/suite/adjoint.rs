//! The three passes agree with one another: ⟨conv(x, w), dy⟩ = ⟨x, dx⟩ = ⟨w, dw⟩. This needs no
//! reference, so it would catch a mistake that the reference shared.

use kernelgen::execute::CallOptions;
use kernelgen::problem::Algorithm;
use kernelgen::reference::{Accuracy, Values};
use kernelgen::tensor::Tensor;
use kernelgen_tests::cases::{Case, check_each, in_every_pass, random};
use kernelgen_tests::properties::{inputs, run};
use kernelgen_tests::random::Family;

#[test]
fn the_passes_are_adjoint() {
    // Rounding to a narrow type would spoil the equalities.
    let families: Vec<_> = Family::ALL.into_iter().filter(|family| !family.is_narrow()).collect();
    let kernels = random(&families, 6).into_iter();
    check_each(kernels.map(|kernel| kernel.with_keys("bias = false; post_ops = []")), |case| {
        let passes: Vec<_> =
            in_every_pass([case.kernel.clone()]).into_iter().map(Case::new).collect();
        let mut values = inputs(&passes[0].problem, Values::SmallIntegers);
        let gradients = inputs(&passes[2].problem, Values::SmallIntegers).0.into_iter();
        values.0.extend(gradients.filter(|tensor| tensor.field().name == "diff_dst"));

        case.on_each_isa(|isa| {
            let [forward, data, weights] =
                [(0, "diff_dst"), (1, "src"), (2, "weights")].map(|(pass, partner)| {
                    let outputs = run(&passes[pass].body(isa), &values, CallOptions::default());
                    Product::of(&outputs.0[0], &values[partner])
                });
            let is_exact = case.tuning.algorithm == Algorithm::Direct;
            let accuracy = if is_exact { Accuracy::Exact } else { Accuracy::Fast };
            for other in [data, weights] {
                let tolerance = accuracy.bound() * (forward.largest + other.largest).max(1.0);
                let difference = (forward.value - other.value).abs();
                assert!(difference <= tolerance, "{forward:?}, {data:?} and {weights:?} differ");
            }
        });
    });
}

#[derive(Clone, Copy, Debug)]
struct Product {
    value: f64,
    /// The product of the two norms, which bounds the value.
    largest: f64,
}

impl Product {
    /// Leaves out spare lanes, which are NaN in an input.
    fn of(output: &Tensor, input: &Tensor) -> Self {
        let dot = |a: &Tensor, b: &Tensor| -> f64 {
            let indices = (0..input.elements()).filter(|&index| !input.get(index).is_nan());
            indices.map(|index| a.get(index) * b.get(index)).sum()
        };
        Self {
            value: dot(output, input),
            largest: (dot(output, output) * dot(input, input)).sqrt(),
        }
    }
}
