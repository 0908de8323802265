//! The rule for each operator, and those of the operators that work element by element.

use onnx_rs::ast::DataType;

use super::value::{Call, InferredValue, broadcast, position, product};
use super::{layers, rearrange};
use crate::layers::graph::Parts;
use crate::layers::tensor::Storage;

/// The operators whose result has the type and shape of their first input.
const SHAPE_KEEPING: &str = "Abs Acos Acosh Asin Asinh Atan Atanh BatchNormalization Celu Clip Cos \
    Cosh CumSum Dropout Elu Erf Exp Gelu GroupNormalization HardSigmoid HardSwish Hardmax \
    InstanceNormalization LRN LayerNormalization LeakyRelu Log LogSoftmax LpNormalization \
    MeanVarianceNormalization Mish PRelu RMSNormalization RandomNormalLike RandomUniformLike \
    Reciprocal Relu ReverseSequence Round ScatterElements ScatterND Selu Shrink Sigmoid Sign Sin \
    Sinh Softmax Softplus Softsign Swish Tan Tanh ThresholdedRelu Trilu";

/// The first of a node's results, as far as they are known.
pub fn infer(call: &Call, storage: &Storage) -> Vec<InferredValue> {
    match call.node.op() {
        "Split" => rearrange::split(call).unwrap_or_default(),
        _ => Vec::from_iter(first_result(call, storage)),
    }
}

fn first_result(call: &Call, storage: &Storage) -> Option<InferredValue> {
    let first = call.input(0)?;
    let number = |operation: fn(&[f64]) -> Option<f64>| elementwise(call, first.dtype, operation);
    let truth = |test: fn(f64, f64) -> bool| {
        elementwise(call, DataType::Bool, |x| Some(test(x[0], *x.get(1)?).into()))
    };
    let typed = |dtype| {
        InferredValue::build(dtype, first.shape.clone(), |at| Some(cast(first.at(at)?, dtype)))
    };
    match call.node.op() {
        "Identity" => Some(first.clone()),
        "Cast" => typed(i32::try_from(call.node.integer("to", 0)).ok()?.try_into().ok()?),
        "CastLike" => typed(call.input(1)?.dtype),
        "QuantizeLinear" => InferredValue::opaque(DataType::Undefined, first.shape.clone()),
        "DequantizeLinear" => InferredValue::opaque(call.input(1)?.dtype, first.shape.clone()),

        "Add" | "Sum" => number(|x| Some(x.iter().sum())),
        "Sub" => number(|x| Some(x[0] - x.get(1)?)),
        "Mul" => number(|x| Some(x.iter().product())),
        "Div" => number(|x| Some(x[0] / x.get(1)?)),
        "Mod" => number(|x| (x[0] >= 0.0 && *x.get(1)? > 0.0).then(|| x[0] % x[1])),
        "Pow" => number(|x| Some(x[0].powf(*x.get(1)?))),
        "Min" => number(|x| x.iter().copied().reduce(f64::min)),
        "Max" => number(|x| x.iter().copied().reduce(f64::max)),
        "Neg" => number(|x| Some(-x[0])),
        "Floor" => number(|x| Some(x[0].floor())),
        "Ceil" => number(|x| Some(x[0].ceil())),
        "Sqrt" => number(|x| Some(x[0].sqrt())),
        "Not" => number(|x| Some(1.0 - x[0])),
        "Mean" => number(|_| None),
        "Equal" => truth(|a, b| a == b),
        "Less" => truth(|a, b| a < b),
        "LessOrEqual" => truth(|a, b| a <= b),
        "Greater" => truth(|a, b| a > b),
        "GreaterOrEqual" => truth(|a, b| a >= b),
        "And" => truth(|a, b| a != 0.0 && b != 0.0),
        "Or" => truth(|a, b| a != 0.0 || b != 0.0),
        "Where" => select(call),

        "Shape" => shape(call),
        "Size" => {
            InferredValue::build(DataType::Int64, [], |_| Some(product(&first.shape)? as f64))
        }
        "Range" => range(call),
        "ConstantOfShape" => filled(call, storage),
        "Reshape" => rearrange::reshape(call),
        "Flatten" => rearrange::flatten(call),
        "Squeeze" => rearrange::squeeze(call),
        "Unsqueeze" => rearrange::unsqueeze(call),
        "Transpose" => rearrange::transpose(call),
        "Concat" => rearrange::concat(call),
        "Slice" => rearrange::slice(call),
        "Gather" => rearrange::gather(call),
        "GatherElements" => InferredValue::opaque(first.dtype, call.input(1)?.shape.clone()),
        "Expand" => rearrange::expand(call),
        "Tile" => rearrange::tile(call),

        op if SHAPE_KEEPING.split(' ').any(|known| known == op) => {
            InferredValue::opaque(first.dtype, first.shape.clone())
        }
        _ => InferredValue::opaque(first.dtype, layers::shape(call)?),
    }
}

