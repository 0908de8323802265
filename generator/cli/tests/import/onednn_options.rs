//! Each of oneDNN's options and attributes is served, refused, or without effect on the result.

use kernelgen::problem::{DType, Layout, Per, PostOp, Problem, Unary};

use crate::{Folder, has};

const SHAPE: &str = "mb2ic4oc6_ih5kh1";

/// The one kernel that a text gives, and its spec.
#[track_caller]
fn imported(text: &str) -> (Problem, String) {
    let folder = Folder::new();
    folder.write("list", text).succeeds("import list");
    let [kernel] = folder.kernels("list.toml").try_into().unwrap();
    (kernel, folder.text("list.toml"))
}

#[track_caller]
fn with(options: &str) -> (Problem, String) {
    imported(&format!("{options} {SHAPE}"))
}

/// A log's line for an integer convolution.
fn logged(src: &str, attributes: &str) -> String {
    format!(
        "onednn_verbose,exec,cpu,convolution,any,forward_inference,src_u8::blocked:{src}:f0 \
         wei_s8::blocked:abcd:f0 dst_u8::blocked:acdb:f0,{attributes},alg:convolution_direct,\
         {SHAPE},0.5\n"
    )
}

#[test]
fn a_layout_is_served_or_said_to_be_replaced() {
    for (options, layout) in [
        ("--stag=any --wtag=any", Layout::Nhwc),
        ("--stag=axb --wtag=oihw", Layout::Nhwc),
        ("--stag=aBx8b", Layout::Nchw8c),
        ("--stag=nChw16c", Layout::Nchw16c),
        ("--strides=100x25x5x1::", Layout::Nchw),
        ("--strides=100x1x20x4::", Layout::Nhwc),
        ("--attr-post-ops=add:f32:per_tensor:axb", Layout::Nhwc),
    ] {
        let (kernel, spec) = with(options);
        assert!(kernel.src_layout == layout && !spec.contains("replaced"), "{options}: {spec}");
    }
    for (options, note) in [
        ("--stag=nChw4c", "`src` with the layout \"nChw4c\""),
        ("--stag=chwn", "`src` with the layout \"chwn\""),
        ("--stag=aBcd32b", "`src` with the layout \"aBcd32b\""),
        ("--stag=aBcd48b", "`src` with the layout \"aBcd48b\""),
        ("--dtag=ABcd16a16b", "`dst` with the layout \"ABcd16a16b\""),
        ("--wtag=hwio", "`weights` with the layout \"hwio\""),
        ("--deconv --wtag=oihw", "`weights` with the layout \"oihw\""),
        ("--strides=200x25x5x1::", "`src` with the strides \"200x25x5x1\""),
        ("--strides=:8x1x1x1:", "`weights` with the strides \"8x1x1x1\""),
        ("--attr-post-ops=add:f32:per_tensor:abx", "`operand1` with the layout \"abx\""),
    ] {
        let (kernel, spec) = with(options);
        assert_eq!([kernel.src_layout, kernel.dst_layout], [Layout::Nhwc; 2], "{options}");
        has(&spec, &format!("# Layout replaced: oneDNN has {note}"));
    }
    let log = ["acdb", "aBcd4b", "acdb:200x1x40x8"].map(|src| logged(src, "")).concat();
    has(&imported(&log).1, "3 calls|layout \"aBcd4b\"|strides \"200x1x40x8\"");
}

#[test]
fn types_are_those_that_benchdnn_would_use() {
    use DType::{Bf16, F32, I8, U8};
    for (options, expected) in [
        ("--dt=f32 --cfg=u8s8u8", [U8, I8, U8, F32]),
        ("--cfg=u8s8u8 --dt=f32", [F32; 4]),
        ("--dt=u8", [U8, U8, U8, F32]),
        ("--dt=bf16 --dir=FWD_I --bia-dt=bf16", [Bf16; 4]),
        ("--dt=bf16 --dir=FWD_B --bia-dt=bf16", [Bf16, Bf16, Bf16, F32]),
    ] {
        let types = with(options).0.types;
        assert_eq!([types.src, types.weights, types.dst, types.bias], expected, "{options}");
    }
    assert!(with("--dir=FWD_B --bia-dt=undef").0.bias);
    has(&with("--dt=s8 --bia-dt=s32").1, "`bias` in `i32`");
    has(&with("--dt=s8 --attr-scales=wei:per_oc:bf16").1, "`weights_scale` in `bf16`");
    has(&with("--dt=s8 --dir=FWD_B --attr-oscale=per_oc").1, "multiply `bias`");
    has(&with("").1, "no bias");
}

