//! Computes nodes naively in `f64`. It folds constants, and is the reference for a whole model.

use anyhow::{Context, Result, bail};
use half::{bf16, f16};

use super::array::{Array, Data, Scaled, strides, walk};
use super::ir::{Graph, Node, Op, Type, Value};
use super::layers;

/// The result of a node that is neither an input nor part of a loop's frame.
pub fn node(node: &Node, inputs: &[&Array], symbols: &[i64]) -> Result<Array> {
    let shape = Vec::from_iter(node.shape.iter().map(|extent| extent.at(symbols) as usize));
    let reals =
        |index: usize| inputs[index].broadcast(&shape).map(move |it| inputs[index].data.get(it));
    let integers = |index: usize| {
        inputs[index].broadcast(&shape).map(move |it| inputs[index].data.integer(it))
    };
    let compared = |holds: fn(f64, f64) -> bool| {
        Data::I64(reals(0).zip(reals(1)).map(|(a, b)| holds(a, b).into()).collect())
    };
    let moved = |steps, first| inputs[0].data.select(walk(&shape, steps, first));
    let data = match &node.op {
        Op::Constant(data) => data.clone(),
        Op::Count(first) => Data::I64((first.at(symbols)..).take(shape[0]).collect()),
        Op::Apply(function) => {
            let mut values = Vec::from_iter(reals(0));
            function.apply(&mut values);
            Data::F64(values.into())
        }
        Op::Combine(op) => {
            let mut values = Vec::from_iter(reals(0));
            op.apply(&mut values, reals(1));
            Data::F64(values.into())
        }
        Op::Less => compared(|a, b| a < b),
        Op::Equal => compared(|a, b| a == b),
        Op::Select => {
            let both = Data::joined(&[&inputs[1].data, &inputs[2].data], !node.dtype.is_float());
            let choices =
                inputs[1].broadcast(&shape).zip(inputs[2].broadcast(&shape)).zip(reals(0));
            let chosen =
                choices.map(|((a, b), is)| if is == 0.0 { inputs[1].data.count() + b } else { a });
            both.context(MIXED)?.select(chosen)
        }
        Op::Cast => {
            let whole = || match &inputs[0].data {
                Data::I64(values) => values.to_vec(),
                data => data.reals().iter().map(|x| x.round_ties_even() as i64).collect(),
            };
            let wrapped =
                |lowest: fn(i64) -> i64| Data::I64(whole().into_iter().map(lowest).collect());
            match node.dtype {
                Type::F32 => inputs[0].data.clone(),
                Type::F16 => {
                    Data::F32(reals(0).map(|x| f16::from_f32(x as f32).to_f32()).collect())
                }
                Type::Bf16 => {
                    Data::F32(reals(0).map(|x| bf16::from_f32(x as f32).to_f32()).collect())
                }
                Type::U8 | Type::Bool => wrapped(|n| (n as u8).into()),
                Type::I8 => wrapped(|n| (n as i8).into()),
                Type::I32 => wrapped(|n| (n as i32).into()),
                Type::I64 => wrapped(|n| n),
            }
        }
        Op::Quantise => {
            let [low, high] = node.dtype.byte_range().context("it gives no bytes")?;
            let byte = |((x, scale), zero): ((f64, f64), f64)| {
                let nearest = (x as f32 / scale as f32).round_ties_even() + zero as f32;
                if nearest.is_nan() { 0.0 } else { nearest.clamp(low, high) }
            };
            Data::F32(reals(0).zip(reals(1)).zip(reals(2)).map(byte).collect())
        }
        Op::Dequantise => {
            let all = || reals(0).zip(reals(2)).map(|(x, zero)| x - zero).zip(reals(1));
            let scaled = |(steps, scale): (f64, f64)| {
                let short = Scaled { steps: steps as i16, scale: scale as f32 };
                (f64::from(short.steps) == steps && short.scale.is_finite()).then_some(short)
            };
            let plain = || Data::F64(all().map(|(steps, scale)| steps * scale).collect());
            all().map(scaled).collect::<Option<_>>().map_or_else(plain, Data::Scaled)
        }
        Op::Half(half) => {
            Data::I64(integers(0).map(|n| ((n >> (32 * half)) as i32).into()).collect())
        }
        Op::Whole => Data::I64(
            integers(0)
                .zip(integers(1))
                .map(|(low, high)| high << 32 | i64::from(low as u32))
                .collect(),
        ),
        Op::Reshape | Op::Relabel => inputs[0].data.clone(),
        Op::Expand => moved(strides(&inputs[0].shape), 0),
        Op::Transpose(axes) => {
            moved(axes.iter().map(|&axis| strides(&inputs[0].shape)[axis]).collect(), 0)
        }
        Op::Slice { axis, start, step } => {
            let mut steps = strides(&inputs[0].shape);
            let first = start.at(symbols) as isize * steps[*axis];
            steps[*axis] *= if shape[*axis] > 1 { *step as isize } else { 0 };
            moved(steps, first)
        }
        Op::Concat(axis) => concatenated(inputs, *axis, node.dtype)?,
        Op::Gather(axis) => {
            let ([x, indices], inner) =
                ([inputs[0], inputs[1]], inputs[0].shape[axis + 1..].iter().product::<usize>());
            let rows = (0..x.shape[..*axis].iter().product()).flat_map(|outer: usize| {
                (0..indices.data.count())
                    .map(move |it| outer * x.shape[*axis] + indices.data.integer(it) as usize)
            });
            x.data.select(rows.flat_map(|row| row * inner..(row + 1) * inner))
        }
        Op::Reduce(fold, _) => Data::F64(layers::reduce(*fold, inputs[0], &shape).into()),
        Op::Pool(fold, windows) => {
            Data::F64(layers::pool(*fold, windows, inputs[0], &shape, symbols).into())
        }
        Op::Convolution { transposed, groups, windows } => {
            let filter = (*transposed, *groups as usize, &windows[..]);
            Data::F64(layers::convolve(filter, [inputs[0], inputs[1]], &shape, symbols).into())
        }
        Op::MatMul => Data::F64(layers::multiply(inputs[0], inputs[1], &shape).into()),
        Op::Input(_) | Op::Kept | Op::State | Op::Turn(_) | Op::Assign | Op::Finish => {
            bail!("it is not constant")
        }
    };
    Ok(Array { shape, data })
}

