//! The operators that compute each element by itself.

use anyhow::{Result, ensure};

use super::constants::as_stored;
use crate::graph::{Binary, Function, Op, Type, Unary, Value};
use crate::onnx::call::Call;

/// Combines all inputs in turn.
pub fn fold(c: &mut Call, op: Binary) -> Result<Value> {
    let inputs = c.all()?;
    ensure!(
        inputs.iter().all(|&it| c[it].dtype == c[inputs[0]].dtype),
        "its inputs differ in type"
    );
    inputs[1..].iter().try_fold(inputs[0], |result, &next| c.combine(op, result, next))
}

pub fn mean(c: &mut Call) -> Result<Value> {
    let (sum, count) = (fold(c, Binary::Add)?, c.inputs.len() as f64);
    c.with(Binary::Div, sum, count)
}

/// Whether one of some comparisons holds, with the inputs `exchanged` or not.
pub fn compare(c: &mut Call, ops: &[Op], exchanged: bool) -> Result<Value> {
    let (a, b) = (c.input(usize::from(exchanged))?, c.input(usize::from(!exchanged))?);
    let (a, b) = (as_stored(c, a)?, as_stored(c, b)?);
    let first = c.compare(ops[0].clone(), a, b)?;
    ops[1..].iter().try_fold(first, |any, op| {
        let holds = c.compare(op.clone(), a, b)?;
        c.combine(Binary::Max, any, holds)
    })
}

pub fn choose(c: &mut Call) -> Result<Value> {
    let (condition, a, b) = (c.input(0)?, c.input(1)?, c.input(2)?);
    c.select(condition, a, b)
}

pub fn function(c: &mut Call, function: Function) -> Result<Value> {
    let x = c.input(0)?;
    c.apply(function, x)
}

pub fn gelu(c: &mut Call) -> Result<Value> {
    let is_exact = c.word("approximate", &["none", "tanh"])? == "none";
    function(c, Function::Unary(if is_exact { Unary::Gelu } else { Unary::GeluTanh }))
}

pub fn selu(c: &mut Call) -> Result<Value> {
    let (alpha, gamma) = (c.real("alpha", 1.673_263_2), c.real("gamma", 1.050_701));
    let elu = function(c, Function::Unary(Unary::Elu { alpha }))?;
    c.with(Binary::Mul, elu, gamma.into())
}

pub fn swish(c: &mut Call) -> Result<Value> {
    let (x, alpha) = (c.real_input(0)?, c.real("alpha", 1.0));
    let scaled = c.with(Binary::Mul, x, alpha.into())?;
    let gate = c.unary(Unary::Sigmoid, scaled)?;
    c.combine(Binary::Mul, x, gate)
}

pub fn clip(c: &mut Call) -> Result<Value> {
    let mut x = c.input(0)?;
    let bound = |index: usize, name: &str, absent: f32| match c.filled(index) {
        Some(bound) => c[bound].scalar().map(|it| it as f32).filter(|it| !it.is_nan()),
        None => Some(c.real(name, absent)),
    };
    if let (Some(min), Some(max), Type::F32) =
        (bound(1, "min", f32::NEG_INFINITY), bound(2, "max", f32::INFINITY), c[x].dtype)
        && min <= max
        && min < f32::INFINITY
        && max > f32::NEG_INFINITY
        && c[x].data().is_none()
    {
        return c.unary(
            if (min, max) == (0.0, 6.0) { Unary::Relu6 } else { Unary::Clamp { min, max } },
            x,
        );
    }
    for (index, name, op) in [(1, "min", Binary::Max), (2, "max", Binary::Min)] {
        match (c.filled(index), c.attribute(name)) {
            (Some(bound), _) => x = c.combine(op, x, bound)?,
            (None, Some(bound)) => x = c.with(op, x, bound.real.into())?,
            (None, None) => {}
        }
    }
    Ok(x)
}

pub fn negate(c: &mut Call) -> Result<Value> {
    let x = c.input(0)?;
    c.negate(x)
}

