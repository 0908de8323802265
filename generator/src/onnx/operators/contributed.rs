//! The operators on bytes that onnxruntime's quantiser writes beside `QLinearConv`, in its own domain.
//! Each is a standard one between quantisations.

use anyhow::{Result, ensure};

use super::integers::{Factor, as_bytes, parameters, single};
use crate::graph::{Binary, Type, Value};
use crate::onnx::call::{Call, Typed};
use crate::onnx::types::FLOAT;

/// A standard operator.
type Plain = fn(&mut Call) -> Result<Value>;

/// The real numbers of the bytes at this input, whose scale and zero point are the next two.
fn real(c: &mut Call, first: usize) -> Result<Option<Typed>> {
    let [value, _] = Factor::scaled(first).real(c, |_| None)?;
    Ok(Some(Typed { value, element: FLOAT }))
}

/// The standard operator `op` on the inputs `reals`. The result has the type of the input `like`, and
/// its scale and zero point are the inputs from `grid` on.
fn between(
    c: &mut Call,
    (op, plain): (&'static str, Plain),
    reals: Vec<Option<Typed>>,
    [like, grid]: [usize; 2],
) -> Result<Value> {
    ensure!(!c.flag("channels_last", false), "`channels_last` is not served");
    let (to, grid) = (c.typed(like)?.element, parameters(c, [Some(grid), Some(grid + 1)], single)?);
    (c.op, c.inputs) = (op, reals);
    let result = plain(c)?;
    as_bytes(c, result, grid, to)
}

/// One whose inputs are so many tensors, each with its grid, and then the grid of its result.
pub fn of(c: &mut Call, tensors: usize, op: &'static str, plain: Plain) -> Result<Value> {
    let reals = (0..tensors).map(|index| real(c, 3 * index)).collect::<Result<_>>()?;
    between(c, (op, plain), reals, [0, 3 * tensors])
}

/// An attribute says which version of the standard operator it is. In each, the default axis is the last.
pub fn softmax(c: &mut Call) -> Result<Value> {
    c.opset = if c.integer("axis", -1) == -1 { 13 } else { c.integer("opset", c.opset) };
    of(c, 1, "Softmax", super::norms::softmax)
}

/// The grid of its result comes first.
pub fn concat(c: &mut Call) -> Result<Value> {
    let reals =
        (2..c.inputs.len()).step_by(3).map(|first| real(c, first)).collect::<Result<_>>()?;
    between(c, ("Concat", super::movement::concat), reals, [2, 0])
}

/// Its bias counts in the unit of its sums, and without a scale for its result that is real.
pub fn gemm(c: &mut Call) -> Result<Value> {
    let [a, a_scale] = Factor::scaled(0).real(c, |_| None)?;
    let columns: fn(usize) -> Option<usize> = match c.flag("transB", false) {
        true => |rank| (rank == 2).then_some(0),
        false => |rank| (rank == 2).then_some(1),
    };
    let [b, b_scale] = Factor::scaled(3).real(c, columns)?;
    let mut reals = vec![a, b];
    if let Some(bias) = c.optional(6) {
        let (unit, alpha) = (c.combine(Binary::Mul, a_scale, b_scale)?, c.real("alpha", 1.0));
        let (unit, bias) = (c.along(unit, 0, 1)?, c.cast(bias, Type::F32)?);
        let bias = c.combine(Binary::Mul, bias, unit)?;
        reals.push(c.with(Binary::Mul, bias, alpha.into())?);
    }
    let reals = reals.into_iter().map(|value| Some(Typed { value, element: FLOAT })).collect();
    if c.optional(7).is_some() {
        let like = if c.optional(8).is_some() { 8 } else { 0 };
        return between(c, ("Gemm", super::products::gemm), reals, [like, 7]);
    }
    c.inputs = reals;
    super::products::gemm(c)
}
