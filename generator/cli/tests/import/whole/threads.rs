//! A model on an application's executor, and on more threads than a test can measure.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use kernelgen::execute::model::{MappedModel, ModelTensor, words};
use kernelgen::execute::{self, Context};
use kernelgen::spec::Spec;
use kernelgen::tensor::Placement;
use kernelgen_runtime::Executor;
use serde_json::Value;

use crate::model::{Model, numbers};

type Manner = fn(usize, &(dyn Fn() + Sync));

struct Counted(Manner, AtomicUsize);

impl Executor for Counted {
    fn threads(&self) -> usize {
        3
    }

    fn run(&self, jobs: usize, job: &(dyn Fn() + Sync)) {
        self.1.fetch_add(1, Relaxed);
        self.0(jobs, job);
    }
}

fn spawn(jobs: usize, job: &(dyn Fn() + Sync)) {
    std::thread::scope(|scope| (0..jobs).for_each(|_| drop(scope.spawn(job))));
}

#[test]
fn a_call_enters_any_executor_once_and_gives_the_same_bits() {
    let folder = Model::new(
        "input x 1,16,48,48; floats u 64,16,1,1; floats v 64,1,3,3; floats w 16,64,3,3
         a Conv x,u; b Conv a,v group:64; c Conv b,w; d Transpose c perm=0,2,3,1
         e Softmax d; y MatMul e,k; input k 1,1,16,16; output y",
    )
    .folder();
    let spec = Spec::read(&folder.path("net.onnx")).unwrap().models.remove(0);
    let lowered = kernelgen::model::Model::load(&spec).unwrap().lowered;
    let isa = execute::best_isa(&spec.isas).unwrap();
    let body = kernelgen::model::implement(&lowered.kernels, &spec.tuning, isa);
    // SAFETY: the body is made from these kernels.
    let body = unsafe { MappedModel::new(&lowered, body) }.unwrap().eager_for_threads();
    let words = words(&lowered, &[]).unwrap();
    let inputs = Vec::from_iter(lowered.inputs.iter().map(|port| {
        let mut tensor = ModelTensor::zeros(port, &words, Placement::Start).unwrap();
        let values = numbers(&port.name, tensor.bytes.len() / 4);
        tensor.bytes.copy_from_slice(&Vec::from_iter(values.iter().flat_map(|x| x.to_ne_bytes())));
        tensor
    }));
    let output = |context: &mut Context| {
        let mut model = body.bare(&[], &inputs).unwrap();
        model.run(context, &mut |_| {}).unwrap();
        model.tensors().last().unwrap().bytes.to_vec()
    };

    let expected = output(&mut Context::serial());
    let manners: [Manner; 5] = [
        spawn,
        |jobs, job| spawn(3 * jobs, job),
        |jobs, job| spawn(jobs - 1, job),
        |jobs, job| (0..jobs).for_each(|_| job()),
        |_, _| {},
    ];
    for manner in manners {
        let executor = Arc::new(Counted(manner, AtomicUsize::new(0)));
        let mut context = Context::with_executor(Arc::clone(&executor));
        assert!((0..4).all(|_| output(&mut context) == expected));
        assert_eq!(executor.1.load(Relaxed), 4);
    }
}

/// A network for images of 224×224, with two blocks at each size that are made by `block`.
fn network(widths: [usize; 4], block: fn(&mut Layers, String, usize) -> String) -> String {
    let mut layers = Layers { text: "input x 1,3,224,224".to_owned(), channels: 3, count: 0 };
    let mut x = layers.convolve("x".to_owned(), 32, 3, 2, 1);
    for width in widths {
        x = layers.convolve(x, width, 3, 2, 1);
        x = (0..2).fold(x, |x, _| block(&mut layers, x, width));
    }
    format!("{}; y GlobalAveragePool {x}; output y", layers.text)
}

struct Layers {
    text: String,
    channels: usize,
    count: usize,
}

impl Layers {
    fn convolve(
        &mut self,
        x: String,
        outputs: usize,
        taps: usize,
        stride: usize,
        groups: usize,
    ) -> String {
        let (n, inputs, pad) = (self.count, self.channels / groups, taps / 2);
        write!(
            self.text,
            "; floats w{n} {outputs},{inputs},{taps},{taps}; c{n} Conv {x},w{n} group:{groups} \
             strides={stride},{stride} pads={pad},{pad},{pad},{pad}; r{n} Relu c{n}"
        )
        .unwrap();
        (self.channels, self.count) = (outputs, n + 1);
        format!("r{n}")
    }

    fn add(&mut self, a: &str, b: &str) -> String {
        write!(self.text, "; s{b} Add {a},{b}").unwrap();
        format!("s{b}")
    }
}

#[test]
fn the_tasks_of_image_models_balance_on_8_and_16_threads() {
    let residual = network([64, 128, 256, 256], |layers, x, width| {
        let y = (0..2).fold(x.clone(), |y, _| layers.convolve(y, width, 3, 1, 1));
        layers.add(&x, &y)
    });
    let inverted = network([24, 32, 96, 160], |layers, x, width| {
        let y = layers.convolve(x.clone(), 6 * width, 1, 1, 1);
        let y = layers.convolve(y, 6 * width, 3, 1, 6 * width);
        let y = layers.convolve(y, width, 1, 1, 1);
        layers.add(&x, &y)
    });
    for text in [residual, inverted] {
        let report =
            Model::new(&text).folder().succeeds("explain net.onnx --json --isa avx512,avx2");
        let report: Value = serde_json::from_str(&report).unwrap();
        for body in report["models"][0]["bodies"].as_array().unwrap() {
            let on = |threads: &str| body["balance"][threads].as_f64().unwrap();
            assert!(on("8") >= 0.9 && on("16") >= 0.8, "{} {}", body["isa"], body["balance"]);
        }
    }
}
