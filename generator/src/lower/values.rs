//! Goes through the nodes of a graph, and gives each its expression or its call.

use std::collections::HashMap;

use anyhow::{Context, Result};
use kernelgen_runtime::internal::model::Word;
use kernelgen_runtime::internal::portable::Operation;

use super::calls::Calls;
use super::convolutions::Convolution;
use super::element_wise;
use super::expression::{Expression, Leaf};
use super::job::Job;
use super::layers::{self, Layer};
use super::links::is_dense;
use super::placement::{Demand, Placement};
use super::store::Store;
use super::view::{ROW_MAJOR, View};
use crate::graph::{Dim, Graph, Node, Op, Type, Value};
use crate::problem::Per;

/// A convolution reads floats of fewer channels as planes, if it comes that way.
const FEWEST_CHANNELS_LAST: i64 = 8;

/// Adds the calls that compute the outputs of a graph.
pub fn add_calls(graph: &Graph, calls: Calls) -> Result<Calls> {
    let readers = graph.readers();
    let (layers, is_inner) = layers::find(graph, &readers);
    let mut store = Store::new(graph, Placement::new(graph, &readers), calls);
    let mut known_weights = HashMap::new();
    for (index, node) in graph.nodes.iter().enumerate() {
        let value = Value(index);
        if readers[index].is_empty() || is_inner[index] || node.data().is_some() {
            continue;
        }
        let lowered = match layers.get(&value) {
            _ if node.shape.iter().any(|extent| extent.is(0)) => {
                Ok(store.calls.allocate(node.dtype, &node.shape, ROW_MAJOR).into())
            }
            Some(layer) => store.layer(value, layer, &mut known_weights).map(Expression::from),
            None => store.node(value, node),
        };
        let origin = layers.get(&value).map_or(node, |layer| &graph[layer.nodes[0]]).origin;
        lowered
            .and_then(|it| store.keep(value, it))
            .with_context(|| format!("in {}", graph.origins[origin]))?;
    }
    for (index, port) in graph.outputs.iter().enumerate() {
        let view = store.outputs[index].clone();
        store.write(port.value, &view)?;
    }
    Ok(store.calls)
}

