//! Writes a description as the table that a spec has for it.

use toml_writer::ToTomlValue;

use crate::problem::{
    Axis, DType, Description, Keyword, Kind, Layout, Per, PoolFold, PostOp, Quantisation, Types,
};

/// A `[[kernel]]` table without any key whose value is the default, but for `layout`.
pub fn table(name: &str, kernel: &Description) -> String {
    let numbers = |of: fn(&Axis) -> i64| per_axis(&kernel.axes, |axis| of(axis).to_string());
    let inputs = kernel.axes.iter().map(|axis| axis.input.to_string());
    let dynamic = [("batch", kernel.dynamic_batch), ("length", kernel.dynamic_length)];
    let dynamic = dynamic.iter().filter(|size| size.1).map(|size| string(size.0));
    let post_ops = kernel.post_ops.iter().map(|op| post_op(op, kernel.types.dst));
    let pool = kernel.kind.pool();
    let skips_padding = pool.is_some_and(|it| it.fold == PoolFold::Mean { counts_padding: false });
    let entries = [
        ("name", string(name), ""),
        ("op", word(kernel.operator()), "\"conv\""),
        ("pass", word(kernel.pass), "\"forward\""),
        ("batch", kernel.batch.to_string(), "1"),
        ("in_channels", kernel.in_channels.to_string(), ""),
        ("out_channels", kernel.out_channels.to_string(), ""),
        ("groups", pool.map_or(kernel.groups, |_| 1).to_string(), "1"),
        ("input_size", list(inputs), ""),
        (
            "kernel_size",
            numbers(|axis| axis.kernel),
            if kernel.kind == Kind::MatrixProduct { "1" } else { "" },
        ),
        ("stride", numbers(|axis| axis.stride), if pool.is_some() { "" } else { "1" }),
        ("dilation", numbers(|axis| axis.dilation), "1"),
        (
            "padding",
            if kernel.streaming { string("causal") } else { per_axis(&kernel.axes, padding) },
            "0",
        ),
        ("output_padding", numbers(|axis| axis.output_padding), "0"),
        ("ceil_mode", kernel.kind.has_ceil_mode().to_string(), "false"),
        ("count_include_pad", (!skips_padding).to_string(), "true"),
        ("bias", kernel.bias.to_string(), "false"),
        ("dtype", types(kernel.types), "\"f32\""),
        ("layout", layouts(kernel.src_layout, kernel.dst_layout), ""),
        ("post_ops", list(post_ops), "[]"),
        ("scales", quantisation(kernel.scales), ""),
        ("zero_points", quantisation(kernel.zero_points), ""),
        ("dynamic", list(dynamic), "[]"),
        ("streaming", kernel.streaming.to_string(), "false"),
    ];
    let given = entries.iter().filter(|(_, value, default)| value != default);
    let lines: String = given.map(|(key, value, _)| format!("{key} = {value}\n")).collect();
    format!("[[kernel]]\n{lines}")
}

/// One integer if it serves every axis.
fn per_axis(axes: &[Axis], entry: impl Fn(&Axis) -> String) -> String {
    let entries: Vec<_> = axes.iter().map(entry).collect();
    match entries.first() {
        Some(first) if !first.starts_with('[') && entries.iter().all(|e| e == first) => {
            first.clone()
        }
        _ => list(entries),
    }
}

fn padding(axis: &Axis) -> String {
    match [axis.pad_begin, axis.pad_end] {
        [begin, end] if begin == end => begin.to_string(),
        sides => format!("{sides:?}"),
    }
}

fn types(types: Types) -> String {
    if types == Types::uniform(types.src) {
        return word(types.src);
    }
    let Types { src, weights, dst, bias } = types;
    let entries = [("src", src), ("weights", weights), ("dst", dst), ("bias", bias)];
    inline(entries.into_iter().filter(|entry| entry.1 != DType::F32).map(|(k, t)| (k, word(t))))
}

fn layouts(src: Layout, dst: Layout) -> String {
    if src == dst { word(src) } else { inline([("src", word(src)), ("dst", word(dst))]) }
}

/// Empty if no tensor has any.
fn quantisation(of: Quantisation) -> String {
    if of == Quantisation::default() {
        return String::new();
    }
    let entries = [("src", of.src), ("weights", of.weights), ("dst", of.dst)];
    inline(entries.into_iter().filter_map(|(key, per): (_, Option<Per>)| Some((key, word(per?)))))
}

fn post_op(op: &PostOp, dst: DType) -> String {
    // Rust prints the shortest text that reads back as the same `f32`.
    let number = |(key, value): (&'static str, f32)| (key, format!("{value:?}").to_lowercase());
    let dtype = |dtype, default| (dtype != default).then(|| ("dtype", word(dtype)));
    let (name, parameters): (_, Vec<_>) = match op {
        PostOp::Unary(unary) => (unary.row().word, unary.stated().map(number).collect()),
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
    inline([("op", string(name))].into_iter().chain(parameters))
}

fn string(text: &str) -> String {
    text.to_toml_value()
}

fn word(keyword: impl Keyword) -> String {
    string(keyword.word())
}

fn list(entries: impl IntoIterator<Item = String>) -> String {
    format!("[{}]", Vec::from_iter(entries).join(", "))
}

fn inline(entries: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let entries = entries.into_iter().map(|(key, value)| format!("{key} = {value}"));
    format!("{{ {} }}", Vec::from_iter(entries).join(", "))
}
