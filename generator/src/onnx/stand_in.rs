//! The shapes that a node gives if it cannot be computed: those of a like one that can.

use anyhow::{Context, Result, ensure};

use super::call::{Call, Typed};
use super::operators;
use super::proto::Node;
use super::types::{Element, FLOAT};
use crate::graph::{Dim, Op, Type};

/// With `None` for an unknown extent.
pub type PartialShape = Vec<Option<Dim>>;

/// The operators whose result has the shape of their first input.
const SHAPE_KEEPING: &str = "Abs Acos Acosh Asin Asinh Atan Atanh BatchNormalization Cast CastLike \
    Ceil Celu Clip Cos Cosh CumSum DequantizeLinear Dropout Elu Erf Exp Floor Gelu \
    GroupNormalization HardSigmoid HardSwish Hardmax Identity InstanceNormalization LRN \
    LayerNormalization LeakyRelu Log LogSoftmax LpNormalization MeanVarianceNormalization Mish Neg \
    Not PRelu QuantizeLinear RMSNormalization RandomNormalLike RandomUniformLike Reciprocal Relu \
    ReverseSequence Round ScatterElements ScatterND Selu Shrink Sigmoid Sign Sin Sinh Softmax \
    Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu Trilu";
/// Those whose inputs broadcast together.
const BROADCASTING: &str = "Add Div Max Mean Min Mod Mul Pow Sub Sum Where";
/// The same, with a truth as the result.
const LOGICAL: &str = "And Equal Greater GreaterOrEqual Less LessOrEqual Or Xor";
/// Attributes that may be refused, and that change no shape.
const IDLE: &[&str] = &["antialias", "coordinate_transformation_mode", "nearest_mode", "mode"];

/// Before opset 7, a second input was fitted to the first in a way of its own.
pub fn has_old_broadcast(node: &Node) -> bool {
    node.op != "Gemm" && node.attribute("broadcast").is_some()
}

/// The shape and the type of the node's first outputs. `c` lacks the inputs that are unknown.
pub fn results(node: &Node, c: &mut Call) -> Result<Vec<(PartialShape, Element)>> {
    let op = c.op;
    let is_among = |list: &str| list.split(' ').any(|known| known == op);
    let element = match op {
        "Cast" => Element::of_code(c.integer("to", 0))?,
        "CastLike" | "DequantizeLinear" | "Where" => c.typed(1)?.element,
        "QuantizeLinear" => c.typed(2).map_or(Element::of_type(Type::U8), |it| it.element),
        _ if is_among(LOGICAL) => Element::of_type(Type::Bool),
        _ => c.typed(0).map_or(FLOAT, |it| it.element),
    };
    let element = Element::of_code(c.integer("output_dtype", 0)).unwrap_or(element);
    let shape_of = |c: &Call, index| c.input(index).map(|value| c[value].shape.clone());
    let shapes = match op {
        "Range" => return Ok(vec![(vec![None], element)]),
        "Slice" => return Ok(vec![(sliced(node, c)?, element)]),
        "GatherElements" => vec![shape_of(c, 1)?],
        "GridSample" => {
            let (image, grid) = (c.tensor(3)?.1, shape_of(c, 1)?);
            ensure!(image.len() == grid.len(), "its input and its grid differ in rank");
            vec![[&image[..2], &grid[1..grid.len() - 1]].concat()]
        }
        _ if is_among(SHAPE_KEEPING) || has_old_broadcast(node) => vec![shape_of(c, 0)?],
        _ if is_among(BROADCASTING) || is_among(LOGICAL) => {
            let shapes = Vec::from_iter(c.all()?.into_iter().map(|it| c[it].shape.clone()));
            vec![c.common_shape(&shapes)?]
        }
        _ => in_floating_point(node, c)?,
    };
    Ok(shapes.into_iter().map(|it| (it.into_iter().map(Some).collect(), element)).collect())
}

/// A slice leaves the axes that it does not name, wherever its bounds come from.
fn sliced(node: &Node, c: &mut Call) -> Result<PartialShape> {
    let (_, shape) = c.tensor(1)?;
    let has_axes = node.input(3).is_some();
    let axes = match c.axes(3, shape.len())? {
        Some(axes) => axes,
        None if has_axes => (0..shape.len()).collect(),
        None => {
            let count = c[c.input(1)?].elements().known().context("its bounds are unknown")?;
            (0..shape.len().min(count as usize)).collect()
        }
    };
    Ok(shape.into_iter().enumerate().map(|(at, it)| (!axes.contains(&at)).then_some(it)).collect())
}

/// The shapes that the operator, or one with the same rule for them, gives for data in `f32`.
fn in_floating_point(node: &Node, c: &mut Call) -> Result<Vec<Vec<Dim>>> {
    let (op, data, needed) = match c.op {
        "Conv" | "ConvTranspose" | "Gemm" | "MatMul" => (c.op, 2, 2),
        "Concat" => (c.op, usize::MAX, usize::MAX),
        "Pad" if node.inputs.len() < 4 => (c.op, 1, 2),
        "AveragePool" | "LpPool" => ("MaxPool", 1, 1),
        "GlobalLpPool" => ("GlobalMaxPool", 1, 1),
        op if op.starts_with("Reduce") => ("ReduceMax", 1, 2),
        op => (op, 1, usize::MAX),
    };
    c.op = op;
    c.attributes.retain(|it| !IDLE.contains(&it.0));
    c.inputs.truncate(needed);
    for index in (0..c.inputs.len()).filter(|&index| !node.inputs[index].is_empty()) {
        let shape = c[c.input(index)?].shape.clone();
        if index < data {
            let value = c.add(Op::Input(0), &[], shape, Type::F32)?;
            c.inputs[index] = Some(Typed { value, element: FLOAT });
        }
    }
    Ok(operators::apply(c)?.into_iter().map(|value| c[value].shape.clone()).collect())
}
