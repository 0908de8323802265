//! Models that are large enough for their steps to be joined: into chains, and into turns.

use kernelgen::execute::model::words;
use kernelgen::spec::Spec;
use serde_json::Value;

use crate::model::Model;

/// Verifies a model on every instruction set, and gives the kind, turns and operators of each step.
#[track_caller]
fn steps(text: &str, plan_for: &str) -> Vec<(String, i64, String)> {
    steps_with(text, &format!("plan_for = {{ {plan_for} }}"))
}

#[track_caller]
fn steps_with(text: &str, keys: &str) -> Vec<(String, i64, String)> {
    let folder = Model::new(text).folder();
    folder.write("net.toml", format!("[[model]]\nfile = 'net.onnx'\n{keys}"));
    let verified = folder.succeeds("verify net.toml --isa avx512,avx2,sse41,portable");
    verified.lines().filter(|line| line.contains("skipped")).for_each(|line| eprintln!("{line}"));
    let report: Value = serde_json::from_str(&folder.succeeds("explain net.toml --json")).unwrap();
    let step = |step: &Value| {
        let nodes = step["nodes"].as_array().unwrap().iter();
        let operators = nodes.map(|node| node.as_str().unwrap().split(' ').next().unwrap());
        let kind = step["kind"].as_str().unwrap().to_owned();
        (kind, step["turns"].as_i64().unwrap(), Vec::from_iter(operators).join(" "))
    };
    report["models"][0]["bodies"][0]["steps"].as_array().unwrap().iter().map(step).collect()
}

#[track_caller]
fn assert_chain(steps: &[(String, i64, String)], operators: &str) {
    assert!(steps.iter().any(|it| it.0 == "chain" && it.2.contains(operators)), "{steps:#?}");
}

#[test]
fn convolutions_and_pools_make_a_chain_at_any_batch() {
    for batch in ["1", "N"] {
        let found = steps(
            &format!(
                "input x {batch},3,96,96; floats u 48,3,1,1; floats v 48,1,3,3; floats w 8,48,1,1
                 a Conv x,u; b Relu a; c Conv b,v group:48 pads=1,1,1,1
                 d MaxPool c kernel_shape=3,3 strides=2,2 pads=1,1,1,1; y Conv d,w; output y"
            ),
            "",
        );
        assert_chain(&found, "Conv Relu Conv MaxPool");
    }
}

#[test]
fn what_precedes_a_convolution_is_a_link_of_its_chain() {
    // The residual makes `a` a stored value, which no epilogue can change.
    let found = steps_with(
        "input x 1,1,L; floats u 24,1,1; floats v 24,24,3; floats gain 24,1; scalar half 0.5
         a Conv x,u; b Mul gain,a; c Sub b,half; d LeakyRelu c; e Conv d,v pads=2,2 dilations=2
         f Add e,a; y ReduceMax f axes=1; output y",
        "plan_for = { L = 12000 }\nalgorithm = 'direct'",
    );
    assert_chain(&found, "Mul Sub LeakyRelu Conv Add");
}

/// Caches so small that these models outgrow them.
const SMALL_CACHES: &str = "cache_kib = { l2 = 256, l3 = 512 }";

#[test]
fn the_mean_of_a_gate_or_of_a_norm_is_summed_in_the_chain_that_writes_its_values() {
    let gate = "m GlobalAveragePool b; g Sigmoid m; y Mul b,g";
    let norm = "floats s 32; floats t 32; y InstanceNormalization b,s,t";
    let groups = "ints g 0,4,-1; c Reshape b,g; m ReduceMean c axes=2; y Sub c,m";
    for (input, filter, rest, operator) in [
        ("1,8,129,66", "32,8,3,3", gate, "GlobalAveragePool"),
        ("N,8,H,38", "32,8,3,3", norm, "InstanceNormalization"),
        ("2,8,101,48", "32,8,1,1", groups, "ReduceMean"),
        ("1,8,16002", "32,8,3", gate, "GlobalAveragePool"),
        ("1,8,128,64", "32,8,1,1", "y GlobalAveragePool b", "GlobalAveragePool"),
    ] {
        let text = format!("input x {input}; floats u {filter}; a Conv x,u; b Relu a; {rest}");
        let sizes = if input.contains('H') { "plan_for = { H = 231 }" } else { "" };
        for algorithm in ["direct", "winograd"] {
            let keys = format!("{SMALL_CACHES}\n{sizes}\nalgorithm = '{algorithm}'");
            let found = steps_with(&format!("{text}; output y"), &keys);
            assert_chain(&found, &format!("Conv Relu {operator}"));
        }
    }
}

