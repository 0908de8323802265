//! Streams of whole models. `verify` feeds them in several ways, and judges by the whole signal.

use std::fmt::Write;

use fastrand::Rng;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::model::{Model, numbers};
use crate::{Folder, has};

const ALL: i64 = i64::MAX;

fn streaming(text: &str, keys: &str) -> Folder {
    let folder = Model::new(text).folder();
    folder.write("net.toml", format!("[[model]]\nfile = 'net.onnx'\nstreaming = 'T'\n{keys}"));
    folder
}

#[track_caller]
fn is_right(text: &str, layout: &str) {
    let keys = "isa = ['avx512', 'avx2', 'portable']\nplan_for = { T = 48 }\nplan_for_block = 8";
    let (status, report) =
        streaming(text, &format!("{keys}\nlayout = '{layout}'")).call("verify net.toml");
    assert!(status == 0 && report.contains(" 0 failed"), "{report}\n{text}");
    report.lines().filter(|line| line.contains("skipped:")).for_each(|line| eprintln!("{line}"));
}

/// Lines that lead from `{x}` to `{y}` with 4 channels. The names of other values start with `{y}`.
fn layer(random: &mut Rng, x: &str, y: &str, keeps_length: bool) -> String {
    let (taps, dilation) = (random.i64(1..=4), random.i64(1..=3));
    let (reach, stride) = ((taps - 1) * dilation, if keeps_length { 1 } else { random.i64(1..=3) });
    let begin = random.i64(0..=reach);
    let end = reach - begin + if keeps_length { 0 } else { random.i64(0..=2) };
    let window = format!("strides={stride} dilations={dilation}");
    let filter = format!("floats {y}w 4,4,{taps}; floats {y}b 4");
    match random.u8(..if keeps_length { 6 } else { 9 }) {
        0 => {
            format!("{filter}; {y}c Conv {x},{y}w,{y}b {window} pads={begin},{end}; {y} Tanh {y}c")
        }
        1 => {
            format!("floats {y}w 4,1,{taps}; {y} Conv {x},{y}w group:4 {window} pads={begin},{end}")
        }
        2 => {
            let mode = ["constant", "reflect", "edge"][random.usize(..3)];
            format!(
                "ints {y}n 0,0,{begin},0,0,{end}; scalar {y}v 0.5; {y}p Pad {x},{y}n,{y}v mode:{mode}
                 {filter}; {y} Conv {y}p,{y}w {window}"
            )
        }
        3 => {
            let op = ["MaxPool", "AveragePool"][random.usize(..2)];
            let (begin, option) = (random.i64(0..taps), random.u8(..2));
            let option =
                if op == "MaxPool" { String::new() } else { format!("count_include_pad:{option}") };
            format!(
                "{y} {op} {x} kernel_shape={taps} strides={stride} pads={begin},{} {option}",
                taps - 1 - begin
            )
        }
        4 => {
            let (op, gates) = [("LSTM", 4), ("GRU", 3)][random.usize(..2)];
            format!(
                "floats {y}w 1,{0},4; floats {y}r 1,{0},4; ints {y}a 1; {y}t Transpose {x} perm=2,0,1
                 {y}l {op} {y}t,{y}w,{y}r hidden_size:4; {y}s Squeeze {y}l,{y}a; {y} Transpose {y}s perm=1,2,0",
                4 * gates
            )
        }
        5 | 6 => {
            let crop = if keeps_length { reach - begin } else { random.i64(0..=reach - begin) };
            format!("{filter}; {y} ConvTranspose {x},{y}w,{y}b {window} pads={begin},{crop}")
        }
        7 => format!(
            "ints {y}s {}; ints {y}e {}; ints {y}a 2; ints {y}k {stride}; {y} Slice {x},{y}s,{y}e,{y}a,{y}k",
            random.i64(0..=2),
            [ALL, -1][random.usize(..2)]
        ),
        _ => format!(
            "ints {y}a 3; ints {y}n 1,1,1,2; ints {y}s 0,4,-1
             {y}u Unsqueeze {x},{y}a; {y}e Expand {y}u,{y}n; {y} Reshape {y}e,{y}s"
        ),
    }
}

