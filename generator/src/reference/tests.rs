//! The reference against results worked out by hand, against identities, and against wrong answers.

use std::path::Path;

use super::*;
use crate::problem::{Binary, DType, Role, Unary};
use crate::spec::Spec;
use crate::tensor::{Placement, Tensor};

const NAN: f64 = f64::NAN;

/// The kernel with these keys, between which `;` stands for a new line.
pub fn problem(keys: &str) -> Problem {
    let text = format!("[[kernel]]\nname = 'layer'\n{}", keys.replace(';', "\n"));
    Spec::parse(&text, Path::new("test.toml")).unwrap().kernels.remove(0).problem
}

fn tensors(problem: &Problem, values: &[(&str, &[f64])]) -> Tensors {
    let fields = [problem.params(), problem.args()].concat();
    let tensor = |&(name, values): &(&str, &[f64])| {
        let field = fields.iter().find(|field| field.name == name).unwrap();
        let mut tensor = Tensor::zeros(field.clone(), Placement::End).unwrap();
        assert_eq!(tensor.elements(), values.len(), "{name}");
        values.iter().enumerate().for_each(|(index, &value)| tensor.set(index, value));
        tensor
    };
    Tensors(values.iter().map(tensor).collect())
}

fn judge(
    keys: &str,
    inputs: &[(&str, &[f64])],
    outputs: &[(&str, &[f64])],
    accuracy: Accuracy,
) -> Result<f64, Mismatch> {
    let problem = problem(keys);
    let inputs = tensors(&problem, inputs);
    Reference::new(&problem, &inputs).unwrap().check(&tensors(&problem, outputs), accuracy)
}

const LINE: &str = "in_channels = 1; out_channels = 1; input_size = [4]; kernel_size = 2";
const LINE_INPUTS: &[(&str, &[f64])] = &[("src", &[1., 2., 3., 4.]), ("weights", &[10., 1.])];

#[test]
fn strides_dilation_and_padding_select_the_right_taps() {
    let cases: [(&str, &[f64]); 6] = [
        ("", &[12., 23., 34.]),
        ("padding = [[2, 1]]", &[0., 1., 12., 23., 34., 40.]),
        ("padding = [[-1, 0]]", &[23., 34.]),
        ("stride = 2; dilation = 2; padding = 1", &[2., 24.]),
        ("op = 'deconv'", &[10., 21., 32., 43., 4.]),
        (
            "op = 'deconv'; stride = 2; padding = [[3, 0]]; output_padding = 1",
            &[2., 30., 3., 40., 4., 0.],
        ),
    ];
    for (keys, dst) in cases {
        judge(&format!("{LINE};{keys}"), LINE_INPUTS, &[("dst", dst)], Accuracy::Exact).unwrap();
    }
}

#[test]
fn taps_and_pixels_are_row_major() {
    let keys = "in_channels = 1; out_channels = 1; input_size = [2, 3]; kernel_size = 2";
    let inputs: &[(_, &[_])] =
        &[("src", &[1., 2., 3., 4., 5., 6.]), ("weights", &[1000., 100., 10., 1.])];
    judge(keys, inputs, &[("dst", &[1245., 2356.])], Accuracy::Exact).unwrap();
}

#[test]
fn weights_are_ordered_by_the_operation_within_groups() {
    let keys = "in_channels = 4; out_channels = 4; groups = 2; input_size = [1]; kernel_size = 1";
    let inputs: &[(_, &[_])] =
        &[("src", &[1., 10., 100., 1000.]), ("weights", &[1., 2., 3., 4., 5., 6., 7., 8.])];
    for (op, dst) in [("conv", [21., 43., 6500., 8700.]), ("deconv", [31., 42., 7500., 8600.])] {
        judge(&format!("{keys}; op = '{op}'"), inputs, &[("dst", &dst)], Accuracy::Exact).unwrap();
    }
}

#[test]
fn spare_lanes_are_ignored_on_input_and_must_be_zero_on_output() {
    let keys = "in_channels = 2; out_channels = 2; groups = 2; input_size = [2]; kernel_size = 1";
    let blocked = |a: [f64; 2], b: [f64; 2], spare| [&a[..], &[spare; 6], &b, &[spare; 6]].concat();
    let weights: (_, &[_]) = ("weights", &[1., 10.]);

    let from_blocks = format!("{keys}; layout = {{ src = 'nchw8c', dst = 'nchw' }}");
    let inputs = [("src", &blocked([1., 2.], [3., 4.], NAN)[..]), weights];
    judge(&from_blocks, &inputs, &[("dst", &[1., 3., 20., 40.])], Accuracy::Exact).unwrap();

    let to_blocks = format!("{keys}; layout = {{ src = 'nhwc', dst = 'nchw8c' }}");
    let inputs = [("src", &[1., 2., 3., 4.][..]), weights];
    let with = |spare| {
        judge(
            &to_blocks,
            &inputs,
            &[("dst", &blocked([1., 20.], [3., 40.], spare))],
            Accuracy::Fast,
        )
    };
    with(0.).unwrap();
    assert_eq!(with(1e-30).unwrap_err().at, [0, 0, 0, 2]);
}

