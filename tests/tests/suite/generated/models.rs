//! A program runs ONNX models: from a crate, and as a build script includes them.

use std::fs;

use kernelgen::Builder;
use kernelgen::spec::Spec;
use onnx_rs::ast::{
    Attribute, AttributeType, DataType, Dimension, Graph, Model, Node, OperatorSetId, TensorProto,
    TensorShape, TensorShapeDimension, TensorTypeProto, TypeProto, TypeValue, ValueInfo,
};

use super::chains::runs_on_each_isa;
use super::project::{Project, assert_mentions, repository, shared_runtime, small, stdout};

const MAIN: &str = include_str!("../../../fixtures/models.rs");
const COUNTING: &str = include_str!("../../../fixtures/counting.rs");
const WEIGHTS: &str = "kernels/src/open/weights.safetensors";

const SPEC: &str = "\
    [[model]]\nname = 'fixed'\nfile = 'net.onnx'\ndims = { length = 21 }\n\
    [[model]]\nname = 'open'\nfile = 'net.onnx'\nweights = 'external'\n\
    [[model]]\nname = 'other'\nfile = 'net.onnx'\nweights = 'external'\noutputs = ['y']\n\
    isa = 'portable'\n";

/// It would end a comment, a literal or a line, or start a test in the docs.
const ODD_NAME: &str = "picked\n```\n\"*/\u{202e}??/\\";

pub fn input(
    name: &'static str,
    elem_type: DataType,
    shape: &[&'static str],
) -> ValueInfo<'static> {
    let dim = shape.iter().map(|&size| TensorShapeDimension {
        value: size.parse().map_or(Dimension::Param(size), Dimension::Value),
        denotation: "",
    });
    let shape = Some(TensorShape { dim: dim.collect() });
    let value = Some(TypeValue::Tensor(TensorTypeProto { elem_type, shape }));
    ValueInfo { name, r#type: Some(TypeProto { value, denotation: "" }), ..Default::default() }
}

pub fn node(output: &'static str, op: &'static str, inputs: &[&'static str]) -> Node<'static> {
    let (input, op_type) = (inputs.to_vec(), op.into());
    Node { name: output, op_type, input, output: vec![output], ..Default::default() }
}

/// What `fixtures/models.rs` computes. Its weights are multiples of `step`.
fn model(step: f32) -> Vec<u8> {
    let ramp = |count: i16| Vec::from_iter((0..count).map(|index| f32::from(index - 8) * step));
    let ints =
        |name, ints| Attribute { name, ints, r#type: AttributeType::Ints, ..Default::default() };
    let graph = Graph {
        input: vec![
            input("Signal:0", DataType::Float, &["1", "2", "length"]),
            input("index", DataType::Int64, &["2"]),
        ],
        initializer: vec![
            TensorProto::from_f32("w", vec![3, 2, 3], ramp(18)),
            TensorProto::from_f32("table", vec![5], ramp(5)),
        ],
        node: vec![
            Node {
                attribute: vec![ints("pads", vec![1, 1])],
                ..node("c", "Conv", &["Signal:0", "w"])
            },
            node("y", "Relu", &["c"]),
            Node { attribute: vec![ints("axes", vec![2])], ..node("mean", "ReduceMean", &["y"]) },
            node("type", "Tanh", &["mean"]),
            node(ODD_NAME, "Gather", &["table", "index"]),
        ],
        output: ["y", "type", ODD_NAME].map(|name| ValueInfo { name, ..Default::default() }).into(),
        ..Default::default()
    };
    onnx_rs::encode(&Model {
        ir_version: 8,
        opset_import: vec![OperatorSetId { domain: "", version: 17 }],
        graph: Some(graph),
        ..Default::default()
    })
}

/// A project with the model, and with a spec that starts with `head`.
pub fn project(name: &str, head: &str) -> (Project, Spec) {
    let project = Project::new(name);
    project.write("net.onnx", model(0.125));
    project.write("kernels.toml", format!("{head}{SPEC}"));
    let spec = Spec::read(&project.path("kernels.toml")).unwrap();
    (project, spec)
}

fn program(folder: &str) -> String {
    format!("{MAIN}const MODULES: &str = {folder:?};\n")
}

#[test]
fn the_models_of_a_crate_are_right_and_do_not_allocate() {
    let (project, spec) = project("models", "");
    project.generate(&spec, &shared_runtime()).unwrap();
    assert_mentions(&project.read("kernels/README.md"), &["`fixed`", "Model::new()"]);
    project.app("[dependencies]\nkernels.path = \"../kernels\"\n", &program("../kernels/src"));
    project.write("app/src/counting.rs", COUNTING);
    runs_on_each_isa(&project);
    project.lint("kernels", &["--no-default-features"]);
    stdout(project.cargo("kernels", &["doc", "--no-deps"]).env("RUSTDOCFLAGS", "-D warnings"));
}

#[test]
fn so_are_those_of_a_build_script_with_editable_bodies_and_a_kernel() {
    let head = format!("[crate]\nbodies = 'dynasm'\n{}", small("layer", ""));
    let (project, _) = project("models-script", &head);
    let builder = Builder::new().out_dir(project.path("out")).cargo_directives(false);
    builder.build(project.path("kernels.toml")).unwrap();
    builder.build(project.path("net.onnx")).unwrap();
    assert!(project.path("out/kernelgen/net/net/weights.safetensors").exists());
    let (runtime, main) = (repository("runtime"), program("../out/kernelgen/kernels"));
    project.app(
        &format!(
            "[dependencies]\nkernelgen-runtime = {{ path = {runtime:?}, features = ['dynasm'] }}\n"
        ),
        &format!("{main}mod kernels {{ kernelgen_runtime::include_kernels!(\"kernels\"); }}"),
    );
    project.write("app/src/counting.rs", COUNTING.replace("use kernels", "use crate::kernels"));
    runs_on_each_isa(&project);
}

#[test]
fn weights_are_brought_up_to_date_and_removed_unless_they_were_edited() {
    let (project, spec) = project("models-weights", "");
    let generate = |spec| project.generate(spec, &shared_runtime());
    generate(&spec).unwrap();
    assert!(generate(&spec).unwrap().written.is_empty());

    project.write("net.onnx", model(0.25));
    let written = generate(&spec).unwrap().written;
    assert!(written.contains(&project.path(WEIGHTS)));
    assert!(written.iter().all(|path| path.ends_with("weights.safetensors")), "{written:?}");

    let mut edited = fs::read(project.path(WEIGHTS)).unwrap();
    *edited.last_mut().unwrap() ^= 1;
    project.write(WEIGHTS, &edited);
    project.write("net.onnx", model(0.5));
    assert_mentions(&generate(&spec).unwrap_err().to_string(), &[WEIGHTS, "was edited"]);

    let without = super::project::spec(&small("layer", ""));
    generate(&without).unwrap();
    assert!(!project.path("kernels/src/fixed").exists());
    assert_eq!(fs::read(project.path(WEIGHTS)).unwrap(), edited);
}

#[test]
fn a_bad_model_is_refused_before_a_file_is_written() {
    let (project, spec) = project("models-bad", "");
    project.write("net.onnx", &model(0.125)[..40]);
    let error = project.generate(&spec, &shared_runtime()).unwrap_err();
    assert_mentions(&error.to_string(), &["net.onnx"]);
    assert!(!project.path("kernels").exists());
}