#[test]
fn random_graphs_give_the_whole_signal() {
    let setting = |name, usual| std::env::var(name).map_or(usual, |it| it.parse::<u64>().unwrap());
    let first = setting("KERNELGEN_TEST_SEED", 0) << 32;
    for seed in first..first + setting("KERNELGEN_TEST_CASES", 24) {
        let mut random = Rng::with_seed(seed);
        let mut text = format!("input v0 {},4,T\n", ["1", "2", "N"][random.usize(..3)]);
        for index in 1..=4 {
            let [x, y] = [index - 1, index].map(|it| format!("v{it}"));
            // The length changes twice at most, so that something is left of it.
            let lines = if index % 2 == 0 {
                let [a, b] = ["a", "b"].map(|it| layer(&mut random, &x, &format!("{it}{y}"), true));
                format!("{a}\n{b}\n{y}m Mul a{y},b{y}; {y} Add {y}m,{x}")
            } else {
                layer(&mut random, &x, &y, false)
            };
            writeln!(text, "{lines}").unwrap();
        }
        is_right(
            &format!("{text}output v{}; output v4", random.u8(1..4)),
            ["nchw", "nhwc"][random.usize(..2)],
        );
    }
}

#[test]
fn other_shapes_of_models_give_the_whole_signal() {
    for text in [
        // A skip connection around a stride, which serves only even lengths.
        "input x 1,4,T; floats w 4,4,4; a Conv x,w strides=2 pads=1,1
         b ConvTranspose a,w strides=2 pads=1,1; c Add b,x; y Concat c,x axis:1; output y",
        // Time as either axis of an image.
        "input x 1,3,T,5; floats w 8,3,3,3; a Conv x,w pads=1,1,1,1 strides=1,2
         y MaxPool a kernel_shape=3,2 pads=1,0,1,0 strides=2,1; output y",
        "input x 1,3,5,T; floats w 8,3,3,3; floats v 8,2,2,3; a Conv x,w pads=1,2,1,0
         y ConvTranspose a,v strides=2,2; output y",
        // Two signals, and an input that every call brings whole.
        "input x 1,4,T; input z 1,4,T; input g 1,4,1; floats w 4,4,5; a Conv x,w pads=2,2
         b Mul z,g; y Add a,b; output y",
        // Frames, with a norm and a product in each.
        "input x 1,T; ints s 1,-1,4; floats w 4,6; f Reshape x,s; m MatMul f,w; y Softmax m; output y",
        // Time as the batch.
        "input x T,3,7; floats w 4,3,3; a Conv x,w; y GlobalAveragePool a; output y",
        // A given first state.
        "input x T,2,3; input h 1,2,5; floats w 1,15,3; floats r 1,15,5; floats b 1,30
         y GRU x,w,r,b,,h hidden_size:5 linear_before_reset:1; output y",
        // A loop in both directions along another axis.
        "input x 1,3,T,4; floats f 3,3,3,1; ints s 4,-1,3; floats w 2,8,3; floats r 2,8,2
         c Conv x,f pads=1,0,1,0; t Transpose c perm=3,0,2,1; u Reshape t,s
         y LSTM u,w,r hidden_size:2 direction:bidirectional; output y",
        // Padding up to a multiple, as a codec has it.
        "input x 1,2,T; ints four 4; ints three 3; ints zeros 0,0,0,0,0; n Shape x start:2
         a Add n,three; b Div a,four; c Mul b,four; d Sub c,n; e Concat zeros,d axis:0; p Pad x,e
         floats w 3,2,4; y Conv p,w strides=4; output y",
        // Windows that meet only padding, or overhang it.
        "input x 1,2,T; floats w 3,2,1; floats b 3; a Conv x,w,b pads=3,2
         y AveragePool a kernel_shape=3 strides=2 ceil_mode:1; output y",
        // An index for each position.
        "input x 1,6,T; floats table 6,4; floats w 2,4,3; i ArgMax x axis:1 keepdims:0
         e Gather table,i; t Transpose e perm=0,2,1; y Conv t,w; output y",
        "input x 1,2,T; y Identity x; output y",
    ] {
        is_right(text, "nchw");
    }
}

#[test]
fn latency_is_how_far_the_layers_look_ahead() {
    for (nodes, latency) in [
        ("y Conv x,w pads=4,0", 0),
        ("y Conv x,w", 0),
        ("y Conv x,w pads=4,0 strides=3", 0),
        ("y Conv x,w pads=2,2", 2),
        ("a Conv x,w pads=1,3; b Conv a,w pads=8,8 dilations=4; y Add b,x", 11),
        ("a Conv x,w pads=4,0 strides=2; y Conv a,w pads=2,2", 4),
        ("y ConvTranspose x,w pads=0,3 strides=2", 0),
    ] {
        let text = format!("input x 1,2,T; floats w 2,2,5; {nodes}; output y");
        let report =
            streaming(&text, "isa = 'portable'").succeeds("bench net.toml --seconds 0.001");
        has(&report, &format!("a block of 64|latency {latency}\n"));
    }
}