const MIXED: &str = "it mixes sizes of a call with numbers that are no simple fractions";

fn concatenated(parts: &[&Array], axis: usize, dtype: Type) -> Result<Data> {
    let all = Data::joined(&Vec::from_iter(parts.iter().map(|part| &part.data)), !dtype.is_float());
    let (outer, mut earlier) = (parts[0].shape[..axis].iter().product(), 0);
    let runs = Vec::from_iter(parts.iter().map(|part| {
        earlier += part.data.count();
        (earlier - part.data.count(), part.shape[axis..].iter().product::<usize>())
    }));
    let lines = (0..outer)
        .flat_map(|line: usize| runs.iter().map(move |(first, run)| (first + line * run, run)));
    Ok(all.context(MIXED)?.select(lines.flat_map(|(first, run)| first..first + run)))
}

/// An element-wise node in `f32`, with its inputs as they are stored.
fn in_single_precision(present: &Node, inputs: &[&Array], symbols: &[i64]) -> Result<Data> {
    let stored = |data: &Data| match data {
        Data::F64(values) => Data::F32(values.iter().map(|&x| x as f32).collect()),
        exact => exact.clone(),
    };
    let inputs = inputs.iter().map(|it| Array { shape: it.shape.clone(), data: stored(&it.data) });
    let inputs = Vec::from_iter(inputs);
    Ok(stored(&node(present, &Vec::from_iter(&inputs), symbols)?.data))
}

/// For each node, whether it depends on the values of an input.
fn carry_data(graph: &Graph) -> Vec<bool> {
    let mut carries = Vec::with_capacity(graph.nodes.len());
    for node in &graph.nodes {
        let is_source = matches!(node.op, Op::Input(_) | Op::State);
        carries.push(is_source || node.inputs.iter().any(|input| carries[input.0]));
    }
    carries
}

/// Which roundings an evaluation makes, to learn how far they move the results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// Those that the graph states.
    Stated,
    /// The same, but a `Quantise` only saturates.
    Unquantised,
    /// Those that it states, and to this type those of each product's factors and result.
    Narrow(Type),
}

