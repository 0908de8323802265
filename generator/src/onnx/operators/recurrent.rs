//! `LSTM` and `GRU`. The inputs' share of every gate is one product before the loop over time.

use anyhow::{Context, Result, ensure};

use crate::graph::{Binary, Dim, Op, Type, Unary, Value};
use crate::import::quoted;
use crate::onnx::call::Call;

/// One direction of a layer, in one turn of its loop.
struct Cell {
    direction: usize,
    hidden: i64,
    activations: Vec<Unary>,
    /// The inputs' share of the gates with its bias, as `[batch, gates × hidden]`.
    gates: Value,
    /// The recurrent weights as `[hidden, gates × hidden]`, and their bias.
    weights: Value,
    bias: Value,
    /// The states, of which the first is the output, and their present rows.
    states: Vec<Value>,
    rows: Vec<Value>,
}

/// Gives the assignment of each state.
type Step = fn(&mut Call, &Cell) -> Result<Vec<Value>>;

pub fn lstm(c: &mut Call) -> Result<Vec<Value>> {
    layer(c, 4, &[Unary::Sigmoid, Unary::Tanh, Unary::Tanh], &[5, 6], |c, cell| {
        let own = cell.recurrent(c, cell.rows[0], 0, 4)?;
        let gates = c.combine(Binary::Add, own, cell.gates)?;
        // The gates are the input, the output, the forgetting and the candidate.
        let gate = |c: &mut Call, index: i64, memory: Value| {
            let mut sum = cell.part(c, gates, index, 1)?;
            if let Some(peepholes) = c.optional(7).filter(|_| index < 3) {
                let all = direction(
                    c,
                    peepholes,
                    cell.direction,
                    vec![1.into(), (3 * cell.hidden).into()],
                )?;
                let seen = cell
                    .part(c, all, index, 1)
                    .and_then(|it| c.combine(Binary::Mul, memory, it))?;
                sum = c.combine(Binary::Add, sum, seen)?;
            }
            cell.activate(c, usize::from(index == 3), sum)
        };
        let (input, candidate, one) =
            (gate(c, 0, cell.rows[1])?, gate(c, 3, cell.rows[1])?, c.scalar(1.0)?);
        let forget = if c.flag("input_forget", false) {
            c.combine(Binary::Sub, one, input)?
        } else {
            gate(c, 2, cell.rows[1])?
        };
        let (kept, added) = (
            c.combine(Binary::Mul, forget, cell.rows[1])?,
            c.combine(Binary::Mul, input, candidate)?,
        );
        let memory = c.combine(Binary::Add, kept, added).and_then(|it| cell.assign(c, 1, it))?;
        let (output, shown) = (gate(c, 1, memory)?, c.unary(cell.activations[2], memory)?);
        Ok(vec![
            c.combine(Binary::Mul, output, shown).and_then(|it| cell.assign(c, 0, it))?,
            memory,
        ])
    })
}

pub fn gru(c: &mut Call) -> Result<Vec<Value>> {
    layer(c, 3, &[Unary::Sigmoid, Unary::Tanh], &[5], |c, cell| {
        // The gates are the update, the reset and the candidate.
        let (resets_last, state) = (c.flag("linear_before_reset", false), cell.rows[0]);
        let own = cell.recurrent(c, state, 0, if resets_last { 3 } else { 2 })?;
        let gate = |c: &mut Call, index: i64, own: Value| {
            let sum = cell
                .part(c, cell.gates, index, 1)
                .and_then(|it| c.combine(Binary::Add, it, own))?;
            cell.activate(c, usize::from(index == 2), sum)
        };
        let update = cell.part(c, own, 0, 1).and_then(|it| gate(c, 0, it))?;
        let reset = cell.part(c, own, 1, 1).and_then(|it| gate(c, 1, it))?;
        let past = match resets_last {
            true => cell.part(c, own, 2, 1).and_then(|it| c.combine(Binary::Mul, reset, it))?,
            false => {
                c.combine(Binary::Mul, reset, state).and_then(|it| cell.recurrent(c, it, 2, 1))?
            }
        };
        let candidate = gate(c, 2, past)?;
        let gap = c.combine(Binary::Sub, state, candidate)?;
        let kept = c.combine(Binary::Mul, update, gap)?;
        Ok(vec![c.combine(Binary::Add, candidate, kept).and_then(|it| cell.assign(c, 0, it))?])
    })
}