#[test]
fn a_node_that_needs_the_whole_signal_is_refused_by_name() {
    let lstm = "floats w 1,8,4; floats r 1,8,2; t Transpose x perm=2,0,1";
    for (nodes, phrases) in [
        ("m GlobalAveragePool x; y Mul x,m", "GlobalAveragePool \"m\" cannot stream|whole signal"),
        ("y Softmax x axis:2", "Softmax \"y\" cannot stream"),
        ("floats s 4; y InstanceNormalization x,s,s", "InstanceNormalization \"y\" cannot stream"),
        ("t Transpose x perm=0,2,1; y MatMul t,x", "MatMul \"y\"|every other"),
        ("y Concat x,x axis:2", "Concat \"y\"|after another"),
        ("y Flatten x", "Flatten \"y\"|mixes time"),
        (
            "ints s -1; ints e 9999999999999; ints a 2; z Slice x,s,e,a; y Add x,z",
            "Slice \"z\"|fixed part",
        ),
        ("ints s -1; ints e -9999999999999; ints a 2; y Slice x,s,e,a,s", "Slice \"y\"|backwards"),
        ("floats w 4,4,3; y Conv x,w strides=2 auto_pad:SAME_UPPER", "Conv \"y\"|whole length"),
        (&format!("{lstm}; y LSTM t,w,r direction:reverse"), "\"y\" cannot stream|backwards"),
        (&format!("{lstm}; all,y LSTM t,w,r"), "cannot stream|last state|`outputs`"),
        ("floats c 1,4,9; n Shape x; r Reshape c,n; y Add x,r", "Reshape \"r\"|another extent"),
        (
            "floats c 1,4,99; ints s 0; ints a 2; n Shape x start:2; p Slice c,s,n,a; y Add x,p",
            "Slice \"p\"|position in the signal",
        ),
        ("floats c 3; y Relu c", "the output \"y\" does not run along time"),
    ] {
        let folder = streaming(&format!("input x 1,4,T; {nodes}; output y"), "");
        phrases.split('|').for_each(|phrase| folder.refuses("generate net.toml --out net", phrase));
    }
    streaming("input x 1,4,L; y Relu x; output y", "")
        .refuses("check net.toml", "`streaming` names \"T\"");
}

#[test]
fn what_is_past_a_limit_is_refused() {
    let strided = "a Conv x,w strides=300; y Conv a,w strides=300";
    for (nodes, keys, phrase) in [
        (strided, "", "limit of 2^16"),
        ("y Conv x,w", "plan_for_block = 9223372036854775807", "limit"),
    ] {
        let text = format!("input x 1,2,T; floats w 2,2,5; {nodes}; output y");
        streaming(&text, keys).refuses("check net.toml", phrase);
    }
}

#[test]
fn run_joins_the_blocks() {
    const RUN: &str = "run net.toml --input in.safetensors --output";
    let text = "input x 1,2,T; floats w 3,2,5; y Conv x,w strides=2 pads=1,1; output y";
    let folder = streaming(text, "algorithm = 'direct'");
    let write_input = |length: usize| {
        let bytes = Vec::from_iter(numbers("x", 2 * length).into_iter().flat_map(f32::to_le_bytes));
        let x = TensorView::new(Dtype::F32, vec![1, 2, length], &bytes).unwrap();
        folder.write("in.safetensors", safetensors::serialize([("x", x)], None).unwrap());
    };
    let output = |options: &str| {
        folder.succeeds(&format!("{RUN} out.safetensors{options}"));
        let file = std::fs::read(folder.path("out.safetensors")).unwrap();
        let y = SafeTensors::deserialize(&file).unwrap().tensor("y").unwrap();
        assert_eq!(y.shape(), [1, 3, 15]);
        Vec::from_iter(y.data().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)))
    };
    write_input(31);
    let whole = output("");
    for block in [1, 7, 31, usize::MAX] {
        let joined = output(&format!(" --block {block}"));
        assert!(joined.iter().zip(&whole).all(|(a, b)| (a - b).abs() < 1e-5), "blocks of {block}");
    }
    assert_eq!(folder.call(&format!("{RUN} out.safetensors --block 0")).0, 2);
    write_input(2);
    folder.refuses(&format!("{RUN} other.safetensors --block 1"), "Conv \"y\" needs");
    folder.write("net.toml", "[[model]]\nfile = 'net.onnx'");
    folder.refuses(&format!("{RUN} other.safetensors --block 1"), "lacks the key `streaming`");
    folder.write("net.toml", "[[model]]\nfile = 'net.onnx'\nplan_for_block = 4");
    folder.refuses("check net.toml", "needs `streaming`");
}
