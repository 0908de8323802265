//! The keys of pools and matrix products.

use kernelgen::problem::{Fault, Problem};
use kernelgen::spec;
use kernelgen_tests::cases::random_pools;

use super::{parse, refuses};

const MAX: &str = "op = 'max_pool'; in_channels = 6; input_size = [10, 7]; kernel_size = 3";
const MEAN: &str = "op = 'avg_pool'; in_channels = 6; input_size = [10, 7]; kernel_size = 3";
const LINEAR: &str = "op = 'linear'; in_channels = 6; out_channels = 4";
const MATMUL: &str = "op = 'matmul'; in_channels = 6; out_channels = 4; input_size = [5, 2]";
const CONV: &str = "in_channels = 6; out_channels = 4; input_size = [10]; kernel_size = 3";

fn table(keys: &str) -> String {
    format!("[[kernel]]\nname = 'probe'\n{}\n", keys.replace("; ", "\n"))
}

fn problem(text: &str) -> Problem {
    parse(text).unwrap_or_else(|error| panic!("{error}")).kernels.remove(0).problem
}

#[test]
fn each_has_its_own_fields() {
    for (keys, expected) in [
        (MAX, "src [1, 10, 7, 6], dst [1, 3, 2, 6]"),
        (
            &format!("{MEAN}; out_channels = 6; ceil_mode = true"),
            "src [1, 10, 7, 6], dst [1, 4, 3, 6]",
        ),
        (
            &format!("{LINEAR}; bias = true"),
            "weights [4, 6], bias [4], src [1, 1, 6], dst [1, 1, 4]",
        ),
        (MATMUL, "weights [6, 4], src [1, 5, 2, 6], dst [1, 5, 2, 4]"),
    ] {
        let problem = problem(&table(keys));
        let fields = [problem.params(), problem.args()].concat().into_iter();
        let fields = Vec::from_iter(fields.map(|it| format!("{} {:?}", it.name, it.shape)));
        assert_eq!(fields.join(", "), expected);
    }
}

#[test]
fn a_key_that_does_not_apply_is_refused() {
    for (keys, extra, phrases) in [
        (MAX, "bias = true", "`bias` does not apply to `max_pool`|`add`"),
        (MAX, "groups = 6", "`groups` does not apply"),
        (MAX, "out_channels = 4", "`out_channels`|`in_channels`"),
        (MAX, "count_include_pad = false", "`count_include_pad`|only to `avg_pool`"),
        (MAX, "output_padding = 1", "`output_padding`|only to `deconv`"),
        (MAX, "pass = 'backward_data'", "`pass` of `max_pool` must be `forward`"),
        (MAX, "padding = 3", "`padding`|less than the window's reach"),
        (MAX, "padding = [[-1, 0], 0]", "`padding`|at least 0"),
        (MAX, "algorithm = 'winograd'", "`algorithm`|`auto` or `direct`"),
        (MAX, "streaming = true", "`streaming` does not apply"),
        (MAX, "dtype = 'u8'", "`dtype`|a pool reads"),
        (MAX, "dtype = { dst = 'f16' }", "`dtype`|`f16` in `dst`"),
        (MAX, "scales = { dst = 'scalar' }", "`scales` does not apply"),
        (MAX, "return_indices = true", "no indices"),
        (MAX, "padding = 'same'; dynamic = ['length']", "`padding`|`dynamic`"),
        (MEAN, "dilation = 2", "`dilation` does not apply to `avg_pool`"),
        (MEAN, "zero_points = { src = 'scalar' }", "`zero_points` does not apply"),
        (MEAN, "divisor_override = 2", "`linear`"),
        (LINEAR, "kernel_size = 1", "`kernel_size` does not apply to `linear`"),
        (LINEAR, "stride = 2", "`stride`|no filter"),
        (LINEAR, "groups = 2", "`groups` does not apply"),
        (MATMUL, "padding = 1", "`padding` does not apply to `matmul`"),
        (MATMUL, "dilation = 2", "`dilation`|no filter"),
        (MATMUL, "output_padding = 1", "`output_padding` does not apply"),
        (CONV, "ceil_mode = true", "`ceil_mode` does not apply to `conv`"),
        ("op = 'max_pool'", "in_channels = 6; input_size = [4]", "`kernel_size` is required"),
        ("op = 'max_pool'", "kernel_size = 2; input_size = [4]", "`in_channels` is required"),
        ("op = 'MaxPool2d'", "in_channels = 6", "did you mean `max_pool`"),
        ("op = 'AveragePool'", "in_channels = 6", "did you mean `avg_pool`"),
        ("op = 'GlobalAveragePool'", "in_channels = 6", "equal to `input_size`"),
        ("op = 'Gemm'", "in_channels = 6", "`linear` for weights of `[out, in]`"),
    ] {
        refuses(&table(&format!("{keys}; {extra}")), phrases);
    }
}

#[test]
fn a_default_that_does_not_apply_is_passed_over() {
    for (keys, defaults) in [
        (MEAN, "bias = true; out_channels = 4; groups = 2; dilation = 2; algorithm = 'winograd'"),
        (MATMUL, "kernel_size = 3; stride = 2; padding = 'same'; groups = 2; streaming = true"),
        (CONV, "ceil_mode = true; count_include_pad = false"),
    ] {
        let text = format!("[defaults]\n{}\n{}", defaults.replace("; ", "\n"), table(keys));
        assert_eq!(problem(&text), problem(&table(keys)));
    }
}

#[test]
fn each_survives_its_description_and_its_table() {
    let pools = random_pools(40).into_iter().map(|kernel| kernel.problem());
    for own in pools.chain([LINEAR, MATMUL].map(|keys| problem(&table(keys)))) {
        assert_eq!(problem(&spec::table("k", &own)), own);
        assert_eq!(Problem::new(own.to_description()), Ok(own));
    }
}

#[test]
fn a_description_keeps_the_same_rules() {
    let keys = |faults: Vec<Fault>| Vec::from_iter(faults.into_iter().flat_map(|fault| fault.key));
    let mut pool = problem(&table(MEAN)).to_description();
    (pool.groups, pool.bias, pool.axes[1].dilation) = (3, true, 2);
    assert_eq!(keys(Problem::new(pool).unwrap_err()), ["groups", "dilation", "bias"]);
    let mut product = problem(&table(MATMUL)).to_description();
    (product.axes[0].kernel, product.axes[1].pad_end) = (2, 1);
    assert_eq!(keys(Problem::new(product).unwrap_err()), ["kernel_size", "padding"]);
}
