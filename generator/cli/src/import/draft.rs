//! A kernel as a file describes it, and its table in a spec.

use std::path::Path;

use anyhow::{Result, anyhow};
use kernelgen::problem::{Axis, DType, Layout, Op, Pass, Per, PostOp, Quantisation, Types};
use kernelgen::spec::{self, Keyword, Spec};
use toml_edit::Value;

/// Of any size that an import computes with, so that products fit an `i64`.
pub const MAGNITUDE: i64 = 1 << 31;

/// Unlike a `Problem`, it may be invalid.
#[derive(Clone)]
pub struct Draft {
    pub op: Op,
    pub pass: Pass,
    pub batch: i64,
    pub groups: i64,
    pub in_channels: i64,
    pub out_channels: i64,
    pub axes: Vec<Axis>,
    pub bias: bool,
    pub types: Types,
    /// Those of `src` and `dst`.
    pub layouts: [Layout; 2],
    pub post_ops: Vec<PostOp>,
    pub scales: Quantisation,
    pub zero_points: Quantisation,
    pub dynamic_batch: bool,
    pub dynamic_length: bool,
}

impl Draft {
    /// A plain forward pass in `f32`, with one group and a batch of one.
    pub fn new(op: Op, in_channels: i64, out_channels: i64, axes: Vec<Axis>) -> Self {
        Self {
            op,
            pass: Pass::Forward,
            batch: 1,
            groups: 1,
            in_channels,
            out_channels,
            axes,
            bias: false,
            types: spec::uniform_types(DType::F32),
            layouts: [Layout::Nhwc; 2],
            post_ops: Vec::new(),
            scales: Quantisation::default(),
            zero_points: Quantisation::default(),
            dynamic_batch: false,
            dynamic_length: false,
        }
    }

    /// Fails with the reasons for which a spec cannot have this kernel.
    pub fn check(&self) -> Result<()> {
        let parsed = Spec::parse(&self.table("draft"), Path::new("draft"));
        let checked = parsed.and_then(|spec| kernelgen::render::check(&spec));
        checked.map_err(|error| anyhow!(error.messages().collect::<Vec<_>>().join("; ")))
    }

    /// Has no key whose value is the default, but for `layout`.
    pub fn table(&self, name: &str) -> String {
        let per_axis = |of: fn(&Axis) -> i64| self.per_axis(|axis| of(axis).to_string());
        let inputs = self.axes.iter().map(|axis| axis.input.to_string());
        let dynamic = [("batch", self.dynamic_batch), ("length", self.dynamic_length)];
        let dynamic = dynamic.iter().filter(|size| size.1).map(|size| string(size.0));
        let post_ops = self.post_ops.iter().map(|op| post_op(op, self.types.dst));
        let entries = [
            ("name", string(name), ""),
            ("op", word(self.op), "\"conv\""),
            ("pass", word(self.pass), "\"forward\""),
            ("batch", self.batch.to_string(), "1"),
            ("in_channels", self.in_channels.to_string(), ""),
            ("out_channels", self.out_channels.to_string(), ""),
            ("groups", self.groups.to_string(), "1"),
            ("input_size", list(inputs), ""),
            ("kernel_size", per_axis(|axis| axis.kernel), ""),
            ("stride", per_axis(|axis| axis.stride), "1"),
            ("dilation", per_axis(|axis| axis.dilation), "1"),
            ("padding", self.per_axis(padding), "0"),
            ("output_padding", per_axis(|axis| axis.output_padding), "0"),
            ("bias", self.bias.to_string(), "false"),
            ("dtype", types(self.types), "\"f32\""),
            ("layout", layouts(self.layouts), ""),
            ("post_ops", list(post_ops), "[]"),
            ("scales", quantisation(self.scales), ""),
            ("zero_points", quantisation(self.zero_points), ""),
            ("dynamic", list(dynamic), "[]"),
        ];
        let given = entries.iter().filter(|(_, value, default)| value != default);
        let lines: String = given.map(|(key, value, _)| format!("{key} = {value}\n")).collect();
        format!("[[kernel]]\n{lines}")
    }

