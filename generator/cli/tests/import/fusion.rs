//! What joins a convolution in its kernel, and the numbers that result.

use std::fs;

use half::f16;
use kernelgen::problem::DType;
use kernelgen::spec::Spec;
use onnx_rs::ast::{Attribute, AttributeType, DataType, TensorProto};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::model::{Model, numbers};
use crate::{Folder, has};

const CONV: &str = "input x N,4,T; floats w 4,4,3; y Conv x,w pads=1,1";

/// The `post_ops` of the kernel that `nodes` follow.
#[track_caller]
fn post_ops(nodes: &str) -> String {
    let (_, text) = Model::new(&format!("{CONV}; {nodes}")).import("");
    text.lines()
        .find_map(|line| line.strip_prefix("post_ops = "))
        .unwrap_or_default()
        .replace('"', "")
}

pub fn tensor(folder: &Folder, file: &str, name: &str) -> (Dtype, Vec<u8>) {
    let bytes = fs::read(folder.path(file)).unwrap();
    let view = SafeTensors::deserialize(&bytes).unwrap().tensor(name).unwrap();
    (view.dtype(), view.data().to_vec())
}

pub fn bytes(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

#[test]
fn activations_and_operands_are_fused() {
    for (nodes, expected) in [
        ("a Add x,y; b Relu a", "[{ op = add, operand = residual, per = element }, relu]"),
        ("a Identity y; b LeakyRelu a alpha:0.2", "[{ op = leaky_relu, alpha = 0.2 }]"),
        ("a HardSigmoid y", "[{ op = hardsigmoid, alpha = 0.2 }]"),
        ("scalar lo 0; scalar hi 6; a Clip y,lo,hi", "[relu6]"),
        ("scalar hi 2; a Clip y,,hi", "[{ op = clamp, max = 2.0 }]"),
        ("a Gelu y approximate:tanh", "[gelu_tanh]"),
        ("floats s 4,1; a PRelu y,s", "[{ op = prelu, operand = slope, per = channel }]"),
        ("input g 1,4,1; a Mul g,y", "[{ op = mul, operand = factor, per = channel }]"),
        ("a Tanh y; scalar k 4; b Div a,k", "[tanh, { op = linear, alpha = 0.25 }]"),
        ("a Sigmoid y; b Mul y,a", "[silu]"),
        ("a Softplus y; b Tanh a; c Mul b,y", "[mish]"),
        (
            "scalar r 1.4142135; scalar one 1; scalar half 0.5
             a Div y,r; b Erf a; c Add b,one; d Mul y,c; e Mul d,half",
            "[gelu]",
        ),
        (
            "scalar r 0.70710677; scalar one 1; scalar half 0.5
             h Mul half,y; a Mul y,r; b Erf a; c Add one,b; d Mul h,c",
            "[gelu]",
        ),
    ] {
        assert_eq!(post_ops(nodes), expected, "{nodes}");
    }
}

#[test]
fn nothing_is_fused_that_would_change_the_model() {
    for nodes in [
        "a Relu y; output y",
        "a Relu y; b Shape y",
        "a Add y,y",
        "a Sub x,y",
        "a Sigmoid y; b Mul y,a; output a",
        "a Sigmoid y; b Mul y,x",
        "input mask N,1,T; a Mul y,mask",
        "input other N,4,U; a Add y,other",
        "input row 1,4,T; a Add y,row",
        "t Mystery x; a Add y,t",
        "floats deep 1,1,1,1; a Max y,deep",
        "input hi 1; a Clip y,,hi",
        "a Clip y min:2.0 max:1.0",
        "a LeakyRelu y alpha:NaN",
    ] {
        assert_eq!(post_ops(nodes), "", "{nodes}");
    }
    assert_eq!(post_ops("a Relu y; b Tanh a; output a"), "[relu]");

    let chain = (0..40).map(|index| format!("v{} Tanh v{index};", index + 1));
    assert_eq!(
        post_ops(&format!("v0 Identity y; {}", String::from_iter(chain))).matches("tanh").count(),
        32
    );

    let mut foreign = Model::new(&format!("{CONV}; a Relu y"));
    foreign.0.node[1].domain = "com.example";
    let mut captured = Model::new(&format!("{CONV}; a Relu y; b If x"));
    let g = Some(Box::new(Model::new("inner Neg y; output inner").0));
    let branch =
        Attribute { name: "then_branch", r#type: AttributeType::Graph, g, ..Default::default() };
    captured.0.node[2].attribute.push(branch);
    let plain = Model::new(&format!("{CONV}; a Relu y"));
    for (model, options) in [(foreign, ""), (captured, ""), (plain, "--no-fuse")] {
        assert_eq!(model.import(options).0[0].post_ops, []);
    }
}

#[test]
fn a_kernel_comes_after_the_one_that_makes_its_residual() {
    let model =
        Model::new(&format!("{CONV}; side Conv x,w pads=1,1; sum Add y,side; z Softmax sum"));
    let (_, text) = model.import("");
    let kernels = Spec::parse(&text, "net.toml".as_ref()).unwrap().kernels;
    let seen: Vec<_> = kernels.iter().map(|it| (&*it.name, it.problem.post_ops.len())).collect();
    assert_eq!(seen, [("side", 0), ("y", 1)]);
    has(&text, r#"src: "x"|residual: "side"|dst: "sum"|Left to the caller: "z" = Softmax("sum")"#);
}

/// Runs the imported kernel, and compares it with the model's nodes computed one by one.
#[test]
fn folded_parameters_give_the_models_numbers() {
    const LENGTH: usize = 5;
    for (op, shape) in [("Conv", "6,2,3"), ("ConvTranspose", "4,3,3")] {
        let folder = Model::new(&format!(
            "input x 1,4,5; input skip 1,6,5; floats w {shape}; floats b 6; floats scale 6
             floats shift 6; floats mean 6; floats variance 6; floats gain 6,1
             y {op} x,w,b group:2 pads=1,1
             n BatchNormalization y,scale,shift,mean,variance epsilon:0.01; g Mul gain,n
             s Add g,skip; t Tanh s; z BatchNormalization t,scale,shift,mean,variance epsilon:0.01"
        ))
        .folder();
        has(&folder.succeeds("import net.onnx"), "left to the caller: nothing");
        assert_eq!(folder.kernels("net.toml")[0].post_ops.len(), 4);
        let (x, skip, w) =
            (numbers("x", 4 * LENGTH), numbers("skip", 6 * LENGTH), numbers("w", 36));
        let data = [bytes(&x), bytes(&skip)];
        let views =
            [("src", 4, &data[0]), ("residual", 6, &data[1])].map(|(name, channels, data)| {
                (name, TensorView::new(Dtype::F32, vec![1, channels, LENGTH], data).unwrap())
            });
        folder.write("in", safetensors::serialize(views, None).unwrap());
        folder.succeeds(
            "run net.toml --kernel y --params net.params.safetensors --input in --output out",
        );

        let (_, found) = tensor(&folder, "out", "dst");
        assert_eq!(found.len(), 4 * skip.len());
        for (index, &found) in found.as_chunks().0.iter().enumerate() {
            let (channel, at) = (index / LENGTH, index % LENGTH);
            let of = |name| numbers(name, 6)[channel];
            let norm = |x: f32| {
                (x - of("mean")) / (of("variance") + 0.01).sqrt() * of("scale") + of("shift")
            };
            let mut sum = of("b");
            for (member, tap) in (0..2).flat_map(|member| (0..3).map(move |tap| (member, tap))) {
                let source = channel / 3 * 2 + member;
                let (filter, position) = match op {
                    "Conv" => (channel * 2 + member, (at + tap).wrapping_sub(1)),
                    _ => (source * 3 + channel % 3, (at + 1).wrapping_sub(tap)),
                };
                if position < LENGTH {
                    sum += w[filter * 3 + tap] * x[source * LENGTH + position];
                }
            }
            let expected = norm((norm(sum) * of("gain") + skip[index]).tanh());
            assert!((f32::from_le_bytes(found) - expected).abs() < 1e-5, "{op} at {index}");
        }
    }
}

#[test]
fn weights_come_in_every_form() {
    let values = [0.5, -1.0, 3.0, 2.0];
    let halves: &[u8] = values.map(|it| f16::from_f32(it).to_le_bytes()).concat().leak();
    let half = TensorProto::from_raw("h", vec![2, 2, 1], DataType::Float16, halves);
    let stored = |model: Model| {
        let folder = model.folder();
        folder.succeeds("import net.onnx");
        (
            folder.kernels("net.toml")[0].types.src,
            tensor(&folder, "net.params.safetensors", "y.weights"),
        )
    };
    let with = |nodes: &str, tensor: &TensorProto<'static>| {
        let mut model = Model::new(&format!("input x 1,2,3; {nodes}"));
        model.0.initializer.push(tensor.clone());
        model
    };
    let single = (DType::F32, (Dtype::F32, bytes(&values)));
    assert_eq!(stored(with("y Conv x,h", &half)), (DType::F16, (Dtype::F16, halves.to_vec())));
    assert_eq!(stored(with("w Cast h to:1; y Conv x,w", &half)), single);
    let codes = TensorProto::from_raw("q", vec![2, 2, 1], DataType::Int8, &[1, 0xfe, 6, 4]);
    assert_eq!(stored(with("scalar s 0.5; w DequantizeLinear q,s; y Conv x,w", &codes)), single);

    let mut constant =
        Model::new("input x 1,2,3; c Constant ,; ints a 2; w Unsqueeze c,a; y Conv x,w");
    let t = Some(TensorProto::from_f32("", vec![2, 2], values.to_vec()));
    constant.0.node[0].attribute.push(Attribute {
        name: "value",
        r#type: AttributeType::Tensor,
        t,
        ..Default::default()
    });
    assert_eq!(stored(constant), single);

    let (_, text) = Model::new("input x 1,2,3; input w 2,2,1; y Conv x,w").import("");
    has(&text, "weights: \"w\"");
}
