//! Extends a kernel over the nodes that follow its convolution.
//!
//! A node joins only if nothing else reads the value before it, so no value that the caller needs
//! disappears. The kernel then runs in the place of its last node, where every operand is ready.

use anyhow::Result;

use super::activation;
use super::constants::Constants;
use super::integers;
use super::layer::{Content, Layer};
use crate::graph::{Dim, Grid};
use crate::import;
use crate::onnx::proto::Node;
use crate::problem::{Binary, DType, Operand, Per, PostOp, Unary};

/// What a node does to the kernel's result.
enum Effect<'a> {
    Nothing,
    Unary(Unary),
    /// A factor and a term for each channel.
    Affine(Vec<f64>, Vec<f64>),
    Binary(Binary, Per, Content<'a>),
    Quantise(Grid),
}

/// `claimed` marks the nodes that other kernels have.
pub fn extend<'a>(layer: &mut Layer<'a>, claimed: &[bool], model: Constants<'a>) -> Result<()> {
    // Nothing follows a result that is rounded to integers.
    while !matches!(layer.draft.types.dst, DType::U8 | DType::I8 | DType::I32) {
        let found = match model.graph.only_readers(layer.dst) {
            Some(&[reader]) => {
                effect(&model.graph.nodes[reader], layer, model)?.map(|it| (it, vec![reader]))
            }
            Some(&[one, other]) => activation::spelt_out(layer.dst, [one, other], model)?
                .map(|(unary, nodes)| (Effect::Unary(unary), nodes)),
            _ => None,
        };
        let Some((effect, nodes)) = found else { return Ok(()) };
        let result = model.graph.nodes[nodes[nodes.len() - 1]].result();
        // Broadcasting may make the result larger than the kernel's.
        let keeps_shape = model.shapes.of(result) == model.shapes.of(layer.dst);
        if nodes.iter().any(|&node| claimed[node]) || !keeps_shape || !apply(layer, effect) {
            return Ok(());
        }
        layer.nodes.extend(nodes);
        layer.dst = result;
    }
    Ok(())
}

fn effect<'a>(node: &'a Node, layer: &Layer, model: Constants<'a>) -> Result<Option<Effect<'a>>> {
    let is_first = node.input(0) == Some(layer.dst);
    // Further outputs are statistics or masks for training.
    if node.outputs.iter().skip(1).any(|name| !name.is_empty()) {
        return Ok(None);
    }
    let binary = match node.op() {
        "Identity" => return Ok(Some(Effect::Nothing)),
        "BatchNormalization" if is_first => return batch_norm(node, layer, model),
        "QuantizeLinear" if is_first && layer.draft.types.src.is_quantised() => {
            return Ok(integers::grid(node, model).map(Effect::Quantise));
        }
        "Add" | "Sum" => Binary::Add,
        "Mul" => Binary::Mul,
        "Min" => Binary::Min,
        "Max" => Binary::Max,
        "Sub" if is_first => Binary::Sub,
        "Div" if is_first => Binary::Div,
        "PRelu" if is_first => Binary::Prelu,
        _ if is_first => return Ok(activation::single(node, model)?.map(Effect::Unary)),
        _ => return Ok(None),
    };
    let other = match &node.inputs[..] {
        [first, second] => [first, second][usize::from(is_first)],
        _ => return Ok(None),
    };
    let Some(per) = extent_of(other, layer, model) else { return Ok(None) };
    let operand = Effect::Binary(binary, per, Content::Value(other));
    if per == Per::Element {
        return Ok((!model.is_stored(other)).then_some(operand));
    }
    Ok(Some(model.get(other)?.map_or(operand, |numbers| with_constant(binary, numbers, layer))))
}

/// How an operand spreads over the kernel's result, if a post-op can spread it so.
fn extent_of(operand: &str, layer: &Layer, model: Constants) -> Option<Per> {
    let (shape, result) = (model.shapes.of(operand)?, model.shapes.of(layer.dst)?);
    let is_one = |extent: &Dim| extent.is(1);
    if shape.iter().all(is_one) {
        return Some(Per::Scalar);
    }
    // Before operator set 7, shapes were not aligned at their last axis.
    let missing = result
        .len()
        .checked_sub(shape.len())
        .filter(|&it| it == 0 || model.graph.file.opset >= 7)?;
    let is_channel = |(axis, extent): (usize, &Dim)| match axis {
        1 => Some(extent) == result.get(1),
        _ => is_one(extent),
    };
    if (missing..).zip(shape).all(is_channel) {
        return Some(Per::Channel);
    }
    (shape == result).then_some(Per::Element)
}

