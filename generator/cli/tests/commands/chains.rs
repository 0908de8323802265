//! Commands take a chain's name wherever they take a kernel's.

use kernelgen::problem::Isa;
use safetensors::{Dtype, SafeTensors};
use serde_json::json;

use crate::{Folder, bytes};

const SPEC: &str = "
[defaults]
in_channels = 1
out_channels = 1
dynamic = ['length']

[[kernel]]
name = 'pairs'
input_size = [9]
kernel_size = 2
post_ops = [{ op = 'add', operand = 'skip', per = 'element' }]

[[kernel]]
name = 'halve'
input_size = [8]
kernel_size = 2
stride = 2
bias = true

[[chain]]
name = 'both'
kernels = ['pairs', 'halve']
blocking.avx2.strip_pixels = 1
";
const RUN: &str = "run spec.toml --kernel both --input in --output out";

type Stored = (&'static str, Dtype, &'static [usize], &'static [f32]);

const TENSORS: [Stored; 5] = [
    ("src", Dtype::F32, &[1, 5, 1], &[1., 2., 3., 4., 5.]),
    ("skip", Dtype::F32, &[1, 4, 1], &[100., 200., 300., 400.]),
    ("pairs.weights", Dtype::F32, &[1, 1, 2], &[10., 1.]),
    ("halve.weights", Dtype::F32, &[1, 1, 2], &[1., 2.]),
    ("halve.bias", Dtype::F32, &[1], &[0.5]),
];

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("spec.toml", SPEC);
    folder
}

#[track_caller]
fn expect_output(folder: &Folder) {
    let file = folder.read("out");
    let file = SafeTensors::deserialize(&file).unwrap();
    let dst = file.tensor("dst").unwrap();
    assert_eq!((file.len(), dst.shape()), (1, &[1, 2, 1][..]));
    assert_eq!(dst.data(), bytes(&[112. + 2. * 223. + 0.5, 334. + 2. * 445. + 0.5]));
}

#[test]
fn run_takes_each_kernels_parameters_and_the_length_of_the_file() {
    let folder = folder();
    folder.write_tensors(&TENSORS);
    for max_isa in Isa::ALL {
        folder.write("out", "old");
        folder.call_capped(&format!("{RUN} --threads 3"), max_isa.name()).succeeds();
        expect_output(&folder);
    }

    let other: Stored = ("other.weights", Dtype::F32, &[1], &[0.]);
    folder.write_tensors(&[&TENSORS[2..], &[other]].concat());
    folder.write("params", folder.read("in"));
    folder.write_tensors(&TENSORS[..2]);
    folder.write("out", "old");
    assert_eq!(folder.call(&format!("{RUN} --params params")).succeeds().err, "");
    expect_output(&folder);
}

#[test]
fn run_names_what_does_not_fit_a_chain() {
    let folder = folder();
    let [src, _, pairs, halve, _] = TENSORS;
    folder.write_tensors(&[src, ("skip", Dtype::F32, &[1, 2, 1], &[0.; 2]), pairs, halve]);
    let phrases = ["`halve.bias` is missing", "`skip` is F32 [1, 2, 1], expected F32 [1, 4, 1]"];
    folder.call(RUN).fails(1, &phrases);
    folder.write_tensors(&[("src", Dtype::F32, &[1, 2, 1], &[0.; 2])]);
    folder.call(RUN).fails(1, &["`length` is 2, but the shortest with an output is 3"]);
}

#[test]
fn run_refuses_a_bad_scale_or_zero_point_of_any_kernel() {
    let folder = folder();
    let keys = "dtype = 'u8'\nscales.dst = 'scalar'\nzero_points.src = 'scalar'\n\
                in_channels = 4\nout_channels = 4\ninput_size = [1]\nkernel_size = 1";
    let kernels = "kernel = [{ name = 'pairs' }, { name = 'halve' }]";
    let chain = "chain = [{ name = 'both', kernels = ['pairs', 'halve'] }]";
    folder.write("spec.toml", format!("{kernels}\n{chain}\n[defaults]\n{keys}"));
    folder.write_tensors(&[
        ("src", Dtype::U8, &[1, 1, 4], &[0.]),
        ("pairs.weights", Dtype::I8, &[4, 4, 1], &[0.; 4]),
        ("pairs.dst_scale", Dtype::F32, &[1], &[1.]),
        ("pairs.src_zero_point", Dtype::I32, &[1], &[f32::from_bits(256)]),
        ("halve.weights", Dtype::I8, &[4, 4, 1], &[0.; 4]),
        ("halve.dst_scale", Dtype::F32, &[1], &[0.]),
        ("halve.src_zero_point", Dtype::I32, &[1], &[0.]),
    ]);
    folder.call(RUN).fails(1, &["pairs.src_zero_point", "256", "halve.dst_scale"]);
}

#[test]
fn check_verify_and_bench_list_a_chain_as_they_list_a_kernel() {
    let folder = folder();
    let checked = folder.call("check spec.toml").succeeds().out;
    assert_eq!(checked, "spec.toml: 2 valid kernels and 1 valid chain\n");

    let report = folder.call("verify spec.toml --kernel bo* --json").json();
    let bodies = report["bodies"].as_array().unwrap();
    assert!(bodies.len() == 4 && bodies.iter().all(|body| body["kernel"] == "both"));
    assert_eq!((&report["failed"], &bodies[3]["status"]), (&json!(0), &json!("passed")));

    let report = folder.call("bench spec.toml --against spec.toml --seconds 0 --json").json();
    assert_eq!(report["kernels"][2]["kernel"], "both");
    assert!(report["kernels"][2]["speedup"].as_f64().unwrap() > 0.0);
    folder.call("verify spec.toml --kernel boht").fails(1, &["nearest is `both`"]);
}

#[test]
fn explain_shows_the_parts_the_strips_and_each_link() {
    let folder = folder();
    let explained = || {
        let report = folder.call("explain spec.toml --kernel both --isa avx2 --json").json();
        report["kernels"][0].clone()
    };
    let chain = explained();
    let names =
        |key: &str| Vec::from_iter(chain[key].as_array().unwrap().iter().map(|it| &it["name"]));
    assert_eq!(names("params"), ["pairs.weights", "halve.weights", "halve.bias"]);
    assert_eq!(names("args"), ["src", "skip", "dst"]);
    let body = &chain["bodies"][0];
    assert_eq!(body["plan"]["parts"], "pairs → halve");
    assert_eq!(body["sequences"], json!([{ "min_threads": 1, "rounds": 1, "tasks": [4] }]));
    assert_eq!(body["links"][1]["kernel"], "halve");
    let text = folder.call("explain spec.toml --kernel both --disassembly").succeeds().out;
    for phrase in ["4 of up to 1 pixels", "in cache", "done twice", "link `halve`"] {
        assert!(text.contains(phrase), "no {phrase:?} in {text}");
    }

    folder.write(
        "spec.toml",
        SPEC.replace("dynamic", "# ").replace("strip_pixels = 1", "cuts = [1]"),
    );
    let plan = &explained()["bodies"][0]["plan"];
    assert_eq!([&plan["parts"], &plan["strips"]], ["pairs | halve", "none"]);
}
