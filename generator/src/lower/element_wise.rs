//! The expression of an element-wise node.

use kernelgen_runtime::internal::portable::Operation;

use super::expression::Expression;
use crate::graph::{Binary, Function, Graph, Node, Op, Unary};

/// From the expressions of its inputs.
pub fn expression(graph: &Graph, node: &Node, mut arguments: Vec<Expression>) -> Expression {
    if node.op == Op::Cast {
        let (argument, rounds) = (arguments.remove(0), graph[node.inputs[0]].dtype.is_float());
        return if node.dtype.is_float() || rounds {
            argument.held_as(!node.dtype.is_float())
        } else {
            argument
        };
    }
    if matches!(node.op, Op::Quantise | Op::Dequantise) {
        return rescaled(node, Vec::from_iter(arguments.into_iter().map(|it| it.held_as(false))));
    }
    let is_integer = node.op == Op::Select && !node.dtype.is_float();
    let arguments = Vec::from_iter(
        arguments.into_iter().enumerate().map(|(index, it)| it.held_as(is_integer && index > 0)),
    );
    let expression = Expression::joined(&arguments, |at| match node.op {
        Op::Apply(function) => Operation::Apply(function, at[0]),
        Op::Combine(op) => Operation::Combine(op, at[0], at[1]),
        Op::Less => Operation::Less(at[0], at[1]),
        Op::Equal => Operation::Equal(at[0], at[1]),
        _ => Operation::Select(at[0], at[1], at[2]),
    });
    Expression { is_integer, ..expression }
}

/// That of a `Quantise` or a `Dequantise`, from floats.
fn rescaled(node: &Node, arguments: Vec<Expression>) -> Expression {
    let [x, scale, zero] = arguments.try_into().expect("it has three inputs");
    let combined = |op: Binary, x: Expression, other: Expression| {
        let neutral = if matches!(op, Binary::Add | Binary::Sub) { 0.0 } else { 1.0 };
        match other.operations[..] == [Operation::Constant(neutral)] {
            true => x,
            false => Expression::joined(&[x, other], |at| Operation::Combine(op, at[0], at[1])),
        }
    };
    let applied = |op: Unary, x: Expression| {
        Expression::joined(&[x], |at| Operation::Apply(Function::Unary(op), at[0]))
    };
    let Some([min, max]) = node.dtype.byte_range() else {
        return combined(Binary::Mul, combined(Binary::Sub, x, zero), scale);
    };
    let mut steps = combined(Binary::Div, x, scale);
    if zero.operations[..] != [Operation::Constant(0.0)] {
        steps = combined(Binary::Add, applied(Unary::Round, steps), zero);
    }
    applied(Unary::Clamp { min, max }, steps).held_as(true)
}
