//! The library reads a model by itself, as a build script would have it do.

use std::fs;

use kernelgen::layers::{self as onnx, Content, Finding, ModelOptions, StatedSize};
use kernelgen::problem::DType;

use super::model::Model;

const NODES: &str = "input x N,4,T; floats w 4,4,3; y Conv x,w pads=1,1; a Relu y; z Softmax a";

#[test]
fn it_finds_what_the_command_writes() {
    let model = Model::new(NODES);
    let (folder, mut problems, mut left) = (model.folder(), Vec::new(), Vec::new());
    let path = folder.path("net.onnx");
    onnx::read(fs::read(&path).unwrap(), &path, &ModelOptions::default(), |finding| {
        match finding {
            Finding::Kernel(kernel) => {
                let count = kernel.problem.params()[0].elements() as usize;
                assert!(matches!(&kernel.fields[1].1, Content::Stored(all) if all.len() == count));
                problems.push(kernel.problem);
            }
            Finding::Left { operator, .. } => left.push(operator),
            Finding::Warning(sentence) => panic!("{sentence}"),
        }
        Ok(())
    })
    .unwrap();
    assert_eq!((problems, left), (model.import("").0, vec!["Softmax".to_owned()]));
}

#[test]
fn it_refuses_options_out_of_range() {
    let folder = Model::new(NODES).folder();
    let (path, plain) = (folder.path("net.onnx"), ModelOptions::default);
    for (options, phrase) in [
        (ModelOptions { batch: Some(0), ..plain() }, "the batch must be 1 to"),
        (ModelOptions { length: Some(i64::MAX), ..plain() }, "the length must be 1 to"),
        (ModelOptions { dims: vec![("n".into(), -1)], ..plain() }, "not -1"),
        (
            ModelOptions { shapes: vec![("x".into(), vec![StatedSize::Fixed(0)])], ..plain() },
            "not 0",
        ),
        (ModelOptions { dtype: Some(DType::U8), ..plain() }, "the type must be"),
    ] {
        let error = onnx::read(fs::read(&path).unwrap(), &path, &options, |_| Ok(())).unwrap_err();
        assert!(error.to_string().contains(phrase), "{error}");
    }
}