/// ⟨conv(x, w), dy⟩ = ⟨x, dx⟩ = ⟨w, dw⟩, and the bias gradient sums dy.
#[test]
fn the_gradients_are_the_adjoints_of_the_forward_pass() {
    for op in ["conv", "deconv"] {
        let keys = format!(
            "op = '{op}'; batch = 2; groups = 2; in_channels = 6; out_channels = 4; \
             input_size = [5, 4, 7]; kernel_size = [2, 1, 3]; stride = [2, 1, 3]; \
             dilation = [1, 1, 2]; padding = [[1, 0], [-1, 0], [2, 3]]"
        );
        let forward = problem(&keys);
        let data = problem(&format!("{keys}; pass = 'backward_data'"));
        let weights = problem(&format!("{keys}; pass = 'backward_weights'; bias = true"));
        let mut all = inputs(&forward, Values::SmallIntegers, 1).unwrap();
        all.0.push(inputs(&data, Values::SmallIntegers, 2).unwrap().0.remove(1));
        let product = |problem, name: &str| -> f64 {
            let reference = Reference::new(problem, &all).unwrap();
            reference.outputs[0].sums.iter().enumerate().map(|(i, x)| x * all[name].get(i)).sum()
        };
        let expected = product(&forward, "diff_dst");
        assert_ne!(expected, 0.0);
        assert_eq!([product(&data, "src"), product(&weights, "weights")], [expected; 2]);

        let gradient = &all["diff_dst"];
        let sum = |c| (c..gradient.elements()).step_by(4).map(|i| gradient.get(i)).sum::<f64>();
        assert_eq!(Reference::new(&weights, &all).unwrap().outputs[1].sums, [0, 1, 2, 3].map(sum));
    }
}

#[test]
fn each_accuracy_refuses_what_is_past_its_bound() {
    // The outputs' root mean square is 5.26.
    let inputs = [LINE_INPUTS[0], ("weights", &[1., 1.])];
    let off_by =
        |error: f64, accuracy| judge(LINE, &inputs, &[("dst", &[3., 5. + error, 7.])], accuracy);
    assert!(off_by(5e-7, Accuracy::Exact).is_err());
    assert!((off_by(1e-4, Accuracy::Direct).unwrap() - 0.95).abs() < 0.01);
    assert!(off_by(-1.1e-4, Accuracy::Direct).is_err());
    assert!(off_by(5.2e-4, Accuracy::Fast).is_ok() && off_by(5.3e-4, Accuracy::Fast).is_err());
    let message = off_by(NAN, Accuracy::Exact).unwrap_err().to_string();
    assert_eq!(message, "dst[0, 1, 0] is NaN, expected 5.0; 1 of 3 are wrong");
}

#[test]
fn a_right_value_at_the_end_of_a_clipped_band_uses_none_of_the_bound() {
    let inputs: &[(_, &[_])] = &[("src", &[1.; 4]), ("weights", &[1., -1.])];
    let keys = format!("{LINE}; post_ops = ['relu']");
    assert_eq!(judge(&keys, inputs, &[("dst", &[0.; 3])], Accuracy::Direct), Ok(0.0));
}

#[test]
fn a_sum_that_cancels_by_chance_is_judged_by_the_size_of_its_terms() {
    let inputs: &[(_, &[_])] = &[("src", &[1.; 4]), ("weights", &[1., -1.])];
    let off_by = |error| judge(LINE, inputs, &[("dst", &[0., error, 0.])], Accuracy::Direct);
    assert!(off_by(2.8e-5).is_ok() && off_by(2.9e-5).is_err());
}

#[test]
fn a_nan_must_reach_its_outputs_and_no_others() {
    let keys = "in_channels = 1; out_channels = 1; input_size = [40]; kernel_size = 1; post_ops = ['relu']";
    let with_nans =
        |at: &[usize]| (0..40).map(|i| if at.contains(&i) { NAN } else { 1. }).collect();
    let src: Vec<_> = with_nans(&[3]);
    let is_allowed = |at, accuracy| {
        judge(keys, &[("src", &src), ("weights", &[1.])], &[("dst", &with_nans(at))], accuracy)
            .is_ok()
    };
    for accuracy in [Accuracy::Direct, Accuracy::Fast] {
        assert!(is_allowed(&[3], accuracy) && !is_allowed(&[], accuracy));
        assert!(!is_allowed(&[3, 4], accuracy) && !is_allowed(&[3, 39], accuracy));
    }
}

