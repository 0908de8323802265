//! `Resize` and `Upsample`, one axis at a time, as weighted lookups. Their tables are nodes too, so
//! they are folded where the sizes are fixed and computed in each call where they are not.

use anyhow::{Context, Result, ensure};

use super::constants::as_stored;
use crate::graph::{Binary, Dim, Op, Type, Unary, Value, limits};
use crate::onnx::call::Call;

const TRANSFORMS: &[&str] = &[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
];
const ROUNDINGS: &[&str] = &["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"];

/// One axis that changes.
struct Stretch {
    axis: usize,
    input: Dim,
    output: Dim,
    /// If it is given, or else it is the ratio of the extents.
    scale: Option<f64>,
}

pub fn resize(c: &mut Call) -> Result<Value> {
    let (mut x, shape) = c.tensor(1)?;
    let mode = c.word("mode", &["nearest", "linear", "bilinear", "cubic"])?;
    ensure!(!c.flag("antialias", false), "antialiasing is not served");
    let is_old = c.op == "Upsample" || c.opset < 11;
    let transform =
        if is_old { "asymmetric" } else { c.word("coordinate_transformation_mode", TRANSFORMS)? };
    for stretch in stretches(c, &shape, is_old)?.iter().rev() {
        c.require_at_least(&stretch.output.least(&stretch.input), 1, "an extent")?;
        let factor = stretch.output.exact_div(&stretch.input).and_then(|it| it.known());
        let factor = factor.filter(|&it| stretch.scale.is_none_or(|scale| scale == it as f64));
        if factor == Some(1) && transform != "tf_half_pixel_for_nn" {
            continue;
        }
        if mode != "nearest" {
            c.require_float(x)?;
            let at = coordinates(c, stretch, transform)?;
            x = interpolated(c, x, stretch, at, mode == "cubic")?;
            continue;
        }
        let shrinks = stretch.scale.is_some_and(|scale| scale < 1.0);
        let rounding = if is_old {
            ROUNDINGS[2 + usize::from(shrinks)]
        } else {
            c.word("nearest_mode", ROUNDINGS)?
        };
        let repeats = match transform {
            "asymmetric" | "tf_half_pixel_for_nn" => rounding == "floor",
            _ => transform != "align_corners" && rounding.starts_with("round"),
        };
        x = match factor.filter(|_| repeats) {
            Some(times) => c.repeat(x, stretch.axis, &times.into(), true)?,
            None => {
                let at = coordinates(c, stretch, transform)?;
                let shift = [-0.5, 0.5, 0.0, 0.0]
                    [ROUNDINGS.iter().position(|&it| it == rounding).unwrap_or(0)];
                let at = c.with(Binary::Add, at, shift)?;
                let at = if matches!(rounding, "round_prefer_floor" | "ceil") {
                    c.ceil(at)?
                } else {
                    c.floor(at)?
                };
                let at = clamped(c, at, stretch)?;
                c.lookup(x, stretch.axis, at)?
            }
        };
    }
    Ok(x)
}

