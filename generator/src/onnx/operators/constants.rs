//! The operators that change a type, or make a tensor at generation.

use anyhow::{Context, Result, bail, ensure};

use crate::graph::{Binary, Data, Dim, Fraction, Op, Type, Value};
use crate::onnx::call::{Call, constant};
use crate::onnx::types::{DOUBLE, Element};

/// The most elements of a `Range` of integers whose length depends on the call.
const MOST_IN_RANGE: i64 = 1 << 20;

pub fn stored(c: &mut Call) -> Result<Value> {
    let (name, attribute) = *c.attributes.first().context("it has no value")?;
    let (data, shape, dtype) = match (name, &attribute.tensor) {
        ("value", Some(tensor)) => {
            let stored = constant(c.graph, c.file, tensor)?;
            c.element = Some(stored.element);
            return Ok(stored.value);
        }
        ("value_float", _) => (Data::F32([attribute.real].into()), None, Type::F32),
        ("value_int", _) => (Data::I64([attribute.integer].into()), None, Type::I64),
        ("value_floats", _) => {
            (Data::F32(attribute.reals[..].into()), Some(attribute.reals.len()), Type::F32)
        }
        ("value_ints", _) => {
            (Data::I64(attribute.integers[..].into()), Some(attribute.integers.len()), Type::I64)
        }
        _ => bail!("its value is no dense tensor of numbers"),
    };
    c.constant(data, shape.as_slice(), dtype)
}

pub fn filled(c: &mut Call) -> Result<Value> {
    let shape = c.sizes("shape", 0)?.context("it lacks its shape")?;
    shape.iter().try_for_each(|extent| c.require_at_least(extent, 0, "an extent"))?;
    let value = if c.attribute("value").is_some() { stored(c)? } else { c.scalar(0.0)? };
    let value = c.reshape(value, Vec::new())?;
    c.expand(value, &shape)
}

fn list(c: &mut Call, sizes: &[Dim]) -> Result<Value> {
    c.constant(
        Data::of_fractions(sizes.iter().map(|it| Fraction(it.clone(), 1)).collect()),
        &[sizes.len()],
        Type::I64,
    )
}

pub fn shape(c: &mut Call) -> Result<Value> {
    let (_, shape) = c.tensor(0)?;
    let rank = shape.len() as i64;
    let [start, end] = [c.integer("start", 0), c.integer("end", rank)]
        .map(|it| if it < 0 { it + rank } else { it }.clamp(0, rank));
    c.element = Some(Element::of_type(Type::I64));
    list(c, &shape[start as usize..end.max(start) as usize])
}

pub fn size(c: &mut Call) -> Result<Value> {
    let count = c[c.input(0)?].elements();
    c.element = Some(Element::of_type(Type::I64));
    c.size(&count, Type::I64)
}

pub fn range(c: &mut Call) -> Result<Value> {
    let (start, limit, step) = (c.input(0)?, c.input(1)?, c.input(2)?);
    ensure!(
        [start, limit, step].iter().all(|&it| c[it].elements().is(1)),
        "its inputs are no single numbers"
    );
    for (value, what) in [(start, "its start"), (limit, "its limit"), (step, "its step")] {
        ensure!(c.force(value)?.is_some(), "{what} depends on the model's data");
    }
    ensure!(
        c[step].scalar().is_some_and(|it| it != 0.0),
        "its step is 0, or depends on the sizes of a call"
    );
    let (dtype, span) = (c[start].dtype, c.combine(Binary::Sub, limit, start)?);
    let (mut span, mut divisor) = (c.cast(span, Type::F32)?, c.cast(step, Type::F32)?);
    if c[step].scalar() < Some(0.0) {
        (span, divisor) = (c.negate(span)?, c.negate(divisor)?);
    }
    let steps = c.combine(Binary::Div, span, divisor)?;
    let steps = c.ceil(steps)?;
    let count = c.sizes_of(steps, "its length")?.remove(0).greatest(0);
    let (start, step) = (c.reshape(start, vec![1.into()])?, c.reshape(step, vec![1.into()])?);
    let positions = c.positions(&count, 0, 1)?;
    c.force(positions)?;
    if c[positions].data().is_some() || dtype.is_float() {
        let positions = c.cast(positions, dtype)?;
        let offsets = c.combine(Binary::Mul, positions, step)?;
        return c.combine(Binary::Add, offsets, start);
    }
    // It is computed in `f32`, so the sizes must keep it exact.
    let first = c.sizes_of(start, "its start")?.remove(0);
    c.require_at_most(
        &count.greatest(&first).greatest(&first * -1),
        MOST_IN_RANGE,
        "its length or start",
    )?;
    let (positions, start) =
        (c.bounded(positions, MOST_IN_RANGE as f64), c.cast(start, Type::F32)?);
    let start = c.in_a_call(start)?;
    let (offsets, start) =
        (c.combine(Binary::Mul, positions, step)?, c.bounded(start, MOST_IN_RANGE as f64));
    let values = c.combine(Binary::Add, offsets, start)?;
    ensure!(
        c[values].magnitude <= 16.0 * MOST_IN_RANGE as f64,
        "its step is too long for a length that depends on the call"
    );
    c.cast(values, dtype)
}