/// A `Quantise` that only saturates.
fn saturated(dtype: Type, inputs: &[&Array], shape: &[usize]) -> Result<Data> {
    let [low, high] = dtype.byte_range().context("it gives no bytes")?.map(f64::from);
    let reals = |at: usize| inputs[at].broadcast(shape).map(move |it| inputs[at].data.get(it));
    let all = reals(0).zip(reals(1)).zip(reals(2));
    Ok(Data::F64(all.map(|((x, scale), zero)| (x / scale + zero).clamp(low, high)).collect()))
}

/// A product whose factors and result have a 16-bit type.
fn narrow_product(present: &Node, inputs: &[&Array], symbols: &[i64], dtype: Type) -> Result<Data> {
    let rounded = |x: &Array| {
        let shape = x.shape.iter().map(|&extent| (extent as i64).into()).collect();
        node(&Node { op: Op::Cast, dtype, shape, ..present.clone() }, &[x], symbols)
    };
    let sums = node(present, &[&rounded(inputs[0])?, &rounded(inputs[1])?], symbols)?;
    Ok(rounded(&sums)?.data)
}

/// The outputs of a graph, for symbols that it serves and inputs of those sizes.
///
/// What a call computes from its sizes alone is rounded to `f32` at each step, as in a body. Such
/// values are coordinates, whose last bit can decide which element is read.
pub fn graph(
    graph: &Graph,
    inputs: &[Array],
    symbols: &[i64],
    rounding: Rounding,
) -> Result<Vec<Array>> {
    let (readers, mut values) = (graph.readers(), vec![None::<Array>; graph.nodes.len()]);
    // The rows of each state so far, and the first node and the turn of the open loop.
    let (mut states, mut open) =
        (vec![Vec::<Data>::new(); graph.nodes.len()], None::<(usize, usize, usize)>);
    let (mut index, mut read, carries_data) = (0, Vec::new(), carry_data(graph));
    while let Some(present) = graph.nodes.get(index) {
        if readers[index].is_empty() {
            index += 1;
            continue;
        }
        let shape = Vec::from_iter(present.shape.iter().map(|extent| extent.at(symbols) as usize));
        let own =
            Vec::from_iter(present.inputs.iter().filter_map(|input| values[input.0].as_ref()));
        let data = match &present.op {
            Op::Input(input) => inputs[*input].data.clone(),
            Op::State => {
                states[index].push(own[0].data.clone());
                own[0].data.clone()
            }
            Op::Turn(turns) => {
                let (_, turn, _) = *open.get_or_insert((index, 0, turns.at(symbols) as usize));
                let row: usize = shape.iter().product();
                let of_state = states[present.inputs[0].0].get(turn).cloned();
                of_state.unwrap_or_else(|| own[0].data.select(turn * row..(turn + 1) * row))
            }
            Op::Assign => {
                states[present.inputs[0].0].push(own[1].data.clone());
                own[1].data.clone()
            }
            Op::Finish => {
                if let Some((first, turn, turns)) =
                    open.take().filter(|&(_, turn, turns)| turn + 1 < turns)
                {
                    (index, open) = (first, Some((first, turn + 1, turns)));
                    continue;
                }
                Data::joined(&Vec::from_iter(&states[present.inputs[0].0]), false).context(MIXED)?
            }
            op if op.is_element_wise() && !carries_data[index] => {
                in_single_precision(present, &own, symbols)?
            }
            op => match (op, rounding) {
                (Op::Quantise, Rounding::Unquantised) => saturated(present.dtype, &own, &shape)?,
                (Op::Convolution { .. } | Op::MatMul, Rounding::Narrow(dtype)) => {
                    narrow_product(present, &own, symbols, dtype)?
                }
                _ => node(present, &own, symbols)?.data,
            },
        };
        values[index] = Some(Array { shape, data });
        read.extend(present.inputs.iter().filter(|input| readers[input.0][0] == Value(index)));
        if open.is_none() {
            read.drain(..).for_each(|input: Value| values[input.0] = None);
        }
        index += 1;
    }
    let result = |value: Value| values[value.0].clone().expect("the graph reads it last");
    if let Some(&failed) = graph.checks.iter().find(|&&check| result(check).data.get(0) != 0.0) {
        bail!("an index of {} is out of range", graph.origins[graph[failed].origin]);
    }
    Ok(graph.outputs.iter().map(|port| result(port.value)).collect())
}