#[test]
fn post_ops_apply_in_order_after_the_bias() {
    let keys = format!(
        "{LINE}; bias = true; post_ops = [{{ op = 'sum', scale = 2 }}, 'relu', \
         {{ op = 'mul', operand = 'gate', per = 'element' }}]"
    );
    let more: &[(_, &[_])] = &[("bias", &[-20.]), ("dst", &[1., 2., 3.]), ("gate", &[5., 6., -1.])];
    let inputs = [LINE_INPUTS, more].concat();
    judge(&keys, &inputs, &[("dst", &[0., 42., -20.])], Accuracy::Exact).unwrap();
    judge(&keys, &inputs, &[("dst", &[0., 42.001, -20.])], Accuracy::Exact).unwrap_err();
}

#[test]
fn integers_follow_the_formula_round_to_even_and_saturate() {
    let keys = format!(
        "{LINE}; padding = [[1, 0]]; dtype = 'u8'; bias = true; \
         scales = {{ src = 'scalar', weights = 'channel', dst = 'scalar' }}; \
         zero_points = {{ src = 'scalar', weights = 'scalar', dst = 'scalar' }}"
    );
    // The sums are 2 × 1, 4 × 1 + 2 × 2, 4 × 2 + 2 × −10 and 4 × −10 + 2 × 245.
    let inputs: &[(_, &[_])] = &[
        ("src", &[11., 12., 0., 255.]),
        ("weights", &[3., 1.]),
        ("bias", &[0.75]),
        ("src_scale", &[0.25]),
        ("weights_scale", &[2.]),
        ("dst_scale", &[0.5]),
        ("src_zero_point", &[10.]),
        ("weights_zero_point", &[-1.]),
        ("dst_zero_point", &[3.]),
    ];
    judge(&keys, inputs, &[("dst", &[6., 12., 0., 255.])], Accuracy::Exact).unwrap();
    judge(&keys, inputs, &[("dst", &[7., 12., 0., 255.])], Accuracy::Exact).unwrap_err();
    judge(&keys, inputs, &[("dst", &[6., 14., 0., 255.])], Accuracy::Fast).unwrap_err();
}

#[test]
fn sixteen_bit_results_are_rounded_once_to_even() {
    // From `base` on, the type holds only even numbers. Two of the sums are ties.
    for (dtype, base) in [("bf16", 256.), ("f16", 2048.)] {
        let inputs: &[(_, &[_])] = &[("src", &[1., base, 3., base + 2.]), ("weights", &[1., 1.])];
        let allows = |keys: &str, dst: [f64; 3]| {
            let keys = format!("{LINE}; dtype = '{dtype}'; {keys}");
            judge(&keys, inputs, &[("dst", &dst)], Accuracy::Exact).is_ok()
        };
        assert!(allows("", [base, base + 4., base + 4.]));
        assert!(!allows("", [base + 2., base + 4., base + 4.]));
        assert!(!allows("", [base, base + 2., base + 4.]));
        let lowered = format!("post_ops = [{{ op = 'linear', beta = -{base} }}]");
        assert!(allows(&lowered, [1., 3., 5.]) && !allows(&lowered, [0., 4., 4.]));
    }
}

#[test]
fn f16_overflows_and_keeps_subnormals_while_bf16_may_flush_them() {
    let allows = |dtype, value, stored| Interval::around(value, 0.0).allows(dtype, stored);
    assert!(allows(DType::F16, 65519., 65504.) && !allows(DType::F16, 65519., f64::INFINITY));
    assert!(allows(DType::F16, 65520., f64::INFINITY) && !allows(DType::F16, 65520., 65504.));
    let [tiny, tinier, normal] = [-24, -130, -126].map(|exponent| 2f64.powi(exponent));
    assert!(allows(DType::F16, tiny, tiny) && !allows(DType::F16, tiny, 0.));
    assert!(allows(DType::Bf16, tinier, tinier) && allows(DType::Bf16, tinier, 0.));
    assert!(!allows(DType::Bf16, normal, 0.));
    assert!(allows(DType::Bf16, NAN, NAN) && !allows(DType::Bf16, NAN, f64::INFINITY));
}

#[test]
fn an_integer_must_store_nan_as_zero() {
    for dtype in [DType::U8, DType::I8, DType::I32] {
        let (nan, either) =
            (Interval::around(NAN, 0.0), Interval { nan: true, ..Interval::around(7.0, 0.0) });
        assert!(nan.allows(dtype, 0.) && either.allows(dtype, 0.) && either.allows(dtype, 7.));
        for wrong in [-128., 1., 127., i32::MAX.into()] {
            assert!(!nan.allows(dtype, wrong) && !either.allows(dtype, wrong));
        }
    }
}

