//! Quantised models: their three forms, what runs on bytes, and what is said when something does not.

use std::collections::BTreeSet;
use std::fmt::Write;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use super::reports::{explained, product_types, verified};
use crate::model::{Model, integers};
use crate::{Folder, has};

/// Quantises `x` to `q`, whose real numbers are `d`. `w` is a filter of 8 × 8 × 3 bytes.
const START: &str = "input x 1,8,40; scalar s 0.03125; u8 z - 127; scalar t 0.002; i8 b 8,8,3 ?
    q QuantizeLinear x,s,z; d DequantizeLinear q,s,z; w DequantizeLinear b,t; output y;";

#[test]
fn an_activation_and_a_sum_between_quantisations_join_the_convolution() {
    let folder = Model::new(&format!(
        "{START} scalar g 0.00392157; u8 none - 0
         c Conv d,w pads=1,1; cq QuantizeLinear c,s,z; cd DequantizeLinear cq,s,z
         e Sigmoid cd; eq QuantizeLinear e,g,none; ed DequantizeLinear eq,g,none
         m Mul cd,ed; mq QuantizeLinear m,s,z; md DequantizeLinear mq,s,z
         a Add md,d; y QuantizeLinear a,s,z"
    ))
    .folder();
    let model = explained(&folder, "net.onnx");
    let steps = model["bodies"][0]["steps"].as_array().unwrap();
    let last = steps.iter().find(|step| step["kind"] == "convolution").unwrap();
    has(&last["nodes"].to_string(), "Conv|Mul|Add|QuantizeLinear \\\"y");
    assert_eq!(product_types(&model), ["u8 u8"]);
    has(&model["notes"].to_string(), "multiplies by its gate without rounding");
    assert!(!verified(&folder, "net.onnx", &mut BTreeSet::new()).is_empty());
    has(&folder.succeeds("explain net.onnx"), "avx512_vnni|avx2_vnni|f32 → u8|note  ");
    folder.refuses("explain net.onnx --isa sse41", "`sse41`, which serves `f32`");
}

/// The output `y` for an input `x`, on the best body and on the portable one.
fn results(folder: &Folder, shape: &[usize], x: &[f32]) -> [Vec<[u8; 4]>; 2] {
    let bytes = Vec::from_iter(x.iter().flat_map(|it| it.to_le_bytes()));
    let x = TensorView::new(Dtype::F32, shape.into(), &bytes).unwrap();
    folder.write("in.safetensors", safetensors::serialize([("x", x)], None).unwrap());
    folder.write("portable.toml", "[[model]]\nfile = 'net.onnx'\nisa = 'portable'");
    ["net.onnx", "portable.toml"].map(|spec| {
        folder.succeeds(&format!("run {spec} --input in.safetensors --output out.safetensors"));
        let file = std::fs::read(folder.path("out.safetensors")).unwrap();
        SafeTensors::deserialize(&file).unwrap().tensor("y").unwrap().data().as_chunks().0.to_vec()
    })
}

#[test]
fn sums_of_integers_are_exact_for_the_zero_point_of_each_call() {
    const CHANNELS: usize = 900;
    let folder = Model::new(&format!(
        "input x 1,{CHANNELS},2; u8 w 1,{CHANNELS},3 255,254,251,255; u8 wz - 2; output y
         q,s,z DynamicQuantizeLinear x; y ConvInteger q,w,z,wz pads=1,1"
    ))
    .folder();
    assert_eq!(product_types(&explained(&folder, "net.onnx")), ["u8 i32"]);
    for zero in [0, 7, 200] {
        // These span 255, so the scale is 1.
        let x = Vec::from_iter(
            (0..2 * CHANNELS).map(|at| if at == 0 { 0 } else { 255 - at as i32 % 5 } - zero),
        );
        let sum = |output: usize| {
            let term =
                |at: usize| x[at] * [253, 252, 249, 253][(at / 2 * 3 + at % 2 + 1 - output) % 4];
            (0..x.len()).map(term).sum::<i32>()
        };
        assert!(sum(0) > 1 << 24);
        for found in
            results(&folder, &[1, CHANNELS, 2], &Vec::from_iter(x.iter().map(|&it| it as f32)))
        {
            assert_eq!(found, [0, 1].map(|output| sum(output).to_le_bytes()), "zero point {zero}");
        }
    }
}

