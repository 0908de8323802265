//! What the generated docs say about a kernel and its tensors.

use crate::problem::{
    Axis, Chain, Field, Kind, Layout, Link, Op, Operator, Pass, PoolFold, PostOp, Problem, Role,
};

/// One sentence on a kernel or a chain.
pub fn headline(chain: &Chain) -> String {
    let names = chain.links().iter().flat_map(|link| &link.name).map(|name| format!("`{name}`"));
    let of_chain = || format!("The chain of {}.", Vec::from_iter(names).join(" → "));
    chain.as_kernel().map_or_else(of_chain, summary)
}

/// The docs of a module.
pub fn introduction(chain: &Chain) -> String {
    let row =
        |link: &Link| Some(format!("| `{}` | {} |\n", link.name.as_ref()?, summary(&link.problem)));
    let rows: String = chain.links().iter().filter_map(row).collect();
    let of_chain = || format!("| Kernel | Computes |\n|---|---|\n{rows}");
    format!("{}\n\n{}", headline(chain), chain.as_kernel().map_or_else(of_chain, table))
}

/// One sentence, such as "The 3×3 convolution with channels 64 → 128 and size 56×56 → 28×28."
fn summary(problem: &Problem) -> String {
    let extents =
        |extent: fn(&Axis) -> i64| per_axis(problem, "×", |axis| extent(axis).to_string());
    let subject = match problem.pass {
        Pass::Forward => "The",
        Pass::BackwardData => "The data gradient of the",
        Pass::BackwardWeights => "The weight gradient of the",
    };
    let (inputs, outputs) = (problem.in_channels, problem.out_channels);
    let operation = match problem.operator() {
        Operator::Conv => "convolution",
        Operator::Deconv => "transposed convolution",
        Operator::MaxPool => "max pool",
        Operator::AvgPool => "average pool",
        Operator::Linear | Operator::MatMul => {
            let rows = extents(|axis| axis.input);
            return format!(
                "{subject} matrix product with channels {inputs} → {outputs} and size {rows}."
            );
        }
    };
    format!(
        "{subject} {}{} {operation} with channels {inputs} → {outputs} and size {} → {}.",
        extents(|axis| axis.kernel),
        if problem.axes.len() == 1 { "-tap" } else { "" },
        extents(|axis| axis.input),
        extents(|axis| axis.output),
    )
}

/// A Markdown table of what the summary leaves out.
fn table(problem: &Problem) -> String {
    let list = |entry: fn(&Axis) -> String| per_axis(problem, ", ", entry);
    let post_ops: Vec<String> = problem.post_ops.iter().map(post_op).collect();
    let mut rows = vec![("Batch", problem.batch.to_string())];
    rows.extend(
        (problem.kind == Kind::Convolution).then(|| ("Groups", problem.groups.to_string())),
    );
    let window = [
        ("Stride", list(|axis| axis.stride.to_string())),
        ("Dilation", list(|axis| axis.dilation.to_string())),
        ("Padding", list(|axis| format!("({}, {})", axis.pad_begin, axis.pad_end))),
    ];
    rows.extend(window.into_iter().filter(|_| problem.kind != Kind::MatrixProduct));
    if let Some(pool) = problem.kind.pool() {
        rows.push(("`ceil_mode`", pool.ceil_mode.to_string()));
        if let PoolFold::Mean { counts_padding } = pool.fold {
            rows.push(("`count_include_pad`", counts_padding.to_string()));
        }
    }
    rows.push((
        "Post-ops",
        if post_ops.is_empty() { "none".to_owned() } else { post_ops.join(", ") },
    ));
    let rows = rows.iter().map(|(setting, value)| format!("| {setting} | {value} |\n"));
    format!("| Setting | Value |\n|---|---|\n{}", String::from_iter(rows))
}

fn per_axis(problem: &Problem, separator: &str, entry: impl Fn(&Axis) -> String) -> String {
    problem.axes.iter().map(entry).collect::<Vec<_>>().join(separator)
}

fn post_op(op: &PostOp) -> String {
    match op {
        PostOp::Unary(unary) => format!("`{unary:?}`"),
        PostOp::Sum { scale, zero_point: Some(zero_point), .. } => {
            format!("`Sum {{ scale: {scale:?}, zero_point: {zero_point} }}`")
        }
        PostOp::Sum { scale, .. } => format!("`Sum {{ scale: {scale:?} }}`"),
        PostOp::Binary(binary, operand) => format!("`{binary:?}({})`", operand.name),
    }
}

/// What the axes of a field's shape are.
pub fn axes(problem: &Problem, field: &Field) -> String {
    let spatial = ["depth", "height", "width"][3 - problem.axes.len()..].join(", ");
    let layout = match field.name.as_str() {
        _ if field.shape == [1] => return "one value".to_owned(),
        _ if field.shape.len() == 1 => return "one value for each channel".to_owned(),
        "weights" | "diff_weights" => {
            let is_matrix = problem.kind == Kind::MatrixProduct;
            return match problem.op {
                Op::Conv if is_matrix => "output channel, input channel".to_owned(),
                Op::Deconv if is_matrix => "input channel, output channel".to_owned(),
                Op::Conv => format!("output channel, input channel of the group, {spatial}"),
                Op::Deconv => format!("input channel, output channel of the group, {spatial}"),
            };
        }
        "src" | "diff_src" => problem.src_layout,
        _ => problem.dst_layout,
    };
    match layout {
        Layout::Nhwc => format!("batch, {spatial}, channel"),
        Layout::Nchw => format!("batch, channel, {spatial}"),
        Layout::Nchw8c | Layout::Nchw16c => {
            format!("batch, channel block, {spatial}, channel of the block")
        }
    }
}

/// What a call does with a field.
pub fn role(field: &Field) -> &'static str {
    match field.role {
        Role::Input => "Read",
        Role::Output => "Overwritten",
        Role::Updated => "Read by `sum`, then overwritten",
    }
}
