//! Convolutions and matrix products.

use anyhow::{Context, Result, ensure};

use super::window::place;
use crate::graph::{Binary, Op, Type, Value};
use crate::onnx::call::Call;

pub fn convolution(c: &mut Call, transposed: bool) -> Result<Value> {
    let sums = convolve(c, [c.real_input(0)?, c.real_input(1)?], transposed)?;
    c.optional(2).map_or(Ok(sums), |bias| with_bias(c, sums, bias))
}

/// The sums of a filter that the node's attributes place.
pub fn convolve(c: &mut Call, [x, weights]: [Value; 2], transposed: bool) -> Result<Value> {
    let groups = c.integer("group", 1);
    let filter =
        c[weights].fixed_shape().context("the shape of its weights depends on the call")?;
    let (filter, mut shape) =
        (Vec::from_iter(filter.into_iter().map(|it| it as i64)), c[x].shape.clone());
    ensure!(
        (3..=5).contains(&filter.len()) && !filter.contains(&0),
        "its weights have the shape {filter:?}"
    );
    ensure!(shape.len() == filter.len(), "its input and its weights differ in rank");
    ensure!(
        groups > 0 && filter[0] % groups == 0,
        "`group` is {groups}, for weights of {filter:?}"
    );
    let [inputs, outputs] =
        if transposed { [filter[0], filter[1] * groups] } else { [filter[1] * groups, filter[0]] };
    if let Some(channels) = shape[1].known() {
        ensure!(
            channels == inputs,
            "its input has {channels} channels, but its weights take {inputs}"
        );
    }
    shape[1] = inputs.into();
    c.require_at_least(&shape[0], 1, "its batch")?;
    let (x, axes) =
        (c.relabel(x, shape.clone())?, place(c, &shape[2..], &filter[2..], transposed)?);
    c.force(weights)?;
    if c[weights].data().is_none() {
        // Each channel gets a factor and a term, whose number nothing in the file bounds.
        c.charge((outputs as usize).saturating_mul(2 * size_of::<f64>()))?;
    }

    let (windows, extents): (Vec<_>, Vec<_>) =
        axes.into_iter().map(|axis| (axis.window, axis.output)).unzip();
    let shape = [vec![shape[0].clone(), outputs.into()], extents].concat();
    c.add(Op::Convolution { transposed, groups, windows }, &[x, weights], shape, Type::F32)
}

pub fn with_bias(c: &mut Call, sums: Value, bias: Value) -> Result<Value> {
    let (outputs, rank) = (c[sums].shape[1].clone(), c.rank(sums));
    ensure!(
        c[bias].shape == std::slice::from_ref(&outputs),
        "its bias is {}, for {} channels",
        c.describe_shape(&c[bias].shape),
        c.describe(&outputs)
    );
    let bias = c.along(bias, 1, rank)?;
    c.combine(Binary::Add, sums, bias)
}

pub fn matmul(c: &mut Call) -> Result<Value> {
    product(c, [c.input(0)?, c.input(1)?], Type::F32)
}

/// A vector on either side is a matrix of one row or column, which the result lacks.
pub fn product(c: &mut Call, [mut a, mut b]: [Value; 2], dtype: Type) -> Result<Value> {
    let [left, right] = [a, b].map(|it| c.rank(it));
    ensure!(left > 0 && right > 0, "an input has no axis");
    if left == 1 {
        a = c.unsqueeze(a, 0)?;
    }
    if right == 1 {
        b = c.unsqueeze(b, 1)?;
    }
    let product = c.matmul(a, b).and_then(|sums| c.cast(sums, dtype))?;
    let rank = c.rank(product);
    c.squeeze(
        product,
        &Vec::from_iter(
            [(left, rank - 2), (right, rank - 1)].into_iter().filter(|it| it.0 == 1).map(|it| it.1),
        ),
    )
}

pub fn gemm(c: &mut Call) -> Result<Value> {
    let mut factors = [c.input(0)?, c.input(1)?];
    for (factor, name) in factors.iter_mut().zip(["transA", "transB"]) {
        let mut axes = Vec::from_iter(0..c.rank(*factor));
        if let ([.., rows, columns], true) = (&mut axes[..], c.flag(name, false)) {
            std::mem::swap(rows, columns);
        }
        *factor = c.transpose(*factor, &axes)?;
    }
    let [alpha, beta] = ["alpha", "beta"].map(|name| f64::from(c.real(name, 1.0)));
    let scaled = |c: &mut Call, x, factor| {
        if factor == 1.0 { Ok(x) } else { c.with(Binary::Mul, x, factor) }
    };
    ensure!(c.rank(factors[1]) == 2, "its second input is no matrix");
    let product = product(c, factors, Type::F32)?;
    let product = scaled(c, product, alpha)?;
    let Some(term) = c.filled(2).filter(|_| beta != 0.0) else { return Ok(product) };
    let term = scaled(c, term, beta)?;
    c.combine(Binary::Add, product, term)
}
