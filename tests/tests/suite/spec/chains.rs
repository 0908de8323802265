//! Which lists of kernels are chains, and what is said of the others.

use kernelgen::problem::{ChainBlocking, Isa};

use super::{faults, kernel, parse, refuses};

/// `a` and `b` with these changes, each of which keeps the shape [1, 10, 7, 6] unless told
/// otherwise, and then a chain with these keys.
fn spec(a: &str, b: &str, chain: &str) -> String {
    let kernel = |name, changes: &str| {
        let usual = ["out_channels = 6", "padding = 1"].into_iter();
        let usual = usual.filter(|line| !changes.contains(line.split(' ').next().unwrap()));
        kernel(&format!("name = '{name}'; {}; {changes}", Vec::from_iter(usual).join("; ")))
    };
    format!("{}{}[[chain]]\n{}\n", kernel("a", a), kernel("b", b), chain.replace("; ", "\n"))
}

const PAIR: &str = "name = 'c'; kernels = ['a', 'b']";

/// Checks the message of the one fault, and that it quotes each of the `|`-separated `lines`.
#[track_caller]
fn refuses_at(text: &str, phrases: &str, lines: &str) {
    refuses(text, phrases);
    let error = parse(text).unwrap_err().to_string();
    for line in lines.split('|').chain(["kernels = ["]) {
        assert!(error.contains(&format!("| {line}")), "no {line:?} in:\n{error}");
    }
}

#[test]
fn neighbours_that_disagree_are_shown_with_both_places_and_both_shapes() {
    for (a, b, phrases) in [
        ("out_channels = 5", "in_channels = 6", "channels|f32 [1, 10, 7, 5]|f32 [1, 10, 7, 6]"),
        ("input_size = [9, 7]", "input_size = [10, 7]", "size|[1, 9, 7, 6]|[1, 10, 7, 6]"),
        ("input_size = [70]", "input_size = [10, 7]", "size|[1, 70, 6]|[1, 10, 7, 6]"),
        ("batch = 2", "batch = 3", "batch|[2, 10, 7, 6]|[3, 10, 7, 6]"),
        (
            "dtype = 'bf16'",
            "dtype = 'f16'",
            "type|writes bf16 [1, 10, 7, 6]|reads f16 [1, 10, 7, 6]",
        ),
        (
            "layout = 'nchw'",
            "layout = 'nchw8c'",
            "[1, 6, 10, 7] in `nchw`|[1, 1, 10, 7, 8] in `nchw8c`",
        ),
        ("dynamic = 'batch'", "dynamic = 'length'", "the same `dynamic`"),
    ] {
        refuses_at(&spec(a, b, PAIR), &format!("`a` and `b`|{phrases}"), &format!("{a}|{b}"));
    }
    // A key that is not written is shown as its kernel's header, and one from `[defaults]` there.
    refuses_at(&spec("batch = 2", "", PAIR), "batch", "batch = 2|[[kernel]]");
    let text = format!("[defaults]\nbatch = 4\n{}", spec("", "batch = 2", PAIR));
    refuses_at(&text, "[4, 10, 7, 6]|[2, 10, 7, 6]", "batch = 4|batch = 2");
    let twice = "name = 'c'; kernels = ['a', 'a']";
    refuses_at(&spec("out_channels = 5", "", twice), "`a` and `a`", "out_channels = 5");
}

#[test]
fn only_forward_kernels_without_a_stream_or_an_early_sum_are_links() {
    for pass in ["backward_data", "backward_weights"] {
        let key = format!("pass = '{pass}'");
        refuses_at(&spec("", &key, PAIR), &format!("`b` is a `{pass}`|only `forward`"), &key);
    }
    let stream = "input_size = [9]; padding = 'causal'; streaming = true";
    refuses_at(&spec(stream, "input_size = [9]", PAIR), "`a` is `streaming`", "streaming = true");
    let sum = "post_ops = ['sum']";
    refuses_at(&spec(sum, "", PAIR), "`a` has a `sum`|only the last", sum);
    refuses_at(&spec("", sum, "name = 'c'; kernels = ['b', 'b']"), "`b` has a `sum`", sum);
    assert_eq!(parse(&spec("", sum, PAIR)).unwrap().chains[0].chain.links().len(), 2);
}

#[test]
fn operands_of_one_name_are_one_tensor() {
    let add = |keys: &str| format!("post_ops = [{{ op = 'add', operand = 'x', {keys} }}]");
    let element = add("per = 'element'");
    let shared = parse(&spec(&element, &element, PAIR)).unwrap().chains.remove(0).chain;
    assert_eq!(Vec::from_iter(shared.args().into_iter().map(|it| it.name)), ["src", "x", "dst"]);

    for (other, phrase) in [
        (add("per = 'channel'"), "f32 [6]"),
        (add("per = 'element', dtype = 'bf16'"), "bf16 [1, 10, 7, 6]"),
        (format!("{element}; stride = 2"), "[1, 5, 4, 6]"),
        (format!("{element}; layout.dst = 'nchw'"), "[1, 6, 10, 7] in `nchw`"),
    ] {
        let lines = format!("{element}|{}", other.split(';').next().unwrap());
        let phrases = format!("`x` is one tensor|`a` reads f32 [1, 10, 7, 6]|{phrase}");
        refuses_at(&spec(&element, &other, PAIR), &phrases, &lines);
    }
    let blocked = format!("{element}; layout = 'nchw8c'");
    let text = spec(&blocked, &format!("{blocked}; out_channels = 7"), PAIR);
    refuses_at(&text, "for 6 channels|for 7", &element);
    let open = format!("{element}; dynamic = 'length'");
    let text = spec(&open, &format!("{open}; stride = [2, 1]; padding = [[5, 6], 1]"), PAIR);
    refuses_at(&text, "lengths of `a` and `b` can differ", &element);
}

