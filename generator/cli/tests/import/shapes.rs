//! The sizes of imported kernels: padding, inference, symbols and options.

use kernelgen::problem::{DType, Layout, Op};
use onnx_rs::ast::TensorProto;

use crate::model::Model;
use crate::{Folder, has};

#[test]
fn padding_follows_onnx() {
    // Begin, end and output, for 10 inputs and 4 taps.
    for (node, expected) in [
        ("Conv x,w pads=2,1", [2, 1, 10]),
        ("Conv x,w auto_pad:VALID strides=2", [0, 0, 4]),
        ("Conv x,w auto_pad:SAME_UPPER", [1, 2, 10]),
        ("Conv x,w auto_pad:SAME_LOWER", [2, 1, 10]),
        ("Conv x,w auto_pad:SAME_UPPER strides=3 dilations=2", [3, 3, 4]),
        ("Conv x,w auto_pad:SAME_LOWER strides=5", [0, 0, 2]),
        ("ConvTranspose x,w strides=2 pads=1,2 output_padding=1", [1, 2, 20]),
        ("ConvTranspose x,w strides=3 auto_pad:SAME_UPPER", [0, 1, 30]),
        ("ConvTranspose x,w strides=3 auto_pad:SAME_LOWER", [1, 0, 30]),
        ("ConvTranspose x,w strides=2 output_shape=19", [2, 1, 19]),
        ("ConvTranspose x,w strides=2 output_shape=1,2,19 auto_pad:SAME_UPPER", [1, 2, 19]),
        ("ConvTranspose x,w strides=3 output_shape=33", [0, -2, 33]),
    ] {
        let (kernels, _) =
            Model::new(&format!("input x 1,2,10; floats w 2,2,4; y {node}")).import("");
        let axis = kernels[0].axes[0];
        assert_eq!([axis.pad_begin, axis.pad_end, axis.output], expected, "{node}");
    }
}

#[test]
fn a_padding_that_programs_read_differently_follows_the_file() {
    let model = |rest: &str| {
        Model::new(&format!("input x 1,2,10; floats w 2,2,4; y ConvTranspose x,w {rest}"))
    };
    for (rest, output) in [
        ("strides=5 auto_pad:SAME_UPPER; declare y 1,2,50", 50),
        ("strides=5 auto_pad:SAME_UPPER; declare y 1,2,49", 49),
        ("strides=5 auto_pad:SAME_LOWER; declare y 1,2,49", 49),
        ("strides=5 auto_pad:SAME_UPPER output_padding=1", 50),
        ("strides=4 auto_pad:SAME_UPPER", 40),
        ("strides=5 auto_pad:SAME_UPPER output_shape=50", 50),
        ("strides=5", 49),
    ] {
        let axis = model(rest).import("").0[0].axes[0];
        assert_eq!((axis.pad_begin, axis.output), (0, output), "{rest}");
    }
    for mode in ["SAME_UPPER", "SAME_LOWER"] {
        let unstated = model(&format!("strides=5 auto_pad:{mode}"));
        unstated.folder().refuses("import net.onnx", "does not state");
        assert_eq!(unstated.import("--shape y=1,2,49").0[0].axes[0].output, 49);
    }
}

#[test]
fn groups_and_axes_keep_their_places() {
    let text =
        "input x 3,6,9,8; floats w 6,2,3,1; y ConvTranspose x,w group:2 pads=1,0,2,3 strides=1,2";
    let (kernels, _) = Model::new(text).import("--layout NHWC --dtype bf16");
    let [kernel] = &kernels[..] else { panic!() };
    assert_eq!(
        (kernel.op, kernel.src_layout, kernel.types.src),
        (Op::Deconv, Layout::Nhwc, DType::Bf16)
    );
    assert_eq!(
        [kernel.batch, kernel.in_channels, kernel.out_channels, kernel.groups],
        [3, 6, 4, 2]
    );
    let sides: Vec<_> =
        kernel.axes.iter().map(|it| [it.pad_begin, it.pad_end, it.output]).collect();
    assert_eq!(sides, [[1, 2, 8], [0, 3, 12]]);
}

