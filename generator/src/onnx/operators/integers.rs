//! The operators of quantised models. A product of integers is restated as one of the real numbers
//! that they stand for, so that all three forms of such models give the same nodes.

use anyhow::{Context, Result, bail, ensure};

use super::constants::mapped;
use super::products::{convolve, product, with_bias};
use crate::graph::{Binary, Op, Type, Value};
use crate::onnx::call::Call;
use crate::onnx::types::{Element, FLOAT};

/// The inputs with these indices as a scale and a zero point in `F32`. Each is a single number, or
/// what `spread` makes of it.
pub fn parameters(
    c: &mut Call,
    [scale, zero]: [Option<usize>; 2],
    spread: impl Fn(&mut Call, Value) -> Result<Value>,
) -> Result<[Value; 2]> {
    let scale = match scale {
        Some(index) => c.real_input(index)?,
        None => c.scalar(1.0)?,
    };
    let zero = zero.and_then(|index| c.optional(index)).map_or_else(|| c.scalar(0.0), Ok)?;
    let mut parts = [scale, zero];
    for part in &mut parts {
        *part = c.cast(*part, Type::F32)?;
        *part = if c[*part].elements().is(1) {
            c.reshape(*part, Vec::new())
        } else {
            spread(c, *part)
        }?;
        c.force(*part)?;
    }
    Ok(parts)
}

/// Those of `QuantizeLinear` and `DequantizeLinear`, which lie along an axis or serve blocks of it.
fn along_axis(c: &mut Call) -> Result<[Value; 2]> {
    let (_, shape) = c.tensor(0)?;
    parameters(c, [Some(1), Some(2)], |c, part| {
        let (axis, block) =
            (c.axis(c.integer("axis", 1), shape.len())?, c.integer("block_size", 0));
        if block <= 0 || c.rank(part) != shape.len() {
            return c.along(part, axis, shape.len());
        }
        let blocks = c[part].shape[axis].clone();
        c.require_equal(&shape[axis].ceil_div(block), &blocks, "the numbers of blocks")?;
        let repeated = c.repeat(part, axis, &shape[axis].least(block), true)?;
        c.slice(repeated, axis, 0.into(), 1, shape[axis].clone())
    })
}

pub fn single(_: &mut Call, _: Value) -> Result<Value> {
    bail!("a scale or a zero point that must be a single number has several")
}

/// The type that `output_dtype` names, or else that of an input.
fn output_type(c: &Call, like: usize, absent: Element) -> Result<Element> {
    match c.integer("output_dtype", 0) {
        0 => Ok(c.typed(like).map_or(absent, |it| it.element)),
        code => Element::of_code(code),
    }
}

/// The node's result, as bytes of this type.
pub fn as_bytes(c: &mut Call, x: Value, grid: [Value; 2], to: Element) -> Result<Value> {
    let dtype = to.in_a_call.filter(|it| it.is_byte());
    let dtype = dtype
        .with_context(|| format!("it gives {}, but only 8-bit integers are served", to.name))?;
    c.element = Some(to);
    c.quantise(x, grid, dtype)
}

pub fn quantise(c: &mut Call) -> Result<Value> {
    let ([scale, zero], to) = (along_axis(c)?, output_type(c, 2, Element::of_type(Type::U8))?);
    ensure!(
        to.bits <= 16 && (to.bits <= 8 || !to.is_float()),
        "it gives {}, which is no quantised type",
        to.name
    );
    let x = c.input(0).and_then(|x| c.cast(x, Type::F32))?;
    if c.force(x)?.is_none() || to.in_a_call.is_some() {
        return as_bytes(c, x, [scale, zero], to);
    }
    // A constant may have any quantised type.
    let steps = c.combine(Binary::Div, x, scale)?;
    let steps = mapped(c, steps, Type::F32, |it| {
        if to.is_float() { it } else { f64::from(it as f32).round_ties_even() }
    })?;
    let shifted = c.combine(Binary::Add, steps, zero)?;
    c.element = Some(to);
    mapped(c, shifted, to.carrier(), to.saturating())
}

pub fn dequantise(c: &mut Call) -> Result<Value> {
    let (grid, to, mut x) = (along_axis(c)?, output_type(c, 1, FLOAT)?, c.input(0)?);
    let dtype =
        to.in_a_call.filter(|it| it.is_float()).with_context(|| format!("it gives {}", to.name))?;
    c.force(x)?;
    if !c[x].dtype.is_byte() {
        x = c.cast(x, Type::F32)?;
    }
    let real = c.dequantise(x, grid)?;
    c.element = Some(to);
    c.cast(real, dtype).and_then(|it| c.cast(it, Type::F32))
}

