//! Goes through the nodes of a graph, and gives each its expression or its call.

use std::collections::HashMap;

use anyhow::{Context, Result};
use kernelgen_runtime::internal::model::Word;
use kernelgen_runtime::internal::portable::Operation;

use super::calls::{Calls, Lowered};
use super::convolutions::Convolution;
use super::expression::{Expression, Leaf};
use super::halves::in_halves;
use super::integers::on_bytes;
use super::job::{Confinement, Job};
use super::layers::{self, Layer};
use super::placement::{Demand, Placement};
use super::reorder::reorder;
use super::simplify::simplify;
use super::store::Store;
use super::view::{Factor, ROW_MAJOR, View, merged};
use crate::graph::{Binary, Dim, Function, Graph, Node, Op, Type, Unary, Value, Window};
use crate::problem::{Per, Tuning};

/// A convolution reads an input of fewer channels as planes, if it comes that way.
const FEWEST_CHANNELS_LAST: i64 = 8;

/// Lowers a graph, with the size of each symbol to plan for.
pub fn lower(graph: &Graph, planned: &[i64], tuning: &Tuning) -> Result<Lowered> {
    calls_of(graph, Calls::new(graph, planned), tuning)?.finish(graph, Vec::new())
}

/// Lowers two graphs to networks that have one list of kernels and one file of weights. Only the
/// first result holds these.
pub fn lower_together(
    [first, second]: [(&Graph, &[i64]); 2],
    tuning: &Tuning,
) -> Result<[Lowered; 2]> {
    let mut earlier = calls_of(first.0, Calls::new(first.0, first.1), tuning)?;
    let later = calls_of(second.0, earlier.successor(second.0, second.1), tuning)?;
    earlier.catch_up(&later);
    let further = later.notes.iter().filter(|note| !earlier.notes.contains(note));
    earlier.notes.extend(Vec::from_iter(further.map(|note| format!("{note} (in a stream)"))));
    let mut later = Lowered { weights: Vec::new(), ..later.finish(second.0, Vec::new())? };
    let earlier = earlier.finish(first.0, std::mem::take(&mut later.kernels))?;
    later.network.header = earlier.network.header.clone();
    Ok([earlier, later])
}