#[test]
fn large_sums_stay_exact_when_they_also_become_floats() {
    const TERMS: usize = 4096;
    // These span 255 with a zero point of 250, so the raw sums are huge and the true ones are not.
    let mut x = Vec::from_iter((0..TERMS as i32).map(|at| at % 3 - 1));
    (x[0], x[1]) = (-250, 5);
    let sum = |x: &[i32]| (0..TERMS).map(|at| x[at] * [127, 101, 115][at % 3]).sum::<i32>();
    let found = |rest: &str, x: &[i32]| {
        let text = format!(
            "input x 1,{TERMS}; i8 w {TERMS},1 127,101,115; q,s,z DynamicQuantizeLinear x; output y
             {rest}"
        );
        let x = Vec::from_iter(x.iter().map(|&it| it as f32));
        results(&Model::new(&text).folder(), &[1, TERMS], &x)
    };
    let as_float = found("i MatMulInteger q,w,z; y Cast i to:1", &x);
    assert_eq!(as_float, [[(sum(&x) as f32).to_le_bytes()]; 2]);

    let x = Vec::from_iter((0..TERMS).map(|at| if at == 0 { 254 } else { 255 }));
    assert_ne!(sum(&x) as f32 as i32, sum(&x));
    let as_both = found("y MatMulInteger q,w,z; r Cast y to:1; output r", &x);
    assert_eq!(as_both, [[sum(&x).to_le_bytes()]; 2]);
}

#[test]
fn a_layer_may_be_followed_by_any_number_of_sums_of_bytes() {
    let mut text = format!("{START} a0 Conv d,w pads=1,1; y Identity a16");
    let mut sums = String::new();
    for n in 0..16 {
        write!(
            sums,
            "; u8 z{n} - {n}; q{n} QuantizeLinear x,s,z{n}; d{n} DequantizeLinear q{n},s,z{n}"
        )
        .unwrap();
        write!(sums, "; a{} Add a{n},d{n}", n + 1).unwrap();
    }
    text.insert_str(text.rfind(';').unwrap(), &sums);
    assert!(!verified(&Model::new(&text).folder(), "net.onnx", &mut BTreeSet::new()).is_empty());
}

#[test]
fn thin_images_are_quantised_and_bytes_are_pooled_exactly() {
    for (channels, outputs, zero) in
        [(2, 4, "u8 z - 9"), (3, 72, "i8 z - -3"), (4, 6, "u8 z - 128")]
    {
        // The filter copies channel `o % channels` to output `o`.
        let ones =
            (0..outputs * channels).map(|at| u8::from(at / channels % channels == at % channels));
        let ones = Vec::from_iter(ones.map(|it| it.to_string())).join(",");
        let folder = Model::new(&format!(
            "input x 1,{channels},7,43; scalar s 1; {zero}; i8 w {outputs},{channels},1,1 {ones}
             i8 none - 0; q QuantizeLinear x,s,z; a QLinearConv q,s,z,w,s,none,s,z
             b MaxPool a kernel_shape=1,3 pads=0,1,0,1; c DequantizeLinear b,s,z
             d Transpose c perm=0,2,3,1; y Neg d; output y"
        ))
        .folder();
        let x = Vec::from_iter((0..channels * 301).map(|at| (at * 37 % 120) as f32 - 9.0));
        let expected = (0..301 * outputs).map(|at| {
            let (pixel, channel) = (at / outputs, at % outputs % channels);
            let row = &x[channel * 301 + pixel / 43 * 43..][..43];
            let window = &row[(pixel % 43).max(1) - 1..(pixel % 43 + 2).min(43)];
            -window.iter().copied().fold(f32::MIN, f32::max)
        });
        for found in results(&folder, &[1, channels, 7, 43], &x) {
            assert!(found.into_iter().map(f32::from_le_bytes).eq(expected.clone()), "{zero}");
        }
        assert!(!verified(&folder, "net.onnx", &mut BTreeSet::new()).is_empty());
    }
}

#[test]
fn joined_weights_stay_bytes() {
    let text = format!("{START} v Concat w,w axis:0; y Conv d,v");
    assert_eq!(product_types(&explained(&Model::new(&text).folder(), "net.onnx")), ["u8 f32"]);
}

