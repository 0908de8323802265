//! The operators that only move elements.

use anyhow::{Context, Result, ensure};

use crate::graph::{Binary, Data, Dim, Type, Value, limits};
use crate::import::MAGNITUDE;
use crate::onnx::call::Call;

/// No extent is near this, so a bound of a slice can be brought within it.
const FAR: i64 = 1 << 60;

pub fn concat(c: &mut Call) -> Result<Value> {
    let mut parts = c.all()?;
    // Some exporters join an empty list to tensors of any rank.
    if parts.iter().any(|&part| c.rank(part) > 1) {
        parts.retain(|&part| c[part].shape != [Dim::from(0)]);
    }
    let axis = c.axis(c.integer("axis", 1), c.rank(parts[0]))?;
    c.concat(&parts, axis)
}

pub fn split(c: &mut Call) -> Result<Vec<Value>> {
    let ((x, shape), count) = (c.tensor(1)?, c.wanted.len() as i64);
    let axis = c.axis(c.integer("axis", 0), shape.len())?;
    let (extent, given) = (&shape[axis], c.sizes("split", 1)?.filter(|it| !it.is_empty()));
    let even = extent.ceil_div(count.max(1));
    let size = |index: i64| if index + 1 < count { even.clone() } else { extent - &even * index };
    let sizes = given.unwrap_or_else(|| (0..count).map(size).collect());
    c.require_equal(&sizes.iter().sum(), extent, "the extent and the sum of its parts")?;
    let (mut parts, mut start) = (Vec::new(), Dim::from(0));
    for size in sizes {
        c.require_at_least(&size, i64::from(size.known().is_none()), "a part")?;
        parts.push(c.slice(x, axis, start.clone(), 1, size.clone())?);
        start = start + size;
    }
    Ok(parts)
}

pub fn slice(c: &mut Call) -> Result<Value> {
    let (mut x, shape) = c.tensor(1)?;
    let (starts, ends) =
        c.sizes("starts", 1)?.zip(c.sizes("ends", 2)?).context("it lacks its bounds")?;
    let axes =
        c.axes(3, shape.len())?.unwrap_or_else(|| (0..starts.len().min(shape.len())).collect());
    let steps = c.known("steps", 4)?.unwrap_or_else(|| vec![1; axes.len()]);
    ensure!(
        [starts.len(), ends.len(), steps.len()] == [axes.len(); 3],
        "its lists differ in length"
    );
    for (index, axis) in axes.into_iter().enumerate() {
        let (extent, step) = (&shape[axis], steps[index].clamp(-MAGNITUDE, MAGNITUDE));
        ensure!(step != 0, "its step is 0");
        let [start, end] = [&starts[index], &ends[index]].map(|bound| match bound.known() {
            Some(..=-1_099_511_627_777) => Dim::from(-FAR),
            Some(1_099_511_627_777..) => extent.clone(),
            // A negative one counts from the end.
            _ => bound + extent * (bound * -1).least(1).greatest(0),
        });
        let (start, span) = if step > 0 {
            let start = start.greatest(0);
            (start.clone(), end.least(extent) - start)
        } else {
            let start = start.greatest(0).least(extent - 1);
            (start.clone(), start - end.greatest(-1))
        };
        let count = span.ceil_div(step.abs());
        let count = if count.bounds()[1] < 1.0 || extent.is(0) { 0.into() } else { count };
        c.require_at_least(&count, i64::from(!count.is(0)), "the length of its result")?;
        x = c.slice(x, axis, start, step, count)?;
    }
    Ok(x)
}

pub fn transpose(c: &mut Call) -> Result<Value> {
    let (x, shape) = c.tensor(0)?;
    let given =
        c.integers("perm").map(|all| all.iter().map(|&it| c.axis(it, shape.len())).collect());
    let axes: Vec<usize> = given.unwrap_or_else(|| Ok((0..shape.len()).rev().collect()))?;
    c.transpose(x, &axes)
}

pub fn reshape(c: &mut Call) -> Result<Value> {
    let ((x, own), mut shape) = (c.tensor(0)?, c.sizes("shape", 1)?.context("it lacks its shape")?);
    ensure!(shape.len() <= limits::RANK, "it exceeds the limit of {} axes", limits::RANK);
    for (axis, extent) in
        shape.iter_mut().enumerate().filter(|it| it.1.is(0) && !c.flag("allowzero", false))
    {
        *extent = own.get(axis).context("it copies an extent that its input lacks")?.clone();
    }
    let open = shape.iter().position(|extent| extent.is(-1));
    for (_, extent) in shape.iter().enumerate().filter(|it| Some(it.0) != open) {
        c.require_at_least(
            extent,
            i64::from(extent.known().is_none() || open.is_some()),
            "an extent",
        )?;
    }
    if let Some(axis) = open {
        shape[axis] = 1.into();
        shape[axis] = c[x].elements().floor_div(shape.iter().product::<Dim>());
    }
    c.reshape(x, shape)
}

