//! The attributes that place a filter or a pooling window, and the pools.

use anyhow::{Context, Result, ensure};

use crate::graph::{Binary, Dim, Value, Window};
use crate::import::MAGNITUDE;
use crate::onnx::call::Call;

/// One spatial axis, resolved for the input's extent.
pub struct Placed {
    pub window: Window,
    pub output: Dim,
    /// The padding after the input, which the last window of a pool may overhang.
    pub end: Dim,
}

/// Each spatial axis of a convolution, a `transposed` one, or a pool.
pub fn place(c: &mut Call, inputs: &[Dim], taps: &[i64], transposed: bool) -> Result<Vec<Placed>> {
    let rank = inputs.len();
    let list = |name: &str, length: usize, default: i64, least: i64| {
        let values = c.integers(name).map_or(vec![default; length], <[i64]>::to_vec);
        ensure!(values.len() == length, "`{name}` has {} entries, not {length}", values.len());
        ensure!(values.iter().all(|&it| it >= least), "`{name}` is {values:?}");
        ensure!(values.iter().all(|&it| it <= MAGNITUDE), "`{name}` exceeds the limit of 2^31");
        Ok(values)
    };
    ensure!(
        taps.len() == rank && taps.iter().all(|it| (1..=MAGNITUDE / 2).contains(it)),
        "its window has {} axes for {rank}, or one of a wrong size",
        taps.len()
    );
    ensure!(
        c.integers("kernel_shape").is_none_or(|stated| stated == taps),
        "`kernel_shape` differs from the weights, which have {taps:?}"
    );
    let (strides, dilations) = (list("strides", rank, 1, 1)?, list("dilations", rank, 1, 1)?);
    let (pads, extra) =
        (list("pads", 2 * rank, 0, -MAGNITUDE)?, list("output_padding", rank, 0, 0)?);
    let mode = c.word("auto_pad", &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])?;
    // Some exporters put the batch and the channels in front.
    let stated = c
        .integers("output_shape")
        .filter(|_| transposed)
        .map(|it| &it[it.len().saturating_sub(rank)..]);
    ensure!(
        stated
            .is_none_or(|it| it.len() == rank && it.iter().all(|it| (1..=MAGNITUDE).contains(it))),
        "`output_shape` is wrong"
    );
    let (is_same, rounds_up) =
        (mode.starts_with("SAME"), c.flag("ceil_mode", false) && mode == "NOTSET");

    let mut axes = Vec::new();
    for (axis, input) in inputs.iter().enumerate() {
        let (stride, dilation) = (strides[axis], dilations[axis]);
        let reach = (taps[axis] - 1) * dilation + 1;
        let [begin, end] =
            [axis, rank + axis].map(|it| Dim::from(if mode == "NOTSET" { pads[it] } else { 0 }));
        // The padding before the input, of a total. A filter that falls short leaves the surplus at the end.
        let before =
            |total: &Dim| (total.greatest(0) + i64::from(mode != "SAME_UPPER")).floor_div(2);
        let (output, pad, end) = if transposed {
            let full = (input - 1) * stride + reach + extra[axis];
            let output = match stated {
                Some(shape) => shape[axis].into(),
                None if is_same && reach + extra[axis] < stride => {
                    disputed(c, axis, [input * stride, full.clone()])?
                }
                None if is_same => input * stride,
                None => &full - &begin - &end,
            };
            let pad = if is_same || stated.is_some() { before(&(full - &output)) } else { begin };
            ensure!(pad.known().is_some(), "`output_shape` needs an input of a fixed size");
            (output, pad, end)
        } else if is_same {
            let output = input.ceil_div(stride);
            let total = ((&output - 1) * stride + reach - input).greatest(0);
            (output, before(&total), &total - before(&total))
        } else {
            let room = input + &begin + &end - reach;
            // No window starts in the padding at the end.
            let most = (input + &begin - 1).floor_div(stride);
            (
                if rounds_up { room.ceil_div(stride).least(most) } else { room.floor_div(stride) }
                    + 1,
                begin,
                end,
            )
        };
        c.require_at_least(input, 1, "an extent of its input")?;
        c.require_at_least(&output, 1, "an extent of its output")?;
        axes.push(Placed {
            window: Window { taps: taps[axis], stride, dilation, pad },
            output,
            end,
        });
    }
    Ok(axes)
}

/// The output of a transposed filter that is shorter than its stride, under `auto_pad`. ONNX's
/// definition gives the first of these, and onnxruntime the second.
fn disputed(c: &Call, axis: usize, options: [Dim; 2]) -> Result<Dim> {
    let stated =
        c.declared.get(axis + 2).and_then(|&stated| options.into_iter().find(|it| it.is(stated)));
    stated.context(
        "it has `auto_pad` and a filter shorter than its stride, for which programs give different \
         sizes, and the file does not state which is meant",
    )
}

fn place_pool(c: &mut Call) -> Result<(Value, Vec<Dim>, Vec<Placed>)> {
    let ((x, shape), taps) =
        (c.tensor(3)?, c.integers("kernel_shape").context("it has no `kernel_shape`")?);
    let axes = place(c, &shape[2..], taps, false)?;
    Ok((x, shape, axes))
}

fn pooled(c: &mut Call, fold: Binary, x: Value, axes: &[Placed]) -> Result<Value> {
    let windows = axes.iter().map(|axis| Some((axis.window.clone(), axis.output.clone())));
    c.pool(fold, x, [None, None].into_iter().chain(windows).collect())
}

pub fn max_pool(c: &mut Call) -> Result<Value> {
    let (x, _, axes) = place_pool(c)?;
    pooled(c, Binary::Max, x, &axes)
}

/// The divisor is the same pool of ones, which are as long as what counts of each axis.
pub fn average_pool(c: &mut Call) -> Result<Value> {
    let ((x, shape, axes), counts_padding) = (place_pool(c)?, c.flag("count_include_pad", false));
    let (sum, one) = (pooled(c, Binary::Add, x, &axes)?, c.scalar(1.0)?);
    let mut divisor = one;
    for (index, Placed { window, output, end }) in axes.into_iter().enumerate() {
        let (extent, pad) = match counts_padding {
            true => (&shape[index + 2] + &window.pad + end, 0.into()),
            false => (shape[index + 2].clone(), window.pad.clone()),
        };
        let last = (&output - 1) * window.stride + (window.taps - 1) * window.dilation - &pad;
        // What a floor leaves over is no overhang.
        let is_plain = pad.is(0)
            && (!c.flag("ceil_mode", false)
                && (counts_padding
                    || c.integers("pads").is_none_or(|it| it.iter().all(|&it| it == 0)))
                && c.attribute("auto_pad").is_none()
                || (&extent - last).bounds()[0] > 0.0);
        let terms = if is_plain {
            c.scalar(window.taps as f64)?
        } else {
            let ones = c.expand(one, &[extent])?;
            let terms =
                c.pool(Binary::Add, ones, vec![Some((Window { pad, ..window }, output))])?;
            c.along(terms, index + 2, shape.len())?
        };
        divisor = c.combine(Binary::Mul, divisor, terms)?;
    }
    c.combine(Binary::Div, sum, divisor)
}
