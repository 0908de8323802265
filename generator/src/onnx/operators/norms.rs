//! Reductions, and the norms that are made of them. A variance is that of the values less their
//! mean, which keeps its precision when the mean is large.

use anyhow::{Context, Result, ensure};

use crate::graph::{Binary, Dim, Op, Type, Unary, Value, Window};
use crate::onnx::call::Call;

pub fn reduce(c: &mut Call) -> Result<Value> {
    let (x, shape) = c.tensor(0)?;
    let all = if c.flag("noop_with_empty_axes", false) { 0 } else { shape.len() };
    let axes =
        c.axes(1, shape.len())?.filter(|it| !it.is_empty()).unwrap_or_else(|| (0..all).collect());
    let result = match c.op {
        "ReduceMean" => c.mean(x, &axes)?,
        "ReduceSum" => c.reduce(Binary::Add, x, &axes)?,
        "ReduceMax" => c.reduce(Binary::Max, x, &axes)?,
        "ReduceMin" => c.reduce(Binary::Min, x, &axes)?,
        "ReduceProd" => {
            // Exporters count elements with it.
            ensure!(
                shape.len() == 1 && axes == [0] && !c[x].dtype.is_float(),
                "it is served only for a list of sizes"
            );
            let (product, dtype) = (c.sizes_of(x, "its input")?.iter().product(), c[x].dtype);
            c.size(&product, dtype).and_then(|it| c.unsqueeze(it, 0))?
        }
        op => {
            let squares = c.unary(Unary::Square, x)?;
            let sum = c.reduce(Binary::Add, squares, &axes)?;
            if op == "ReduceL2" { c.unary(Unary::Sqrt, sum)? } else { sum }
        }
    };
    if c.flag("keepdims", true) { Ok(result) } else { c.squeeze(result, &axes) }
}

/// Of the first, or the last, element that is the extreme or is NaN.
pub fn position_of(c: &mut Call, extreme: Binary) -> Result<Value> {
    let ((x, shape), takes_last) = (c.tensor(1)?, c.flag("select_last_index", false));
    let axis = c.axis(c.integer("axis", 0), shape.len())?;
    c.require_float(x)?;
    c.require_at_least(&shape[axis], 1, "its axis")?;
    let (best, positions) =
        (c.reduce(extreme, x, &[axis])?, c.positions(&shape[axis], axis, shape.len())?);
    let (is_best, is_number) = (c.compare(Op::Equal, x, best)?, c.compare(Op::Equal, x, x)?);
    let (never, fold) = if takes_last { (-1.0, Binary::Max) } else { (f64::INFINITY, Binary::Min) };
    let never = c.scalar(never)?;
    let otherwise = c.select(is_number, never, positions)?;
    let candidates = c.select(is_best, positions, otherwise)?;
    let (found, most) = (c.reduce(fold, candidates, &[axis])?, c[positions].magnitude);
    let found = c.bounded(found, most);
    let found = c.cast(found, Type::I64)?;
    if c.flag("keepdims", true) { Ok(found) } else { c.squeeze(found, &[axis]) }
}

pub fn global_pool(c: &mut Call) -> Result<Value> {
    let (x, shape) = c.tensor(2)?;
    let axes = Vec::from_iter(2..shape.len());
    if c.op == "GlobalMaxPool" { c.reduce(Binary::Max, x, &axes) } else { c.mean(x, &axes) }
}

/// Before opset 13 it spans all axes from its own on.
pub fn softmax(c: &mut Call) -> Result<Value> {
    let (x, shape) = c.tensor(1)?;
    let axis = c.axis(c.integer("axis", if c.opset < 13 { 1 } else { -1 }), shape.len())?;
    let axes = Vec::from_iter(axis..if c.opset < 13 { shape.len() } else { axis + 1 });
    c.require_float(x)?;
    let most = c.reduce(Binary::Max, x, &axes)?;
    let lowered = c.combine(Binary::Sub, x, most)?;
    let powers = c.unary(Unary::Exp, lowered)?;
    let sum = c.reduce(Binary::Add, powers, &axes)?;
    if c.op == "LogSoftmax" {
        return c.unary(Unary::Log, sum).and_then(|it| c.combine(Binary::Sub, lowered, it));
    }
    let one = c.scalar(1.0)?;
    let factor = c.combine(Binary::Div, one, sum)?;
    c.combine(Binary::Mul, powers, factor)
}

/// 1 / √(variance + `epsilon`).
fn inverse_deviation(c: &mut Call, variance: Value) -> Result<Value> {
    let (epsilon, one) = (c.real("epsilon", 1e-5).into(), c.scalar(1.0)?);
    let raised = c.with(Binary::Add, variance, epsilon)?;
    let deviation = c.unary(Unary::Sqrt, raised)?;
    c.combine(Binary::Div, one, deviation)
}

/// The values less their mean along some axes, that mean, and the inverse of their deviation. Each
/// mean is taken over one set of axes after another.
fn moments(c: &mut Call, x: Value, stages: &[&[usize]]) -> Result<[Value; 3]> {
    let mean_of = |c: &mut Call, x| stages.iter().try_fold(x, |x, axes| c.mean(x, axes));
    let mean = mean_of(c, x)?;
    let centred = c.combine(Binary::Sub, x, mean)?;
    let squares = c.unary(Unary::Square, centred)?;
    let variance = mean_of(c, squares)?;
    Ok([centred, mean, inverse_deviation(c, variance)?])
}