#[test]
fn a_layer_that_is_dequantised_to_16_bits_is_noted() {
    let text =
        format!("{START} h DequantizeLinear q,s,z output_dtype:10; floats v 8,8,3; y Conv h,v");
    let notes = &explained(&Model::new(&text).folder(), "net.onnx")["notes"];
    has(&notes.to_string(), "runs in f32, because its input is rounded to 16 bits");
}

#[test]
fn a_dynamic_product_gives_the_real_numbers_of_its_bytes() {
    let folder = Model::new(
        "input x 2,4; i8 w 4,3 ?; scalar t 0.5; output y
         q,s,z DynamicQuantizeLinear x; i MatMulInteger q,w,z; r Cast i to:1; u Mul s,t; y Mul r,u",
    )
    .folder();
    assert_eq!(product_types(&explained(&folder, "net.onnx")), ["u8 f32"]);
    let w = integers("w", 12).into_iter().map(|it| f32::from(it.cast_signed()));
    let w = Vec::from_iter(w);
    // The first has the scale 2, so 3 and 5 are ties. The second has no span.
    for (x, rounded) in [
        ([-102., 408., 3., 5., 0., -7.9, 100., 31.1], [-102., 408., 4., 4., 0., -8., 100., 32.]),
        ([0.; 8], [0.; 8]),
    ] {
        let sum =
            |at: usize| (0..4).map(|it| rounded[at / 3 * 4 + it] * w[it * 3 + at % 3] * 0.5).sum();
        for found in results(&folder, &[2, 4], &x) {
            let found = Vec::from_iter(found.into_iter().map(f32::from_le_bytes));
            assert_eq!(found, Vec::<f32>::from_iter((0..6).map(sum)));
        }
    }
}

#[test]
fn the_operators_that_onnxruntime_adds_are_standard_ones_between_quantisations() {
    let x = Vec::from_iter((0..320).map(|at| (at * 37 % 101) as f32 / 20.0 - 2.5));
    let grids = "scalar o 0.047; u8 p - 90; i8 m 40,5 ?; i32 n 5 700,-900; reals h 0.0000625
        r DequantizeLinear q,o,p; y DequantizeLinear v,o,p";
    for (own, standard) in [
        ("QLinearAdd q,s,z,q,o,p,o,p", "u Add d,r"),
        ("QLinearMul q,s,z,q,o,p,o,p", "u Mul d,r"),
        ("QLinearSigmoid q,s,z,o,p", "u Sigmoid d"),
        ("QLinearLeakyRelu q,s,z,o,p alpha:0.3", "u LeakyRelu d alpha:0.3"),
        ("QLinearSoftmax q,s,z,o,p axis:1 opset:13", "u Softmax d axis:1"),
        ("QLinearSoftmax q,s,z,o,p opset:11", "u Softmax d axis:-1"),
        ("QLinearAveragePool q,s,z,o,p kernel_shape=3", "u AveragePool d kernel_shape=3"),
        ("QLinearGlobalAveragePool q,s,z,o,p", "u GlobalAveragePool d"),
        ("QLinearConcat o,p,q,s,z,q,o,p axis:1", "u Concat d,r axis:1"),
        ("QGemm q,s,z,m,t,,n,o,p", "e DequantizeLinear m,t; f DequantizeLinear n,h; u Gemm d,e,f"),
    ] {
        let (grids, last) = grids.rsplit_once(';').unwrap();
        let mut own = Model::new(&format!("{START} {grids}; v {own}; {last}"));
        own.0
            .node
            .iter_mut()
            .filter(|it| it.name == "v")
            .for_each(|it| it.domain = "com.microsoft");
        let plain =
            Model::new(&format!("{START} {grids}; {standard}; v QuantizeLinear u,o,p; {last}"));
        let [own, plain] = [own, plain].map(|model| results(&model.folder(), &[1, 8, 40], &x));
        assert!(own == plain && own[0].iter().any(|it| *it != own[0][0]), "{standard}");
    }
}

