//! oneDNN's `dw` post-op makes two kernels and a chain.

use kernelgen::problem::DType::{Bf16, F32, I8, U8};
use kernelgen::problem::{Layout, Per, PostOp, Problem, Unary};
use kernelgen::spec::Spec;

use crate::{Folder, has};

const SHAPE: &str = "mb2ic4oc6_ih8kh1_iw7kw1";

/// The links of the one chain that a text gives, and its spec.
#[track_caller]
fn imported(text: &str) -> ([Problem; 2], String) {
    let folder = Folder::new();
    has(&folder.write("list", text).succeeds("import list"), "2 kernels and 1 chain");
    folder.succeeds("check list.toml");
    let chain = Spec::read(&folder.path("list.toml")).unwrap().chains.remove(0).chain;
    ([chain.first().clone(), chain.last().clone()], folder.text("list.toml"))
}

#[track_caller]
fn with(options: &str) -> [Problem; 2] {
    imported(&format!("{options} {SHAPE}")).0
}

fn logged(tensors: &str, attributes: &str, shape: &str) -> String {
    format!(
        "onednn_verbose,v1,primitive,exec,cpu,convolution,any,forward_inference,{tensors},\
         {attributes},alg:convolution_direct,{shape},0.5\n"
    )
}

#[test]
fn each_kernel_has_the_post_ops_on_its_side() {
    let folder = Folder::new();
    let list = format!(
        "--dir=FWD_B --attr-post-ops=add:f32:per_oc+relu+dw:k3s2p1+mul:f32:per_tensor+sum \
         {SHAPE}n\"block\" {SHAPE}n\"block\""
    );
    has(
        &folder.write("list", list).succeeds("import list --layout nchw"),
        "4 kernels and 2 chains",
    );
    let spec = Spec::read(&folder.path("list.toml")).unwrap();
    let names = ["block_conv", "block_dw", "block_conv_2", "block_dw_2", "block", "block_2"];
    assert_eq!(spec.module_names(), names);

    let chain = &spec.chains[1].chain;
    let (first, second) = (chain.first(), chain.last());
    assert!(matches!(first.post_ops[..], [PostOp::Binary(..), PostOp::Unary(Unary::Relu)]));
    assert!(matches!(
        second.post_ops[..],
        [PostOp::Binary(..), PostOp::Sum { zero_point: None, .. }]
    ));
    assert_eq!((second.groups, second.out_channels, second.bias), (6, 6, true));
    assert_eq!([first.dst_layout, second.dst_layout], [Layout::Nchw; 2]);
    let args = Vec::from_iter(chain.args().into_iter().map(|field| field.name));
    assert_eq!(args, ["src", "operand1", "operand4", "dst"]);
    folder.succeeds("verify list.toml");
}

#[test]
fn the_output_is_the_input_over_the_stride_rounded_up() {
    // The begin, end and output of the axes of 8 and of 7.
    for (post_op, expected) in [
        ("dw:k3s1p1", [[1, 1, 8], [1, 1, 7]]),
        ("dw_k3s1p1", [[1, 1, 8], [1, 1, 7]]),
        ("DW_K3S2P1", [[1, 1, 4], [1, 1, 4]]),
        ("dw:k3s2p0", [[0, 1, 4], [0, 2, 4]]),
        ("dw:k5s1p1", [[1, 3, 8], [1, 3, 7]]),
        ("dw:k3s1p2", [[2, 0, 8], [2, 0, 7]]),
        ("dw:k1s3p2", [[2, -3, 3], [2, -2, 3]]),
    ] {
        let [_, second] = with(&format!("--attr-post-ops={post_op}"));
        let axes = second.axes.iter().map(|it| [it.pad_begin, it.pad_end, it.output]);
        assert_eq!(Vec::from_iter(axes), expected, "{post_op}");
    }
}

#[test]
fn types_and_bias_follow_the_first_kernel() {
    for (options, types, bias) in [
        ("--dt=bf16 --attr-post-ops=dw:k3s1p1", [Bf16, Bf16, F32], None),
        ("--dt=bf16 --bia-dt=bf16 --attr-post-ops=dw:k3s1p1:bf16", [Bf16; 3], Some(Bf16)),
        ("--cfg=s8s8u8 --dir=FWD_B --attr=post_ops='relu;dw_k3s2p1:s8'", [U8, I8, I8], Some(F32)),
    ] {
        let [_, second] = with(options);
        let found = second.types;
        assert_eq!([found.src, found.weights, found.dst], types, "{options}");
        assert_eq!(second.bias.then_some(found.bias), bias, "{options}");
    }
}

