//! Builds the graph that computes the new positions of each value.
//!
//! A signal whose readers need more than those lies on a *tape*: one more output of the graph, with
//! time outermost, of which a call writes only the middle. Every reader takes a slice of it.

use anyhow::{Context, Result};

use super::clock::{Clock, Reach};
use super::sizes::{BlockSize, BlockSizes};
use super::timing::{Margins, Role, Rule, Signal, Timing};
use super::trend::Trend;
use crate::graph::{Dim, Function, Graph, Node, Op, Port, Symbol, Unary, Value, inverse_order};

/// The outputs of `graph` are the model's, and then a tape for each of `tapes`.
pub struct Block {
    pub graph: Graph,
    pub sizes: BlockSizes,
    pub tapes: Vec<Margins>,
}

struct Builder<'a> {
    timing: &'a Timing<'a>,
    block: Block,
    /// For each of the model's nodes: its tape, or else its new positions. For a state of a loop
    /// along time, `last_rows` also has the row that the call before has left.
    values: Vec<Option<Value>>,
    last_rows: Vec<Option<Value>>,
    /// The model's node for which nodes are being made.
    present: Value,
}

impl Block {
    pub fn new(timing: &Timing, planned_block: i64) -> Result<Block> {
        let (model, mut graph) = (timing.graph, timing.graph.clone());
        (graph.nodes, graph.conditions, graph.named) = Default::default();
        (graph.inputs, graph.outputs) = Default::default();
        let sizes = BlockSizes::new(timing.time, model.symbols.len(), planned_block);
        let (block, none) =
            (Block { graph, sizes, tapes: Vec::new() }, vec![None; model.nodes.len()]);
        let mut builder =
            Builder { timing, block, values: none.clone(), last_rows: none, present: Value(0) };
        builder.require_served();
        for value in (0..model.nodes.len()).map(Value) {
            builder.present = value;
            builder.values[value.0] = builder.node(value).with_context(|| timing.refusal(value))?;
        }
        let mut ports = |ports: &[Port]| {
            let port = |Port { name, value }: &Port| {
                builder.present = *value;
                Ok(Port { name: name.clone(), value: builder.new_positions(*value)? })
            };
            ports.iter().map(port).collect::<Result<Vec<_>>>()
        };
        let outputs = ports(&model.outputs)?;
        let checks = model.checks.iter().map(|&check| builder.made(check)).collect();

        let Block { mut graph, sizes, tapes } = builder.block;
        graph.outputs.splice(..0, outputs);
        graph.inputs.sort_by_key(|port| model.inputs.iter().position(|it| it.name == port.name));
        let given = Symbol { name: "a size of a block".to_owned(), is_batch: false };
        graph.symbols = [model.symbols.clone(), vec![given; sizes.given.len()]].concat();
        graph.checks = checks;
        Ok(Block { graph, sizes, tapes })
    }
}