#[test]
fn generate_says_which_quantised_layers_run_in_f32_and_why() {
    for (nodes, reason) in [
        ("y Conv x,w", "its input is not quantised"),
        ("floats v 8,8,3; y Conv d,v", "its weights are not quantised"),
        ("input v 8,8,3; y Conv d,v", "its weights are not one constant filter or matrix"),
        (
            "reals u 1,2,3,4,5,6,7,8; v DequantizeLinear b,u axis:1; y Conv d,v",
            "the scale of its weights varies within an output channel",
        ),
        (
            "reals u 1,2,3,4,5,6,7,8; e DequantizeLinear q,u; y Conv e,w",
            "its input has several scales or zero points",
        ),
        (
            "i8 l 1,8,4100 ?; v DequantizeLinear l,t; y Conv d,v pads=2040,2040",
            "its sums have more terms than the limit",
        ),
    ] {
        let folder = Model::new(&format!("{START} {nodes}")).folder();
        folder.write("net.toml", "[[model]]\nfile = 'net.onnx'\nisa = 'portable'");
        let note =
            format!("note: in `net`, Conv \"y\" is quantised but runs in f32, because {reason}");
        has(&folder.succeeds("generate net.toml --out net"), &note);
        assert_eq!(product_types(&explained(&folder, "net.toml")), ["f32 f32"]);
        has(&folder.succeeds("verify net.toml"), "1 passed");
    }
}

#[test]
fn a_stream_says_which_of_its_layers_leave_the_bytes() {
    let start = START.replace("1,8,40", "1,8,L");
    let nodes = "c Conv d,w pads=2,0; e QuantizeLinear c,s,z; y DequantizeLinear e,s,z";
    let folder = Model::new(&format!("{start} {nodes}")).folder();
    for dtype in ["f32", "bf16"] {
        let keys = format!("streaming = 'L'\ndtype = '{dtype}'");
        folder.write("net.toml", format!("[[model]]\nfile = 'net.onnx'\n{keys}"));
        let model = explained(&folder, "net.toml");
        assert_eq!(product_types(&model), ["u8 f32"]);
        has(&model["notes"].to_string(), &format!("runs in {dtype}, because|(in a stream)"));
        assert!(!verified(&folder, "net.toml", &mut BTreeSet::new()).is_empty());
    }
}

#[test]
fn constants_that_are_only_stored_quantised_stay_small() {
    let scales = Vec::from_iter((1..=32).map(|it| (it as f32 / 900.0).to_string())).join(",");
    for nodes in [
        "u8 b 32,32,9 ?; u8 z 32 100,131,7; w DequantizeLinear b,s,z axis:0; c Conv x,w",
        "i8 b 32,32,9 ?; w DequantizeLinear b,s axis:1; c ConvTranspose x,w",
        "i8 b 288,32 ?; w DequantizeLinear b,s axis:1; c MatMul x,w",
        "u8 b 288,32 ?; u8 z 32 100,131,7; w DequantizeLinear b,s,z axis:1; c MatMul w,x",
        "i8 b 32,288 ?; w DequantizeLinear b,s axis:0; c Add x,w",
        "u8 b 288,32 ?; u8 z - 9; w DequantizeLinear b,k,z; i ArgMax x axis:2; c Gather w,i",
    ] {
        let text =
            format!("input x 1,32,288; reals s {scales}; {nodes}; y Mul c,k; scalar k 3; output y");
        let folder = Model::new(&text).folder();
        for dtype in ["f32", "bf16", "f16"] {
            folder.write("net.toml", format!("[[model]]\nfile = 'net.onnx'\ndtype = '{dtype}'"));
            let bytes = explained(&folder, "net.toml")["bodies"][0]["weights_bytes"].as_u64();
            assert!((9216..11_000).contains(&bytes.unwrap()), "{bytes:?} in {dtype} for {nodes}");
            let bodies = verified(&folder, "net.toml", &mut BTreeSet::new());
            assert!(dtype != "f32" || bodies.iter().all(|it| it["distance"].is_null()));
        }
    }
}

#[test]
fn what_cannot_be_computed_is_refused_with_its_cause() {
    for (nodes, phrase) in [
        ("y QuantizeLinear x,s output_dtype:5", "it gives int16, but only 8-bit integers"),
        ("y ConvInteger x,b", "it multiplies float, but only 8-bit integers"),
        ("y ConvInteger q,b,z,z", "a zero point differs in type from its tensor"),
        ("u8 v 8 1; y ConvInteger q,b,v", "must be a single number"),
        ("reals u 1,2,3; y DequantizeLinear q,u", "the extents of a tensor and of its scale"),
        ("y QLinearConv q,s,z,b", "it lacks input 4"),
        ("ints l 320; v Reshape q,l; y MatMulInteger v,v", "its sums would not be exact"),
    ] {
        Model::new(&format!("{START} {nodes}")).folder().refuses("check net.onnx", phrase);
    }
}