#[test]
fn every_spelling_gives_the_same_scales() {
    let (scalar, channel) = (Some(Per::Scalar), Some(Per::Channel));
    for options in [
        "--attr-scales=dst:common:2+attr_post_op_dw_wei:per_oc+attr_post_op_dw_dst:common:4 \
         --attr-post-ops=dw:k3s1p1:u8",
        "--attr-scales=dst:common:2* --attr-post-ops=dw:k3s1p1:u8:per_oc:2*:common:4*",
    ] {
        let scales = with(&format!("--dt=u8:s8:u8 {options}")).map(|it| it.scales);
        let scales = scales.map(|of| [of.src, of.weights, of.dst]);
        assert_eq!(scales, [[None, None, scalar], [scalar, channel, scalar]], "{options}");
    }
}

#[test]
fn a_log_gives_the_tensors_of_both_kernels() {
    let tensors = "src:s8:a:blocked:acdb::f0 wei:s8:a:blocked:abcd::f0 bia:f32:a:blocked:a::f0 \
                   src_fused:u8:a:blocked:aBcd8b::f0 wei_fused:s8::blocked:debcA16a::f0 \
                   bia_fused:undef::undef::: dst:f32::blocked:aBcd8b::f0";
    let line = |post_op| {
        let attributes = format!(
            "attr-scales:dst:0:f32+attr_post_op_dw_wei:3:f32 attr-post-ops:eltwise_relu+{post_op}"
        );
        logged(tensors, &attributes, SHAPE)
    };
    let ([first, second], spec) = imported(&line("dw:k3s2p1:f32").repeat(2));
    has(&spec, "2 calls|\"debcA16a\"|Give `src_scale`");
    assert_eq!((first.types.dst, first.bias, first.dst_layout), (U8, true, Layout::Nchw8c));
    assert_eq!((second.types.dst, second.bias, second.dst_layout), (F32, false, Layout::Nchw8c));
    assert_eq!((first.scales.weights, second.scales.weights), (None, Some(Per::Channel)));

    let log = line("dw:k3s2p1:f32") + &line("dw:k3s1p1:f32");
    has(&Folder::new().write("log", log).succeeds("import log"), "4 kernels and 2 chains");
}

#[test]
fn an_older_log_leaves_the_value_in_between_to_be_inferred() {
    let tensors = "src_u8::blocked:acdb:f0 wei_s8::blocked:abcd:f0 dst_f32::blocked:acdb:f0";
    for shape in ["ic4oc6_ih8oh8kh1ph0", "ic4oc6_ih8oh4kh1ph0"] {
        let log = logged(tensors, "attr-post-ops:dw_k3s2p1:f32:2+eltwise_relu", shape);
        let ([first, second], spec) = imported(&log);
        has(&spec, "The log omits");
        assert_eq!((first.types.dst, first.axes[0].output), (U8, 8));
        assert_eq!((second.types.dst, second.axes[0].output), (F32, 4));
        assert_eq!(second.scales.weights, Some(Per::Channel));
    }
}

#[test]
fn what_makes_no_chain_is_refused() {
    for (options, phrase) in [
        ("--attr-post-ops=dw", "like `k3s1p1`"),
        ("--attr-post-ops=dw:k3s0p1", "like `k3s1p1`"),
        ("--attr-post-ops=dw:k3s1p99999999999999999999", "like `k3s1p1`"),
        ("--attr-post-ops=dw:k2147483648s2147483648p2147483648", "in its `dw` post-op"),
        ("--attr-post-ops=dw:k3s1p1:f64", "no type like"),
        ("--attr-post-ops=dw:k3s1p1+dw:k3s1p1", "only one `dw`"),
        ("--attr-post-ops=sum+dw:k3s1p1", "only the last kernel"),
        ("--attr-post-ops=dw:k3s1p1 --dir=BWD_D", "forward pass"),
        ("--attr-post-ops=dw:k3s1p1 --deconv", "2-D convolution"),
        ("--dt=s8 --attr-post-ops=dw:k3s1p1:s8:common:1:common:1:common", "too many"),
        ("--dt=s8 --attr-post-ops=dw:k3s1p1 --attr-zero-points=dst:common:1", "no zero point"),
        ("--dt=s8 --attr-scales=attr_post_op_dw_wei:per_oc", "no `dw` post-op"),
    ] {
        Folder::new().write("list", format!("{options} {SHAPE}")).refuses("import list", phrase);
    }
    Folder::new()
        .write("list", "--attr-post-ops=dw:k3s1p1 ic4oc4iw9kw1")
        .refuses("import list", "2-D");
}
