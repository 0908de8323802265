//! What `kernelgen::build` tells Cargo about the files of a model.

use std::env;
use std::process::Command;

use onnx_rs::ast::{
    DataLocation, DataType, Graph, Model, OperatorSetId, StringStringEntry, TensorProto, ValueInfo,
};

use super::models::{input, node};
use super::project::Project;

/// Makes the test that prints build this file.
const SPEC_VARIABLE: &str = "KERNELGEN_TEST_BUILD";
/// The name of a value, which would be a directive of its own if it were printed.
const TWO_LINES: &str = "sum\ncargo:rustc-cfg=injected";

/// Writes `models/net.onnx`, whose three constants lie in these files.
fn project(name: &str, locations: [&'static str; 3]) -> Project {
    let project = Project::new(name);
    let constant = |(name, location)| {
        project.write(&format!("models/{location}"), [0; 8]);
        TensorProto::from_raw(name, vec![2], DataType::Float, &[])
            .with_data_location(DataLocation::External)
            .with_external_data(vec![StringStringEntry { key: "location", value: location }])
    };
    let graph = Graph {
        input: vec![input("x", DataType::Float, &["2"])],
        initializer: ["a", "b", "c"].into_iter().zip(locations).map(constant).collect(),
        node: vec![node(TWO_LINES, "Sum", &["x", "a", "b", "c"])],
        output: vec![ValueInfo { name: TWO_LINES, ..Default::default() }],
        ..Default::default()
    };
    let opset_import = vec![OperatorSetId { domain: "", version: 17 }];
    let model = Model { ir_version: 8, opset_import, graph: Some(graph), ..Default::default() };
    project.write("models/net.onnx", onnx_rs::encode(&model));
    project
}

/// Builds a spec in a process of its own, as a build script would. Gives the lines that Cargo would
/// act on, and the error if there is one.
fn build(project: &Project, spec: &str) -> (Vec<String>, Option<String>) {
    let output = Command::new(env::current_exe().unwrap())
        .args([
            "generated::directives::each_file_of_a_model_is_watched_once",
            "--exact",
            "--nocapture",
        ])
        .current_dir(project.path(""))
        .env(SPEC_VARIABLE, spec)
        .env("OUT_DIR", project.path("out"))
        .output()
        .unwrap();
    let [out, error] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    let directives = out.lines().filter(|line| line.trim_start().starts_with("cargo:"));
    (directives.map(str::to_owned).collect(), (!output.status.success()).then_some(error))
}

fn watching(path: &str) -> String {
    format!("cargo:rerun-if-changed={path}")
}

#[test]
fn each_file_of_a_model_is_watched_once() {
    if let Some(spec) = env::var_os(SPEC_VARIABLE) {
        // The harness may have left its line open.
        println!();
        return kernelgen::build(spec).unwrap();
    }
    let odd = "parts/größe = {1} #2.bin";
    let project = project("directives", ["net.data", odd, "net.data"]);
    project.write("kernels.toml", "[[model]]\nfile = 'models/net.onnx'\n");
    let data = ["net.data", odd].map(|name| {
        let path = project.path("models").join(name).canonicalize().unwrap();
        watching(path.to_str().unwrap())
    });
    let of_model = [&[watching("models/net.onnx")], &data[..]].concat();
    assert_eq!(build(&project, "models/net.onnx"), (of_model.clone(), None));
    let of_spec = [vec![watching("kernels.toml")], of_model].concat();
    assert_eq!(build(&project, "kernels.toml"), (of_spec, None));
}

#[test]
#[cfg(unix)]
fn the_name_of_external_data_cannot_add_a_directive() {
    for name in ["a\ncargo:rustc-cfg=injected", "a\rcargo:rustc-cfg=injected", "a "] {
        let project = project("directives-names", [name; 3]);
        let (directives, error) = build(&project, "models/net.onnx");
        assert_eq!(directives, [watching("models/net.onnx")]);
        super::project::assert_mentions(
            &error.unwrap(),
            &["Cargo cannot watch", &name.escape_debug().to_string()],
        );
        assert!(!project.path("out").exists());
    }
}
