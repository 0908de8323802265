//! `Pad`, as the input between two borders along each axis in turn.

use anyhow::{Context, Result, ensure};

use crate::graph::{Data, Dim, Type, Value};
use crate::import::MAGNITUDE;
use crate::onnx::call::Call;

pub fn pad(c: &mut Call) -> Result<Value> {
    let ((mut x, shape), mode) =
        (c.tensor(0)?, c.word("mode", &["constant", "reflect", "edge", "wrap"])?);
    let pads = c.sizes("pads", 1)?.context("it lacks its pads")?;
    let axes = c.axes(3, shape.len())?.unwrap_or_else(|| (0..shape.len()).collect());
    ensure!(pads.len() == 2 * axes.len(), "it has {} pads for {} axes", pads.len(), axes.len());
    ensure!(
        pads.iter().filter_map(Dim::known).all(|it| it.unsigned_abs() <= MAGNITUDE as u64),
        "its pads exceed the limit of 2^31"
    );
    let stated = c.real("value", 0.0).into();
    let filler = c.filled(2).map_or_else(|| c.scalar(stated), Ok)?;
    let (dtype, filler) = (c[x].dtype, c.reshape(filler, Vec::new())?);
    let filler = c.cast(filler, dtype)?;

    // With the inner axes first, each border is a copy of whole rows.
    for (index, &axis) in axes.iter().enumerate().rev() {
        let [begin, end] = [&pads[index], &pads[axes.len() + index]];
        let kept = &shape[axis] + begin.least(0) + end.least(0);
        if mode == "constant" && kept.known().is_some_and(|it| it < 0) {
            // One end is cut so far that only the other's border is left.
            let mut border = c[x].shape.clone();
            border[axis] = &shape[axis] + begin + end;
            c.require_at_least(&border[axis], 0, "an extent of its output")?;
            x = c.expand(filler, &border)?;
            continue;
        }
        c.require_at_least(
            &kept,
            i64::from(!kept.is(0) || mode != "constant"),
            "what its pads leave of the input",
        )?;
        x = c.slice(x, axis, (begin * -1).greatest(0), 1, kept.clone())?;
        let widths = [begin.greatest(0), end.greatest(0)];
        let longest = &kept - i64::from(mode == "reflect");
        if let (Some(extent), [Some(begin), Some(end)]) =
            (kept.known(), widths.each_ref().map(Dim::known))
            && matches!(mode, "reflect" | "wrap")
            && Some(begin.max(end)) > longest.known()
        {
            x = periodic(c, x, axis, (-begin..extent + end, extent), mode == "reflect")?;
            continue;
        }
        let mut parts = vec![x];
        for (is_end, width) in [false, true].into_iter().zip(widths).filter(|it| !it.1.is(0)) {
            let mut border = c[x].shape.clone();
            border[axis] = width.clone();
            if matches!(mode, "reflect" | "wrap") {
                c.require(&longest - &width, |it| {
                    format!("an extent, {}, that is longer than its padding", it.describe(&kept))
                })?;
            }
            let part = match mode {
                "constant" => c.expand(filler, &border)?,
                "edge" => c
                    .slice(x, axis, (&kept - 1) * i64::from(is_end), 1, 1.into())
                    .and_then(|edge| c.expand(edge, &border))?,
                "reflect" => {
                    c.slice(x, axis, if is_end { &kept - 2 } else { width.clone() }, -1, width)?
                }
                _ => c.slice(x, axis, if is_end { 0.into() } else { &kept - &width }, 1, width)?,
            };
            parts.insert(if is_end { parts.len() } else { 0 }, part);
        }
        x = c.concat(&parts, axis)?;
    }
    Ok(x)
}

/// These positions of an axis that is continued for ever, as it is or in `reflection`.
fn periodic(
    c: &mut Call,
    x: Value,
    axis: usize,
    (positions, extent): (std::ops::Range<i64>, i64),
    reflection: bool,
) -> Result<Value> {
    let (count, period) = (
        (positions.end - positions.start) as usize,
        if reflection { (2 * extent - 2).max(1) } else { extent },
    );
    c.charge(8 * count)?;
    let indices = positions
        .map(|it| it.rem_euclid(period))
        .map(|it| if it < extent { it } else { period - it });
    let indices = c.constant(Data::I64(indices.collect()), &[count], Type::I64)?;
    c.lookup(x, axis, indices)
}