#[test]
fn a_chain_has_the_instruction_sets_that_all_its_kernels_allow() {
    let isas = |a, b| parse(&spec(a, b, PAIR)).unwrap().chains.remove(0).isas;
    assert_eq!(isas("", ""), [Isa::Avx512, Isa::Avx2, Isa::Neon, Isa::Portable]);
    assert_eq!(isas("isa = ['sse41', 'avx2']", ""), [Isa::Avx2, Isa::Sse41]);
    let narrow = "dtype = { src = 'u8', weights = 'i8' }";
    assert!(isas(narrow, "").contains(&Isa::Avx512Vnni));
    let (a, b) = ("isa = 'avx2'", "isa = 'sse41'");
    refuses_at(&spec(a, b, PAIR), "no instruction set", &format!("{a}|{b}"));
    refuses_at(&spec(narrow, b, PAIR), "no instruction set", b);
}

#[test]
fn each_key_of_a_chain_is_checked() {
    for (keys, phrases) in [
        ("kernels = ['a']", "`name`"),
        ("name = 'c'", "`kernels`"),
        ("name = 'a'; kernels = ['a']", "`a` is already taken by a kernel"),
        ("name = 'runtime'; kernels = ['a']", "runtime"),
        ("name = 'c'; kernels = []", "at least one kernel"),
        ("name = 'c'; kernels = 'a'", "a list"),
        ("name = 'c'; kernels = [1]", "a string"),
        ("name = 'c'; kernels = ['a', 'missing']", "`missing`, which is no kernel"),
        ("name = 'c'; kernels = ['c']", "`c`, which is no kernel"),
    ] {
        refuses(&spec("", "", keys), phrases);
    }
    for (keys, phrases) in [
        ("bias = true", "`bias`"),
        ("[[chain]]; name = 'c'; kernels = ['a']", "taken by an earlier chain"),
        ("blocking.avx2.cuts = [2]", "1 to 1"),
        ("blocking.avx2.cuts = [0]", "1 to 1"),
        ("blocking.avx2.strip_pixels = 0", "strip_pixels"),
        ("blocking.avx2.strip_pixel = 9", "`strip_pixels`"),
        ("blocking.portable.cuts = []", "has no blocking"),
    ] {
        refuses(&spec("", "", &format!("{PAIR}; {keys}")), phrases);
    }
    let (open, cut) = ("dynamic = 'batch'", "blocking.avx2.cuts = [1]");
    refuses(&spec(open, open, &format!("{PAIR}; {cut}")), "a `dynamic` chain is never cut");
    refuses(&spec("", "", &format!("name = 'c'; kernels = ['a']; {cut}")), "only one kernel");
    refuses(&spec("", "", PAIR).replace("[[chain]]", "[chain]"), "`[[chain]]`");

    let keys = "name = 'c'; kernels = ['a', 'b', 'a']; blocking.avx2.cuts = [2, 1, 2]";
    let tables = parse(&spec("", "", keys)).unwrap().chains.remove(0).tuning.blocking;
    assert_eq!(tables[&Isa::Avx2], ChainBlocking { cuts: Some(vec![1, 2]), strip_pixels: None });
}

#[test]
fn a_faulty_kernel_is_reported_once_and_hides_no_fault_of_a_chain() {
    refuses(&spec("groups = 0", "", PAIR), "groups");
    let text = spec("groups = 0", "", "name = 'c'; kernels = ['a', 'missing']");
    assert_eq!(faults(&parse(&text).unwrap_err()).len(), 2);
}

#[test]
fn links_and_chains_have_limits() {
    let links = |count| spec("", "", &format!("name = 'c'; kernels = {:?}", vec!["a"; count]));
    assert_eq!(parse(&links(32)).unwrap().chains[0].chain.links().len(), 32);
    refuses(&links(33), "limit|32");

    let chain = |index| format!("[[chain]]\nname = 'c{index}'\nkernels = ['a']\n");
    let chains = |count| spec("", "", PAIR) + &String::from_iter((1..count).map(chain));
    assert_eq!(parse(&chains(1000)).unwrap().chains.len(), 1000);
    refuses(&chains(1001), "limit|1000");
}

#[test]
fn the_example_in_the_manual_is_valid() {
    let manual = include_str!("../../../../docs/chains.md");
    let example = manual.split("```").find_map(|part| part.strip_prefix("toml")).unwrap();
    assert_eq!(parse(example).unwrap().chains[0].chain.links().len(), 3);
}