#[test]
fn a_sum_over_pixels_takes_all_parts_of_its_input_and_keeps_whole_numbers() {
    let layers = "input x 1,8,64,94; input z 1,8,64,94; floats u 32,8,1,1; a Conv x,u; b Conv z,u";
    for axis in 0..4 {
        steps(&format!("{layers}; c Concat b,a axis:{axis}; y GlobalAveragePool c; output y"), "");
    }
    let counted = "input x 1,8,64,94; floats u 32,8,1,1; a Conv x,u; b Round a; ints axes 2,3
        c ReduceSum b,axes; y Cast c to:6; output y";
    assert!(steps(counted, "").iter().any(|step| step.0 == "pool" || step.0 == "chain"));
}

#[test]
fn a_resize_of_a_narrow_model_rounds_nothing() {
    let text = "input x 1,16,80,80; floats w 4,16,1,1; ints times 1,1,2,2; scales Cast times to:1
        scalar far 300; a Add x,far; b Resize a,,scales; c Sub b,far; y Conv c,w; output y";
    let folder = Model::new(text).folder();
    folder.write("net.toml", "[[model]]\nfile = 'net.onnx'\ndtype = 'bf16'\nisa = 'portable'");
    crate::has(&folder.succeeds("verify net.toml"), "1 passed");
}

#[test]
fn a_pool_joins_a_layer_whose_output_is_read_again_only_if_it_covers_that() {
    for (height, window, joins) in [(128, 2, true), (129, 2, false), (129, 3, false)] {
        let text = format!(
            "input x 1,8,{height},64; floats u 32,8,3,3; floats v 4,40,1,1; floats w 4,32,3,3
             a Conv x,u pads=1,1,1,1; b MaxPool a kernel_shape={window},2 strides=2,2
             y Conv b,w; c Concat a,x axis:1; z Conv c,v; output y; output z"
        );
        let found = steps_with(&text, SMALL_CACHES);
        let step = found.iter().find(|step| step.2.starts_with("Conv")).unwrap();
        assert_eq!(step.2, if joins { "Conv MaxPool" } else { "Conv" }, "{found:#?}");
    }
}

#[test]
fn a_resize_before_a_convolution_is_a_link_of_its_chain() {
    for (times, attributes) in [
        ("2,2", "mode:nearest"),
        ("1,3", "mode:nearest"),
        ("2,2", "mode:linear"),
        ("4,2", "mode:linear coordinate_transformation_mode:asymmetric"),
        ("2,2", "mode:cubic"),
    ] {
        let found = steps(
            &format!(
                "input x 1,32,67,70; floats w 8,32,1,2; ints times 1,1,{times}
                 scales Cast times to:1; a Resize x,,scales {attributes}; b LeakyRelu a
                 y Conv b,w; output y"
            ),
            "",
        );
        assert_chain(&found, "Resize LeakyRelu Conv");
    }
}

#[test]
fn a_resize_whose_pattern_does_not_repeat_stays_a_lookup() {
    let found = steps(
        "input x 1,32,67,70; floats w 8,32,1,2; ints times 1,1,2,2; scales Cast times to:1
         a Resize x,,scales mode:linear coordinate_transformation_mode:align_corners
         y Conv a,w; output y",
        "",
    );
    assert!(found.iter().all(|step| step.0 == "map" || !step.2.contains("Resize")), "{found:#?}");
}

