//! A program feeds the stream of a model.

use kernelgen::spec::Spec;
use onnx_rs::ast::{
    Attribute, AttributeType, DataType, Graph, Model, Node, OperatorSetId, TensorProto, ValueInfo,
};

use super::chains::runs_on_each_isa;
use super::models::{input, node};
use super::project::{Project, shared_runtime, stdout};

const MAIN: &str = include_str!("../../../fixtures/model_streams.rs");
const COUNTING: &str = include_str!("../../../fixtures/counting.rs");

/// Two convolutions with a residual branch, each of which looks ahead by one position.
fn model() -> Vec<u8> {
    let ramp = |count: i16| Vec::from_iter((0..count).map(|index| f32::from(index - 8) / 32.0));
    let pads = Attribute {
        name: "pads",
        ints: vec![1, 1],
        r#type: AttributeType::Ints,
        ..Default::default()
    };
    let padded = |node| Node { attribute: vec![pads.clone()], ..node };
    let graph = Graph {
        input: vec![input("x", DataType::Float, &["batch", "2", "length"])],
        initializer: vec![
            TensorProto::from_f32("v", vec![3, 2, 3], ramp(18)),
            TensorProto::from_f32("w", vec![3, 3, 3], ramp(27)),
        ],
        node: vec![
            padded(node("a", "Conv", &["x", "v"])),
            padded(node("b", "Conv", &["a", "w"])),
            node("y", "Add", &["a", "b"]),
        ],
        output: vec![ValueInfo { name: "y", ..Default::default() }],
        ..Default::default()
    };
    onnx_rs::encode(&Model {
        ir_version: 8,
        opset_import: vec![OperatorSetId { domain: "", version: 17 }],
        graph: Some(graph),
        ..Default::default()
    })
}

/// A project with the generated crate of a spec that starts with `head`.
pub fn project(name: &str, head: &str) -> Project {
    let project = Project::new(name);
    project.write("net.onnx", model());
    project
        .write("kernels.toml", format!("{head}[[model]]\nfile = 'net.onnx'\nstreaming = 'length'"));
    let spec = Spec::read(&project.path("kernels.toml")).unwrap();
    project.generate(&spec, &shared_runtime()).unwrap();
    project
}

#[test]
fn a_stream_gives_the_whole_signal_and_does_not_allocate() {
    let project = project("model-streams", "");
    project.app("[dependencies]\nkernels.path = \"../kernels\"\n", MAIN);
    project.write("app/src/counting.rs", COUNTING);
    runs_on_each_isa(&project);
    project.lint("kernels", &["--no-default-features"]);
    stdout(project.cargo("kernels", &["doc", "--no-deps"]).env("RUSTDOCFLAGS", "-D warnings"));
}