pub fn flatten(c: &mut Call) -> Result<Value> {
    let ((x, shape), axis) = (c.tensor(0)?, c.integer("axis", 1));
    let axis = if axis == shape.len() as i64 { shape.len() } else { c.axis(axis, shape.len())? };
    c.reshape(x, vec![shape[..axis].iter().product(), shape[axis..].iter().product()])
}

pub fn squeeze(c: &mut Call) -> Result<Value> {
    let (x, shape) = c.tensor(0)?;
    if let Some(axes) = c.axes(1, shape.len())?.filter(|it| !it.is_empty()) {
        return c.squeeze(x, &axes);
    }
    // The rank cannot depend on the call.
    for extent in shape.iter().filter(|it| it.known().is_none()) {
        c.require_at_least(extent, 2, "an extent that it keeps")?;
    }
    c.reshape(x, shape.into_iter().filter(|extent| !extent.is(1)).collect())
}

pub fn unsqueeze(c: &mut Call) -> Result<Value> {
    let ((x, own), added) = (c.tensor(0)?, c.known("axes", 1)?.context("it lacks its axes")?.len());
    ensure!(own.len() + added <= limits::RANK, "it exceeds the limit of {} axes", limits::RANK);
    let (axes, mut kept) = (c.axes(1, own.len() + added)?.unwrap_or_default(), own.iter().cloned());
    let extent = |axis: usize| if axes.contains(&axis) { Some(1.into()) } else { kept.next() };
    c.reshape(x, (0..own.len() + added).filter_map(extent).collect())
}

pub fn expand(c: &mut Call) -> Result<Value> {
    let (x, shape) = (c.input(0)?, c.sizes("shape", 1)?.context("it lacks its shape")?);
    shape
        .iter()
        .try_for_each(|it| c.require_at_least(it, i64::from(it.known().is_none()), "an extent"))?;
    c.expand(x, &shape)
}

pub fn tile(c: &mut Call) -> Result<Value> {
    let ((x, shape), repeats) =
        (c.tensor(0)?, c.sizes("repeats", 1)?.context("it lacks its repeats")?);
    ensure!(
        repeats.len() == shape.len(),
        "it has {} repeats for {} axes",
        repeats.len(),
        shape.len()
    );
    repeats.iter().enumerate().try_fold(x, |x, (axis, times)| {
        c.require_at_least(times, i64::from(times.known().is_none()), "a repeat")?;
        c.repeat(x, axis, times, false)
    })
}

pub fn gather(c: &mut Call) -> Result<Value> {
    let ((x, shape), indices) = (c.tensor(1)?, c.input(1)?);
    let axis = c.axis(c.integer("axis", 0), shape.len())?;
    c.gather(x, axis, indices)
}

/// As lookups in the rows of the data and of the updates.
pub fn scatter(c: &mut Call) -> Result<Value> {
    let ((x, shape), indices, updates) = (c.tensor(1)?, c.input(1)?, c.input(2)?);
    let reduction = c.word("reduction", &["none", "add", "mul", "max", "min", "mean"])?;
    let depth = c[indices]
        .shape
        .last()
        .and_then(Dim::known)
        .filter(|it| (1..=shape.len() as i64).contains(it));
    let (outer, inner) = shape.split_at(depth.context("its indices have a wrong shape")? as usize);
    let extents: Vec<i64> = outer
        .iter()
        .map(Dim::known)
        .collect::<Option<_>>()
        .context("it indexes a symbolic axis")?;
    let (indices, rows) = (c.reals(indices, "its indices")?, extents.iter().product::<i64>());
    c.charge(32 * rows as usize)?;
    let mut sources = vec![Vec::new(); rows as usize];
    for (update, index) in (0..).zip(indices.chunks(extents.len())) {
        let row = index.iter().zip(&extents).try_fold(0, |row, (&at, &extent)| {
            (-extent..extent)
                .contains(&(at as i64))
                .then(|| row * extent + (at as i64).rem_euclid(extent))
        });
        sources[row.context("an index is out of range")? as usize].push(update);
    }
    let (count, with_rows) =
        ((indices.len() / extents.len()) as i64, |rows: i64| [&[rows.into()], inner].concat());
    let (x, updates) = (c.reshape(x, with_rows(rows))?, c.reshape(updates, with_rows(count))?);
    let result = if reduction == "none" {
        let table = (count..).zip(&sources).map(|(own, it)| it.last().copied().unwrap_or(own));
        let both = c.concat(&[updates, x], 0)?;
        rows_of(c, both, table.collect())?
    } else {
        reduced(c, reduction, [x, updates], count, &sources)?
    };
    c.reshape(result, shape)
}

