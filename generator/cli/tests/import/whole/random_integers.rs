//! Seeded random quantised networks, whose every byte must be the one that the file defines.

use std::collections::BTreeSet;
use std::fmt::Write;

use fastrand::Rng;

use super::random::setting;
use super::reports::{explained, product_types, verified};
use crate::model::Model;

/// Bytes `[batch, channels, height, width]`, with the names of their scale and zero point.
#[derive(Clone)]
struct Bytes {
    name: String,
    grid: String,
    channels: usize,
    /// A label that values of the same height and width share.
    area: usize,
}

/// A network whose scales are powers of two. So its arithmetic is exact, and ties are common.
struct Sketch {
    random: Rng,
    text: String,
    names: usize,
    /// `u8` or `i8`.
    kind: &'static str,
    values: Vec<Bytes>,
}

impl Sketch {
    fn text(seed: u64) -> String {
        let mut random = Rng::with_seed(seed);
        let (channels, kind) = (random.usize(1..=20), ["u8", "i8"][random.usize(..2)]);
        let [batch, width] = if seed.is_multiple_of(3) { ["N", "W"] } else { ["2", "13"] };
        let text = format!("input x {batch},{channels},7,{width}\n");
        let mut sketch = Self { random, text, names: 0, kind, values: Vec::new() };
        let mut x = sketch.quantised("x", channels, 0);
        for step in 0..7 {
            sketch.values.push(x.clone());
            let layer = [
                Self::convolution,
                Self::convolution,
                Self::residual,
                Self::activation,
                Self::pool,
                Self::concat,
                Self::gate,
                Self::dense,
            ][if step == 0 { 0 } else { sketch.random.usize(..8) }];
            x = layer(&mut sketch, &x);
        }
        let (middle, y) = (sketch.values[sketch.random.usize(1..7)].name.clone(), sketch.real(&x));
        format!("{}output {middle}\noutput {y}", sketch.text)
    }

    /// A line with a new name in place of its `#`.
    fn line(&mut self, line: String) -> String {
        self.names += 1;
        let name = format!("v{}", self.names);
        writeln!(self.text, "{}", line.replace('#', &name)).unwrap();
        name
    }

    fn grid(&mut self) -> String {
        let scale = [0.03125, 0.0625][self.random.usize(..2)];
        let zero = if self.random.u8(..4) == 0 { 0 } else { self.random.i32(100..156) };
        let zero = zero - if self.kind == "i8" { 128 } else { 0 };
        let zero = self.line(format!("{} # - {zero}", self.kind));
        format!("{},{zero}", self.line(format!("scalar # {scale}")))
    }

    fn quantised(&mut self, real: &str, channels: usize, area: usize) -> Bytes {
        let grid = self.grid();
        Bytes { name: self.line(format!("# QuantizeLinear {real},{grid}")), grid, channels, area }
    }

    fn real(&mut self, x: &Bytes) -> String {
        self.line(format!("# DequantizeLinear {},{}", x.name, x.grid))
    }

    /// With their scales and zero points, for sums of so many terms.
    fn weights(&mut self, shape: String, channels: usize, terms: usize) -> String {
        let unit = 0.5_f32.powi(7 + terms.ilog2() as i32 / 2);
        let (kind, zeros) =
            [("i8", "0"), ("u8", "128"), ("u8", "117,140,131")][self.random.usize(..3)];
        let scales = (0..channels).map(|_| (unit * [1.0, 2.0][self.random.usize(..2)]).to_string());
        let scales = Vec::from_iter(scales).join(",");
        [
            format!("{kind} # {shape} ?"),
            format!("reals # {scales}"),
            format!("{kind} # {channels} {zeros}"),
        ]
        .map(|line| self.line(line))
        .join(",")
    }

    fn convolution(&mut self, x: &Bytes) -> Bytes {
        let is_depthwise = self.random.u8(..4) == 0;
        let channels = if is_depthwise { x.channels } else { self.random.usize(1..=20) };
        let stride = [1, 1, 2][self.random.usize(..3)];
        self.filter(x, channels, if is_depthwise { channels } else { 1 }, stride)
    }

