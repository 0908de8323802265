//! benchdnn's descriptors and batch files, and the logs of several releases of oneDNN.

use kernelgen::problem::{DType, Layout, Op, Pass, Per, PostOp, Unary};

use crate::{Folder, has};

#[test]
fn descriptors_mean_what_they_mean_to_benchdnn() {
    // The input, begin, end and output of each axis.
    let cases: [(&str, &[[i64; 4]]); 9] = [
        ("ic3oc8iw20kw5", &[[20, 0, 0, 16]]),
        ("ic3oc8_ih20kh3sh2ph1", &[[20, 1, 1, 10]; 2]),
        ("ic3oc8id6kd3dd1pd2", &[[6, 2, 2, 6]; 3]),
        ("ic3oc8_ih20oh20kh4_iw9ow4kw3sw2", &[[20, 1, 2, 20], [9, 0, 0, 4]]),
        ("ic3oc8iw20ow5kw3pw1", &[[20, 1, -14, 5]]),
        ("ic3oc8iw2kw3sw2", &[[2, 0, 1, 1]]),
        ("ic3oc8iw5kw4sw2pw1 --op deconv", &[[5, 1, 1, 10]]),
        ("ic3oc8iw5ow10kw3sw2pw1 --op deconv", &[[5, 1, 1, 10]]),
        ("ic3oc8iw5ow8kw3sw2pw1 --op deconv", &[[5, 1, 2, 8]]),
    ];
    for (descriptor, expected) in cases {
        let folder = Folder::new();
        folder.succeeds(&format!("import {descriptor}"));
        let kernel = folder.kernels("kernels.toml").remove(0);
        let axes = kernel.axes.iter().map(|it| [it.input, it.pad_begin, it.pad_end, it.output]);
        assert_eq!((kernel.batch, &Vec::from_iter(axes)[..]), (2, expected), "{descriptor}");
    }
}

#[test]
fn options_hold_until_they_are_reset() {
    let folder = Folder::new();
    folder.write("lists/more", "g2mb3ic4oc6iw9kw3n\"net:first*4\"\n").write(
        "lists/main",
        "\u{feff}# a comment\r\n--dir=FWD_B --mb=5 --dt=u8:s8:f32 --stag=abx --skip-impl=ref\r\n\
         --attr-scales=src:common:0.5+wei:per_oc --attr-post-ops=sum:2+clip:-1e+3:6+\\\r\n\
         add:f32:per_tensor\r\n--batch=more # why\r\n\
         --reset --deconv --dir=BWD_D,BWD_W ic4oc4iw9kw3n\"two words\" ic4oc4iw9kw3\r\n\
         --reset --dt=f64 ic4oc4iw9kw3",
    );
    has(
        &folder.succeeds("import lists/main"),
        "first value of `--dir`|line 7 gets no kernel|\"f64\"",
    );
    let [first, second, _] = &folder.kernels("main.toml")[..] else { panic!() };
    assert_eq!(folder.kernel_names("main.toml"), ["net_first", "two_words", "deconv2"]);
    assert_eq!((first.batch, first.groups, first.bias, first.types.src), (5, 2, true, DType::U8));
    assert_eq!((first.src_layout, first.scales.weights), (Layout::Nchw, Some(Per::Channel)));
    assert_eq!(first.post_ops[1], PostOp::Unary(Unary::Clamp { min: -1000.0, max: 6.0 }));
    assert_eq!(first.post_ops.len(), 3);
    assert_eq!((second.op, second.pass, second.batch), (Op::Deconv, Pass::BackwardData, 2));

    folder.write("deconv/shapes", "ic4oc4iw9kw3").succeeds("import deconv/shapes");
    assert_eq!(folder.kernels("shapes.toml")[0].op, Op::Deconv);
}

#[test]
fn a_faulty_list_is_refused_at_its_line() {
    for (line, phrase) in [
        ("ic4oc4ih9", "line 2"),
        ("ic4oc4ih9kh", "expected a size"),
        ("ic4ih9kh3", "`oc` is missing"),
        ("ic4oc4ih9kh3n\"cut", "closing quote"),
        ("ic4oc4ih99999999999999999999kh3", "limit"),
        ("--batch=absent", "absent"),
        ("--batch=list", "limit"),
    ] {
        Folder::new()
            .write("list", format!("ic1oc1iw1kw1\n{line}\n"))
            .refuses("import list", phrase);
    }
    Folder::new().write("list", "ic1oc1iw1kw1\n--dir=FWD_B \\").refuses("import list", "truncated");
    Folder::new()
        .refuses("import ic4oc4ih9", "ih9: line 1: \"ic4oc4ih9\" is not a descriptor: `kh`");
    Folder::new().refuses("import g3ic4oc4iw9kw3", "does not divide");
    Folder::new().refuses("import ic4oc4iw9kw3 --dim N=1", "not an ONNX model");
}