impl Cell {
    /// The columns of `count` gates.
    fn part(&self, c: &mut Call, x: Value, first: i64, count: i64) -> Result<Value> {
        c.slice(x, 1, (first * self.hidden).into(), 1, (count * self.hidden).into())
    }

    /// The recurrent share of `count` gates.
    fn recurrent(&self, c: &mut Call, x: Value, first: i64, count: i64) -> Result<Value> {
        let (weights, bias) =
            (self.part(c, self.weights, first, count)?, self.part(c, self.bias, first, count)?);
        let product = c.matmul(x, weights)?;
        c.combine(Binary::Add, product, bias)
    }

    fn activate(&self, c: &mut Call, index: usize, x: Value) -> Result<Value> {
        let bound = c.attribute("clip").map(|it| it.real).filter(|it| it.is_finite() && *it >= 0.0);
        let x = bound.map_or(Ok(x), |max| c.unary(Unary::Clamp { min: -max, max }, x))?;
        c.unary(self.activations[index], x)
    }

    fn assign(&self, c: &mut Call, state: usize, row: Value) -> Result<Value> {
        let shape = c[self.rows[state]].shape.clone();
        let row = c.relabel(row, shape.clone())?;
        c.add(Op::Assign, &[self.states[state], row], shape, Type::F32)
    }
}

/// One direction's share of a tensor, in this shape.
fn direction(c: &mut Call, x: Value, index: usize, shape: Vec<Dim>) -> Result<Value> {
    c.require_float(x)?;
    let (count, own) = (c[x].shape.first().and_then(Dim::known), index as i64);
    ensure!(count.is_some_and(|count| own < count), "an input lacks a direction");
    let share = c.slice(x, 0, own.into(), 1, 1.into())?;
    c.reshape(share, shape)
}

/// Those of each direction in turn. Each takes the next of the parameters that it has.
fn activations(c: &Call, defaults: &[Unary], directions: usize) -> Result<Vec<Unary>> {
    let Some(names) = c.attribute("activations").map(|it| &it.texts).filter(|it| !it.is_empty())
    else {
        return Ok(defaults.repeat(directions));
    };
    ensure!(names.len() >= defaults.len() * directions, "it has too few activations");
    let [mut alphas, mut betas] = ["activation_alpha", "activation_beta"]
        .map(|it| c.attribute(it).into_iter().flat_map(|it| &it.reals));
    let (mut alpha, mut beta) =
        (|usual| *alphas.next().unwrap_or(&usual), |usual| *betas.next().unwrap_or(&usual));
    let mut activation = |name: &[u8]| {
        let op = match &name.to_ascii_lowercase()[..] {
            b"relu" => Unary::Relu,
            b"tanh" => Unary::Tanh,
            b"sigmoid" => Unary::Sigmoid,
            b"softsign" => Unary::Softsign,
            b"softplus" => Unary::Softplus,
            b"affine" => Unary::Linear { alpha: alpha(1.0), beta: beta(0.0) },
            b"leakyrelu" => Unary::LeakyRelu { alpha: alpha(0.01) },
            b"hardsigmoid" => Unary::HardSigmoid { alpha: alpha(0.2), beta: beta(0.5) },
            b"elu" => Unary::Elu { alpha: alpha(1.0) },
            _ => return None,
        };
        Some(op).filter(|op| op.values().iter().all(|it| it.is_finite()))
    };
    let refusal =
        |name| format!("the activation {} is not served", quoted(&String::from_utf8_lossy(name)));
    names.iter().map(|name| activation(name).with_context(|| refusal(name))).collect()
}