impl Builder<'_> {
    /// What the model asks of its sizes. Of time it can only be asked at the end.
    fn require_served(&mut self) {
        let (timing, sizes) = (self.timing, &mut self.block.sizes);
        let (model, time) = (timing.graph, Dim::symbol(timing.time));
        let empty = || format!("{} must be at least 1", model.describe(&time));
        sizes.require(sizes.after() - sizes.is_last(), empty);
        let long = || "the signal exceeds the limit of 2^40 positions".to_owned();
        sizes.require(Dim::from(Dim::MOST_SYMBOL - 2) - sizes.after(), long);
        for condition in &model.conditions {
            match timing.varies(&condition.value) {
                true => sizes.require_at_end(&condition.value, || condition.text.clone()),
                false => self.block.graph.conditions.push(condition.clone()),
            }
        }
        for (value, size, known) in &timing.assumed {
            let gap = (size - *known).least(Dim::from(*known) - size);
            sizes.require_at_end(&gap, || format!("{} so short a signal", timing.refusal(*value)));
        }
    }

    fn made(&self, value: Value) -> Value {
        self.values[value.0].expect("a node follows its inputs")
    }

    fn push(&mut self, node: Node) -> Value {
        self.block.graph.nodes.push(node);
        Value(self.block.graph.nodes.len() - 1)
    }

    /// A node with the type of its first input.
    fn add(&mut self, op: Op, inputs: &[Value], shape: Vec<Dim>) -> Value {
        let Node { dtype, magnitude, .. } = self.block.graph[inputs[0]];
        let origin = self.timing.graph[self.present].origin;
        self.push(Node { op, inputs: inputs.to_vec(), shape, dtype, magnitude, origin })
    }

    /// A node like the model's present one.
    fn restate(&mut self, op: Op, inputs: Vec<Value>, shape: Vec<Dim>) -> Value {
        let Node { dtype, magnitude, origin, .. } = self.timing.graph[self.present];
        self.push(Node { op, inputs, shape, dtype, magnitude, origin })
    }

    /// A view that changes the extent of one axis.
    fn resized(&mut self, op: Op, x: Value, axis: usize, extent: Dim) -> Value {
        let mut shape = self.block.graph[x].shape.clone();
        if std::mem::replace(&mut shape[axis], extent.clone()) == extent && op == Op::Relabel {
            return x;
        }
        self.add(op, &[x], shape)
    }

    fn slice(&mut self, x: Value, axis: usize, start: Dim, count: Dim) -> Value {
        self.resized(Op::Slice { axis, start, step: 1 }, x, axis, count)
    }

    fn transpose(&mut self, x: Value, axes: Vec<usize>) -> Value {
        let shape = axes.iter().map(|&axis| self.block.graph[x].shape[axis].clone()).collect();
        if axes.is_sorted() { x } else { self.add(Op::Transpose(axes), &[x], shape) }
    }

    fn count(&mut self, clock: &Clock) -> Result<Dim> {
        let count = self.block.sizes.count(clock)?;
        Ok(self.block.sizes.dim(count))
    }

    fn node(&mut self, value: Value) -> Result<Option<Value>> {
        let node = &self.timing.graph[value];
        let made = match &self.timing.roles[value.0] {
            Role::Unused | Role::Border { .. } | Role::Filler => return Ok(None),
            Role::Timeless => {
                let inputs = node.inputs.iter().map(|&input| self.made(input)).collect();
                self.restate(node.op.clone(), inputs, node.shape.clone())
            }
            Role::Check => {
                let input = self.new_positions(node.inputs[0])?;
                let worst = self.restate(node.op.clone(), vec![input], node.shape.clone());
                // The maximum of no position is −∞.
                self.add(Op::Apply(Function::Unary(Unary::Relu)), &[worst], node.shape.clone())
            }
            Role::Loop(clock) => self.loop_frame(node, clock)?,
            Role::Signal(signal) => self.signal(node, signal)?,
        };
        if let Op::Input(index) = node.op {
            let name = self.timing.graph.inputs[index].name.clone();
            self.block.graph.inputs.push(Port { name, value: made });
        }
        Ok(Some(match (self.timing.signal(value), self.timing.margins[value.0]) {
            (Some(signal), margins) if margins != Margins::default() => {
                self.tape(made, signal.axis, margins)
            }
            _ => made,
        }))
    }

    /// So many positions of a tape, which hold what the runtime has put there.
    fn kept(&mut self, positions: i64, row: &[Dim]) -> Value {
        self.restate(Op::Kept, Vec::new(), [&[positions.into()], row].concat())
    }

    /// Makes these parts, with time outermost, a tape.
    fn record(&mut self, parts: &[Value], margins: Margins) -> Value {
        let mut shape = self.block.graph[parts[0]].shape.clone();
        shape[0] = parts.iter().map(|&part| &self.block.graph[part].shape[0]).sum();
        let value = self.restate(Op::Concat(0), parts.to_vec(), shape);
        self.block.graph.outputs.push(Port { name: "a history".to_owned(), value });
        self.block.tapes.push(margins);
        value
    }

    /// New positions between their margins, with the axes in the order that they have.
    fn tape(&mut self, new: Value, axis: usize, margins: Margins) -> Value {
        let rank = self.block.graph.rank(new);
        // Where time is a spatial axis, the channels are innermost, as a convolution takes them.
        let mut order = Vec::from_iter(0..rank);
        order.sort_by_key(|&it| (it != axis, it == 1 && axis >= 2));
        let back = inverse_order(&order);
        let new = self.transpose(new, order);
        let row = self.block.graph[new].shape[1..].to_vec();
        let [before, after] =
            [margins.kept, margins.overhang].map(|it| (it > 0).then(|| self.kept(it, &row)));
        let tape =
            self.record(&Vec::from_iter(before.into_iter().chain([new]).chain(after)), margins);
        self.transpose(tape, back)
    }

    /// `count` positions of a signal, `step` apart, from its position `first` on.
    fn read(&mut self, value: Value, first: Dim, step: i64, count: BlockSize) -> Result<Value> {
        let Signal { axis, clock, .. } = self.timing.signal(value).expect("it runs along time");
        let (margins, sizes) = (self.timing.margins[value.0], &mut self.block.sizes);
        let (start, new) = (first - sizes.first(clock) + margins.kept, sizes.count(clock)?.formula);
        let is_new = start.is(margins.kept) && count.formula == new && step == 1;
        if !is_new {
            // It holds by the margins, unless the model's sizes bend for a very short signal.
            let last = new + margins.kept + sizes.is_last() * margins.overhang - 1;
            let ends = [start.clone(), &start + (&count.formula - 1) * step];
            let room = ends[0].least(&ends[1]).least(last - ends[0].greatest(&ends[1]));
            let text = || format!("{} a signal of this length", self.timing.refusal(self.present));
            sizes.require(count.formula.least(1) * room.least(0), text);
        }
        let (start, count) = (sizes.dim(BlockSize::offset(start)), sizes.dim(count));
        let op = match is_new && margins == Margins::default() {
            true => Op::Relabel,
            false => Op::Slice { axis: *axis, start, step },
        };
        Ok(self.resized(op, self.made(value), *axis, count))
    }

    /// The positions that a clock computes in this block, or all of a value that is no signal.
    fn read_by(&mut self, value: Value, clock: &Clock) -> Result<Value> {
        if self.timing.signal(value).is_none() {
            return Ok(self.made(value));
        }
        self.read(value, self.block.sizes.first(clock), 1, self.block.sizes.count(clock)?)
    }

    fn new_positions(&mut self, value: Value) -> Result<Value> {
        self.read_by(value, &self.timing.signal(value).expect("it runs along time").clock)
    }

    fn signal(&mut self, node: &Node, Signal { axis, clock, rule }: &Signal) -> Result<Value> {
        let mut shape = node.shape.clone();
        shape[*axis] = self.count(clock)?;
        let inputs = match rule {
            Rule::Pointwise => {
                node.inputs.iter().map(|&it| self.read_by(it, clock)).collect::<Result<_>>()?
            }
            Rule::Assigned => vec![self.made(node.inputs[0])],
            Rule::Padded { body, clock } => self.padded(node, *axis, *body, clock)?,
            Rule::Reaching(reach) => return self.reaching(node, *axis, clock, *reach),
        };
        if node.op == Op::Expand
            && let Some(input) = self.timing.signal(node.inputs[0])
        {
            // A stream cannot repeat a signal of one position.
            let text =
                || format!("{} signals of unequal lengths", self.timing.refusal(self.present));
            self.block.sizes.require_at_end(&(&input.clock.total - &clock.total), text);
        }
        let is_view = matches!(node.op, Op::Expand | Op::Relabel);
        if is_view && self.block.graph[inputs[0]].shape == shape {
            return Ok(inputs[0]);
        }
        Ok(self.restate(node.op.clone(), inputs, shape))
    }

    fn reaching(&mut self, node: &Node, axis: usize, clock: &Clock, reach: Reach) -> Result<Value> {
        let (input, sizes) = (node.inputs[0], &mut self.block.sizes);
        let (count, mut op, mut shape) = (sizes.count(clock)?, node.op.clone(), node.shape.clone());
        let first = sizes.first(clock).floor_div(reach.outputs) * reach.inputs + reach.offset;
        let groups = count.map(|it| it.ceil_div(reach.outputs));
        let span = groups.map(|it| it * reach.inputs + it.least(1) * reach.extra);
        let extent = sizes.dim(count.clone());
        shape[axis] = extent.clone();
        Ok(match &mut op {
            Op::Slice { step, .. } => self.read(input, first, *step, count)?,
            Op::Pool(_, windows) => {
                // Its padding is no zeros, so it gets only what exists.
                let own = &self.timing.signal(input).expect("it runs along time").clock;
                let (start, end) =
                    (first.greatest(0), sizes.first(own) + sizes.count(own)?.formula);
                let formula = ((&first + &span.formula).least(end) - &start).greatest(0);
                let window = windows[axis].as_mut().expect("it has a reach");
                window.pad = sizes.dim(BlockSize::offset(first * -1));
                let inputs = vec![self.read(input, start, 1, BlockSize { formula, ..span })?];
                self.restate(op, inputs, shape)
            }
            Op::Convolution { transposed, windows, .. } => {
                let window = &mut windows[axis - 2];
                window.pad = match transposed {
                    true => &window.pad - reach.offset * window.stride,
                    false => 0.into(),
                };
                // A transposed one computes whole strides, even where the signal ends within one.
                let rest = clock.total.floor_div(reach.outputs) * reach.outputs - &clock.total;
                if !rest.is(0) {
                    shape[axis] = sizes.dim(groups.map(|it| it * reach.outputs));
                }
                let inputs = vec![self.read(input, first, 1, span)?, self.made(node.inputs[1])];
                let sums = self.restate(op, inputs, shape);
                if rest.is(0) { sums } else { self.slice(sums, axis, 0.into(), extent) }
            }
            _ => {
                // A reshape needs extents whose products are spelled alike.
                let groups = sizes.dim(groups);
                let from = self.timing.signal(input).expect("it runs along time").axis;
                let x = self.read(input, first, 1, span)?;
                let x = self.resized(Op::Relabel, x, from, &groups * reach.inputs);
                shape[axis] = groups * reach.outputs;
                let reshaped = self.restate(op, vec![x], shape);
                self.resized(Op::Relabel, reshaped, axis, extent)
            }
        })
    }

    /// The parts of a signal with its borders. Those before it are empty but in the block with its
    /// first position, and those after it but in the last block.
    fn padded(
        &mut self,
        node: &Node,
        axis: usize,
        body: usize,
        clock: &Clock,
    ) -> Result<Vec<Value>> {
        let (model, sizes) = (self.timing.graph, &self.block.sizes);
        let [had, has] =
            [sizes.before(), sizes.after()].map(|it| BlockSizes::has_started(clock, &it));
        let (is_first, is_last) = (has.greatest(sizes.is_last()) - had, sizes.is_last());
        let mut parts = Vec::new();
        for (index, &part) in node.inputs.iter().enumerate() {
            if index == body {
                parts.push(self.read_by(part, clock)?);
                continue;
            }
            let (flag, mut shape) =
                (if index < body { &is_first } else { &is_last }, model[part].shape.clone());
            let most = Trend::of(&shape[axis], self.timing.time)?.highest()?;
            let formula = flag * self.block.sizes.at_end(&shape[axis]);
            let width = BlockSize { formula, ..BlockSize::if_set(flag, most) };
            shape[axis] = self.block.sizes.dim(width.clone());
            parts.push(match &self.timing.roles[part.0] {
                Role::Border { source, start, step } => {
                    let border =
                        self.read(*source, self.block.sizes.at_end(start), *step, width)?;
                    self.add(Op::Relabel, &[border], shape)
                }
                Role::Filler => self.add(Op::Expand, &[self.made(model[part].inputs[0])], shape),
                _ => self.slice(self.made(part), axis, 0.into(), shape[axis].clone()),
            });
        }
        Ok(parts)
    }

    /// A loop along time takes a turn for each new position, and starts where it has left off.
    fn loop_frame(&mut self, node: &Node, clock: &Clock) -> Result<Value> {
        let (turns, mut shape) = (self.count(clock)?, node.shape.clone());
        let mut inputs: Vec<Value> =
            node.inputs.iter().map(|&input| self.read_by(input, clock)).collect::<Result<_>>()?;
        if let Op::Turn(_) = node.op {
            return Ok(self.restate(Op::Turn(turns), inputs, shape));
        }
        if node.op == Op::State {
            shape[0] = 1.into();
            let last = self.kept(1, &shape[1..]);
            self.last_rows[self.present.0] = Some(last);
            let start = self.add(Op::Reshape, &[inputs[0]], shape.clone());
            let has_run = BlockSizes::has_started(clock, &self.block.sizes.before());
            let parts = [(start, Dim::from(1) - &has_run), (last, has_run)].map(|(row, flag)| {
                let count = self.block.sizes.dim(BlockSize::if_set(&flag, 1));
                self.slice(row, 0, 0.into(), count)
            });
            let either = self.add(Op::Concat(0), &parts, shape.clone());
            inputs[0] = self.add(Op::Reshape, &[either], shape[1..].to_vec());
        }
        shape[0] = &turns + 1;
        let rows = self.restate(node.op.clone(), inputs, shape);
        if node.op == Op::Finish {
            let last = self.last_rows[node.inputs[0].0].expect("it ends the loop of a state");
            let assigned = self.slice(rows, 0, 1.into(), turns);
            self.record(&[last, assigned], Margins { kept: 1, overhang: 0 });
        }
        Ok(rows)
    }
}