#[test]
fn shapes_are_inferred_through_other_operators() {
    for (nodes, expected) in [
        ("t MaxPool x kernel_shape=3,3 strides=2,2 ceil_mode:1", [2, 6, 4]),
        ("t AveragePool x kernel_shape=2,2 strides=2,2 pads=0,1,0,1 ceil_mode:1", [2, 6, 5]),
        ("t MaxPool x kernel_shape=3,2 strides=2,2 auto_pad:VALID ceil_mode:1", [2, 5, 4]),
        ("t LpPool x kernel_shape=3,3 strides=3,3", [2, 4, 3]),
        ("t ReduceL1 x axes=2", [2, 1, 9]),
        ("scalar s 2; q QuantizeLinear x,s; t DequantizeLinear q,s", [2, 12, 9]),
        ("u Cast x to:7; v Mul u,u; c Concat v,u axis:3; t Cast c to:1", [2, 12, 18]),
        ("ints s 2,4,5,7; t Resize x,,,s mode:linear antialias:1", [2, 5, 7]),
        ("t GlobalAveragePool x", [2, 1, 1]),
        ("t ReduceMean x axes=-1", [2, 12, 1]),
        ("t Transpose x perm=0,1,3,2", [2, 9, 12]),
        ("t Concat x,x axis:-2", [2, 24, 9]),
        ("u,t Split x axis:0", [1, 12, 9]),
        ("ints p 0,0,1,2,0,0,3,-1; t Pad x,p", [2, 16, 10]),
        ("ints s 2,4,5,7; t Resize x,,,s", [2, 5, 7]),
        ("ints s 1,1,2,3; f Cast s to:1; t Resize x,,f", [2, 24, 27]),
        (
            "ints a -2; ints b -9223372036854775807; ints c 2; ints d -3; t Slice x,a,b,c,d",
            [2, 4, 9],
        ),
        ("u SpaceToDepth x blocksize:3; t DepthToSpace u blocksize:3", [2, 12, 9]),
        ("floats m 9,5; t MatMul x,m", [2, 12, 5]),
        ("ints r 1,1,2,1; t Tile x,r", [2, 24, 9]),
        (
            "s Shape x; index two 2; h Gather s,two; k Div h,two; ints zero 0; l Unsqueeze k,zero
             ints front 0,4; ints rest -1; shape Concat front,l,rest axis:0; t Reshape x,shape",
            [2, 6, 18],
        ),
        ("t Mystery x; declare t 5,4,3,2", [5, 3, 2]),
        ("t Relu x; declare t 5,4,3,2", [2, 12, 9]),
    ] {
        let text = format!("input x 2,4,12,9; floats w 1,4,1,1; {nodes}; y Conv t,w");
        let kernel = Model::new(&text).import("").0.remove(0);
        assert_eq!([kernel.batch, kernel.axes[0].input, kernel.axes[1].input], expected, "{nodes}");
        assert!(!kernel.dynamic_batch && !kernel.dynamic_length, "{nodes}");
    }
}

#[test]
fn a_resize_takes_its_scales_in_f32_and_passes_over_empty_sizes() {
    let mut model =
        Model::new("input x 1,1,10; floats w 1,1,1; t Resize x,roi,scales,sizes; y Conv t,w");
    model.0.initializer.extend([
        TensorProto::from_f32("roi", vec![0], vec![]),
        TensorProto::from_f32("scales", vec![3], vec![1.0, 1.0, 0.7]),
        TensorProto::from_i64("sizes", vec![0], vec![]),
    ]);
    for opset in [11, 17] {
        let folder = Folder::new();
        folder.write("net.onnx", model.bytes_in(opset)).succeeds("import net.onnx");
        let kernel = folder.kernels("net.toml").remove(0);
        assert_eq!((kernel.axes[0].input, kernel.dynamic_length), (7, false));
    }
}

#[test]
fn an_opset_before_7_is_read() {
    let model = Model::new(
        "input x 1,2,5; floats b 2; t Add x,b broadcast:1 axis:1; floats w 2,2,1; y Conv t,w",
    );
    let folder = Folder::new();
    folder.write("net.onnx", model.bytes_in(6)).succeeds("import net.onnx");
    let kernel = folder.kernels("net.toml").remove(0);
    assert_eq!((kernel.axes[0].input, kernel.dynamic_length), (5, false));
}

#[test]
fn a_slice_of_a_symbolic_length_may_be_shorter_than_its_bound() {
    let model = Model::new(
        "input x 1,2,T; ints a 0; ints b 100; ints c 2; t Slice x,a,b,c; floats w 2,2,1; y Conv t,w",
    );
    for (options, expected) in
        [("", (100, true)), ("--length 40", (40, true)), ("--dim T=300", (100, false))]
    {
        let kernel = model.import(options).0.remove(0);
        assert_eq!((kernel.axes[0].input, kernel.dynamic_length), expected, "{options}");
    }
}

