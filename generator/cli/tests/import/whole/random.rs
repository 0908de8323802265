//! Seeded random graphs, on every instruction set against the naive evaluation.

use std::collections::BTreeSet;
use std::fmt::Write;

use fastrand::Rng;
use serde_json::Value;

use crate::model::Model;

/// The extents of a value `[batch, channels, height, width]`.
#[derive(Clone, Copy, PartialEq)]
struct Shape {
    channels: usize,
    height: usize,
    /// No size, but a label that values of the same width share. [`UNIT`] is that of 1.
    width: usize,
}

/// Adds nodes after a value, and gives their result.
type Layer = fn(&mut Sketch, String, Shape) -> (String, Shape);

const UNIT: usize = 0;
const ALL: i64 = i64::MAX;
const LAYERS: [Layer; 11] = [
    Sketch::convolution,
    Sketch::convolution,
    Sketch::pool,
    Sketch::unary,
    Sketch::binary,
    Sketch::concat,
    Sketch::slice_or_pad,
    Sketch::rearrange,
    Sketch::reduce,
    Sketch::norm,
    Sketch::product,
];

/// The text of a [`Model`] that grows by a layer at a time. It serves any batch and width.
pub struct Sketch {
    random: Rng,
    text: String,
    names: usize,
    values: Vec<(String, Shape)>,
}

impl Sketch {
    pub fn text(seed: u64, is_symbolic: bool) -> String {
        let mut random = Rng::with_seed(seed);
        let (channels, height) = (random.usize(1..=20), random.usize(1..=6));
        let [batch, width] = match is_symbolic {
            true => ["N", "W"].map(str::to_owned),
            false => [random.usize(1..=2), random.usize(1..=20)].map(|it| it.to_string()),
        };
        let text = format!("input x {batch},{channels},{height},{width}\n");
        let values = vec![("x".to_owned(), Shape { channels, height, width: 1 })];
        let mut sketch = Self { random, text, names: 1, values };
        for _ in 0..8 {
            let (x, shape) = sketch.values[sketch.values.len() - 1].clone();
            let layer = sketch.pick(&LAYERS);
            let value = layer(&mut sketch, x, shape);
            sketch.values.push(value);
        }
        // An output in the middle must be stored, even if it could be fused.
        let middle = sketch.random.usize(1..8);
        format!("{}output {}\noutput {}", sketch.text, sketch.values[middle].0, sketch.values[8].0)
    }

    fn pick<T: Clone>(&mut self, all: &[T]) -> T {
        all[self.random.usize(..all.len())].clone()
    }

    fn fresh(&mut self) -> usize {
        self.names += 1;
        self.names
    }

    fn node(&mut self, rest: String) -> String {
        let name = format!("v{}", self.fresh());
        writeln!(self.text, "{name} {rest}").unwrap();
        name
    }

    fn constant(&mut self, kind: &str, list: String) -> String {
        let name = format!("c{}", self.fresh());
        writeln!(self.text, "{kind} {name} {list}").unwrap();
        name
    }

    /// An earlier value that suits.
    fn partner(&mut self, suits: impl Fn(Shape) -> bool) -> (String, Shape) {
        let all = Vec::from_iter(self.values.iter().filter(|it| suits(it.1)).cloned());
        self.pick(&all)
    }

    fn convolution(&mut self, x: String, shape: Shape) -> (String, Shape) {
        let divisors =
            Vec::from_iter((1..=shape.channels).filter(|&it| shape.channels.is_multiple_of(it)));
        let groups = if self.random.bool() { 1 } else { self.pick(&divisors) };
        let (inputs, outputs) =
            (shape.channels / groups, self.random.usize(1..=(20 / groups).max(1)));
        let (channels, taps, stride) =
            (groups * outputs, self.pick(&[1, 3]), self.pick(&[1, 1, 2]));
        let (op, filter, height) = match self.random.u8(..4) {
            0 => ("ConvTranspose", [shape.channels, outputs], (shape.height - 1) * stride + 1),
            _ => ("Conv", [channels, inputs], shape.height.div_ceil(stride)),
        };
        let w = self.constant("floats", format!("{},{},{taps},{taps}", filter[0], filter[1]));
        let (b, dilation) = (self.constant("floats", channels.to_string()), self.pick(&[1, 1, 2]));
        let pad = taps / 2 * dilation;
        let y = self.node(format!(
            "{op} {x},{w},{b} group:{groups} strides={stride},{stride} dilations={dilation},{dilation} \
             pads={pad},{pad},{pad},{pad}"
        ));
        (y, Shape { channels, height, width: if stride == 1 { shape.width } else { self.fresh() } })
    }