    fn filter(&mut self, x: &Bytes, channels: usize, groups: usize, stride: usize) -> Bytes {
        let (inputs, taps, form) =
            (x.channels / groups, [1, 3][self.random.usize(..2)], self.random.u8(..4));
        let (is_transposed, pad) = (form == 0 && groups == 1, taps / 2);
        let [first, second] = if is_transposed { [inputs, channels] } else { [channels, inputs] };
        let w =
            self.weights(format!("{first},{second},{taps},{taps}"), channels, inputs * taps * taps);
        let window =
            format!("group:{groups} strides={stride},{stride} pads={pad},{pad},{pad},{pad}");
        let area = if stride == 1 { x.area } else { self.names };
        if form == 1 {
            let (bias, grid) = (self.line(format!("i32 # {channels} 900,-2001,0")), self.grid());
            let line = format!("# QLinearConv {},{},{w},{grid},{bias} {window}", x.name, x.grid);
            return Bytes { name: self.line(line), grid, channels, area };
        }
        let (op, axis) = if is_transposed { ("ConvTranspose", 1) } else { ("Conv", 0) };
        let (x, w) = (self.real(x), self.line(format!("# DequantizeLinear {w} axis:{axis}")));
        let sums = self.line(format!("# {op} {x},{w} {window}"));
        let sums = if self.random.bool() { sums } else { self.line(format!("# Relu {sums}")) };
        self.quantised(&sums, channels, area)
    }

    fn residual(&mut self, x: &Bytes) -> Bytes {
        let branch = self.filter(x, x.channels, 1, 1);
        let (a, b) = (self.real(&branch), self.real(x));
        let sum = self.line(format!("# Add {a},{b}"));
        self.quantised(&sum, x.channels, x.area)
    }

    fn activation(&mut self, x: &Bytes) -> Bytes {
        let (real, [low, high]) =
            (self.real(x), [-0.5, 1.5].map(|it| self.line(format!("scalar # {it}"))));
        let ops = [
            format!("Relu {real}"),
            format!("LeakyRelu {real} alpha:0.25"),
            format!("Clip {real},{low},{high}"),
        ];
        let op = &ops[self.random.usize(..3)];
        let result = self.line(format!("# {op}"));
        self.quantised(&result, x.channels, x.area)
    }

    fn pool(&mut self, x: &Bytes) -> Bytes {
        let (window, form) = ("kernel_shape=3,3 pads=1,1,1,1", self.random.usize(..3));
        let Some(op) = ["MaxPool", "AveragePool"].get(form) else {
            return Bytes {
                name: self.line(format!("# MaxPool {} {window}", x.name)),
                ..x.clone()
            };
        };
        let real = self.real(x);
        let result = self.line(format!("# {op} {real} {window}"));
        self.quantised(&result, x.channels, x.area)
    }

    fn concat(&mut self, x: &Bytes) -> Bytes {
        let others = Vec::from_iter(self.values.iter().filter(|it| it.area == x.area).cloned());
        let other = &others[self.random.usize(..others.len())];
        let (a, b) = (self.real(other), self.real(x));
        let whole = self.line(format!("# Concat {a},{b} axis:1"));
        self.quantised(&whole, x.channels + other.channels, x.area)
    }

    fn gate(&mut self, x: &Bytes) -> Bytes {
        let real = self.real(x);
        let mean = self.line(format!("# GlobalAveragePool {real}"));
        let mean = self.quantised(&mean, x.channels, usize::MAX);
        let gate = self.filter(&mean, x.channels, 1, 1);
        let gate = self.real(&gate);
        let result = self.line(format!("# Mul {real},{gate}"));
        self.quantised(&result, x.channels, x.area)
    }

    fn dense(&mut self, x: &Bytes) -> Bytes {
        let (channels, grid) = (self.random.usize(1..=20), self.grid());
        let w = self.weights(format!("{},{channels}", x.channels), channels, x.channels);
        let rows = self.line(format!("# Transpose {} perm=0,2,3,1", x.name));
        let rows = self.line(format!("# QLinearMatMul {rows},{},{w},{grid}", x.grid));
        Bytes {
            name: self.line(format!("# Transpose {rows} perm=0,3,1,2")),
            grid,
            channels,
            area: x.area,
        }
    }
}

#[test]
fn random_networks_run_on_bytes_and_give_each_byte_that_the_file_defines() {
    let (first, mut skipped) = (setting("KERNELGEN_TEST_SEED", 0) << 32, BTreeSet::new());
    for seed in first..first + setting("KERNELGEN_TEST_CASES", 20) {
        let text = Sketch::text(seed);
        let folder = Model::new(&text).folder();
        let sizes = if text.contains(",W") { "plan_for = { W = 11 }" } else { "" };
        folder.write("net.toml", format!("[[model]]\nfile = 'net.onnx'\n{sizes}"));
        eprintln!("seed {seed}");
        for body in verified(&folder, "net.toml", &mut skipped) {
            assert!(body["share_of_bound"] == 0.0 && body["distance"].is_null(), "{body}\n{text}");
        }
        let model = explained(&folder, "net.toml");
        let types = product_types(&model);
        assert!(!types.is_empty() && types.iter().all(|it| it[1..].starts_with("8 ")), "{types:?}");
        assert_eq!(model["notes"], serde_json::json!([]), "{text}");
    }
}