fn stretches(c: &mut Call, shape: &[Dim], is_old: bool) -> Result<Vec<Stretch>> {
    let axes = c
        .axes(usize::MAX, shape.len())?
        .filter(|it| !it.is_empty())
        .unwrap_or_else(|| (0..shape.len()).collect());
    let stated =
        c.attribute("scales").map(|it| Vec::from_iter(it.reals.iter().map(|&it| f64::from(it))));
    let scales = c
        .filled(if is_old { 1 } else { 2 })
        .map(|it| c.reals(it, "its `scales`"))
        .transpose()?
        .or(stated);
    let sizes = c.filled(3).map(|it| c.sizes_of(it, "its `sizes`")).transpose()?;
    let count = sizes
        .as_ref()
        .map(Vec::len)
        .or(scales.as_ref().map(Vec::len))
        .context("it has neither scales nor sizes")?;
    ensure!(count == axes.len(), "it has {count} scales or sizes for {} axes", axes.len());
    let stretch =
        |axis: usize, output, scale| Stretch { axis, input: shape[axis].clone(), output, scale };

    let Some(sizes) = sizes else {
        let scales = scales.unwrap_or_default().into_iter().map(|it| it as f32);
        ensure!(scales.clone().all(|it| it > 0.0 && it.is_finite()), "a scale is not positive");
        return Ok(axes
            .into_iter()
            .zip(scales)
            .map(|(axis, it)| stretch(axis, shape[axis].scaled(it), Some(it.into())))
            .collect());
    };
    let policy = c.word("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])?;
    if policy == "stretch" {
        return Ok(axes
            .into_iter()
            .zip(sizes)
            .map(|(axis, size)| stretch(axis, size, None))
            .collect());
    }
    let known = axes
        .iter()
        .zip(&sizes)
        .map(|(&axis, size)| Some((shape[axis].known()? as f64, size.known()? as f64)));
    let known: Vec<_> =
        known.collect::<Option<_>>().context("`keep_aspect_ratio_policy` needs fixed sizes")?;
    let scale = known.iter().map(|(input, size)| size / input).reduce(if policy == "not_larger" {
        f64::min
    } else {
        f64::max
    });
    let output = |input: f64| Dim::from((input * scale.unwrap_or(1.0) + 0.5) as i64);
    Ok(axes
        .into_iter()
        .zip(known)
        .map(|(axis, (input, _))| stretch(axis, output(input), scale))
        .collect())
}

/// Where each output lies among the inputs. It multiplies before it divides, so that a tie is exact.
fn coordinates(
    c: &mut Call,
    Stretch { input, output, scale, .. }: &Stretch,
    transform: &str,
) -> Result<Value> {
    let (at, inputs, outputs) =
        (c.positions(output, 0, 1)?, c.size(input, Type::F32)?, c.size(output, Type::F32)?);
    c.require_at_most(input, limits::EXACT, "an extent")?;
    let shrunk = |c: &mut Call, at| match *scale {
        // The quotient is rounded as in a call, so that fixed sizes take the same side of a tie.
        Some(scale) => c.with(Binary::Div, at, scale).and_then(|it| as_stored(c, it)),
        None => {
            c.combine(Binary::Mul, at, inputs).and_then(|it| c.combine(Binary::Div, it, outputs))
        }
    };
    if transform == "asymmetric" {
        return shrunk(c, at);
    }
    if transform == "align_corners" {
        let (steps, spans) =
            (c.with(Binary::Sub, outputs, 1.0)?, c.with(Binary::Sub, inputs, 1.0)?);
        let (at, steps) = (c.combine(Binary::Mul, at, spans)?, c.with(Binary::Max, steps, 1.0)?);
        return c.combine(Binary::Div, at, steps);
    }
    let centres = c.with(Binary::Add, at, 0.5)?;
    let centres = shrunk(c, centres)?;
    let at = c.with(Binary::Sub, centres, 0.5)?;
    match transform {
        "tf_half_pixel_for_nn" => Ok(centres),
        "pytorch_half_pixel" => {
            c.size(&(output - 1).least(1), Type::F32).and_then(|it| c.combine(Binary::Mul, at, it))
        }
        "half_pixel_symmetric" => {
            // The output's extent before it is rounded down.
            let exact = scale.map_or(Ok(outputs), |scale| c.with(Binary::Mul, inputs, scale))?;
            let lost = c.combine(Binary::Sub, exact, outputs)?;
            let lost = c.with(Binary::Div, lost, 2.0 * scale.unwrap_or(1.0))?;
            c.combine(Binary::Add, at, lost)
        }
        _ => Ok(at),
    }
}

fn clamped(c: &mut Call, at: Value, stretch: &Stretch) -> Result<Value> {
    let (at, last) = (c.unary(Unary::Relu, at)?, c.size(&(&stretch.input - 1), Type::F32)?);
    c.combine(Binary::Min, at, last)
}

/// The weighted sum of the two inputs around each coordinate, or of four if it is `cubic`.
fn interpolated(
    c: &mut Call,
    x: Value,
    stretch: &Stretch,
    at: Value,
    cubic: bool,
) -> Result<Value> {
    let (first, one, mut taps) = (c.floor(at)?, c.scalar(1.0)?, Vec::new());
    for offset in if cubic { -1..=2 } else { 0..=1 } {
        let position = c.with(Binary::Add, first, offset.into())?;
        let (distance, index) =
            (c.combine(Binary::Sub, at, position)?, clamped(c, position, stretch)?);
        let distance = c.unary(Unary::Abs, distance)?;
        let a = f64::from(c.real("cubic_coeff_a", -0.75));
        let mut weight = match offset {
            _ if !cubic => c.combine(Binary::Sub, one, distance)?,
            0 | 1 => polynomial(c, distance, [a + 2.0, -a - 3.0, 0.0, 1.0])?,
            _ => polynomial(c, distance, [a, -5.0 * a, 8.0 * a, -4.0 * a])?,
        };
        if c.flag("exclude_outside", false) {
            weight = c
                .compare(Op::Equal, index, position)
                .and_then(|is_inside| c.combine(Binary::Mul, weight, is_inside))?;
        }
        taps.push((index, weight));
    }
    let total =
        taps[1..].iter().try_fold(taps[0].1, |sum, tap| c.combine(Binary::Add, sum, tap.1))?;
    let (mut sum, rank) = (None, c.rank(x));
    for (index, weight) in taps {
        let weight = if c.flag("exclude_outside", false) {
            c.combine(Binary::Div, weight, total)?
        } else {
            weight
        };
        let (values, weight) =
            (c.lookup(x, stretch.axis, index)?, c.along(weight, stretch.axis, rank)?);
        let term = c.combine(Binary::Mul, values, weight)?;
        sum = Some(sum.map_or(Ok(term), |sum| c.combine(Binary::Add, sum, term))?);
    }
    sum.context("it has no taps")
}

/// The coefficients start with the highest power.
fn polynomial(c: &mut Call, x: Value, coefficients: [f64; 4]) -> Result<Value> {
    let highest = c.scalar(coefficients[0])?;
    coefficients[1..].iter().try_fold(highest, |sum, &next| {
        c.combine(Binary::Mul, sum, x).and_then(|it| c.with(Binary::Add, it, next))
    })
}
