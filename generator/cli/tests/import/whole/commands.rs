//! What `verify`, `explain`, `bench` and `tune` report, on a model alone and beside a kernel.

use serde_json::{Value, json};

use crate::model::Model;
use crate::{Folder, has};

const MODEL: &str = "[[model]]\nfile = 'net.onnx'\nplan_for = { L = 16 }\n";
const KERNEL: &str = "[[kernel]]\nname = 'lone'\nin_channels = 2\nout_channels = 2\n\
    input_size = [8]\nkernel_size = 1\n";

fn folder() -> Folder {
    let folder = Model::new(
        "input x 1,4,L; floats w 8,4,3
         a Conv x,w pads=1,1; b Relu a; y MaxPool b kernel_shape=2 strides=2; output y",
    )
    .folder();
    folder.write("net.toml", MODEL).write("both.toml", [KERNEL, MODEL].concat());
    folder
}

fn report(folder: &Folder, line: &str) -> Value {
    serde_json::from_str(&folder.succeeds(&format!("{line} --json"))).unwrap()
}

/// Checks what `explain` and `bench` both say of a body.
fn check_steps(body: &Value) {
    let steps = body["steps"].as_array().unwrap();
    let named =
        |node: &str| steps.iter().find(|it| it["nodes"].as_array().unwrap().contains(&node.into()));
    let (convolution, pool) = (named("Conv \"a\"").unwrap(), named("MaxPool \"y\"").unwrap());
    assert_eq!(convolution["nodes"], json!(["Conv \"a\"", "Relu \"b\""]));
    assert_eq!(convolution["flops"], 2.0 * 8.0 * 4.0 * 3.0 * 16.0);
    assert_eq!(pool["shape"], json!([1, 8, 8]));
    let shares: f64 = steps.iter().map(|step| step["share"].as_f64().unwrap()).sum();
    assert!((shares - 1.0).abs() < 1e-9, "{body}");
    for (key, least) in [("weights", 384), ("packed", 384), ("arena", 512), ("scratch", 512)] {
        assert!(body[format!("{key}_bytes")].as_u64().unwrap() >= least, "{key} in {body}");
    }
}

#[test]
fn explain_lists_the_steps_of_each_body() {
    let folder = folder();
    let text = folder.succeeds("explain net.toml --isa avx512 --disassembly");
    has(&text, "at `L` = 16|`x` f32 [1, 4, `L`]|Conv \"a\", Relu \"b\"|weights|arena|vfmadd");
    let model = &report(&folder, "explain net.toml --isa avx2,portable")["models"][0];
    assert_eq!(model["outputs"][0]["shape"], json!([1, 8, 8]));
    (0..2).for_each(|body| check_steps(&model["bodies"][body]));
}

#[test]
fn explain_draws_what_each_step_reads() {
    let folder = Model::new(
        r#"input x 1,16,8; floats u 16,16,1; floats v 16,16,3; floats w 4,32,1
         a"\& Conv x,u; b Relu a"\&; c Conv x,v pads=1,1; d Concat b,c axis:1; y Conv d,w; output y"#,
    )
    .folder();
    folder.write("net.toml", "[[model]]\nfile = 'net.onnx'\nlayout = 'nhwc'");
    let picture = folder.succeeds("explain net.toml --dot --isa avx2");
    let edges = Vec::from_iter(picture.lines().map(str::trim).filter(|line| line.contains("->")));
    let expected = "port0 -> step0|port0 -> step1|step0 -> join2_0|step1 -> join2_0|\
        join2_0 -> step2|step2 -> port1";
    assert_eq!(edges.join("|"), expected, "{picture}");
    has(&picture, r#"net on avx2|Conv \"a\\\"\\\\&amp;\"\lRelu \"b\"\l"#);
    folder.write("lone.toml", KERNEL).refuses("explain lone.toml --dot", "the spec has none");
}

#[test]
fn bench_times_the_model_and_its_steps() {
    let folder = folder();
    has(&folder.succeeds("bench net.onnx --seconds 0 --sequence"), "net on |MaxPool \"y\"|arena");
    let times = report(&folder, "bench net.toml --seconds 0 --threads 2 --against net.onnx");
    let model = &times["models"][0];
    assert_eq!((&model["model"], &model["sizes"]), (&json!("net"), &json!({ "L": 16 })));
    assert!(["microseconds", "speedup"].iter().all(|key| model[key].as_f64().unwrap() > 0.0));
    check_steps(model);
}

#[test]
fn kernels_and_models_are_chosen_apart() {
    let folder = folder();
    for (options, expected) in [
        ("", [1, 1]),
        (" --kernel lone", [1, 0]),
        (" --model n*", [0, 1]),
        (" --model net --kernel lone", [1, 1]),
    ] {
        for command in ["explain", "bench --seconds 0"] {
            let all = report(&folder, &format!("{command} both.toml --isa portable{options}"));
            let counts = ["kernels", "models"].map(|key| all[key].as_array().map_or(0, Vec::len));
            assert_eq!(counts, expected, "{command}{options}");
        }
        let all = report(&folder, &format!("verify both.toml --isa portable{options}"));
        let bodies = all["bodies"].as_array().unwrap();
        let passed = |key| {
            bodies.iter().filter(|it| it[key].is_string() && it["status"] == "passed").count()
        };
        assert_eq!(["kernel", "model"].map(passed), expected);
    }
    folder.refuses("verify both.toml --model lone", "no model `lone`; its models are [`net`]");
    folder.refuses("verify net.toml --kernel net", "a model is chosen with --model");
}

#[test]
fn verify_names_the_first_node_that_differs() {
    // Sums in `f32` cannot hold `a` beside so large a number, and those in `f64` can.
    let folder = Model::new(
        "input x 1,4,16; input z 1,4,16; scalar large 1e7
         a Tanh x; b Mul z,large; c Add a,b; d Sub c,b; e Sigmoid d; y Add e,a; output y",
    )
    .folder();
    let (status, text) = folder.call("verify net.onnx --isa portable");
    assert_eq!(status, 1, "{text}");
    has(&text, "FAILED: element| of \"y\" is |the first node that differs is Sub \"d\"");
}

#[test]
fn verify_passes_no_model_on_nan_alone() {
    let with = |first: &str| {
        Model::new(&format!("input x 1,64; a {first} x; b Log a; y ReduceMean b; output y"))
            .folder()
    };
    has(&with("Identity").succeeds("verify net.onnx --isa portable"), "1 passed");
    with("Neg").refuses("verify net.onnx", "nothing but NaN");
}