fn rows_of(c: &mut Call, x: Value, rows: Vec<i64>) -> Result<Value> {
    let count = rows.len();
    c.charge(8 * count)?;
    let table = c.constant(Data::I64(rows.into()), &[count], Type::I64)?;
    c.lookup(x, 0, table)
}

/// Folds each row of `x` with its `sources` among `count` updates, one of them in each round.
fn reduced(
    c: &mut Call,
    reduction: &str,
    [mut x, updates]: [Value; 2],
    count: i64,
    sources: &[Vec<i64>],
) -> Result<Value> {
    c.require_float(x)?;
    let fold = match reduction {
        "mul" => Binary::Mul,
        "max" => Binary::Max,
        "min" => Binary::Min,
        _ => Binary::Add,
    };
    let row = [&[1.into()], &c[x].shape[1..]].concat();
    let identity = c.scalar(fold.identity().into()).and_then(|it| c.expand(it, &row))?;
    let updates = c.concat(&[updates, identity], 0)?;
    for round in 0..sources.iter().map(Vec::len).max().unwrap_or(0) {
        let table = sources.iter().map(|it| it.get(round).copied().unwrap_or(count));
        x = rows_of(c, updates, table.collect()).and_then(|it| c.combine(fold, x, it))?;
    }
    if reduction != "mean" {
        return Ok(x);
    }
    let terms = Data::F64(sources.iter().map(|it| it.len() as f64 + 1.0).collect());
    let terms = c.constant(terms, &[sources.len()], Type::F32)?;
    let terms = c.along(terms, 0, row.len())?;
    c.combine(Binary::Div, x, terms)
}

/// The extents of an image, and the side of a block.
fn blocks(c: &Call) -> Result<(Value, [Dim; 5])> {
    let ((x, shape), side) = (c.tensor(4)?, c.integer("blocksize", 0));
    ensure!((1..1 << 16).contains(&side), "its `blocksize` is {side}");
    Ok((
        x,
        [shape, vec![side.into()]]
            .concat()
            .try_into()
            .ok()
            .context("its input has more than four axes")?,
    ))
}

fn rearranged(
    c: &mut Call,
    x: Value,
    split: [&Dim; 6],
    axes: [usize; 6],
    shape: [Dim; 4],
) -> Result<Value> {
    let x = c.reshape(x, split.map(Dim::clone).into())?;
    let x = c.transpose(x, &axes)?;
    c.reshape(x, shape.into())
}

pub fn depth_to_space(c: &mut Call) -> Result<Value> {
    let (x, [batch, channels, height, width, side]) = blocks(c)?;
    let fewer = channels.floor_div(&side * &side);
    let (split, axes) = match c.word("mode", &["DCR", "CRD"])? {
        "DCR" => ([&batch, &side, &side, &fewer, &height, &width], [0, 3, 4, 1, 5, 2]),
        _ => ([&batch, &fewer, &side, &side, &height, &width], [0, 1, 4, 2, 5, 3]),
    };
    rearranged(c, x, split, axes, [batch.clone(), fewer.clone(), &height * &side, &width * &side])
}

pub fn space_to_depth(c: &mut Call) -> Result<Value> {
    let (x, [batch, channels, height, width, side]) = blocks(c)?;
    let (rows, columns) = (height.floor_div(&side), width.floor_div(&side));
    let axes = if c.word("mode", &["DCR", "CRD"])? == "DCR" {
        [0, 3, 5, 1, 2, 4]
    } else {
        [0, 1, 3, 5, 2, 4]
    };
    let shape = [batch.clone(), &channels * &side * &side, rows.clone(), columns.clone()];
    rearranged(c, x, [&batch, &channels, &rows, &side, &columns, &side], axes, shape)
}

pub fn dropout(c: &mut Call) -> Result<Vec<Value>> {
    let ((x, shape), training) = (c.tensor(0)?, c.optional(2));
    ensure!(training.is_none_or(|it| c[it].scalar() == Some(0.0)), "it may be in training mode");
    let one = c.graph.size(&1.into(), if c.opset < 10 { Type::F32 } else { Type::Bool })?;
    let mask = if c.wanted.get(1) == Some(&true) { c.expand(one, &shape)? } else { one };
    Ok(vec![x, mask])
}