/// It has the sign of the dividend under `fmod`, and else that of the divisor.
pub fn remainder(c: &mut Call) -> Result<Value> {
    let (a, b, truncates) = (c.input(0)?, c.input(1)?, c.flag("fmod", false));
    ensure!(
        c.force(a)?.is_some() && c.force(b)?.is_some(),
        "it is served only for constants and sizes"
    );
    let mut quotient = c.combine(Binary::Div, a, b)?;
    ensure!(c[quotient].data().is_some(), "it divides by zero, or by a size that may be");
    if c[a].dtype.is_float() {
        quotient = if truncates { c.truncate(quotient)? } else { c.floor(quotient)? };
    }
    let multiple = c.combine(Binary::Mul, quotient, b)?;
    let rest = c.combine(Binary::Sub, a, multiple)?;
    if truncates || c[a].dtype.is_float() {
        return Ok(rest);
    }
    let (signs, raised) = (c.combine(Binary::Mul, rest, b)?, c.combine(Binary::Add, rest, b)?);
    let is_opposite = c.compare_with(Op::Less, signs, 0.0)?;
    c.select(is_opposite, raised, rest)
}

/// A constant that was folded in `f64` as `f32` has it, since the next node may jump at that value.
pub fn as_stored(c: &mut Call, x: Value) -> Result<Value> {
    let is_double = c.inputs.iter().flatten().any(|input| input.element == DOUBLE);
    match c[x].data().filter(|_| !is_double) {
        Some(Data::F64(_)) => mapped(c, x, Type::F32, |it| f64::from(it as f32)),
        _ => Ok(x),
    }
}

/// A function of each element of a value that must be constant.
pub fn mapped(c: &mut Call, x: Value, dtype: Type, function: impl Fn(f64) -> f64) -> Result<Value> {
    let (values, shape) = (c.reals(x, "its input")?, c[x].shape.clone());
    c.charge(4 * values.len())?;
    let data = match dtype {
        Type::I32 | Type::I64 => {
            Data::I64(values.into_iter().map(|x| function(x) as i64).collect())
        }
        _ => Data::F32(values.into_iter().map(|x| function(x) as f32).collect()),
    };
    c.add(Op::Constant(data), &[], shape, dtype)
}

pub fn cast(c: &mut Call) -> Result<Value> {
    let to =
        if c.op == "Cast" { Element::of_code(c.integer("to", 0))? } else { c.typed(1)?.element };
    let (from, mut x) = c.typed(0).map(|it| (it.element, it.value))?;
    c.element = Some(to);
    if from == to {
        return Ok(x);
    }
    if from.is_float() && !to.is_float() && to.in_a_call != Some(Type::Bool) {
        x = as_stored(c, x)?;
        x = c.truncate(x)?;
    }
    match to.in_a_call {
        Some(dtype) => c.cast(x, dtype).and_then(|x| c.cast(x, to.carrier())),
        None if to.bits == 64 => c.cast(x, to.carrier()),
        None if to.is_float() => mapped(c, x, Type::F32, to.saturating()),
        None => mapped(c, x, Type::I64, |it| to.integer((it as i64).cast_unsigned()) as f64),
    }
}