    fn pool(&mut self, x: String, shape: Shape) -> (String, Shape) {
        let (op, option) = self.pick(&[
            ("MaxPool", ""),
            ("AveragePool", ""),
            ("AveragePool", "count_include_pad:1"),
        ]);
        let (taps, stride) = (self.random.usize(2..=3), self.random.usize(1..=2));
        let after = taps - 2;
        let y = self.node(format!(
            "{op} {x} kernel_shape={taps},{taps} strides={stride},{stride} pads=1,1,{after},{after} {option}"
        ));
        let width = if stride == 1 { shape.width } else { self.fresh() };
        (y, Shape { height: shape.height.div_ceil(stride), width, ..shape })
    }

    fn unary(&mut self, x: String, shape: Shape) -> (String, Shape) {
        let op = self.pick(&[
            "Relu",
            "LeakyRelu",
            "Sigmoid",
            "Tanh",
            "HardSwish",
            "Abs",
            "Neg",
            "Erf",
            "Softplus",
        ]);
        (self.node(format!("{op} {x}")), shape)
    }

    fn binary(&mut self, x: String, shape: Shape) -> (String, Shape) {
        let (other, result) = if self.random.u8(..3) == 0 {
            let extents = [shape.channels, shape.height].map(|extent| self.pick(&[1, extent]));
            (self.constant("floats", format!("{},{},1", extents[0], extents[1])), shape)
        } else {
            let meet = |a: usize, b: usize, unit: usize| a == b || a == unit || b == unit;
            let (name, other) = self.partner(|it| {
                meet(it.channels, shape.channels, 1)
                    && meet(it.height, shape.height, 1)
                    && meet(it.width, shape.width, UNIT)
            });
            let (channels, height) =
                (other.channels.max(shape.channels), other.height.max(shape.height));
            (name, Shape { channels, height, width: other.width.max(shape.width) })
        };
        let op = self.pick(&["Add", "Add", "Mul", "Max", "Min"]);
        let inputs = self.pick(&[format!("{x},{other}"), format!("{other},{x}")]);
        (self.node(format!("{op} {inputs}")), result)
    }

    fn concat(&mut self, x: String, shape: Shape) -> (String, Shape) {
        let axis = self.random.usize(1..=3);
        let (other, its) = self.partner(|it| {
            let same =
                [it.channels == shape.channels, it.height == shape.height, it.width == shape.width];
            (1..=3).all(|own| own == axis || same[own - 1])
        });
        let result = match axis {
            1 => Shape { channels: shape.channels + its.channels, ..shape },
            2 => Shape { height: shape.height + its.height, ..shape },
            _ => Shape { width: self.fresh(), ..shape },
        };
        (self.node(format!("Concat {other},{x} axis:{axis}")), result)
    }

    fn slice_or_pad(&mut self, x: String, shape: Shape) -> (String, Shape) {
        let width = self.fresh();
        if self.random.bool() {
            let [top, bottom, left, right] = [(); 4].map(|()| self.random.usize(..=2));
            let pads = self.constant("ints", format!("0,0,{top},{left},0,0,{bottom},{right}"));
            let mode = self.pick(&["constant", "edge"]);
            let y = self.node(format!("Pad {x},{pads} mode:{mode}"));
            return (y, Shape { height: shape.height + top + bottom, width, ..shape });
        }
        let (first, step) = (self.random.usize(..shape.channels), self.random.usize(1..=2));
        let (start, end, along) = self.pick(&[(0, ALL, 1), (0, ALL, 2), (-1, -ALL, -1)]);
        let lists = [
            format!("{first},{start}"),
            format!("{ALL},{end}"),
            "1,3".to_owned(),
            format!("{step},{along}"),
        ];
        let lists = lists.map(|list| self.constant("ints", list)).join(",");
        let channels = (shape.channels - first).div_ceil(step);
        (self.node(format!("Slice {x},{lists}")), Shape { channels, width, ..shape })
    }

    fn rearrange(&mut self, x: String, shape: Shape) -> (String, Shape) {
        let swapped = Shape { channels: shape.height, height: shape.channels, ..shape };
        let (list, result) = match self.random.u8(..3) {
            0 => return (self.node(format!("Transpose {x} perm=0,2,1,3")), swapped),
            1 => (format!("0,{},{},0", shape.height, shape.channels), swapped),
            _ => ("0,0,1,-1".to_owned(), Shape { height: 1, width: self.fresh(), ..shape }),
        };
        let list = self.constant("ints", list);
        (self.node(format!("Reshape {x},{list}")), result)
    }

