//! Models with `dtype = "bf16"` or `"f16"`.

use std::collections::BTreeSet;

use super::random::{Sketch, setting};
use super::reports::{explained, product_types, verified};
use crate::model::Model;
use crate::{Folder, has};

fn folder(text: &str, dtype: &str) -> Folder {
    let folder = Model::new(text).folder();
    let sizes = if text.contains(",W") { "plan_for = { W = 11 }" } else { "" };
    folder.write("net.toml", format!("[[model]]\nfile = 'net.onnx'\ndtype = '{dtype}'\n{sizes}"));
    folder
}

#[test]
fn random_graphs_stay_as_close_to_f32_as_their_type_allows() {
    let (first, mut skipped) = (setting("KERNELGEN_TEST_SEED", 0) << 32, BTreeSet::new());
    for seed in first..first + setting("KERNELGEN_TEST_CASES", 12) {
        let text = Sketch::text(seed, seed % 3 == 0);
        let folder = folder(&text, ["bf16", "f16"][seed as usize % 2]);
        eprintln!("seed {seed}");
        let bodies = verified(&folder, "net.toml", &mut skipped);
        assert!(bodies.iter().all(|body| body["distance"].is_number()), "{text}");
    }
}

#[test]
fn weights_and_the_values_between_layers_are_narrow() {
    let text = "input x 1,16,24,24; floats u 16,16,3,3; floats v 16,16,3,3; floats w 16,32,3,3
        a Conv x,u pads=1,1,1,1; r Relu a; b Conv r,v pads=1,1,1,1; s Add b,r
        c Concat s,r axis:1; p MaxPool c kernel_shape=2,2; y Conv p,w; output y";
    for (dtype, distances) in [("bf16", 1e-3..1e-2), ("f16", 1e-4..1e-3)] {
        let folder = folder(text, dtype);
        let model = explained(&folder, "net.toml");
        let (body, types) = (&model["bodies"][0], product_types(&model));
        assert!(types.iter().all(|it| it.starts_with(dtype)), "{types:?}");
        let wide = body["steps"].as_array().unwrap().iter().filter(|it| it["dst_dtype"] == "f32");
        assert!(wide.clone().all(|step| step["shape"] == model["outputs"][0]["shape"]), "{body}");
        assert_eq!(
            (&model["inputs"][0]["dtype"], &model["outputs"][0]["dtype"]),
            (&"f32".into(), &"f32".into())
        );
        assert!((2 * 9216..19_000).contains(&body["weights_bytes"].as_u64().unwrap()));
        for body in verified(&folder, "net.toml", &mut BTreeSet::new()) {
            assert!(distances.contains(&body["distance"].as_f64().unwrap()), "{body}");
        }
        has(&folder.succeeds("verify net.toml"), " from the f32 result");
        assert_eq!(folder.succeeds("explain net.toml").contains("avx512_bf16"), dtype == "bf16");
    }
}

#[test]
fn f16_weights_neither_overflow_nor_vanish() {
    const START: &str = "input x 1,8,30; floats w 8,8,3; output y;";
    for factor in ["1e-7", "1e6"] {
        let folder = folder(&format!("{START} scalar k {factor}; c Conv x,w; y Mul c,k"), "f16");
        for body in verified(&folder, "net.toml", &mut BTreeSet::new()) {
            assert!(body["distance"].as_f64().unwrap() < 1e-3, "{body}");
        }
    }
    folder(&format!("{START} scalar k 1e6; v Mul w,k; y Conv x,v"), "f16")
        .refuses("check net.toml", "is too large for `f16`");
    folder(&format!("{START} y Conv x,w"), "u8").refuses("check net.toml", "`bf16`");
}

#[test]
fn a_recurrent_layer_takes_the_type_too() {
    let text =
        "input x 9,2,6; floats w 1,32,6; floats r 1,32,8; y LSTM x,w,r hidden_size:8; output y";
    let folder = folder(text, "bf16");
    assert!(product_types(&explained(&folder, "net.toml")).iter().all(|it| it.starts_with("bf16")));
    for body in verified(&folder, "net.toml", &mut BTreeSet::new()) {
        assert!(body["distance"].as_f64().unwrap() < 1e-2, "{body}");
    }
}

#[test]
fn the_squares_within_a_norm_stay_wide() {
    let text = "input x 1,8,9; floats u 8,8,1; floats v 8,1,1; scalar gain 500; scalar two 2
        a Mul x,gain; b Conv a,u; c Pow b,two; d ReduceMean c axes=1; e Sqrt d; y Conv e,v; output y";
    let folder = folder(text, "f16");
    assert_eq!(product_types(&explained(&folder, "net.toml"))[0], "f16 f32");
    for body in verified(&folder, "net.toml", &mut BTreeSet::new()) {
        assert!(body["distance"].as_f64().unwrap() < 2e-3, "{body}");
    }
}
