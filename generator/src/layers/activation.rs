//! Recognises the activations that read a value, as one node or spelt out in several.

use std::f32::consts::{FRAC_1_SQRT_2, SQRT_2};

use anyhow::Result;

use super::constants::{Constants, rounded};
use crate::onnx::proto::Node;
use crate::problem::Unary;

/// A node of a spelt-out activation. It reads the result of the step before it.
#[derive(Clone, Copy)]
enum SpeltNode {
    Unary(Unary),
    Erf,
    /// An operator with a constant as its other input.
    With(&'static str, f32),
    /// Multiplies by the activation's input.
    TimesInput,
    /// Multiplies by the activation's input, which a node of its own halves.
    TimesHalfInput,
}

const HARD_SIGMOID: Unary = Unary::HardSigmoid { alpha: 1.0 / 6.0, beta: 0.5 };

/// The ways in which exporters write the activations that their operator set lacks.
const SPELLINGS: &[(Unary, &[SpeltNode])] = {
    use SpeltNode::{Erf, TimesHalfInput, TimesInput, Unary as Of, With};
    const NARROW: SpeltNode = With("Div", SQRT_2);
    const SHRINK: SpeltNode = With("Mul", FRAC_1_SQRT_2);
    const RAISE: SpeltNode = With("Add", 1.0);
    const HALVE: SpeltNode = With("Mul", 0.5);
    &[
        (Unary::Silu, &[Of(Unary::Sigmoid), TimesInput]),
        (Unary::Mish, &[Of(Unary::Softplus), Of(Unary::Tanh), TimesInput]),
        (Unary::HardSwish, &[Of(HARD_SIGMOID), TimesInput]),
        (Unary::HardSwish, &[With("Add", 3.0), Of(Unary::Relu6), TimesInput, With("Div", 6.0)]),
        (Unary::HardSwish, &[With("Add", 3.0), Of(Unary::Relu6), With("Div", 6.0), TimesInput]),
        (Unary::Gelu, &[NARROW, Erf, RAISE, TimesInput, HALVE]),
        (Unary::Gelu, &[NARROW, Erf, RAISE, HALVE, TimesInput]),
        (Unary::Gelu, &[NARROW, Erf, RAISE, TimesHalfInput]),
        (Unary::Gelu, &[SHRINK, Erf, RAISE, TimesHalfInput]),
    ]
};

/// The activation that one node applies to its first input.
pub fn single(node: &Node, model: Constants) -> Result<Option<Unary>> {
    let bound = |name, index, default| match node.input(index) {
        Some(value) => model.scalar(value),
        None => Ok(Some(node.real(name, default))),
    };
    Ok(Some(match node.op() {
        "Relu" => Unary::Relu,
        "LeakyRelu" => Unary::LeakyRelu { alpha: node.real("alpha", 0.01) },
        "Clip" => match (bound("min", 1, f32::NEG_INFINITY)?, bound("max", 2, f32::INFINITY)?) {
            (Some(0.0), Some(6.0)) => Unary::Relu6,
            (Some(min), Some(max)) => Unary::Clamp { min, max },
            _ => return Ok(None),
        },
        "Neg" => Unary::Linear { alpha: -1.0, beta: 0.0 },
        "Abs" => Unary::Abs,
        "Sqrt" => Unary::Sqrt,
        "Exp" => Unary::Exp,
        "Log" => Unary::Log,
        "Round" => Unary::Round,
        "Tanh" => Unary::Tanh,
        "Sigmoid" => Unary::Sigmoid,
        "Swish" if node.real("alpha", 1.0) == 1.0 => Unary::Silu,
        "Elu" => Unary::Elu { alpha: node.real("alpha", 1.0) },
        "Softplus" => Unary::Softplus,
        "Mish" => Unary::Mish,
        "Gelu" if node.attribute("approximate").is_some_and(|it| it.text == "tanh") => {
            Unary::GeluTanh
        }
        "Gelu" => Unary::Gelu,
        "HardSigmoid" => {
            Unary::HardSigmoid { alpha: node.real("alpha", 0.2), beta: node.real("beta", 0.5) }
        }
        "HardSwish" => Unary::HardSwish,
        "Pow" => match model.scalar(node.input(1).unwrap_or_default())? {
            Some(2.0) => Unary::Square,
            Some(exponent) => Unary::Pow { exponent },
            None => return Ok(None),
        },
        _ => return Ok(None),
    }))
}

/// The activation that both readers of a value are part of, and its nodes, the last one last.
pub fn spelt_out(
    input: &str,
    readers: [usize; 2],
    model: Constants,
) -> Result<Option<(Unary, Vec<usize>)>> {
    for &(activation, steps) in SPELLINGS {
        for [first, second] in [readers, [readers[1], readers[0]]] {
            if let Some(nodes) = follow(input, first, second, steps, model)? {
                return Ok(Some((activation, nodes)));
            }
        }
    }
    Ok(None)
}

/// The nodes that take `steps` from `first` on, where `second` is the other reader of `input`.
fn follow(
    input: &str,
    first: usize,
    second: usize,
    steps: &[SpeltNode],
    model: Constants,
) -> Result<Option<Vec<usize>>> {
    let graph = model.graph;
    let first = [first];
    let (mut nodes, mut value, mut readers) = (Vec::new(), input, Some(&first[..]));
    for step in steps {
        let Some(&[index]) = readers else { return Ok(None) };
        let node = &graph.nodes[index];
        let fits = match *step {
            SpeltNode::Unary(unary) => {
                node.input(0) == Some(value) && single(node, model)? == Some(unary)
            }
            SpeltNode::Erf => node.op() == "Erf",
            SpeltNode::With(op, constant) => is_with(node, value, op, constant, model)?,
            SpeltNode::TimesInput => node.op() == "Mul" && index == second,
            SpeltNode::TimesHalfInput => {
                let half = &graph.nodes[second];
                nodes.push(second);
                node.op() == "Mul"
                    && is_with(half, input, "Mul", 0.5, model)?
                    && graph.only_readers(half.result()) == Some(&[index])
            }
        };
        if !fits {
            return Ok(None);
        }
        nodes.push(index);
        value = node.result();
        readers = graph.only_readers(value);
    }
    Ok(Some(nodes))
}

fn is_with(node: &Node, value: &str, op: &str, constant: f32, model: Constants) -> Result<bool> {
    let other = match &node.inputs[..] {
        _ if node.op() != op => return Ok(false),
        [first, other] if first == value => other,
        [other, _] if op != "Div" => other,
        _ => return Ok(false),
    };
    let dtype = model.float_type(other);
    let stored = dtype.map(|dtype| rounded(constant, dtype));
    Ok(stored.is_some() && model.scalar(other)? == stored)
}