#[test]
fn attention_runs_some_rows_at_a_time() {
    for (rows, plan_for) in [("101", ""), ("S", "S = 101")] {
        let found = steps(
            &format!(
                "input q 2,3,{rows},20; input k 2,3,20,{rows}; input v 2,3,{rows},19
                 s MatMul q,k; p Softmax s; y MatMul p,v; output y"
            ),
            plan_for,
        );
        let products = Vec::from_iter(found.iter().filter(|step| step.0 == "product"));
        assert!(products.len() == 4 && products.iter().all(|it| it.1 >= 6), "{found:#?}");
    }
}

#[test]
fn a_norm_runs_some_rows_at_a_time() {
    let found = steps(
        "input x N,333,40; floats scale 40; floats bias 40
         a Tanh x; y LayerNormalization a,scale,bias; output y; output a",
        "N = 2",
    );
    assert!(found.iter().filter(|step| step.0 == "reduction").all(|it| it.1 > 1), "{found:#?}");
}

#[test]
fn rows_that_read_one_another_take_no_turns() {
    let found = steps(
        "input x 256,256; a Softmax x; b Transpose a perm=1,0; c Add a,b; y Softmax c; output y",
        "",
    );
    assert!(found.iter().any(|step| step.1 > 1), "{found:#?}");
}

#[test]
fn a_mean_comes_before_a_pointwise_convolution() {
    let found = steps(
        "input x 1,16,13,W; floats w 8,16,1,1; a Relu x; b Conv a,w
         y AveragePool b kernel_shape=2,2 strides=2,2 pads=1,0,0,1; output y",
        "W = 14",
    );
    let position = |kind: &str| found.iter().rposition(|step| step.0 == kind).unwrap();
    assert!(
        found.iter().position(|it| it.0 == "pool") < Some(position("convolution")),
        "{found:#?}"
    );
}

#[test]
fn a_convolution_takes_in_the_nearest_resize_before_it() {
    for (width, pads, groups) in [("7", "1,1,1,1", 1), ("W", "0,1,2,0", 2), ("W", "2,0,0,1", 4)] {
        let found = steps(
            &format!(
                "input x 2,4,5,{width}; floats w 12,{},3,2; floats bias 12; ints times 1,1,2,3
                 scales Cast times to:1; a Resize x,,scales
                 y Conv a,w,bias pads={pads} group:{groups}; output y",
                4 / groups
            ),
            if width == "W" { "W = 7" } else { "" },
        );
        assert!(found.iter().all(|step| !step.2.contains("Resize")), "{found:#?}");
    }
}

#[test]
fn no_reordering_changes_a_result_or_overflows() {
    let gated = "input x 64,64; input v 64,64; input gate 64,64; m ReduceMax x axes=1; d Sub x,m
        e Exp d; ints last 1; s ReduceSum e,last; f Div gate,s; p Mul e,f; y MatMul p,v; output y";
    let attention = "input x 64,64; scalar zero 0; scalar large 2e37; z Mul x,zero; p Softmax z
        v Add z,large; y MatMul p,v; output y";
    let pooled = "input x 1,8,4,4; floats u 8,8,1,1; scalar small 1e-3; w Mul u,small
        scalar large 2e38; a Add x,large; b Conv a,w
        y AveragePool b kernel_shape=2,2 strides=2,2; output y";
    let resized = "input x 1,1,4,4; floats u 1,1,3,3; scalar large 2e38; w Add u,large
        scalar small 1e-6; a Mul x,small; ints times 1,1,2,2; scales Cast times to:1
        b Resize a,,scales; y Conv b,w pads=1,1,1,1; output y";
    for text in [gated, attention, pooled, resized] {
        assert!(!steps(text, "").is_empty());
    }
}

#[test]
fn a_turn_has_room_for_no_more_rows_than_the_call_has() {
    let folder = Model::new("input x N,M; y Softmax x; output y").folder();
    folder.write("net.toml", "[[model]]\nfile = 'net.onnx'\nplan_for = { N = 8192, M = 32 }");
    let spec = Spec::read(&folder.path("net.toml")).unwrap().models.remove(0);
    let lowered = kernelgen::model::Model::load(&spec).unwrap().lowered;
    let bytes = lowered.network.turn_bytes.get(&words(&lowered, &[1, 250_000]).unwrap());
    assert!((1_000_000..1_001_000).contains(&bytes), "{bytes}");
}