    /// One integer if it serves every axis.
    fn per_axis(&self, entry: impl Fn(&Axis) -> String) -> String {
        let entries: Vec<_> = self.axes.iter().map(entry).collect();
        match entries.first() {
            Some(first) if !first.starts_with('[') && entries.iter().all(|e| e == first) => {
                first.clone()
            }
            _ => list(entries),
        }
    }
}

/// The positions that a filter spans.
pub fn reach(axis: &Axis) -> i64 {
    (axis.kernel - 1) * axis.dilation + 1
}

/// The output extent that follows from the rest of an axis. It is not positive if there is none.
pub fn output(op: Op, axis: &Axis) -> i64 {
    let padding = axis.pad_begin + axis.pad_end;
    match op {
        Op::Conv => (axis.input + padding - reach(axis)).div_euclid(axis.stride) + 1,
        Op::Deconv => ((axis.input - 1) * axis.stride)
            .saturating_add(reach(axis) + axis.output_padding)
            .saturating_sub(padding),
    }
}

/// The least padding, over both ends, that gives an axis its `output`. It may be negative.
pub fn total_padding(op: Op, axis: &Axis) -> i64 {
    let (narrow, wide) = match op {
        Op::Conv => (axis.output, axis.input),
        Op::Deconv => (axis.input, axis.output),
    };
    ((narrow - 1) * axis.stride).saturating_add(reach(axis) + axis.output_padding - wide)
}

fn padding(axis: &Axis) -> String {
    match [axis.pad_begin, axis.pad_end] {
        [begin, end] if begin == end => begin.to_string(),
        sides => format!("{sides:?}"),
    }
}

fn types(types: Types) -> String {
    if types == spec::uniform_types(types.src) {
        return word(types.src);
    }
    let Types { src, weights, dst, bias } = types;
    let entries = [("src", src), ("weights", weights), ("dst", dst), ("bias", bias)];
    table(entries.into_iter().filter(|entry| entry.1 != DType::F32).map(|(k, t)| (k, word(t))))
}

fn layouts([src, dst]: [Layout; 2]) -> String {
    if src == dst { word(src) } else { table([("src", word(src)), ("dst", word(dst))]) }
}

/// Empty if no tensor has any.
fn quantisation(of: Quantisation) -> String {
    if of == Quantisation::default() {
        return String::new();
    }
    let entries = [("src", of.src), ("weights", of.weights), ("dst", of.dst)];
    table(entries.into_iter().filter_map(|(key, per): (_, Option<Per>)| Some((key, word(per?)))))
}

fn post_op(op: &PostOp, dst: DType) -> String {
    // Rust prints the shortest text that reads back as the same `f32`.
    let number = |(key, value): (&'static str, f32)| (key, format!("{value:?}").to_lowercase());
    let dtype = |dtype, default| (dtype != default).then(|| ("dtype", word(dtype)));
    let (name, parameters): (_, Vec<_>) = match op {
        PostOp::Unary(unary) => {
            let (name, parameters) = spec::unary_entries(*unary);
            (name, parameters.into_iter().map(number).collect())
        }
        PostOp::Sum { scale, zero_point, dtype: read_as } => {
            let scale = (*scale != 1.0).then(|| number(("scale", *scale)));
            let zero_point = zero_point.map(|value| ("zero_point", value.to_string()));
            ("sum", scale.into_iter().chain(zero_point).chain(dtype(*read_as, dst)).collect())
        }
        PostOp::Binary(binary, operand) => {
            let entries = [("operand", string(&operand.name)), ("per", word(operand.per))];
            (binary.word(), entries.into_iter().chain(dtype(operand.dtype, DType::F32)).collect())
        }
    };
    if parameters.is_empty() {
        return string(name);
    }
    table([("op", string(name))].into_iter().chain(parameters))
}

fn string(text: &str) -> String {
    Value::from(text).to_string()
}

fn word(keyword: impl Keyword) -> String {
    string(keyword.word())
}

fn list(entries: impl IntoIterator<Item = String>) -> String {
    format!("[{}]", Vec::from_iter(entries).join(", "))
}

fn table(entries: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let entries = entries.into_iter().map(|(key, value)| format!("{key} = {value}"));
    format!("{{ {} }}", Vec::from_iter(entries).join(", "))
}
