//! Models and sizes that cannot be served.

use safetensors::Dtype;
use safetensors::tensor::TensorView;

use crate::model::Model;
use crate::{Folder, has};

#[test]
fn a_refusal_lists_its_nodes_and_proposes_a_cut_that_works() {
    let folder = Model::new(
        "input x 1,4,9; floats w 6,4,3; declare a 1,4,9
         a Tan x; b Conv a,w; c Relu b; y NonZero c; output y",
    )
    .folder();
    let (status, text) = folder.call("verify net.onnx");
    assert_eq!(status, 1, "{text}");
    has(
        &text,
        "2 of its nodes|Tan \"a\"|NonZero \"y\"|2 of 4 nodes|inputs = [\"a\"]|outputs = [\"c\"]",
    );

    let (_, cut) = text.split_once("table:").unwrap();
    folder.write("net.toml", format!("[[model]]\nfile = 'net.onnx'{cut}"));
    has(&folder.succeeds("verify net.toml"), " 0 failed");
    has(&folder.succeeds("explain net.toml"), "`a` f32 [1, 4, 9]|`c` f32 [1, 6, 7]");
}

#[test]
fn a_proposed_part_needs_none_of_its_own_results() {
    let folder = Model::new(
        "input x 1,4,L; floats u 4,4,1; floats v 4,4,3; declare b 1,4,L
         a Conv x,u; n Shape a; b Tan a; c Add b,a; d Conv c,v pads=1,1; y Reshape d,n; output y",
    )
    .folder();
    let (_, text) = folder.call("check net.onnx");
    has(&text, "4 of 6 nodes|inputs = [\"b\", \"a\"]|outputs = [\"y\"]");
    let (_, cut) = text.split_once("table:").unwrap();
    folder.write("net.toml", format!("[[model]]\nfile = 'net.onnx'{cut}"));
    has(&folder.succeeds("verify net.toml"), " 0 failed");
}

#[test]
fn a_part_may_start_at_a_value_that_only_the_spec_describes() {
    let folder = Model::new("input x 2,4; a Scaler x; y Relu a; output y").folder();
    folder.refuses("check net.onnx", "give its `inputs`, `outputs` and `shapes`");
    let keys = "[[model]]\nfile = 'net.onnx'\ninputs = ['a']\nshapes = { a = ['n', 4] }\n";
    has(&folder.write("net.toml", keys).succeeds("explain net.toml"), "`y` f32 [`n`, 4]");
    folder.write("net.toml", format!("{keys}dims = {{ m = 3 }}"));
    folder.refuses("check net.toml", "`dims` names \"m\"");
}

#[test]
fn the_symbol_of_an_unnamed_extent_can_be_fixed() {
    let folder = Model::new("input x 1,L; a Concat x,x axis:1; y Relu a; output y").folder();
    folder.write("net.toml", "[[model]]\nfile = 'net.onnx'\ninputs = ['a']\ndims = { a_1 = 6 }");
    has(&folder.succeeds("explain net.toml"), "`y` f32 [1, 6]");
}

#[test]
fn channels_that_no_weights_bound_are_refused_before_memory_is_taken() {
    Model::new("input x 1,4,9; input w 2147483648,4,3; y Conv x,w; output y")
        .folder()
        .refuses("explain net.onnx", "exceeds the limit of 512 MiB");
}

fn write_input(folder: &Folder, shape: [usize; 3]) {
    let zeros = vec![0; 4 * shape.iter().product::<usize>()];
    let x = TensorView::new(Dtype::F32, shape.into(), &zeros).unwrap();
    folder.write("in.safetensors", safetensors::serialize([("x", x)], None).unwrap());
}

#[test]
fn sizes_that_the_graph_cannot_serve_are_errors() {
    const RUN: &str = "run net.onnx --input in.safetensors --output out.safetensors";
    let folder = Model::new("input x 1,2,L; floats w 3,2,5; y Conv x,w; output y").folder();
    for (shape, phrase) in [
        ([1, 2, 4], "`L` = 4: "),
        ([1, 2, 4], "Conv \"y\" needs"),
        ([1, 2, 0], "`L` must be at least 1"),
        ([1, 3, 9], "expected F32 [1, 2, `L`]"),
    ] {
        write_input(&folder, shape);
        folder.refuses(RUN, phrase);
    }
    write_input(&folder, [1, 2, 5]);
    folder.succeeds(RUN);

    for (keys, phrase) in [
        ("dims = { L = 4 }", "Conv \"y\""),
        ("plan_for = { L = 4 }", "choose other sizes with `plan_for`"),
        ("plan_for = { M = 9 }", "`plan_for` names \"M\""),
    ] {
        folder.write("net.toml", format!("[[model]]\nfile = 'net.onnx'\n{keys}"));
        for command in ["verify", "explain", "bench"] {
            folder.refuses(&format!("{command} net.toml"), phrase);
        }
    }
}