    fn reduce(&mut self, x: String, shape: Shape) -> (String, Shape) {
        let (axes, result) = self.pick(&[
            ("1", Shape { channels: 1, ..shape }),
            ("2", Shape { height: 1, ..shape }),
            ("3", Shape { width: UNIT, ..shape }),
            ("2,3", Shape { height: 1, width: UNIT, ..shape }),
        ]);
        let op = self.pick(&["ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"]);
        (self.node(format!("{op} {x} axes={axes}")), result)
    }

    fn norm(&mut self, x: String, shape: Shape) -> (String, Shape) {
        let [scale, bias] = [(); 2].map(|()| self.constant("floats", shape.channels.to_string()));
        let axis = self.random.usize(1..=3);
        let y = match self.random.u8(..5) {
            0 => self.node(format!("Softmax {x} axis:{axis}")),
            1 => self.node(format!("LogSoftmax {x} axis:{axis}")),
            2 => self.node(format!("InstanceNormalization {x},{scale},{bias} epsilon:0.1")),
            3 => {
                let variance = self.node(format!("Abs {bias}"));
                self.node(format!(
                    "BatchNormalization {x},{scale},{bias},{scale},{variance} epsilon:0.1"
                ))
            }
            _ => self
                .channels_last(x, |x| format!("LayerNormalization {x},{scale},{bias} epsilon:0.1")),
        };
        (y, shape)
    }

    fn product(&mut self, x: String, shape: Shape) -> (String, Shape) {
        if self.random.bool() {
            let channels = self.random.usize(1..=20);
            let w = self.constant("floats", format!("{},{channels}", shape.channels));
            return (
                self.channels_last(x, |x| format!("MatMul {x},{w}")),
                Shape { channels, ..shape },
            );
        }
        // As in attention, with both factors computed.
        let keys = self.node(format!("Transpose {x} perm=0,1,3,2"));
        let scores = self.node(format!("MatMul {x},{keys}"));
        let scores = self.node(format!("Tanh {scores}"));
        (self.node(format!("MatMul {scores},{x}")), shape)
    }

    fn channels_last(&mut self, x: String, node: impl Fn(String) -> String) -> String {
        let x = self.node(format!("Transpose {x} perm=0,2,3,1"));
        let y = self.node(node(x));
        self.node(format!("Transpose {y} perm=0,3,1,2"))
    }
}

pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect("a number"))
}

fn verify_graphs(is_symbolic: bool) {
    let first = setting("KERNELGEN_TEST_SEED", 0) << 32 | u64::from(is_symbolic) << 31;
    let (mut failures, mut skipped) = (Vec::new(), BTreeSet::new());
    for seed in first..first + setting("KERNELGEN_TEST_CASES", 20) {
        let text = Sketch::text(seed, is_symbolic);
        let sizes = if is_symbolic { "plan_for = { W = 11 }" } else { "" };
        let layout = if seed % 3 == 0 { "nhwc" } else { "nchw" };
        let folder = Model::new(&text).folder();
        folder.write(
            "net.toml",
            format!("[[model]]\nfile = 'net.onnx'\nlayout = '{layout}'\n{sizes}"),
        );
        let (status, report) =
            folder.call("verify net.toml --json --isa avx512,avx2,sse41,neon,portable");
        if status != 0 {
            failures.push(format!("seed {seed}, {layout}:\n{text}\n{report}"));
            continue;
        }
        let report: Value = serde_json::from_str(&report).unwrap();
        let bodies = report["bodies"].as_array().unwrap();
        assert_eq!((bodies.len(), &bodies[4]["status"]), (5, &"passed".into()));
        let absent = bodies.iter().filter(|body| body["status"] == "skipped");
        skipped.extend(absent.map(|body| format!("skipped {}: {}", body["isa"], body["reason"])));
    }
    skipped.iter().for_each(|line| eprintln!("{line}"));
    assert!(failures.is_empty(), "{} fail:\n{}", failures.len(), failures.join("\n"));
}

#[test]
fn graphs_of_fixed_sizes_match_the_reference() {
    verify_graphs(false);
}

#[test]
fn graphs_of_symbolic_sizes_match_the_reference() {
    verify_graphs(true);
}
