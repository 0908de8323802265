//! Finds how each node depends on time, and refuses one that needs the whole signal.

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::clock::{Clock, Reach};
use super::trend::Trend;
use crate::graph::{Dim, Graph, Node, Op, Value, Window};
use crate::import::quoted;

const WHOLE: &str = "it needs the whole signal";
const PART: &str = "it takes a fixed part of the signal, such as its start or its end";

/// A value that runs along time.
#[derive(Clone)]
pub struct Signal {
    pub axis: usize,
    pub clock: Clock,
    pub rule: Rule,
}

/// How a signal follows from its inputs.
#[derive(Clone)]
pub enum Rule {
    /// Each position from the same one of its inputs.
    Pointwise,
    /// A slice, a reshape or a window along time, of its first input.
    Reaching(Reach),
    /// A concatenation along time. Its input at `body` is the signal, which it takes by `clock`.
    Padded { body: usize, clock: Clock },
    /// What a loop along time has assigned.
    Assigned,
}

#[derive(Clone)]
pub enum Role {
    /// No output depends on it.
    Unused,
    /// Each call computes it as the model does. That includes the rows within a loop along time.
    Timeless,
    Signal(Signal),
    /// Positions of a signal that do not grow in number. They can only serve as its padding.
    Border {
        source: Value,
        start: Dim,
        step: i64,
    },
    /// Padding with a timeless value, as wide as the length of the signal makes it.
    Filler,
    /// A state, a turn or the end of a loop along time, with the clock of the turns.
    Loop(Clock),
    /// Whether an index is out of range at any position.
    Check,
}

/// The positions of a signal that lie around those of a block.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Margins {
    /// Earlier ones. Before the signal they are zeros.
    pub kept: i64,
    /// Zeros after the end of the signal.
    pub overhang: i64,
}

pub struct Timing<'a> {
    pub graph: &'a Graph,
    /// The index of the symbol.
    pub time: usize,
    pub roles: Vec<Role>,
    pub margins: Vec<Margins>,
    /// Sizes that were taken for their values in a long signal, each with its node and that value.
    pub assumed: Vec<(Value, Dim, i64)>,
}

impl<'a> Timing<'a> {
    pub fn new(graph: &'a Graph, time: usize) -> Result<Self> {
        let (readers, margins) = (graph.readers(), vec![Margins::default(); graph.nodes.len()]);
        let mut timing = Timing { graph, time, roles: Vec::new(), margins, assumed: Vec::new() };
        for (index, node) in graph.nodes.iter().enumerate() {
            let is_used = match node.op {
                Op::Input(_) => true,
                // A state is carried on even if nothing else reads it.
                Op::Finish => !readers[node.inputs[0].0].is_empty(),
                _ => !readers[index].is_empty(),
            };
            let role = if is_used { timing.role(Value(index))? } else { Role::Unused };
            timing.roles.push(role);
        }
        for port in &graph.outputs {
            timing.refuse_border(port.value)?;
            ensure!(
                timing.signal(port.value).is_some(),
                "the output {} does not run along time; leave it out with `outputs`",
                quoted(&port.name)
            );
        }
        let mut is_in_loop = false;
        for (index, node) in graph.nodes.iter().enumerate() {
            is_in_loop = matches!(node.op, Op::Turn(_)) || is_in_loop && node.op != Op::Finish;
            if (is_in_loop || node.op == Op::State) && timing.margins[index] != Margins::default() {
                let lag = anyhow!("its first state lags behind its input");
                return Err(lag.context(timing.refusal(Value(index))));
            }
        }
        Ok(timing)
    }

    pub fn signal(&self, value: Value) -> Option<&Signal> {
        if let Role::Signal(signal) = &self.roles[value.0] { Some(signal) } else { None }
    }

    pub fn varies(&self, dim: &Dim) -> bool {
        dim.symbols().contains(&self.time)
    }

    pub fn refusal(&self, value: Value) -> String {
        match self.graph[value].op {
            Op::Input(index) => {
                format!("the input {} cannot stream", quoted(&self.graph.inputs[index].name))
            }
            _ => format!("{} cannot stream", self.graph.origins[self.graph[value].origin]),
        }
    }

    fn refuse_border(&self, value: Value) -> Result<()> {
        match self.roles[value.0] {
            Role::Border { .. } | Role::Filler => Err(anyhow!(PART).context(self.refusal(value))),
            _ => Ok(()),
        }
    }

    fn role(&mut self, value: Value) -> Result<Role> {
        let node = &self.graph[value];
        if let Some(border) = self.widened_border(node) {
            return Ok(border);
        }
        if !matches!(node.op, Op::Concat(axis) if self.varies(&node.shape[axis])) {
            node.inputs.iter().try_for_each(|&input| self.refuse_border(input))?;
        }
        self.own_role(value, node).with_context(|| self.refusal(value))
    }

