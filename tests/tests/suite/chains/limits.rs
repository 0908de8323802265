//! Chains at the limits: scratch follows the strips, nothing overflows, and results stay right.

use kernelgen::driver;
use kernelgen::execute::CallOptions;
use kernelgen::problem::Isa;
use kernelgen_tests::chains::{ChainCase, body, check_each, expect_links, inputs, link_bodies};
use kernelgen_tests::properties::run;
use kernelgen_tests::random::{ChainText, Kernel};

use crate::limits::{SPARSE, VAST};

/// The planner's strips, the smallest, and the largest.
const BLOCKINGS: [&str; 3] =
    ["", "cuts = [], strip_pixels = 1", "cuts = [], strip_pixels = 1099511627776"];
/// The largest strips of a `dynamic` chain take 1 GiB for each thread, which is too much to run.
const MODEST: &[&str] = BLOCKINGS.split_at(2).0;
const SAME: &str = "kernel_size = 3; padding = 1";
const RESIDUAL: &str = "post_ops = [{ op = 'add', operand = 'skip', per = 'element' }]";

/// Kernels that all have the `common` keys. Each but the first gets its size from the one before.
fn chain(common: &str, links: &[&str]) -> ChainText {
    let mut kernels: Vec<Kernel> = Vec::new();
    for (index, keys) in links.iter().enumerate() {
        let kernel = Kernel::new(&format!("link_{index}")).with_keys(common).with_keys(keys);
        let size =
            |before: &Kernel| Vec::from_iter(before.problem().axes.iter().map(|it| it.output));
        kernels.push(match kernels.last().map(size) {
            Some(size) => kernel.with("input_size", format!("{size:?}")),
            None => kernel,
        });
    }
    ChainText::new("extreme", kernels)
}

fn blocked(text: &ChainText, blockings: &[&str]) -> Vec<ChainText> {
    blockings.iter().map(|&keys| text.clone().with_blocking(|| keys.to_owned())).collect()
}

/// Each shape between two plain kernels, with each blocking.
fn surrounded(common: &str, shapes: &[&str], blockings: &[&str]) -> Vec<ChainText> {
    let chains = shapes.iter().flat_map(|shape| {
        let is_size = |key: &&str| key.starts_with("input_size") || key.starts_with("batch");
        let size = Vec::from_iter(shape.split("; ").filter(is_size)).join("; ");
        let text = chain(
            &format!("in_channels = 5; out_channels = 5; {common}; {size}"),
            &[&format!("{SAME}; {RESIDUAL}"), shape, SAME],
        );
        blocked(&text, blockings)
    });
    chains.collect()
}

/// Those that are not refused for a limit.
fn within_limits(mut chains: Vec<ChainText>) -> Vec<ChainText> {
    chains.retain(|text| {
        !driver::check(&text.spec()).is_err_and(|it| it.to_string().contains("limit"))
    });
    assert!(!chains.is_empty());
    chains
}

fn equals_its_links(case: &ChainCase) {
    let inputs = inputs(&case.chain);
    case.on_each_isa(|isa| {
        let plan = case.plan(isa);
        let outputs =
            run(&body(&plan, isa), &inputs, CallOptions { threads: 3, ..Default::default() });
        expect_links(&mut link_bodies(&plan, isa), &case.chain, &inputs, &outputs);
    });
}

fn scratch(case: &ChainCase, isa: Isa) -> usize {
    let body = body(&case.plan(isa), isa);
    let schedule = body.schedule();
    schedule.shared_bytes + schedule.local_bytes + schedule.kept_bytes
}