/// `centred × factor × scale + bias`, where the last two are inputs that lie along the channels.
fn by_channel(c: &mut Call, centred: Value, factor: Value) -> Result<Value> {
    let (rank, scale, bias) = (c.rank(centred), c.real_input(1)?, c.real_input(2)?);
    let (scale, bias) = (c.along(scale, 1, rank)?, c.along(bias, 1, rank)?);
    let factor = c.combine(Binary::Mul, factor, scale)?;
    let scaled = c.combine(Binary::Mul, centred, factor)?;
    c.combine(Binary::Add, scaled, bias)
}

pub fn batch(c: &mut Call) -> Result<Value> {
    let ((x, shape), mean, variance) = (c.tensor(2)?, c.real_input(3)?, c.real_input(4)?);
    ensure!(!c.flag("training_mode", false), "it is in training mode");
    ensure!(c.flag("spatial", true), "`spatial = 0` is not served");
    let (mean, variance) = (c.along(mean, 1, shape.len())?, c.along(variance, 1, shape.len())?);
    let (centred, factor) = (c.combine(Binary::Sub, x, mean)?, inverse_deviation(c, variance)?);
    by_channel(c, centred, factor)
}

pub fn instance(c: &mut Call) -> Result<Value> {
    let (x, shape) = c.tensor(2)?;
    let [centred, _, factor] = moments(c, x, &[&Vec::from_iter(2..shape.len())])?;
    by_channel(c, centred, factor)
}

/// The scale and the bias have a value for each group before opset 21, and since then for each channel.
pub fn group(c: &mut Call) -> Result<Value> {
    let ((x, shape), groups) = (c.tensor(2)?, c.integer("num_groups", 0));
    ensure!(groups > 0, "`num_groups` is {groups}");
    let grouped =
        [&[shape[0].clone(), groups.into(), shape[1].floor_div(groups)], &shape[2..]].concat();
    let x = c.reshape(x, grouped.clone())?;
    let [mut result, _, factor] = moments(c, x, &[&Vec::from_iter(3..grouped.len()), &[2]])?;
    result = c.combine(Binary::Mul, result, factor)?;
    for (index, op) in [(1, Binary::Mul), (2, Binary::Add)] {
        let (given, mut own) = (c.real_input(index)?, vec![Dim::from(1); grouped.len()]);
        (own[1], own[2]) = (groups.into(), c[given].elements().floor_div(groups));
        let given = c.reshape(given, own)?;
        result = c.combine(op, result, given)?;
    }
    c.reshape(result, shape)
}

/// The input, and its axes from `axis` on.
fn last_axes(c: &Call) -> Result<(Value, Vec<usize>)> {
    let (x, shape) = c.tensor(1)?;
    Ok((x, (c.axis(c.integer("axis", -1), shape.len())?..shape.len()).collect()))
}

pub fn layer(c: &mut Call) -> Result<Vec<Value>> {
    let ((x, axes), scale) = (last_axes(c)?, c.real_input(1)?);
    let [centred, mean, factor] = moments(c, x, &[&axes])?;
    let normal = c.combine(Binary::Mul, centred, factor)?;
    let scaled = c.combine(Binary::Mul, normal, scale)?;
    let result = c.optional(2).map_or(Ok(scaled), |bias| c.combine(Binary::Add, scaled, bias))?;
    Ok(vec![result, mean, factor])
}

pub fn root_mean_square(c: &mut Call) -> Result<Value> {
    let ((x, axes), scale) = (last_axes(c)?, c.real_input(1)?);
    let squares = c.unary(Unary::Square, x)?;
    let mean = c.mean(squares, &axes)?;
    let factor = inverse_deviation(c, mean)?;
    let normal = c.combine(Binary::Mul, x, factor)?;
    c.combine(Binary::Mul, normal, scale)
}

pub fn local_response(c: &mut Call) -> Result<Value> {
    let ((x, shape), taps) =
        (c.tensor(2)?, Some(c.integer("size", 0)).filter(|it| (1..1 << 16).contains(it)));
    let (taps, mut axes) =
        (taps.context("its `size` is missing or wrong")?, vec![None; shape.len()]);
    axes[1] = Some((
        Window { taps, stride: 1, dilation: 1, pad: ((taps - 1) / 2).into() },
        shape[1].clone(),
    ));
    let (alpha, beta, exponent) =
        (c.real("alpha", 1e-4) / taps as f32, c.real("bias", 1.0), -c.real("beta", 0.75));
    ensure!([alpha, beta, exponent].iter().all(|it| it.is_finite()), "a parameter is not finite");
    let squares = c.unary(Unary::Square, x)?;
    let sum = c.pool(Binary::Add, squares, axes)?;
    let base = c.unary(Unary::Linear { alpha, beta }, sum)?;
    let factor = c.unary(Unary::Pow { exponent }, base)?;
    c.combine(Binary::Mul, x, factor)
}