/// `numbers` are one, or one for each channel.
fn with_constant<'a>(binary: Binary, numbers: Vec<f32>, layer: &Layer) -> Effect<'a> {
    let channels = layer.draft.out_channels as usize;
    let spread = |change: fn(f64) -> f64| {
        numbers.iter().cycle().take(channels).map(|&number| change(number.into())).collect()
    };
    let [ones, zeros] = [1.0, 0.0].map(|number| vec![number; channels]);
    match (binary, &numbers[..]) {
        (Binary::Add, _) => Effect::Affine(ones, spread(|term| term)),
        (Binary::Sub, _) => Effect::Affine(ones, spread(|term| -term)),
        (Binary::Mul, _) => Effect::Affine(spread(|factor| factor), zeros),
        (Binary::Div, _) => Effect::Affine(spread(f64::recip), zeros),
        (Binary::Prelu, &[alpha]) => Effect::Unary(Unary::LeakyRelu { alpha }),
        (Binary::Max, &[min]) => Effect::Unary(Unary::Clamp { min, max: f32::INFINITY }),
        (Binary::Min, &[max]) => Effect::Unary(Unary::Clamp { min: f32::NEG_INFINITY, max }),
        _ => Effect::Binary(binary, Per::Channel, Content::Stored(numbers)),
    }
}

fn batch_norm<'a>(node: &Node, layer: &Layer, model: Constants) -> Result<Option<Effect<'a>>> {
    let channels = layer.draft.out_channels as usize;
    let statistic = |index| {
        let numbers = model.get(node.input(index).unwrap_or_default());
        numbers.map(|numbers| numbers.filter(|numbers| numbers.len() == channels))
    };
    let (Some(scale), Some(shift), Some(mean), Some(variance), 0) = (
        statistic(1)?,
        statistic(2)?,
        statistic(3)?,
        statistic(4)?,
        node.integer("training_mode", 0),
    ) else {
        return Ok(None);
    };
    let epsilon = f64::from(node.real("epsilon", 1e-5));
    let (factors, terms) = (0..channels)
        .map(|channel| {
            let [scale, shift, mean, variance] =
                [&scale, &shift, &mean, &variance].map(|all| f64::from(all[channel]));
            let factor = scale / (variance + epsilon).sqrt();
            (factor, shift - mean * factor)
        })
        .unzip();
    Ok(Some(Effect::Affine(factors, terms)))
}

/// Leaves the layer as it was, and returns false, if a spec cannot have the effect.
fn apply<'a>(layer: &mut Layer<'a>, effect: Effect<'a>) -> bool {
    let before = (layer.draft.post_ops.len(), layer.operands.len());
    match effect {
        Effect::Nothing => return true,
        Effect::Quantise(grid) => {
            integers::write_bytes(layer, grid);
            return true;
        }
        Effect::Affine(factors, terms) if layer.fold(&factors, &terms) => return true,
        Effect::Affine(factors, terms) => push_affine(layer, &factors, &terms),
        Effect::Unary(unary) => layer.draft.post_ops.push(PostOp::Unary(unary)),
        Effect::Binary(binary, per, content) => push_binary(layer, binary, per, content),
    }
    let is_valid = import::check(&layer.draft).is_ok();
    if !is_valid {
        layer.draft.post_ops.truncate(before.0);
        layer.operands.truncate(before.1);
    }
    is_valid
}

fn push_affine(layer: &mut Layer, factors: &[f64], terms: &[f64]) {
    let is_uniform = |numbers: &[f64]| numbers.iter().all(|&number| number == numbers[0]);
    if is_uniform(factors) && is_uniform(terms) {
        let linear = Unary::Linear { alpha: factors[0] as f32, beta: terms[0] as f32 };
        return layer.draft.post_ops.push(PostOp::Unary(linear));
    }
    for (binary, numbers, neutral) in [(Binary::Mul, factors, 1.0), (Binary::Add, terms, 0.0)] {
        if numbers.iter().any(|&number| number != neutral) {
            let numbers = numbers.iter().map(|&number| number as f32).collect();
            push_binary(layer, binary, Per::Channel, Content::Stored(numbers));
        }
    }
}

fn push_binary<'a>(layer: &mut Layer<'a>, binary: Binary, per: Per, content: Content<'a>) {
    let stem = match (binary, per) {
        (Binary::Add, Per::Element) => "residual",
        (Binary::Add | Binary::Sub, _) => "shift",
        (Binary::Mul, _) => "factor",
        (Binary::Div, _) => "divisor",
        (Binary::Min | Binary::Max, _) => "bound",
        (Binary::Prelu, _) => "slope",
    };
    let name = match layer.operands.iter().filter(|(name, _)| name.starts_with(stem)).count() {
        0 => stem.to_owned(),
        earlier => format!("{stem}_{}", earlier + 1),
    };
    let dtype = match content {
        Content::Stored(_) => DType::F32,
        Content::Value(_) => layer.draft.types.dst,
    };
    layer.draft.post_ops.push(PostOp::Binary(binary, Operand { name: name.clone(), per, dtype }));
    layer.operands.push((name, content));
}