    /// A border under another label, or one position that is repeated.
    fn widened_border(&self, node: &Node) -> Option<Role> {
        let first = *node.inputs.first()?;
        let Role::Border { source, start, step } = self.roles[first.0].clone() else { return None };
        let (axis, mut shape) = (self.signal(source)?.axis, self.graph[first].shape.clone());
        let width = std::mem::replace(&mut shape[axis], node.shape.get(axis)?.clone());
        match node.op {
            Op::Relabel if shape[axis] == width => Some(Role::Border { source, start, step }),
            Op::Expand if width.is(1) && shape == node.shape => {
                Some(Role::Border { source, start, step: 0 })
            }
            _ => None,
        }
    }

    fn own_role(&mut self, value: Value, node: &Node) -> Result<Role> {
        let axes = Vec::from_iter((0..node.shape.len()).filter(|&it| self.varies(&node.shape[it])));
        ensure!(axes.len() < 2, "it relates each position to every other");
        if let Some(role) = self.in_loop(value, node)? {
            return Ok(role);
        }
        let first = node.inputs.first().and_then(|&input| self.signal(input)).cloned();
        let along = first.as_ref().map(|it| it.axis);
        let is_bounded = |it: &Dim| Trend::of(it, self.time).map(|it| it.growth == 0);
        match &node.op {
            &Op::Slice { axis, ref start, step }
                if along == Some(axis) && is_bounded(&node.shape[axis])? =>
            {
                return Ok(Role::Border { source: node.inputs[0], start: start.clone(), step });
            }
            Op::Expand
                if first.is_none() && axes.len() == 1 && is_bounded(&node.shape[axes[0]])? =>
            {
                return Ok(Role::Filler);
            }
            Op::Reduce(..) if first.is_some() && self.graph.checks.contains(&value) => {
                return Ok(Role::Check);
            }
            Op::Gather(axis) if along == Some(*axis) => bail!("it looks up positions along time"),
            _ => {}
        }
        ensure!(
            !self.has_varying_parameter(node, along),
            "it depends on the position in the signal, or on the whole length"
        );
        let Some(&axis) = axes.first() else {
            ensure!(node.inputs.iter().all(|&input| self.signal(input).is_none()), WHOLE);
            return Ok(Role::Timeless);
        };

        let mut clock = Clock::prompt(&node.shape[axis], self.time)?;
        let rule = if node.op == Op::Concat(axis) {
            self.padded(node, axis, &mut clock)?
        } else if let Some(input) = first
            && let Some(reach) = self.reach(value, input.axis, axis)?
        {
            clock = clock.awaiting(&input.clock, reach)?;
            self.keep(node.inputs[0], &clock, reach)?;
            if matches!(node.op, Op::Convolution { .. }) {
                let overhang = &mut self.margins[node.inputs[0].0].overhang;
                *overhang = input.clock.overhang_for(&clock, reach)?.max(*overhang);
            }
            Rule::Reaching(reach)
        } else {
            ensure!(
                matches!(node.op, Op::Input(_) | Op::Expand)
                    || node.inputs.iter().any(|&input| self.signal(input).is_some()),
                "it ties the length of the signal to another extent"
            );
            let sequence = (node.op == Op::State).then(|| self.sequence(value));
            for input in node.inputs.iter().copied().chain(sequence) {
                if let Some(input) = self.signal(input) {
                    clock = clock.awaiting(&input.clock, Reach::SAME)?;
                }
            }
            node.inputs.iter().try_for_each(|&input| self.keep(input, &clock, Reach::SAME))?;
            Rule::Pointwise
        };
        Ok(Role::Signal(Signal { axis, clock, rule }))
    }

    /// Whether a start or a padding depends on time, other than `along` the axis of its first input.
    fn has_varying_parameter(&self, node: &Node, along: Option<usize>) -> bool {
        let varies = |axis: usize, dim: &Dim| along != Some(axis) && self.varies(dim);
        match &node.op {
            Op::Count(start) => self.varies(start) || self.varies(&node.shape[0]),
            Op::Slice { axis, start, .. } => {
                varies(*axis, start) || varies(*axis, &node.shape[*axis])
            }
            Op::Pool(_, windows) => (0..)
                .zip(windows)
                .any(|(axis, window)| window.as_ref().is_some_and(|it| varies(axis, &it.pad))),
            Op::Convolution { windows, .. } => {
                (2..).zip(windows).any(|(axis, it)| varies(axis, &it.pad))
            }
            _ => false,
        }
    }

    /// The input of the loop of a state.
    fn sequence(&self, state: Value) -> Value {
        let turns = self.graph.nodes[state.0..].iter().filter(|it| matches!(it.op, Op::Turn(_)));
        let mut rows = turns.map(|turn| turn.inputs[0]);
        rows.find(|&it| self.graph[it].op != Op::State).expect("a loop has an input")
    }