fn elementwise(
    call: &Call,
    dtype: DataType,
    operation: impl Fn(&[f64]) -> Option<f64>,
) -> Option<InferredValue> {
    let inputs: Vec<_> = call.inputs.iter().copied().collect::<Option<_>>()?;
    // Before operator set 7, the second input was fitted to the first in another way.
    if call.node.attribute("broadcast").is_some() {
        return InferredValue::opaque(dtype, inputs[0].shape.clone());
    }
    let shapes: Vec<_> = inputs.iter().map(|input| &input.shape[..]).collect();
    InferredValue::build(dtype, broadcast(&shapes), |index| {
        let numbers: Vec<_> = inputs.iter().map(|input| input.at(index)).collect::<Option<_>>()?;
        Some(cast(operation(&numbers)?, dtype))
    })
}

fn select(call: &Call) -> Option<InferredValue> {
    let [condition, yes, no] = [call.input(0)?, call.input(1)?, call.input(2)?];
    let shape = broadcast(&[&condition.shape, &yes.shape, &no.shape]);
    InferredValue::build(yes.dtype, shape, |at| {
        if condition.at(at)? != 0.0 { yes } else { no }.at(at)
    })
}

fn cast(number: f64, dtype: DataType) -> f64 {
    match dtype {
        DataType::Double => number,
        DataType::Float | DataType::Float16 | DataType::Bfloat16 => f64::from(number as f32),
        DataType::Bool => (number != 0.0).into(),
        _ => number.trunc(),
    }
}

fn shape(call: &Call) -> Option<InferredValue> {
    let dims = &call.input(0)?.shape;
    let bound = |name, default| {
        let index = call.node.integer(name, default);
        position(index, dims.len()).unwrap_or(if index < 0 { 0 } else { dims.len() })
    };
    let dims = dims.get(bound("start", 0)..bound("end", i64::MAX))?;
    let length = Some(dims.len() as i64);
    InferredValue::build(DataType::Int64, [length], |index| Some(dims[index[0] as usize]? as f64))
}

fn range(call: &Call) -> Option<InferredValue> {
    let [start, limit, step] = [0, 1, 2].map(|index| call.input(index)?.at(&[0]));
    let length = || Some(((limit? - start?) / step?).ceil().max(0.0) as i64);
    InferredValue::build(call.input(0)?.dtype, [length()], |index| {
        Some(start? + index[0] as f64 * step?)
    })
}

fn filled(call: &Call, storage: &Storage) -> Option<InferredValue> {
    let filling = match call.node.attribute("value") {
        Some(attribute) => InferredValue::stored(attribute.t.as_ref()?, storage)?,
        None => InferredValue::build(DataType::Float, [], |_| Some(0.0))?,
    };
    InferredValue::build(filling.dtype, call.input(0)?.integers()?, |_| {
        *filling.elements.first()?
    })
}
