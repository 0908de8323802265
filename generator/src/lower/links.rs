//! Makes pools and element-wise work into kernels with windows, which a chain can take as links.

use anyhow::Result;
use kernelgen_runtime::internal::portable::Operation;

use super::calls::StepSummary;
use super::convolutions::Convolution;
use super::expression::Expression;
use super::layers::{MOST_POST_OPS, commutes};
use super::parameters::Numerics;
use super::store::Store;
use super::view::View;
use crate::graph::{Binary, Dim, Function, Type, Unary, Value, Window};
use crate::problem::{DType, Layout, Operand, Per, PoolFold, PostOp};

/// With fewer channels, a nest fills its lanes better.
pub const FEWEST_CHANNELS: i64 = 8;

/// An expression as post-ops on one tensor.
struct Steps {
    /// That tensor, and then an operand for each binary post-op.
    args: Vec<View>,
    post_ops: Vec<PostOp>,
}

pub fn is_dense(own: &Convolution, view: &View) -> bool {
    own.layout(view, true) == Some((Layout::Nhwc, None))
}

impl Store<'_> {
    /// Stores the element-wise input of a layer with a call that can be the link before it, if it can.
    pub fn lead_in(&mut self, value: Value, layer: &Convolution, axis: usize) -> Result<()> {
        let (node, own) = (&self.graph[value], layer.identity_before());
        let is_fit = self.present(value).is_none()
            && node.dtype == Type::F32
            && layer.can_be_linked()
            && layer.channels[0] >= FEWEST_CHANNELS
            && self.placement.homes[value.0].is_none();
        let Some(expression) = self.values[value.0].clone().filter(|_| is_fit) else {
            return Ok(());
        };
        let Some(Steps { mut args, post_ops }) = steps(&expression, &own, axis) else {
            return Ok(());
        };
        let output = self.calls.allocate(node.dtype, &node.shape, axis);
        args.push(output.clone());
        let summary = self.summary("map", value, &expression);
        if let Ok(request) =
            self.calls.filter(&own, Numerics::plain(Type::F32, post_ops), args, summary)
        {
            self.calls.call(request);
            self.values[value.0] = Some(output.into());
        }
        Ok(())
    }

    /// The maxima of windows over the pixels of a stored input, if such a kernel serves them.
    pub fn linked_pool(&mut self, value: Value, windows: &[Option<Window>]) -> Option<View> {
        let node = &self.graph[value];
        let [None, None, spatial @ ..] = windows else { return None };
        let (input, spatial) = (node.inputs[0], spatial.iter().cloned().collect::<Option<_>>()?);
        let shape = &self.graph[input].shape;
        let own = Convolution::pool(PoolFold::Max, [shape, &node.shape], spatial)?;
        let takes = |view: &View, is_output| {
            own.layout(view, is_output).is_some_and(|it| it.0 == Layout::Nhwc)
        };
        let is_fixed = |extent: &Dim| extent.known().is_some();
        let is_fit = node.dtype.is_float()
            && (3..=5).contains(&shape.len())
            && shape[1..].iter().all(is_fixed)
            && own.can_be_linked()
            && own.channels[0] >= FEWEST_CHANNELS;
        let input = self.present(input).filter(|it| is_fit && takes(it, false))?.clone();
        let output = self.place(value, 1, |view| takes(view, true));
        let summary = self.summary("pool", value, &Expression::default());
        let args = vec![input, output.clone()];
        let request =
            self.calls.filter(&own, Numerics::plain(node.dtype, Vec::new()), args, summary).ok()?;
        self.calls.call(request);
        Some(output)
    }

    pub fn summary(
        &self,
        kind: &'static str,
        value: Value,
        expression: &Expression,
    ) -> StepSummary {
        let node = &self.graph[value];
        let origins = expression.origins.iter().copied().chain([node.origin]).collect();
        let shape = node.shape.iter().map(|extent| extent.at(&self.calls.planned)).collect();
        StepSummary { kind, origins, shape, flops: 0.0 }
    }
}

/// `None` unless each operation takes the result of the one before, beside a number or a tensor.
fn steps(expression: &Expression, own: &Convolution, axis: usize) -> Option<Steps> {
    let Expression { operations, leaves, .. } = expression;
    let loaded = |index: usize| {
        let Operation::Load(leaf) = operations[index] else { return None };
        let leaf = &leaves[leaf];
        (leaf.lookup.is_none() && leaf.view.dtype == Type::F32).then_some(&leaf.view)
    };
    let per = |view: &View| {
        let moves = |axis: usize| view.axes[axis].iter().any(|factor| !factor.step.is(0));
        match Vec::from_iter((0..view.axes.len()).filter(|&axis| moves(axis)))[..] {
            [] => Some(Per::Scalar),
            [only] if only == axis && view.is_contiguous_along(axis) => Some(Per::Channel),
            _ => is_dense(own, view).then_some(Per::Element),
        }
    };
    let is_side = |index: usize| {
        matches!(operations[index], Operation::Constant(_)) || loaded(index).and_then(per).is_some()
    };
    let is_whole = |index: usize| loaded(index).is_none_or(|it| own.layout(it, false).is_some());
    let (mut at, mut post_ops, mut args) = (operations.len() - 1, Vec::new(), Vec::new());
    while loaded(at).is_none() && post_ops.len() < MOST_POST_OPS {
        let (post_op, before) = match operations[at] {
            Operation::Apply(Function::Unary(op), before) => (PostOp::Unary(op), before),
            Operation::Combine(op, a, b) => {
                let is_swapped = commutes(op) && is_side(a) && !(is_side(b) && is_whole(a));
                let (before, side) = if is_swapped { (b, a) } else { (a, b) };
                if let Operation::Constant(number) = operations[side] {
                    (PostOp::Unary(with_number(op, number)?), before)
                } else {
                    let (view, name) = (loaded(side)?, format!("operand{}", args.len()));
                    args.push(view.clone());
                    let operand = Operand { name, per: per(view)?, dtype: DType::F32 };
                    (PostOp::Binary(op, operand), before)
                }
            }
            _ => return None,
        };
        post_ops.insert(0, post_op);
        at = before;
    }
    let is_channels_last =
        |view: &&View| own.layout(view, false).is_some_and(|it| it.0 == Layout::Nhwc);
    args.push(loaded(at).filter(is_channels_last)?.clone());
    args.reverse();
    (!post_ops.is_empty()).then_some(Steps { args, post_ops })
}

/// The unary post-op that rounds as `x op number` does, if there is one.
fn with_number(op: Binary, number: f32) -> Option<Unary> {
    // Adding −0 changes no value, and no sign of a zero.
    let (alpha, beta) = match op {
        Binary::Add => (1.0, number),
        Binary::Sub => (1.0, -number),
        Binary::Mul => (number, -0.0),
        Binary::Div if (1.0 / number).is_normal() && number.to_bits() << 9 == 0 => {
            (1.0 / number, -0.0)
        }
        _ => return None,
    };
    number.is_finite().then_some(Unary::Linear { alpha, beta })
}