impl Store<'_> {
    /// Stores a value now if that is cheaper than computing it where it is read.
    fn keep(&mut self, value: Value, expression: Expression) -> Result<()> {
        let node = &self.graph[value];
        // Only memory has the rounding of a narrow type.
        let narrows = matches!(node.op, Op::Cast | Op::Quantise)
            && node.dtype.bytes() < 4
            && self.graph[node.inputs[0]].dtype != Type::Bool;
        let is_stored = match self.placement.demands[value.0] {
            // A convolution stores its input in the layout that suits it.
            Demand::Once(reader)
                if matches!(self.graph[reader].op, Op::Convolution { .. })
                    && self.graph[reader].inputs[0] == value =>
            {
                false
            }
            // Bytes are cheaper to read again than the wider numbers that they stand for.
            Demand::Shared if node.op == Op::Dequantise => false,
            Demand::Once(_) => narrows,
            Demand::Shared => narrows || !expression.is_cheap(),
            Demand::Stored => true,
        };
        self.values[value.0] = Some(expression);
        if is_stored {
            self.stored(value)?;
        }
        if self.graph.checks.contains(&value) {
            let view = self.calls.allocate(node.dtype, &node.shape, ROW_MAJOR);
            self.write(value, &view)?;
            self.calls.check_last(self.graph.origins[node.origin].clone());
        }
        Ok(())
    }

    fn node(&mut self, value: Value, node: &Node) -> Result<Expression> {
        let (inner, first) =
            (self.placement.inner[value.0], node.inputs.first().copied().unwrap_or(value));
        let row = |view: &View, index: i64| {
            let (mut row, step) = (view.clone(), view.step(0).expect("rows are evenly spaced"));
            row.axes.remove(0);
            View { offset: &view.offset + &step * index, per_turn: step, ..row }
        };
        let view = match &node.op {
            op if op.is_element_wise() => return self.element_wise(node),
            op if op.is_view() => return self.view(node),
            Op::Input(index) => self.calls.arg(*index, node.dtype, &node.shape),
            Op::Kept => self
                .home(value)
                .filter(|view| self.outputs.iter().any(|it| it.buffer == view.buffer))
                .context("a stream cannot keep the past of its result")?,
            Op::Count(start) => {
                let operations = vec![Operation::Position(Word::Known(0))];
                let count = Expression {
                    operations,
                    is_integer: true,
                    origins: [node.origin].into(),
                    leaves: Vec::new(),
                };
                let view = self.calls.allocate(node.dtype, &node.shape, ROW_MAJOR);
                self.calls.nest(Job {
                    first_position: start.clone(),
                    ..Job::map(count, &node.shape, view.clone())
                })?;
                view
            }
            Op::Half(half) => self.stored(first)?.half(*half),
            Op::Whole => {
                let view = self.place(value, inner, |_| true);
                for (half, &input) in node.inputs.iter().enumerate() {
                    let words = self.expression(input)?.broadcast(&node.shape);
                    self.calls.nest(Job::map(words, &node.shape, view.clone().half(half)))?;
                }
                view
            }
            &Op::Concat(axis) => {
                let (whole, mut start) = (self.whole(value), Dim::from(0));
                for &part in &node.inputs {
                    let shape = &self.graph[part].shape;
                    let slice = Op::Slice { axis, start: start.clone(), step: 1 };
                    self.write(
                        part,
                        &whole.through(&slice, shape).expect("its axis has one factor"),
                    )?;
                    start = start + &shape[axis];
                }
                whole
            }
            &Op::Gather(axis) => return self.lookup(node, axis, inner),
            Op::Reduce(fold, axes) => self.reduction(value, *fold, axes)?,
            Op::Pool(fold, windows) => self.pool(value, *fold, windows)?,
            Op::MatMul => self.product(value)?,
            Op::State => {
                let view = self.calls.allocate(node.dtype, &node.shape, ROW_MAJOR);
                self.write(first, &View { per_turn: 0.into(), ..row(&view, 0) })?;
                view
            }
            Op::Turn(turns) => {
                let rows = self.unfactored(first)?;
                self.calls.open_loop(turns);
                row(&rows, 0)
            }
            Op::Assign => {
                let next = row(&self.stored(first)?, 1);
                self.write(node.inputs[1], &next)?;
                next
            }
            Op::Finish => {
                self.calls.close_loop();
                self.stored(first)?
            }
            op => unreachable!("{op:?} is a layer or a constant"),
        };
        Ok(view.into())
    }

    fn element_wise(&mut self, node: &Node) -> Result<Expression> {
        let mut inputs = node.inputs.clone();
        loop {
            let arguments =
                node.inputs.iter().map(|&input| Ok(self.expression(input)?.broadcast(&node.shape)));
            let arguments = arguments.collect::<Result<_>>()?;
            let mut expression = element_wise::expression(self.graph, node, arguments);
            expression.origins.insert(node.origin);
            // The largest input goes to memory until the rest fits a kernel.
            inputs.sort_by_key(|input| {
                self.values[input.0].as_ref().map_or(0, |it| it.operations.len())
            });
            match inputs.pop().filter(|_| !expression.is_small()) {
                Some(largest) => drop(self.stored(largest)?),
                None => return Ok(expression),
            }
        }
    }

    fn view(&mut self, node: &Node) -> Result<Expression> {
        let (input, through) = (node.inputs[0], |view: &View| view.through(&node.op, &node.shape));
        if let Some(viewed) = self.expression(input)?.viewed(through) {
            return Ok(viewed);
        }
        if node.op != Op::Reshape {
            return Ok(through(&self.unfactored(input)?)
                .expect("one factor serves any such view")
                .into());
        }
        let plain = self.stored_as(input, ROW_MAJOR, View::is_plain)?;
        Ok(View { axes: View::dense(0, node.dtype, &node.shape, ROW_MAJOR).axes, ..plain }.into())
    }

    fn lookup(&mut self, node: &Node, axis: usize, inner: usize) -> Result<Expression> {
        let (input, last) = (node.inputs[0], self.graph.rank(node.inputs[0]) - 1);
        if inner + 1 == node.shape.len() && axis < last && self.placement.inner[input.0] != last {
            self.stored_as(input, last, |view| view.is_contiguous_along(last))?;
        }
        let (mut view, table) = (self.unfactored(input)?, self.unfactored(node.inputs[1])?);
        let (step, indices) = (view.step(axis).expect("it has one factor"), table.axes.len());
        view.axes.splice(axis..=axis, vec![Vec::new(); indices]);
        let axes = [
            vec![Vec::new(); axis],
            table.axes.clone(),
            vec![Vec::new(); node.shape.len() - axis - indices],
        ]
        .concat();
        let leaf = Expression::from(Leaf { view, lookup: Some((View { axes, ..table }, step)) });
        Ok(Expression { origins: [node.origin].into(), ..leaf.broadcast(&node.shape) })
    }

    /// `known` holds the constant weights that no factor has changed, which layers may share.
    fn layer(
        &mut self,
        value: Value,
        layer: &Layer,
        known: &mut HashMap<Value, View>,
    ) -> Result<View> {
        let (graph, own, axis) =
            (self.graph, Convolution::new(self.graph, layer), layer.channel_axis);
        let (input, numerics) = (graph[layer.nodes[0]].inputs[0], self.numerics(layer, known)?);
        let comes_as_planes =
            self.placement.inner[input.0] + 1 == graph.rank(input) && own.takes_planes();
        // Bytes of neighbouring pixels share a product only if they lie side by side.
        let is_thin = own.channels[0] < FEWEST_CHANNELS_LAST && graph[input].dtype.is_float();
        let inner = if comes_as_planes && is_thin { ROW_MAJOR } else { axis };
        self.lead_in(input, &own, axis)?;
        let mut args =
            vec![self.stored_as(input, inner, |view| own.layout(view, false).is_some())?];

        // An operand with a value for each element is read at the offsets of the output.
        let elements =
            Vec::from_iter(layer.operands.iter().filter(|it| it.1 == Per::Element).map(|it| it.0));
        let layout_of = |it: &Value| own.layout(self.present(*it)?, true);
        let layouts = Vec::from_iter(elements.iter().map(layout_of));
        let output = self.place(value, axis, |view| {
            own.layout(view, true).is_some_and(|it| layouts.iter().all(|own| *own == Some(it)))
        });
        for &(operand, per) in &layer.operands {
            args.push(match per {
                Per::Element => self.stored_as(operand, axis, |view| {
                    own.layout(view, true) == own.layout(&output, true)
                })?,
                _ => self.stored_as(operand, ROW_MAJOR, View::is_plain)?,
            });
        }
        args.push(output.clone());
        let is_linkable = own.can_be_linked() && is_dense(&own, &output);
        self.latest = is_linkable.then(|| (output.clone(), own.output_shape()));
        self.calls.convolve(graph, layer, numerics, args).map(|()| output)
    }
}