pub fn magnitude(c: &mut Call) -> Result<Value> {
    let x = c.input(0)?;
    if c[x].data().is_none() {
        return c.unary(Unary::Abs, x);
    }
    // This is exact for sizes and for large integers.
    let opposite = c.negate(x)?;
    c.combine(Binary::Max, x, opposite)
}

pub fn sign(c: &mut Call) -> Result<Value> {
    let (x, dtype) = c.input(0).map(|x| (x, c[x].dtype))?;
    let (mut result, zero) = (c.cast(x, Type::F32)?, c.scalar(0.0)?);
    for (lower, upper, sign) in [(result, zero, -1.0), (zero, result, 1.0)] {
        let (holds, sign) = (c.compare(Op::Less, lower, upper)?, c.scalar(sign)?);
        result = c.select(holds, sign, result)?;
    }
    let result = c.bounded(result, 1.0);
    c.cast(result, dtype)
}

pub fn reciprocal(c: &mut Call) -> Result<Value> {
    let (x, one) = (c.real_input(0)?, c.scalar(1.0)?);
    c.combine(Binary::Div, one, x)
}

/// `Floor` and `Ceil`.
pub fn whole(c: &mut Call) -> Result<Value> {
    let x = c.real_input(0)?;
    let x = as_stored(c, x)?;
    if c.op == "Floor" { c.floor(x) } else { c.ceil(x) }
}

pub fn power(c: &mut Call) -> Result<Value> {
    let (base, exponent) = (c.input(0)?, c.input(1)?);
    let shape = [c[base].shape.clone(), c[exponent].shape.clone()];
    let (shape, x) = (c.common_shape(&shape)?, c.cast(base, Type::F32)?);
    let result = match c[exponent].scalar().map(|it| it as f32).filter(|it| it.is_finite()) {
        Some(1.0) => x,
        Some(2.0) => c.unary(Unary::Square, x)?,
        Some(3.0) => {
            c.unary(Unary::Square, x).and_then(|square| c.combine(Binary::Mul, square, x))?
        }
        Some(exponent) if exponent != 0.0 => c.unary(Unary::Pow { exponent }, x)?,
        _ => c.cast(exponent, Type::F32).and_then(|y| any_power(c, x, y))?,
    };
    let (dtype, result) = (c[base].dtype, c.expand(result, &shape)?);
    ensure!(
        dtype.is_float() || c[result].data().is_some(),
        "it computes on integers, but only floating point is served"
    );
    c.cast(result, dtype)
}

/// e^(y ln |x|), with the special cases of C's `pow`.
fn any_power(c: &mut Call, x: Value, y: Value) -> Result<Value> {
    let (size, one, nan) = (c.unary(Unary::Abs, x)?, c.scalar(1.0)?, c.scalar(f64::NAN)?);
    let logarithm = c.unary(Unary::Log, size)?;
    let exponent = c.combine(Binary::Mul, y, logarithm)?;
    let (power, is_unit) = (c.unary(Unary::Exp, exponent)?, c.compare(Op::Equal, size, one)?);
    let power = c.select(is_unit, one, power)?;

    let mut is_whole = Vec::new();
    for number in [y, c.with(Binary::Mul, y, 0.5)?] {
        let nearest = c.unary(Unary::Round, number)?;
        is_whole.push(c.compare(Op::Equal, number, nearest)?);
    }
    let (opposite, is_finite) = (c.negate(power)?, c.compare_with(Op::Less, size, f64::INFINITY)?);
    let of_fraction = c.select(is_finite, nan, power)?;
    let unless_even = c.select(is_whole[0], opposite, of_fraction)?;
    let (of_negative, is_negative) =
        (c.select(is_whole[1], power, unless_even)?, c.compare_with(Op::Less, x, 0.0)?);
    let (result, is_trivial) =
        (c.select(is_negative, of_negative, power)?, c.compare_with(Op::Equal, y, 0.0)?);
    c.select(is_trivial, one, result)
}