    /// The role of a node of the frame of a loop along time, or of one that reads its result.
    fn in_loop(&self, value: Value, node: &Node) -> Result<Option<Role>> {
        let first = node.inputs.first().map(|&input| (&self.graph[input].op, &self.roles[input.0]));
        let turns =
            |rows: Value| self.signal(rows).map(|it| Role::Loop(it.clock.clone())).context(WHOLE);
        Ok(Some(match (&node.op, first) {
            (Op::State, _) if self.varies(&node.shape[0]) => turns(self.sequence(value))?,
            (Op::Turn(_) | Op::Finish, Some((Op::State, Role::Loop(clock)))) => {
                Role::Loop(clock.clone())
            }
            (Op::Turn(count), _) if self.varies(count) => turns(node.inputs[0])?,
            (op, Some((Op::Finish, Role::Loop(clock)))) => {
                ensure!(
                    *op == Op::Slice { axis: 0, start: 1.into(), step: 1 }
                        && node.shape[0] == clock.total,
                    "its last state needs the whole signal; leave that out with `outputs`"
                );
                Role::Signal(Signal { axis: 0, clock: clock.clone(), rule: Rule::Assigned })
            }
            _ => return Ok(None),
        }))
    }

    /// What a node reads along the axis `from` of its first input, unless it is pointwise.
    fn reach(&mut self, value: Value, from: usize, axis: usize) -> Result<Option<Reach>> {
        let node = &self.graph[value];
        let mut window = |window: &Window, transposed: bool| {
            let pad = self.steady(value, &window.pad, "its padding")?;
            anyhow::Ok(Reach::of(window, pad, transposed))
        };
        Ok(match &node.op {
            Op::Convolution { transposed, windows, .. } if axis >= 2 => {
                Some(window(&windows[axis - 2], *transposed)?)
            }
            Op::Pool(_, windows) => {
                windows[axis].as_ref().map(|it| window(it, false)).transpose()?
            }
            &Op::Slice { axis: sliced, ref start, step } if sliced == axis => {
                ensure!(step > 0, "it runs backwards in time");
                let offset = self.steady(value, start, "its start")?;
                Some(Reach { inputs: step, outputs: 1, offset, extra: 1 - step })
            }
            Op::Reshape => {
                let around = |shape: &[Dim], axis: usize| {
                    [&shape[..axis], &shape[axis + 1..]].map(|it| it.iter().product::<Dim>())
                };
                let [outer, inner] = around(&self.graph[node.inputs[0]].shape, from);
                let [own_outer, own_inner] = around(&node.shape, axis);
                let ratio = |a: &Dim, b: &Dim| a.exact_div(b)?.known().filter(|&it| it > 0);
                let joins = ratio(&own_inner, &inner).map(|it| Reach { inputs: it, ..Reach::SAME });
                let splits =
                    ratio(&inner, &own_inner).map(|it| Reach { outputs: it, ..Reach::SAME });
                let reach = joins.or(splits).filter(|_| outer == own_outer);
                Some(reach.context("it mixes time with another axis")?)
            }
            _ => None,
        })
    }

    /// The value of a size in every long signal.
    fn steady(&mut self, value: Value, size: &Dim, what: &str) -> Result<i64> {
        let known = Trend::of(size, self.time)?.known();
        let known = known.with_context(|| format!("{what} depends on the whole length"))?;
        self.assumed.extend((!size.is(known)).then(|| (value, size.clone(), known)));
        Ok(known)
    }

    /// Notes that a value, if it is a signal, is read by this clock.
    fn keep(&mut self, value: Value, reader: &Clock, reach: Reach) -> Result<()> {
        let kept = self.signal(value).map_or(Ok(0), |it| it.clock.kept_for(reader, reach))?;
        self.margins[value.0].kept = kept.max(self.margins[value.0].kept);
        Ok(())
    }

    /// One signal between borders. `clock` is that of the result.
    fn padded(&mut self, node: &Node, axis: usize, clock: &mut Clock) -> Result<Rule> {
        let mut signals = (0..).zip(&node.inputs).filter(|it| self.signal(*it.1).is_some());
        let (body, &source) = signals.next().context(PART)?;
        ensure!(signals.next().is_none(), "it puts one signal after another");
        let mut own = self.signal(source).expect("it was found so").clock.clone();
        let mut head = 0;
        for (index, &part) in node.inputs.iter().enumerate().filter(|it| it.0 != body) {
            let width = &self.graph[part].shape[axis];
            if index < body {
                head += width.known().context("its padding depends on the whole length")?;
            }
            let Role::Border { source: other, start, step } = &self.roles[part.0] else { continue };
            ensure!(*other == source, "it pads a signal with a part of another");
            let ends = [start.clone(), start + (width - 1) * *step];
            for end in ends.iter().map(|end| Trend::of(end, self.time)) {
                if index < body {
                    own.start = own.ready.reaching(end?.known().context(WHOLE)? + 1, own.start)?;
                } else {
                    let behind = own.ready.minus(&end?).highest().ok().context(WHOLE)?;
                    self.margins[source.0].kept = behind.max(self.margins[source.0].kept);
                }
            }
        }
        self.keep(source, &own, Reach::SAME)?;
        (clock.ready, clock.start) = (own.ready.shifted(head), own.start);
        Ok(Rule::Padded { body, clock: own })
    }
}