/// All outputs and then the last row of each state, which start from the inputs `starts`.
fn layer(
    c: &mut Call,
    gates: i64,
    defaults: &[Unary],
    starts: &[usize],
    step: Step,
) -> Result<Vec<Value>> {
    let (order, recurrent) =
        (if c.flag("layout", false) { [1, 0, 2] } else { [0, 1, 2] }, c.real_input(2)?);
    let x = c.real_input(0).and_then(|x| c.transpose(x, &order))?;
    let [turns, batch, inputs] = [0, 1, 2].map(|axis| c[x].shape[axis].clone());
    let hidden = c[recurrent]
        .shape
        .last()
        .and_then(Dim::known)
        .filter(|&it| it > 0)
        .context("its hidden size is not fixed")?;
    c.require_at_least(&turns.least(&batch), 1, "its length and batch")?;
    for length in c
        .optional(4)
        .map(|it| c.sizes_of(it, "its `sequence_lens`"))
        .transpose()?
        .unwrap_or_default()
    {
        c.require_equal(&length, &turns, "the length and each of `sequence_lens`")?;
    }
    let backwards: &[bool] = match c.word("direction", &["forward", "reverse", "bidirectional"])? {
        "forward" => &[false],
        "reverse" => &[true],
        _ => &[false, true],
    };
    let (functions, width, zero) =
        (activations(c, defaults, backwards.len())?, Dim::from(gates * hidden), c.scalar(0.0)?);
    let (row, mut results) = (vec![batch, hidden.into()], vec![Vec::new(); starts.len() + 1]);

    for (index, &is_backward) in backwards.iter().enumerate() {
        let in_order = |c: &mut Call, rows| {
            if is_backward { c.slice(rows, 0, &turns - 1, -1, turns.clone()) } else { Ok(rows) }
        };
        let matrix = |c: &mut Call, x, depth: &Dim| {
            direction(c, x, index, vec![width.clone(), depth.clone()])
                .and_then(|it| c.transpose(it, &[1, 0]))
        };
        let (forward, weights) =
            (c.input(1).and_then(|it| matrix(c, it, &inputs))?, matrix(c, recurrent, &row[1])?);
        let both = vec![2.into(), width.clone()];
        let biases = match c.optional(3) {
            Some(given) => direction(c, given, index, both)?,
            None => c.expand(zero, &both)?,
        };
        let (first, bias) = (
            c.slice(biases, 0, 0.into(), 1, 1.into())?,
            c.slice(biases, 0, 1.into(), 1, 1.into())?,
        );
        let shares = c
            .matmul(x, forward)
            .and_then(|it| c.combine(Binary::Add, it, first))
            .and_then(|it| in_order(c, it))?;
        let mut states = Vec::new();
        for &start in starts {
            let start = match c.optional(start) {
                Some(given) => c
                    .transpose(given, &order)
                    .and_then(|it| direction(c, it, index, row.clone()))?,
                None => c.expand(zero, &row)?,
            };
            states.push(c.state(start, &turns)?);
        }
        let gates = c.turn(shares, &turns)?;
        let rows = states.iter().map(|&state| c.turn(state, &turns)).collect::<Result<_>>()?;
        let activations = functions[index * defaults.len()..].to_vec();
        let cell =
            Cell { direction: index, hidden, activations, gates, weights, bias, states, rows };
        let assigned = step(c, &cell)?;

        let finish = |c: &mut Call, &state: &Value| {
            c.graph.add(
                Op::Finish,
                &[&[state], &assigned[..]].concat(),
                c.graph[state].shape.clone(),
                Type::F32,
            )
        };
        let finished =
            cell.states.iter().map(|state| finish(c, state)).collect::<Result<Vec<_>>>()?;
        let all =
            c.slice(finished[0], 0, 1.into(), 1, turns.clone()).and_then(|it| in_order(c, it))?;
        results[0].push(c.unsqueeze(all, 1)?);
        for (lasts, state) in results[1..].iter_mut().zip(finished) {
            lasts.push(c.slice(state, 0, turns.clone(), 1, 1.into())?);
        }
    }
    let joined = |(index, parts): (usize, &Vec<Value>)| {
        let axes: &[usize] = if index > 0 {
            &order
        } else if order[0] == 1 {
            &[2, 0, 1, 3]
        } else {
            &[0, 1, 2, 3]
        };
        c.concat(parts, usize::from(index == 0)).and_then(|it| c.transpose(it, axes))
    };
    results.iter().enumerate().map(joined).collect()
}
