//! The operators that move elements about. Exporters compute shapes with these.

use super::value::{Call, InferredValue, MaybeExtent, broadcast, position, positions, product};
use crate::layers::graph::Parts;

pub fn reshape(call: &Call) -> Option<InferredValue> {
    let input = call.input(0)?;
    let mut shape = call.list("shape", 1)?;
    for (axis, dim) in shape.iter_mut().enumerate() {
        if *dim == Some(0) && call.node.integer("allowzero", 0) == 0 {
            *dim = *input.shape.get(axis)?;
        }
    }
    if let Some(rest) = shape.iter().position(|&dim| dim == Some(-1)) {
        shape[rest] = Some(1);
        shape[rest] = product(&input.shape).and_then(|all| all.checked_div(product(&shape)?));
    }
    input.reshaped(shape)
}

pub fn flatten(call: &Call) -> Option<InferredValue> {
    let input = call.input(0)?;
    let (outer, inner) = input.shape.split_at(call.axis(1).unwrap_or(input.rank()));
    input.reshaped([product(outer), product(inner)])
}

pub fn squeeze(call: &Call) -> Option<InferredValue> {
    let input = call.input(0)?;
    let axes = positions(&call.list_or("axes", 1, [])?, input.rank())?;
    if axes.is_empty() {
        product(&input.shape)?;
        return input.reshaped(input.shape.iter().copied().filter(|&dim| dim != Some(1)));
    }
    let kept = (0..input.rank()).filter(|axis| !axes.contains(axis));
    input.reshaped(kept.map(|axis| input.shape[axis]))
}

pub fn unsqueeze(call: &Call) -> Option<InferredValue> {
    let (input, axes) = (call.input(0)?, call.list_or("axes", 1, [])?);
    let rank = input.rank() + axes.len();
    let axes = positions(&axes, rank)?;
    let mut dims = input.shape.iter().copied();
    input.reshaped((0..rank).map(|axis| if axes.contains(&axis) { Some(1) } else { dims.next()? }))
}

pub fn transpose(call: &Call) -> Option<InferredValue> {
    let input = call.input(0)?;
    let order = call.list_or("perm", 1, (0..input.rank() as i64).rev())?;
    let order = positions(&order, input.rank())?;
    InferredValue::build(input.dtype, order.iter().map(|&axis| input.shape[axis]), |index| {
        let mut source = vec![0; input.rank()];
        order.iter().zip(index).for_each(|(&axis, &position)| source[axis] = position);
        input.at(&source)
    })
}

pub fn concat(call: &Call) -> Option<InferredValue> {
    let (first, joined) = (call.input(0)?, call.axis(0)?);
    let parts = call.inputs.iter().map(|part| part.filter(|part| part.rank() == first.rank()));
    let parts: Vec<_> = parts.collect::<Option<_>>()?;
    let shape = (0..first.rank()).map(|axis| {
        let mut dims = parts.iter().map(|part| part.shape[axis]);
        if axis == joined { dims.sum() } else { dims.find_map(|dim| dim) }
    });
    InferredValue::build(first.dtype, shape, |index| {
        let mut index = index.to_vec();
        for part in &parts {
            if index[joined] < part.shape[joined]? {
                return part.at(&index);
            }
            index[joined] -= part.shape[joined]?;
        }
        None
    })
}

pub fn split(call: &Call) -> Option<Vec<InferredValue>> {
    let (input, axis) = (call.input(0)?, call.axis(0)?);
    let count = call.node.output.len() as i64;
    let sizes = if call.node.attribute("split").is_some() || call.node.input(1).is_some() {
        call.list("split", 1).unwrap_or(vec![None; count as usize])
    } else {
        let even = |index| {
            let whole = input.shape[axis]?;
            let share = (whole + count - 1) / count;
            Some(share.min(whole - index * share))
        };
        (0..count).map(even).collect()
    };
    let mut start = Some(0);
    let parts = sizes.into_iter().map(|size| {
        let mut cuts = vec![Cut::WHOLE; input.rank()];
        cuts[axis] = Cut { start, step: 1, count: Some(size) };
        start = start.zip(size).map(|(start, size)| start + size);
        cut(input, &cuts)
    });
    parts.collect()
}

pub fn slice(call: &Call) -> Option<InferredValue> {
    let input = call.input(0)?;
    let (starts, ends) = (call.list("starts", 1)?, call.list("ends", 2)?);
    let axes = positions(&call.list_or("axes", 3, 0..starts.len() as i64)?, input.rank())?;
    let steps = call.list_or("steps", 4, vec![1; starts.len()])?;
    let mut cuts = vec![Cut::WHOLE; input.rank()];
    for (((axis, start), end), step) in axes.into_iter().zip(starts).zip(ends).zip(steps) {
        let size = input.shape[axis];
        // Going backwards, a slice starts at the last element at most, and may end before the first.
        let back = i64::from(step < 0);
        let place = |index: MaybeExtent, least: i64| {
            let index = if index? < 0 { index? + size? } else { index? };
            Some(index.max(least).min(size? - back))
        };
        let (start, end) = (place(start, 0), place(end, -back));
        let count = || Some((end? - start? + step - step.signum()).checked_div(step)?.max(0));
        cuts[axis] = Cut { start, step, count: Some(count()) };
    }
    cut(input, &cuts)
}

/// The positions that are kept of an axis.
#[derive(Clone, Copy)]
struct Cut {
    start: MaybeExtent,
    step: i64,
    /// `None` keeps the extent.
    count: Option<MaybeExtent>,
}

impl Cut {
    const WHOLE: Self = Self { start: Some(0), step: 1, count: None };
}

fn cut(input: &InferredValue, cuts: &[Cut]) -> Option<InferredValue> {
    let shape = cuts.iter().zip(&input.shape).map(|(cut, &dim)| cut.count.unwrap_or(dim));
    InferredValue::build(input.dtype, shape, |index| {
        let source = cuts.iter().zip(index).map(|(cut, at)| Some(cut.start? + at * cut.step));
        input.at(&source.collect::<Option<Vec<_>>>()?)
    })
}

pub fn gather(call: &Call) -> Option<InferredValue> {
    let (input, picks, axis) = (call.input(0)?, call.input(1)?, call.axis(0)?);
    let shape = [&input.shape[..axis], &picks.shape, &input.shape[axis + 1..]].concat();
    InferredValue::build(input.dtype, shape, |index| {
        let (outer, rest) = index.split_at(axis);
        let (pick, inner) = rest.split_at(picks.rank());
        let pick = position(picks.at(pick)? as i64, input.shape[axis]? as usize)?;
        input.at(&[outer, &[pick as i64], inner].concat())
    })
}

pub fn expand(call: &Call) -> Option<InferredValue> {
    let (input, shape) = (call.input(0)?, call.input(1)?.integers()?);
    InferredValue::build(input.dtype, broadcast(&[&input.shape, &shape]), |index| input.at(index))
}

pub fn tile(call: &Call) -> Option<InferredValue> {
    let (input, repeats) = (call.input(0)?, call.input(1)?.integers()?);
    InferredValue::opaque(
        input.dtype,
        input.shape.iter().zip(repeats).map(|(&dim, n)| Some(dim? * n?)),
    )
}