#[test]
fn a_zero_point_leaves_an_i32_sum_exact() {
    let keys = "in_channels = 1; out_channels = 1; input_size = [1]; kernel_size = 1; \
                dtype = { src = 'u8', weights = 'i8', dst = 'i32' }; zero_points.dst = 'scalar'";
    let inputs = [("src", &[3.][..]), ("weights", &[5.]), ("dst_zero_point", &[1e9])];
    let allows = |dst| judge(keys, &inputs, &[("dst", &[dst])], Accuracy::Direct).is_ok();
    assert!(allows(1e9 + 15.) && !allows(1e9 + 14.) && !allows(1e9));
}

#[test]
fn each_gradient_is_rounded_to_its_own_type() {
    let keys = format!(
        "{LINE}; pass = 'backward_weights'; bias = true; \
         dtype = {{ src = 'bf16', dst = 'bf16', weights = 'f32', bias = 'bf16' }}"
    );
    let inputs: &[(_, &[_])] = &[("src", &[1.; 4]), ("diff_dst", &[256., 1., 2.])];
    let allows = |weight, bias| {
        let outputs: &[(_, &[_])] = &[("diff_weights", &[weight; 2]), ("diff_bias", &[bias])];
        judge(&keys, inputs, outputs, Accuracy::Exact).is_ok()
    };
    assert!(allows(259., 260.) && !allows(260., 260.) && !allows(259., 258.));
}

#[test]
fn an_interval_keeps_every_value_that_a_post_op_takes_on_it() {
    let ops = [Unary::Silu, Unary::Mish, Unary::Gelu, Unary::GeluTanh, Unary::HardSwish];
    let others = [Unary::Abs, Unary::Sqrt, Unary::Log, Unary::Pow { exponent: -3.0 }];
    for op in ops.into_iter().chain(others) {
        let interval = Interval::around(-1.0, 2.0).unary(op);
        for x in (-3000..=1000).map(|step| f64::from(step) / 1000.0) {
            assert!(interval.allows(DType::F32, f64::from(unary(op, x) as f32)), "{op:?} at {x}");
        }
    }
    let overflowed = Interval::around(100.0, 0.0).unary(Unary::Exp).binary(Binary::Mul, 1e-10);
    assert!(overflowed.allows(DType::F32, f64::INFINITY) && !overflowed.allows(DType::F32, 1e33));
}

#[test]
fn the_smooth_post_ops_match_their_tabulated_values_at_one() {
    for (op, expected) in [
        (Unary::Sigmoid, 0.731_058_58),
        (Unary::Silu, 0.731_058_58),
        (Unary::Softplus, 1.313_261_69),
        (Unary::Mish, 0.865_098_39),
        (Unary::Gelu, 0.841_344_75),
        (Unary::GeluTanh, 0.841_191_99),
    ] {
        assert!((unary(op, 1.0) - expected).abs() < 1e-8, "{op:?}");
    }
}

#[test]
fn softsign_reaches_one_at_infinity() {
    for (x, expected) in [(0.0, 0.0), (1.0, 0.5), (3.0, 0.75), (f64::INFINITY, 1.0)] {
        assert_eq!([x, -x].map(|x| unary(Unary::Softsign, x)), [expected, -expected]);
    }
    assert!(unary(Unary::Softsign, NAN).is_nan());
}

#[test]
fn a_sample_judges_only_its_pixels() {
    let problem = problem(LINE);
    let inputs = tensors(&problem, LINE_INPUTS);
    let outputs = tensors(&problem, &[("dst", &[12., 0., 34.])]);
    let check = |pixels| {
        Reference::sampled(&problem, &inputs, pixels).unwrap().check(&outputs, Accuracy::Exact)
    };
    assert!(check(vec![2, 0]).is_ok() && check(vec![1]).is_err());
}

#[test]
fn inputs_follow_the_seed_poison_spare_lanes_and_give_sums_of_unit_size() {
    let problem = problem(
        "in_channels = 20; out_channels = 24; input_size = [9, 9]; kernel_size = 3; layout = 'nchw16c'",
    );
    let seeded = |seed| inputs(&problem, Values::Normal, seed).unwrap();
    let values = seeded(1);
    assert!(values == seeded(1) && values != seeded(2));
    assert!(values.0.iter().all(|tensor| tensor.field().role == Role::Input));
    let src = &values["src"];
    assert_eq!((0..src.elements()).filter(|&index| src.get(index).is_nan()).count(), 81 * 12);
    let magnitude = Reference::new(&problem, &values).unwrap().outputs[0].magnitude;
    assert!((0.9..1.1).contains(&magnitude), "{magnitude}");
}