fn calls_of(graph: &Graph, calls: Calls, tuning: &Tuning) -> Result<Calls> {
    let mut graph = reorder(graph);
    simplify(&mut graph);
    let (graph, notes) = on_bytes(graph)?;
    let graph = in_halves(graph)?;
    let (graph, readers) = (&graph, graph.readers());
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
    store.calls.join_chains(tuning);
    store.calls.take_turns()?;
    store.calls.fetch_ahead();
    store.calls.notes = notes;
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
            Op::Reduce(fold, axes) => {
                let (shape, input) = (&self.graph[first].shape, self.expression(first)?);
                let job = Job::map(
                    input,
                    shape,
                    self.place(value, inner, |view| view.is_contiguous_along(inner)),
                );
                self.fold(
                    node,
                    Job { kind: "reduction", fold: *fold, folded: axes.clone(), ..job },
                )?
            }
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
            let mut expression = joined(self.graph, node, arguments);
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

    /// Makes the call of a job whose output lacks its folded axes or has one position there, and returns that.
    fn fold(&mut self, node: &Node, mut job: Job) -> Result<View> {
        let view = job.output.clone();
        job.output.axes.resize(job.shape.len(), Vec::new());
        job.output = job.output.broadcast(&job.shape);
        job.value.origins.insert(node.origin);
        self.calls.nest(job).map(|()| view)
    }

    /// Each window becomes one more axis of the input, which is folded.
    fn pool(&mut self, value: Value, fold: Binary, windows: &[Option<Window>]) -> Result<View> {
        let (node, inner) = (&self.graph[value], self.placement.inner[value.0]);
        if let Some(view) =
            (fold == Binary::Max).then(|| self.linked_pool(value, windows)).flatten()
        {
            return Ok(view);
        }
        let suits = |view: &View| view.is_contiguous_along(inner) && view.is_unfactored();
        // Windows that do not overlap compute each input once, as a store would. Narrow values
        // are cheaper to read again than to widen first.
        let mut input = self.expression(node.inputs[0])?;
        let is_read_once = windows.iter().flatten().all(Window::is_apart);
        let is_decoded = matches!(self.graph[node.inputs[0]].op, Op::Dequantise | Op::Cast)
            && self.present(self.graph[node.inputs[0]].inputs[0]).is_some();
        let is_even = |leaf: &Leaf| {
            leaf.view.is_unfactored()
                && leaf.view.step(inner).is_some_and(|step| step.is(0) || step.is(1))
        };
        if !(is_read_once || is_decoded)
            || input.has_lookup()
            || input.is_integer
            || !input.leaves.iter().all(is_even)
        {
            input = self.stored_as(node.inputs[0], inner, suits)?.into();
        }
        let (mut shape, mut confinements) = (node.shape.clone(), Vec::new());
        for (axis, window) in
            windows.iter().enumerate().filter_map(|(axis, it)| Some((axis, it.clone()?)))
        {
            for Leaf { view, .. } in &mut input.leaves {
                let step = view.step(axis).expect("it has one factor");
                view.offset = &view.offset - &window.pad * &step;
                view.axes[axis] =
                    merged([Factor { extent: shape[axis].clone(), step: &step * window.stride }]);
                let taps = Factor { extent: window.taps.into(), step: step * window.dilation };
                view.axes.push(merged([taps]));
            }
            shape.push(window.taps.into());
            confinements.push(Confinement {
                axes: [axis, shape.len() - 1],
                window,
                extent: self.graph[node.inputs[0]].shape[axis].clone(),
            });
        }
        let job = Job::map(input, &shape, self.place(value, inner, suits));
        self.fold(
            node,
            Job {
                kind: "pool",
                fold,
                folded: (node.shape.len()..shape.len()).collect(),
                windows: confinements,
                ..job
            },
        )
    }

    /// Of two computed matrices, with the terms as one more axis.
    fn product(&mut self, value: Value) -> Result<View> {
        let (node, columns) = (&self.graph[value], self.graph.rank(value) - 1);
        let shape = [&node.shape[..], &self.graph[node.inputs[0]].shape[columns..]].concat();
        // Vectors run along the columns, or along the terms if a copy for that would not pay.
        let is_thin =
            node.shape[columns - 1..].iter().any(|extent| extent.known().is_some_and(|it| it < 4));
        let suits = |view: &View| {
            view.is_contiguous_along(columns) || is_thin && view.is_contiguous_along(columns - 1)
        };
        let (left, mut right) =
            (self.stored(node.inputs[0])?, self.stored_as(node.inputs[1], columns, suits)?);
        right.axes.swap(columns - 1, columns);
        let factors = [left.with_axis(columns, &1.into()), right.with_axis(columns - 1, &1.into())];
        let terms = Expression::joined(&factors.map(|it| it.broadcast(&shape).into()), |at| {
            Operation::Combine(Binary::Mul, at[0], at[1])
        });
        let job = Job::map(
            terms,
            &shape,
            self.place(value, columns, |view| view.is_contiguous_along(columns)),
        );
        self.fold(node, Job { kind: "product", folded: vec![columns + 1], ..job })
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
        let inner = if comes_as_planes && own.channels[0] < FEWEST_CHANNELS_LAST {
            ROW_MAJOR
        } else {
            axis
        };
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
        self.calls.convolve(graph, layer, numerics, args).map(|()| output)
    }
}

/// The expression of an element-wise node, from those of its inputs.
fn joined(graph: &Graph, node: &Node, mut arguments: Vec<Expression>) -> Expression {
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
