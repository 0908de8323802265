//! Whole models and streams on `amx`, in the interpreter, beside their `portable` bodies.

use kernelgen::execute::CallOptions;
use kernelgen::execute::model::{MappedModel, ModelTensor, words};
use kernelgen::problem::Isa;
use kernelgen::program::{ModelBody, ModelCode};
use kernelgen::spec::Spec;
use kernelgen::tensor::Placement;
use kernelgen_tests::bodies::Engine;

use crate::model::{Model, numbers};

/// The largest difference between the two bodies over the largest output, whole and in any stream.
fn distance(text: &str, keys: &str, length: usize) -> f32 {
    let folder = Model::new(text).folder();
    folder.write("net.toml", format!("[[model]]\nfile = 'net.onnx'\n{keys}"));
    let spec = Spec::read(&folder.path("net.toml")).unwrap().models.remove(0);
    let kernelgen::model::Model { lowered, stream, .. } =
        kernelgen::model::Model::load(&spec).unwrap();
    let implement = |isa| kernelgen::model::implement(&lowered.kernels, &spec.tuning, isa);
    let ModelBody { code: ModelCode::Machine(program), schedules } = implement(Isa::Amx) else {
        panic!("the body is machine code");
    };
    assert!(program.listing().contains("tdpb"), "no layer uses the matrix registers");
    let engine = Engine::running(&program);
    // SAFETY: both bodies are made from these kernels.
    let [amx, portable] = unsafe {
        [
            MappedModel::with_code(&lowered, schedules, move |task| engine.execute(task)),
            MappedModel::new(&lowered, implement(Isa::Portable)).unwrap(),
        ]
    };

    let (symbols, options) = ([length], CallOptions::default());
    let words = words(&lowered, &symbols).unwrap();
    let mut inputs = [ModelTensor::zeros(&lowered.inputs[0], &words, Placement::End).unwrap()];
    let values = numbers("x", inputs[0].bytes.len() / 4);
    inputs[0].bytes.copy_from_slice(&Vec::from_iter(values.iter().flat_map(|x| x.to_ne_bytes())));
    let floats = |outputs: Vec<ModelTensor>| {
        Vec::from_iter(outputs[0].bytes.as_chunks().0.iter().map(|&it| f32::from_ne_bytes(it)))
    };
    let expected = floats(portable.run(&symbols, &inputs, options).unwrap());
    let streamed = stream.map(|it| amx.run_stream(&it, &symbols, &inputs, &[37, 1, 64], options));
    let results = [amx.run(&symbols, &inputs, options)].into_iter().chain(streamed);
    let errors = results.flat_map(|it| floats(it.unwrap()).into_iter().zip(&expected));
    let largest = errors.map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap();
    largest / expected.iter().map(|it| it.abs()).fold(0.0, f32::max)
}

#[test]
fn a_quantised_model_is_exact() {
    let text = "input x 1,64,5,L; scalar s 0.03125; u8 z - 120; scalar t 0.001953125; i8 o - 0
        i8 u 48,64,3,3 ?; i8 v 80,48,1,1 ?
        q QuantizeLinear x,s,z; a QLinearConv q,s,z,u,t,o,s,z pads=1,1,1,1
        b QLinearConv a,s,z,v,t,o,s,z; y DequantizeLinear b,s,z; output y";
    assert_eq!(distance(text, "plan_for = { L = 32 }", 45), 0.0);
}

#[test]
fn a_stream_in_bf16_differs_by_its_roundings_at_most() {
    let text = "input x 1,64,L; floats u 64,64,3; floats v 64,32,4
        a Conv x,u pads=4,0 dilations=2; b Tanh a; c Add b,x
        y ConvTranspose c,v strides=2 pads=0,2; output y";
    assert!(distance(text, "dtype = 'bf16'\nstreaming = 'L'", 150) < 5e-3);
}
