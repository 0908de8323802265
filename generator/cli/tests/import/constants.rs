//! Weights that a model computes from constants, and branches that constants choose.

use half::f16;
use kernelgen::problem::DType;
use onnx_rs::ast::{Attribute, AttributeType, DataType, TensorProto};

use crate::fusion::{bytes, tensor};
use crate::model::{Model, numbers};
use crate::{Folder, has};

const PARAMS: &str = "net.params.safetensors";

/// A model in which `nodes` give the weights `w` of a convolution.
fn convolving(nodes: &str, tensors: &[TensorProto<'static>]) -> Model {
    let mut model = Model::new(&format!("input x 1,2,3; {nodes}; y Conv x,w"));
    model.0.initializer.extend_from_slice(tensors);
    model
}

#[track_caller]
fn weights(folder: &Folder) -> Vec<f32> {
    let said = folder.succeeds("import net.onnx");
    let mut warnings = said.lines().filter(|line| line.contains("warning"));
    assert!(
        warnings.all(|it| it.ends_with("in f32, because its input is not quantised")),
        "{said}"
    );
    has(&said, "left to the caller: nothing");
    let (_, data) = tensor(folder, PARAMS, "y.weights");
    data.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}

fn codes(dtype: DataType, data: &'static [u8]) -> TensorProto<'static> {
    TensorProto::from_raw("q", vec![2, 2, 1], dtype, data)
}

/// The model with another number for its one tensor of the type `Float4e2m1`.
fn renumbered(model: &Model, code: u8) -> Folder {
    let (mut data, folder) = (model.bytes(), Folder::new());
    let at = data.windows(2).position(|field| field == [0x10, 23]).unwrap();
    data[at + 1] = code;
    folder.write("net.onnx", data);
    folder
}

#[test]
fn every_quantised_type_is_folded() {
    for stored in [
        codes(DataType::Int4, &[0xe1, 0x46]),
        codes(DataType::Int16, &[1, 0, 0xfe, 0xff, 6, 0, 4, 0]),
        codes(DataType::Float8e4m3fn, &[0x38, 0xc0, 0x4c, 0x48]),
    ] {
        let model = convolving("scalar s 0.5; w DequantizeLinear q,s", &[stored]);
        assert_eq!(weights(&model.folder()), [0.5, -1.0, 3.0, 2.0]);
    }
    let scales = TensorProto::from_f32("s", vec![2, 1, 1], vec![0.5, 4.0]);
    let blocked = convolving(
        "w DequantizeLinear q,s axis:1 block_size:2",
        &[codes(DataType::Int8, &[1, 2, 3, 4]), scales],
    );
    assert_eq!(weights(&blocked.folder()), [0.5, 1.0, 12.0, 16.0]);
}

#[test]
fn a_dequantised_filter_has_its_output_dtype() {
    let nodes = "scalar s 0.1; w DequantizeLinear q,s output_dtype:10";
    let folder = convolving(nodes, &[codes(DataType::Int8, &[1, 2, 4, 8])]).folder();
    folder.succeeds("import net.onnx");
    assert_eq!(folder.kernels("net.toml")[0].types.weights, DType::F16);
    let halves = [0.1, 0.2, 0.4, 0.8].map(|it| f16::from_f32(it).to_le_bytes());
    assert_eq!(tensor(&folder, PARAMS, "y.weights").1, halves.concat());
}

#[test]
fn a_type_with_a_high_number_is_no_damage() {
    let scale = TensorProto::from_raw("s", vec![], DataType::Float4e2m1, &[126]);
    let tensors = [codes(DataType::Int8, &[1, 2, 3, 4]), scale];
    let model = convolving("w DequantizeLinear q,s output_dtype:1", &tensors);
    assert_eq!(weights(&renumbered(&model, 24)), [0.5, 1.0, 1.5, 2.0]);
    has(&renumbered(&model, 99).succeeds("import net.onnx"), "1 kernel|cannot be folded");
}

#[test]
fn computed_filters_are_folded() {
    let v = [TensorProto::from_f32("v", vec![2, 2, 1], vec![3.0, 4.0, 0.0, -1.25])];
    for (nodes, expected) in [
        ("w Transpose v perm=1,0,2", [3.0, 0.0, 4.0, -1.25]),
        ("scalar g 5; n ReduceL2 v axes=1,2; u Div v,n; w Mul u,g", [3.0, 4.0, 0.0, -5.0]),
        ("scalar s 2; q QuantizeLinear v,s; w DequantizeLinear q,s", [4.0, 4.0, 0.0, 0.0]),
    ] {
        assert_eq!(weights(&convolving(nodes, &v).folder()), expected, "{nodes}");
    }
    let said = convolving("w Sinh v", &v).folder().succeeds("import net.onnx");
    has(&said, r#"Conv "y" needs the constant "w", which cannot be folded|1 Sinh"#);
}

#[test]
fn a_factor_that_would_underflow_f16_stays_out_of_the_weights() {
    let imported = |divisor: &str| {
        let folder = Model::new(&format!(
            "input x 1,2,3; floats w 2,2,1; y Conv x,w; scalar k {divisor}; z Div y,k"
        ))
        .folder();
        folder.succeeds("import net.onnx --dtype f16");
        (tensor(&folder, PARAMS, "y.weights").1, folder.text("net.toml"))
    };
    let halves = |factor: f32| {
        let halves = numbers("w", 4).into_iter().map(|it| f16::from_f32(it * factor));
        Vec::from_iter(halves.flat_map(f16::to_le_bytes))
    };
    let (stored, text) = imported("1e7");
    assert_eq!(stored, halves(1.0));
    has(&text, r#"op = "linear""#);
    let (stored, text) = imported("4");
    assert_eq!((stored, text.contains("post_ops")), (halves(0.25), false));
}

#[test]
fn a_known_condition_chooses_its_branch() {
    let choosing = |condition: &str| {
        let mut model = Model::new(&format!(
            "input x N,2,5; {condition}; first If c; second If c; z Relu second; output z"
        ));
        let count = model.0.node.len();
        for (node, source) in model.0.node[count - 3..].iter_mut().zip(["x", "first"]) {
            for (name, weights, taps) in [("then_branch", "a", 1), ("else_branch", "b", 2)] {
                let text =
                    format!("floats {weights} 2,2,{taps}; y Conv {source},{weights}; output y");
                let (g, r#type) = (Some(Box::new(Model::new(&text).0)), AttributeType::Graph);
                node.attribute.push(Attribute { name, g, r#type, ..Default::default() });
            }
        }
        model.folder()
    };
    for (length, name, taps) in [(5, "a", 1), (6, "b", 2)] {
        let folder =
            choosing(&format!("s Shape x; index i 2; l Gather s,i; index n {length}; c Equal l,n"));
        folder.succeeds("import net.onnx");
        let kernels = folder.kernels("net.toml").into_iter();
        let seen = Vec::from_iter(kernels.map(|it| (it.axes[0].input, it.post_ops.len())));
        assert_eq!(seen, [(5, 0), (6 - taps as i64, 1)]);
        has(&folder.text("net.toml"), r#"dst: "first"|src: "first"|dst: "z""#);
        for field in ["y.weights", "y_2.weights"] {
            assert_eq!(tensor(&folder, PARAMS, field).1, bytes(&numbers(name, 4 * taps)));
        }
    }
    choosing("input c 1").refuses("import net.onnx", "in a subgraph");
}