#[test]
fn symbols_become_dynamic_unless_they_are_fixed() {
    let model = Model::new(
        "input x N,2,T; floats w 2,2,4; up ConvTranspose x,w strides=4; y Conv up,w
         mean GlobalAveragePool y; floats v 2,2,1; z Conv mean,v",
    );
    let seen = |options| {
        let kernels = model.import(options).0.into_iter();
        Vec::from_iter(
            kernels.map(|it| (it.batch, it.dynamic_batch, it.axes[0].input, it.dynamic_length)),
        )
    };
    assert_eq!(seen(""), [(1, true, 128, true), (1, true, 512, true), (1, true, 1, false)]);
    assert_eq!(seen("--batch 4 --length 10")[1], (4, true, 40, true));
    assert_eq!(seen("--dim T=10")[1], (1, true, 40, false));
    assert_eq!(seen("--shape x=3x2x10")[1], (3, false, 40, false));
    assert_eq!(seen("--shape x=3,2,L")[1], (3, false, 512, true));
    model.folder().refuses("import net.onnx --dim t=4", r#""x" ["N", 2, "T"]"#);
    model.folder().refuses("import net.onnx --shape q=4", "no value \"q\"");
    model.folder().refuses("import net.onnx --shape x=4,2", "3 axes");
}

#[test]
fn a_length_that_depends_on_data_is_planned_as_a_length() {
    let model = Model::new(
        "input d 1; scalar zero 0; scalar one 1; r Range zero,d,one; ints a 0,1; t Unsqueeze r,a
         floats w 1,1,1; y Conv t,w",
    );
    let kernel = model.import("").0.remove(0);
    assert_eq!((kernel.axes[0].input, kernel.dynamic_length), (128, true));
}

#[test]
fn the_planned_length_leaves_every_layer_some_work() {
    let model = Model::new(
        "input x 1,1,T; floats w 1,1,400; y Conv x,w strides=320; floats v 1,1,1; z Conv y,v",
    );
    assert_eq!(model.import("").0[0].axes[0].input, 4096);
    let short = model.import("--length 5").0;
    assert_eq!((short[0].axes[0].input, short[1].dynamic_length), (400, true));
}

#[test]
fn same_padding_is_dynamic_only_if_it_suits_every_length() {
    let model = |taps| {
        Model::new(&format!(
            "input x 1,1,T; floats w 1,1,{taps}; y Conv x,w strides=2 auto_pad:SAME_UPPER"
        ))
    };
    let axis = model(4).import("").0[0].axes[0];
    assert_eq!([axis.pad_begin, axis.pad_end, axis.output], [1, 2, 64]);
    model(3).folder().refuses("import net.onnx", "needs a fixed length");
}

#[test]
fn an_extent_that_cannot_be_dynamic_is_asked_for() {
    let image = Model::new("input x 1,2,H,W; floats w 2,2,3,3; y Conv x,w");
    image.folder().refuses("import net.onnx", "`--dim`");
    let kernel = image.import("--dim W=20").0.remove(0);
    assert_eq!((kernel.dynamic_length, kernel.axes[1].input), (true, 20));

    let row = Model::new("input x 1,2,1,W; floats w 2,2,1,3; y Conv x,w").import("").0.remove(0);
    assert_eq!((row.dynamic_length, row.axes.len(), row.axes[0].kernel), (true, 1, 3));

    let hidden =
        Model::new("input x 1,2,9,9; floats w 2,2,3,3; y Conv x,w; t Mystery y; z Conv t,w");
    let (kernels, text) = hidden.import("");
    assert_eq!(kernels.len(), 1);
    has(&text, r#"Conv "z" gets no kernel: the shape of "t" is unknown|"t" = Mystery("y")"#);
    assert_eq!(hidden.import("--shape t=1,2,5,6").0[1].axes[1].input, 6);
}

#[test]
fn an_impossible_convolution_is_refused_with_its_reason() {
    for (node, phrase) in [
        ("Conv x,w strides=0", "`strides`"),
        ("Conv x,w pads=1", "`pads` has 1"),
        ("Conv x,w dilations=9223372036854775807", "limit"),
        ("Conv x,w dilations=9", "an extent of its output"),
        ("Conv x,w group:2", "channels"),
        ("Conv x,w group:-1", "`group`"),
        ("Conv x,w kernel_shape=5", "`kernel_shape`"),
        ("Conv x,w auto_pad:SAME", "`auto_pad`"),
        ("Conv x,w,w", "bias"),
        ("Conv x", "lacks"),
        ("DeformConv x,w", "only the standard"),
        ("Relu x", "no convolution"),
    ] {
        let model = Model::new(&format!("input x 1,2,10; floats w 2,2,4; y {node}"));
        model.folder().refuses("import net.onnx", phrase);
    }
}
