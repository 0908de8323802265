//! Quantised convolutions as integer kernels.

use kernelgen::problem::DType;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::model::{Model, integers};
use crate::{Folder, has};

/// `q` holds the whole numbers of `x`, and `y` is the result.
const START: &str =
    "input x 1,4,9; scalar one 1; u8 none - 0; q QuantizeLinear x,one,none; output y
    scalar s 0.03125; u8 z - 121; scalar o 0.0625; i8 p - -8
    u8 b 6,4,3 ?; u8 bz 6 128,100,140; reals t 0.001,0.002,0.003,0.004,0.005,0.006;";
const WRAPPED: &str = "d DequantizeLinear q,s,z; w DequantizeLinear b,t,bz axis:0; floats bias 6;";

/// The bytes of a tensor that a command gives for one input.
fn result(folder: &Folder, command: &str, input: (&str, TensorView), output: &str) -> Vec<u8> {
    folder.write("in.safetensors", safetensors::serialize([input], None).unwrap());
    folder.succeeds(&format!("run {command} --input in.safetensors --output out.safetensors"));
    let file = std::fs::read(folder.path("out.safetensors")).unwrap();
    SafeTensors::deserialize(&file).unwrap().tensor(output).unwrap().data().to_vec()
}

#[test]
fn each_form_gives_a_kernel_that_agrees_with_the_model() {
    for (nodes, dst) in [
        (
            format!(
                "{WRAPPED} scalar k 1.5; c Conv d,w,bias pads=1,1; m Mul c,k; r Relu m; y QuantizeLinear r,o,p"
            ),
            DType::I8,
        ),
        ("i32 n 6 700,-900; y QLinearConv q,s,z,b,t,bz,o,p,n pads=1,1".to_owned(), DType::I8),
        ("y ConvInteger q,b,z,bz pads=1,1".to_owned(), DType::I32),
    ] {
        let folder = Model::new(&format!("{START} {nodes}")).folder();
        let text = folder.succeeds("import net.onnx");
        assert!(
            text.contains("left to the caller: 1 QuantizeLinear\n") && !text.contains("warning"),
            "{text}"
        );
        let [kernel] = &folder.kernels("net.toml")[..] else { panic!("{nodes}") };
        let types = kernel.types;
        assert_eq!([types.src, types.weights, types.dst], [DType::U8, DType::I8, dst]);
        has(&folder.text("net.toml"), "src: \"q\"|dst: \"y\"");

        let q = integers("q", 36);
        let x = Vec::from_iter(q.iter().flat_map(|&it| f32::from(it).to_le_bytes()));
        let view = |dtype, bytes| TensorView::new(dtype, vec![1, 4, 9], bytes).unwrap();
        let name = &folder.kernel_names("net.toml")[0];
        let command = format!("net.toml --kernel {name} --params net.params.safetensors");
        let alone = result(&folder, &command, ("src", view(Dtype::U8, &q)), "dst");
        assert_eq!(alone, result(&folder, "net.onnx", ("x", view(Dtype::F32, &x)), "y"), "{nodes}");
    }
}

#[test]
fn a_computed_zero_point_is_left_to_the_caller() {
    let (kernels, text) =
        Model::new(&format!("{START} e,u,v DynamicQuantizeLinear x; y ConvInteger e,b,v"))
            .import("");
    assert_eq!(kernels[0].types.src, DType::U8);
    has(&text, "src: \"e\"|src_zero_point: \"v\"");
}

#[test]
fn floating_point_comes_with_a_reason_or_on_request() {
    let folder = Model::new(&format!("{START} {WRAPPED} y Conv x,w")).folder();
    let text = folder.succeeds("import net.onnx");
    has(&text, "is quantised but gets a kernel in f32, because its input is not quantised");

    let (kernels, text) =
        Model::new(&format!("{START} {WRAPPED} y Conv d,w")).import("--dtype f32");
    assert_eq!(kernels[0].types.src, DType::F32);
    has(&text, "src: \"d\"");
}