/// The grid spans the input and zero. An input of zeros gets the scale 1, as in onnxruntime.
pub fn quantise_dynamically(c: &mut Call) -> Result<Vec<Value>> {
    let x = c.real_input(0)?;
    let (axes, mut ends) = (Vec::from_iter(0..c.rank(x)), Vec::new());
    for fold in [Binary::Min, Binary::Max] {
        let end = c.reduce(fold, x, &axes)?;
        let end = c.reshape(end, Vec::new())?;
        ends.push(c.with(fold, end, 0.0)?);
    }
    let (span, one) = (c.combine(Binary::Sub, ends[1], ends[0])?, c.scalar(1.0)?);
    let scale = c.with(Binary::Div, span, 255.0)?;
    let is_flat = c.compare_with(Op::Equal, scale, 0.0)?;
    let (scale, depth, none) = (c.select(is_flat, one, scale)?, c.negate(ends[0])?, c.scalar(0.0)?);
    let zero = c.quantise(depth, [scale, none], Type::U8)?;
    let offset = c.cast(zero, Type::F32)?;
    Ok(vec![c.quantise(x, [scale, offset], Type::U8)?, scale, zero])
}

/// The indices among a node's inputs of a factor, of its scale if it has one, and of its zero point.
#[derive(Clone, Copy)]
pub struct Factor {
    bytes: usize,
    scale: Option<usize>,
    zero: usize,
}

/// Those of `QLinearConv` and `QLinearMatMul`.
const SCALED: [Factor; 2] = [Factor::scaled(0), Factor::scaled(3)];
/// Those of `ConvInteger` and `MatMulInteger`.
const UNSCALED: [Factor; 2] =
    [Factor { bytes: 0, scale: None, zero: 2 }, Factor { bytes: 1, scale: None, zero: 3 }];

impl Factor {
    /// One whose scale and zero point follow it.
    pub const fn scaled(bytes: usize) -> Factor {
        Factor { bytes, scale: Some(bytes + 1), zero: bytes + 2 }
    }

    /// Its real numbers and its scale. A list of scales lies along the axis that `axis` gives for
    /// the factor's rank.
    pub fn real(self, c: &mut Call, axis: fn(usize) -> Option<usize>) -> Result<[Value; 2]> {
        let bytes = c.typed(self.bytes)?;
        ensure!(
            c[bytes.value].dtype.is_byte(),
            "it multiplies {}, but only 8-bit integers are served",
            bytes.element.name
        );
        ensure!(
            c.typed(self.zero).map_or(true, |zero| zero.element == bytes.element),
            "a zero point differs in type from its tensor"
        );
        let rank = c.rank(bytes.value);
        let grid = parameters(c, [self.scale, Some(self.zero)], |c, part| match axis(rank) {
            Some(axis) if c.rank(part) == 1 => c.along(part, axis, rank),
            Some(_) => Ok(part),
            None => single(c, part),
        })?;
        c.force(bytes.value)?;
        Ok([c.dequantise(bytes.value, grid)?, grid[0]])
    }
}

/// The real sums of a convolution, and the scales of its input and of its weights.
fn convolution(c: &mut Call, [x, weights]: [Factor; 2]) -> Result<(Value, [Value; 2])> {
    let (x, weights) = (x.real(c, |_| None)?, weights.real(c, |rank| (rank > 0).then_some(0))?);
    Ok((convolve(c, [x[0], weights[0]], false)?, [x[1], weights[1]]))
}

/// The first factor may have a scale for each row, and the second one for each column.
fn matrix_product(c: &mut Call, [a, b]: [Factor; 2], dtype: Type) -> Result<Value> {
    let a = a.real(c, |rank| rank.checked_sub(2))?;
    let b = b.real(c, |rank| (rank > 1).then(|| rank - 1))?;
    product(c, [a[0], b[0]], dtype)
}

/// The result of `QLinearConv` or `QLinearMatMul`.
fn requantised(c: &mut Call, real: Value) -> Result<Value> {
    let (grid, to) = (parameters(c, [Some(6), Some(7)], single)?, c.typed(7)?.element);
    as_bytes(c, real, grid, to)
}

/// Its bias counts in the unit of its sums.
pub fn scaled_convolution(c: &mut Call) -> Result<Value> {
    let (mut sums, scales) = convolution(c, SCALED)?;
    if let Some(bias) = c.optional(8) {
        let unit = c.combine(Binary::Mul, scales[0], scales[1])?;
        let (unit, bias) = (c.along(unit, 0, 1)?, c.cast(bias, Type::F32)?);
        let bias = c.combine(Binary::Mul, bias, unit)?;
        sums = with_bias(c, sums, bias)?;
    }
    requantised(c, sums)
}

pub fn scaled_product(c: &mut Call) -> Result<Value> {
    let sums = matrix_product(c, SCALED, Type::F32)?;
    requantised(c, sums)
}

pub fn whole_convolution(c: &mut Call) -> Result<Value> {
    let (sums, _) = convolution(c, UNSCALED)?;
    c.cast(sums, Type::I32)
}

pub fn whole_product(c: &mut Call) -> Result<Value> {
    matrix_product(c, UNSCALED, Type::I32)
}