#[test]
fn scratch_does_not_grow_with_the_height_or_the_length() {
    let links = [
        &format!("in_channels = 16; out_channels = 64; kernel_size = 1; {RESIDUAL}"),
        "in_channels = 64; out_channels = 64; groups = 64; kernel_size = 3; stride = 2",
        "in_channels = 64; out_channels = 32; kernel_size = 3; padding = 1",
        "in_channels = 32; out_channels = 8; op = 'deconv'; kernel_size = 4; stride = 2",
    ];
    for keys in ["layout = 'nhwc'", "layout = 'nchw'", "dynamic = ['length']"] {
        // Each is large enough that the planner has no reason to keep its strips small for balance.
        for sizes in [["[200000, 64]", "[20000000, 64]"], ["[10000000]", "[1000000000]"]] {
            let [short, long] =
                sizes.map(|size| chain(&format!("input_size = {size}; {keys}"), &links));
            let short = ChainCase::new(short);
            check_each([long], |long| {
                long.on_each_isa(|isa| {
                    let [few, many] = [&short, long].map(|case| scratch(case, isa));
                    assert!(many <= few + few / 4 && many < 8 << 20, "{few} bytes grow to {many}");
                });
            });
        }
    }
}

/// Its one strip would be the work of one thread, and every thread would have room for all of it.
#[test]
fn a_wide_image_of_one_row_is_cut() {
    let sizes = ["[1, 400000]", "[1, 700, 700]"];
    let common = |size| format!("in_channels = 64; out_channels = 64; input_size = {size}");
    let links = ["kernel_size = 1", "kernel_size = 1; groups = 64", "kernel_size = 1"];
    check_each(sizes.map(|size| chain(&common(size), &links)), |case| {
        case.on_each_isa(|isa| assert_eq!(case.plan(isa).blocking().cuts, Some(vec![1, 2])));
    });
}

#[test]
fn long_steps_give_right_results() {
    check_each(surrounded("layout = 'nchw'", &SPARSE, &BLOCKINGS), equals_its_links);
    check_each(surrounded("dynamic = ['batch']", &SPARSE, MODEST), equals_its_links);
}

#[test]
fn long_steps_along_a_dynamic_length_give_right_results_or_meet_a_limit() {
    let further = [
        "input_size = [9]; kernel_size = 1; stride = 1099511627776",
        "input_size = [9]; kernel_size = 3; stride = 10000",
        "input_size = [9]; kernel_size = 3; dilation = 100000; padding = 100000",
        "op = 'deconv'; input_size = [2]; kernel_size = 3; stride = 65536; padding = 32760",
    ];
    let chains = surrounded("dynamic = ['length']", &[&SPARSE[..6], &further].concat(), MODEST);
    check_each(within_limits(chains), equals_its_links);
}

#[test]
fn vast_chains_have_small_bodies() {
    let kinds = ["layout = 'nchw'", "dynamic = ['batch', 'length']"];
    let chains = kinds.into_iter().flat_map(|common| surrounded(common, &VAST, &BLOCKINGS));
    // Making a body checks its size and its instructions.
    check_each(within_limits(chains.collect()), |case| {
        case.on_each_isa(|isa| assert_eq!(body(&case.plan(isa), isa).schedule().steps.len(), 3));
    });
}

#[test]
fn strides_that_multiply_past_any_integer_do_not_overflow() {
    let link = "kernel_size = 1; stride = 1099511627776";
    let common = "in_channels = 3; out_channels = 3; input_size = [7]";
    check_each(blocked(&chain(common, &[link; 6]), &BLOCKINGS), equals_its_links);
    let open = chain(&format!("{common}; dynamic = ['length']"), &[link; 6]);
    check_each(within_limits(blocked(&open, MODEST)), equals_its_links);
}

#[test]
fn the_most_links_fit_and_are_right() {
    let common = format!("in_channels = 19; out_channels = 19; input_size = [40, 5]; {SAME}");
    let links = ["algorithm = 'direct'", "groups = 19", "algorithm = 'winograd'", RESIDUAL];
    check_each(blocked(&chain(&common, &links.repeat(8)), MODEST), equals_its_links);
}

#[test]
fn the_lines_of_a_dynamic_length_have_a_limit() {
    let refusal = |dilation: i64| {
        let common = "in_channels = 64; out_channels = 64; input_size = [9]; dynamic = ['length']";
        let wide = format!("kernel_size = 2; dilation = {dilation}; padding = 'causal'");
        driver::check(&chain(common, &["kernel_size = 1", &wide]).spec()).err()
    };
    assert!(refusal((1 << 22) - 1).is_none());
    let error = refusal(1 << 22).unwrap().to_string();
    assert!(error.contains("limit of 1 GiB") && error.contains("kernels = ["), "{error}");
}