#[test]
fn logs_of_every_release_give_the_same_kernel() {
    let tail = "alg:convolution_direct,mb1_ic8oc16_ih9oh9kh3sh1dh0ph1_iw7ow7kw3sw1dw0pw1";
    let heads = [
        "onednn_verbose,v1,primitive,exec,cpu,convolution,jit:avx2,forward_inference,src:f32:a:blocked:aBcd8b::f0 wei:f32:a:blocked:ABcd8b8a::f0 bia:f32::blocked:a::f0 dst:f32:a:blocked:acdb::f0,attr-scratchpad:user attr-post-ops:sum+eltwise_relu",
        "[0] onednn_verbose,1693.5,exec,cpu,convolution,jit:avx2,forward_training,src_f32::blocked:aBcd8b:f0 wei_f32::blocked:ABcd8b8a:f0 bia_f32::blocked:a:f0 dst_f32::blocked:acdb:f0,attr-post-ops:sum:1:0+eltwise_relu:0:0:1 ",
        "dnnl_verbose,exec,cpu,convolution,jit:avx2,forward_training,src_f32::blocked:aBcd8b:f0 wei_f32::blocked:ABcd8b8a:f0 bia_f32::blocked:a:f0 dst_f32::blocked:acdb:f0,scratchpad_mode:user;post_ops:'sum;eltwise_relu;';",
    ];
    let lines =
        heads.iter().zip([0.5, 0.25, 1.0]).map(|(head, time)| format!("{head},{tail},{time}\n"));
    let log = format!(
        "Loading, please wait\nonednn_verbose,v1,info,oneDNN v3.13.4\n{}\
         onednn_verbose,v1,primitive,create:dispatch,convolution,bad flags,a.cpp:1\n\
         mkldnn_verbose,exec,deconvolution,any,backward_weights,fsrc:nchw fwei:oihw fbia:undef fdst:nChw16c,{tail},2\n\
         {},{}",
        String::from_iter(lines),
        heads[0],
        &tail[..tail.len() - 3]
    );
    let folder = Folder::new();
    has(
        &folder.write("app.log", log).succeeds("import app.log"),
        "line 8 gets no kernel: it is truncated",
    );
    has(&folder.text("app.toml"), "3 calls|250.0 µs");
    let [conv, deconv] = &folder.kernels("app.toml")[..] else { panic!() };
    assert_eq!((conv.src_layout, conv.dst_layout, conv.bias), (Layout::Nchw8c, Layout::Nhwc, true));
    assert_eq!(
        conv.post_ops,
        [
            PostOp::Sum { scale: 1.0, zero_point: None, dtype: DType::F32 },
            PostOp::Unary(Unary::Relu)
        ]
    );
    assert_eq!((deconv.op, deconv.pass, deconv.bias), (Op::Deconv, Pass::BackwardWeights, false));
    assert_eq!((deconv.src_layout, deconv.dst_layout), (Layout::Nchw, Layout::Nchw16c));
    folder.succeeds("verify app.toml");

    folder.succeeds("import app.log --layout nchw --out plain.toml");
    assert_eq!(folder.kernels("plain.toml")[0].dst_layout, Layout::Nchw);
}

#[test]
fn convolutions_stay_apart_however_their_lines_end() {
    let record = |pass, channels| {
        format!(
            "onednn_verbose,exec,cpu,convolution,any,{pass},src_f32::blocked:acb:f0 \
             wei_f32::blocked:abc:f0 dst_f32::blocked:acb:f0,,,mb1_ic{channels}oc4_iw9kw3,0.5"
        )
    };
    let log = [record("backward_data", 3), record("forward_inference", 5)];
    let list = ["# two", "--dir=BWD_D ic3oc4iw9kw3 # one", "--reset \\", "ic5oc4iw9kw3"];
    for text in [log.join("\r"), log.concat(), list.join("\r"), list.join("\r\n")] {
        let folder = Folder::new();
        folder.write("input", &text).succeeds("import input");
        let kernels = folder.kernels("input.toml");
        let found = Vec::from_iter(kernels.iter().map(|it| (it.pass, it.in_channels)));
        assert_eq!(found, [(Pass::BackwardData, 3), (Pass::Forward, 5)], "{text:?}");
    }

    // As Windows PowerShell redirects a program's output.
    let wide = format!("\u{feff}{}", log[0]);
    let wide = Vec::from_iter(wide.encode_utf16().flat_map(u16::to_le_bytes));
    Folder::new().write("input", wide).refuses("import input", "save it as UTF-8");
}