#[test]
fn what_would_change_the_result_is_refused() {
    for (options, phrase) in [
        ("--atr-post-ops=relu", "line 1: \"--atr-post-ops\" is no option"),
        ("--bia_dt=bf16", "did you mean `--bia-dt`?"),
        ("--attr-postops=relu", "did you mean `--attr-post-ops`?"),
        ("--matmul", "is no option"),
        ("--dt", "lacks `=`"),
        ("--attr=postops='relu'", "postops"),
        ("--attr=zero_points=src:2", "--attr-zero-points"),
        ("--attr=irmode=down", "round to nearest"),
        ("--attr-rounding-mode=dst:stochastic", "round to nearest"),
        ("--attr-dropout=0.5", "no dropout"),
        ("--attr-acc-mode=f16", "accumulate"),
        ("--strides=1x1", "three parts"),
        ("--stag=abx --strides=100x25x5x1::", "both"),
        ("--attr-post-ops=add:f32:3", "one an element"),
        ("--attr-post-ops=relu:0:0:1:5", "too many"),
        ("--attr-post-ops=sum:1:2", "must be 0"),
        ("--dt=s8 --attr-scales=dst:per_dim_0", "one a channel"),
        ("--dt=s8 --attr-scales=wei:per_dim_1", "one a channel"),
        ("--dt=s8 --attr-scales=wei:per_oc:f32:2x1", "groups"),
    ] {
        Folder::new().write("list", format!("{options} {SHAPE}")).refuses("import list", phrase);
    }
    for (attributes, phrase) in [
        ("attr-rounding-mode:dst:stochastic", "round to nearest"),
        ("attr-novel:1", "no attribute like \"attr-novel:1\""),
    ] {
        Folder::new().write("log", logged("acdb", attributes)).refuses("import log", phrase);
    }
}

#[test]
fn every_spelling_gives_the_same_post_ops() {
    let sum = PostOp::Sum { scale: 0.5, zero_point: None, dtype: DType::F32 };
    for options in [
        "./benchdnn --conv -v1 --mode=P --attr-fpmath=bf16 --attr-post-ops=SUM:0.5+RELU",
        "--attr-post-ops=tanh --attr=post_ops='sum:0.5;relu'",
        "--attr=\"irmode=nearest;post_ops='sum:0.5;relu';\"",
        "--attr-post-ops=sum:0.5+\\\n    relu,\\\n    tanh",
        "--attr-post-ops=sum:0.5+relu, \\\n    tanh, \\ # why\n# a comment\n\n    abs",
        "--attr-post-ops= \\\n    sum:0.5 \\\n    +relu \\\n    --mb=2 \\\n",
        "# a comment \\\n--attr-post-ops=sum:0.5+relu",
    ] {
        assert_eq!(
            with(options).0.post_ops,
            [sum.clone(), PostOp::Unary(Unary::Relu)],
            "{options}"
        );
    }
    for list in [",\\\n    sum:0.5,\\\n    relu", ", \\\n    sum:0.5, \\\n    relu"] {
        let (kernel, spec) = with(&format!("--attr-post-ops={list}"));
        assert!(kernel.post_ops.is_empty() && spec.contains("only the first value"), "{spec}");
    }
}

#[test]
fn a_mask_means_what_it_does_for_the_shape() {
    for (mask, shape, expected) in [
        ("3", "mb1ic4oc6ih5kh1", Per::Channel),
        ("per_dim_01", "mb2ic4oc6ih1kh1", Per::Element),
        ("1", "mb1ic4oc6ih5kh1", Per::Scalar),
        ("14", "mb1ic4oc6ih5kh1", Per::Element),
        ("13", "mb2ic4oc1ih5kh1", Per::Element),
        ("PER_OC", "mb2ic4oc1ih5kh1", Per::Channel),
    ] {
        let (kernel, _) = imported(&format!("--attr-post-ops=add:f32:{mask} {shape}"));
        let [PostOp::Binary(_, operand)] = &kernel.post_ops[..] else { panic!() };
        assert_eq!(operand.per, expected, "{mask} in {shape}");
    }
    for (mask, shape) in [("1", "ic4oc6"), ("3", "g2ic4oc6"), ("1", "g4ic4oc4")] {
        let (kernel, _) = imported(&format!("--dt=s8 --attr-scales=wei:{mask} {shape}ih5kh3"));
        assert_eq!(kernel.scales.weights, Some(Per::Channel), "{mask} in {shape}");
    }
}

#[test]
fn a_sum_passes_over_the_quantisation_of_dst() {
    for (options, scale, zero_point) in [
        ("--attr-post-ops=sum:2", 2.0, None),
        ("--attr-post-ops=sum:1:10", 1.0, Some(10)),
        ("--attr-scales=dst:common:0.5 --attr-post-ops=sum:2", 2.0, Some(0)),
        ("--attr-zero-points=dst:common:3 --attr-post-ops=sum:2", 2.0, Some(0)),
    ] {
        let (kernel, _) = with(&format!("--dt=u8:s8:u8 {options}"));
        assert_eq!(kernel.post_ops, [PostOp::Sum { scale, zero_point, dtype: DType::U8 }]);
    }
}

#[test]
fn logs_of_every_release_keep_each_zero_point() {
    for attributes in
        ["zero_points:'src:0:3_wei:0:*_dst:2';", "attr-zero-points:src0:0:s32+wei:0:s32+dst:2:s32"]
    {
        let of = imported(&logged("acdb", attributes)).0.zero_points;
        assert_eq!(
            [of.src, of.weights, of.dst],
            [Per::Scalar, Per::Scalar, Per::Channel].map(Some)
        );
    }
}
