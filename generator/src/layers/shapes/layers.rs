//! The shapes that the layers of a network give.

use super::value::{Call, MaybeExtent, bounded, broadcast, positions};
use crate::layers::graph::{Parts, convolution_op};
use crate::layers::window::WindowAttributes;
use crate::problem::Op;

/// That of the node's first result.
pub fn shape(call: &Call) -> Option<Vec<MaybeExtent>> {
    let input = &call.input(0)?.shape[..];
    if let Some(op) = convolution_op(call.node) {
        return convolution(call, input, op);
    }
    match call.node.op() {
        "MaxPool" | "AveragePool" | "LpPool" => pool(call, input),
        "GlobalAveragePool" | "GlobalMaxPool" | "GlobalLpPool" => {
            Some([input.get(..2)?, &vec![Some(1); input.len() - 2]].concat())
        }
        "Pad" => pad(call, input),
        "Resize" | "Upsample" => resize(call, input),
        "DepthToSpace" | "SpaceToDepth" => shuffle(call, input),
        "GridSample" => {
            let grid = call.input(1)?.shape.split_last()?.1;
            Some([input.get(..2)?, grid.get(1..)?].concat())
        }
        "MatMul" => matrix_product(input, &call.input(1)?.shape),
        "Gemm" => {
            let is_turned = |name| usize::from(call.node.integer(name, 0) != 0);
            let columns = call.input(1)?.shape.get(1 - is_turned("transB"))?;
            Some(vec![*input.get(is_turned("transA"))?, *columns])
        }
        op if op.starts_with("Reduce") => reduce(call, input),
        _ => None,
    }
}

fn convolution(call: &Call, input: &[MaybeExtent], op: Op) -> Option<Vec<MaybeExtent>> {
    let weights: Vec<_> = call.input(1)?.shape.iter().copied().collect::<Option<_>>()?;
    let window = WindowAttributes::new(call.node, op, weights.get(2..)?).ok()?;
    (input.len() == weights.len()).then_some(())?;
    let channels = match op {
        Op::Conv => weights[0],
        Op::Deconv => weights[1] * bounded(call.node.integer("group", 1)),
    };
    let extents = input[2..].iter().enumerate();
    let extents = extents.map(|(index, &dim)| Some(window.axis(index, dim?).output.max(0)));
    Some([input[0], Some(channels)].into_iter().chain(extents).collect())
}

fn pool(call: &Call, input: &[MaybeExtent]) -> Option<Vec<MaybeExtent>> {
    let kernel = &call.node.attribute("kernel_shape")?.ints;
    let window = WindowAttributes::new(call.node, Op::Conv, kernel).ok()?;
    (input.len() == kernel.len() + 2).then_some(())?;
    let extents = input[2..].iter().enumerate().map(|(index, &dim)| {
        let axis = window.axis(index, dim?);
        // Rounding up adds a window that hangs over the end, unless it starts in the padding.
        let has_rest = axis.implied_padding(Op::Conv) < axis.pad_begin + axis.pad_end;
        let starts_inside = axis.output.saturating_mul(axis.stride) < axis.input + axis.pad_begin;
        let rounds_up = call.node.integer("ceil_mode", 0) != 0 && has_rest && starts_inside;
        Some((axis.output + i64::from(rounds_up)).max(0))
    });
    Some(input[..2].iter().copied().chain(extents).collect())
}

fn pad(call: &Call, input: &[MaybeExtent]) -> Option<Vec<MaybeExtent>> {
    let axes = positions(&call.list_or("axes", 3, 0..input.len() as i64)?, input.len())?;
    let pads = call.list("pads", 1).unwrap_or(vec![None; 2 * axes.len()]);
    let (begins, ends) = pads.split_at_checked(axes.len())?;
    let mut shape = input.to_vec();
    for ((&axis, &begin), &end) in axes.iter().zip(begins).zip(ends) {
        shape[axis] = [input[axis], begin, end].into_iter().sum();
    }
    Some(shape)
}

fn resize(call: &Call, input: &[MaybeExtent]) -> Option<Vec<MaybeExtent>> {
    let node = call.node;
    let is = |name, word: &[u8]| node.attribute(name).map(|attribute| attribute.s == word);
    if is("keep_aspect_ratio_policy", b"stretch") == Some(false)
        || is("coordinate_transformation_mode", b"tf_crop_and_resize") == Some(true)
    {
        return None;
    }
    let axes = positions(&call.list_or("axes", 4, 0..input.len() as i64)?, input.len())?;
    let sizes = if node.input(3).is_some() {
        call.input(3)?.integers()?
    } else {
        // The scales have been an attribute, the second input, and the third.
        let scales: Vec<_> = match node.attribute("scales") {
            Some(scales) => scales.floats.iter().copied().map(Some).collect(),
            None => {
                let scales = call.input(if node.input.len() == 2 { 1 } else { 2 })?;
                scales.elements.iter().map(|&scale| Some(scale? as f32)).collect()
            }
        };
        let scaled = |(&axis, scale): (&usize, Option<f32>)| match scale? {
            whole if whole.fract() == 0.0 => input[axis]?.checked_mul(whole as i64),
            scale => Some((input[axis]? as f32 * scale) as i64),
        };
        axes.iter().zip(scales).map(scaled).collect()
    };
    (sizes.len() == axes.len()).then_some(())?;
    let mut shape = input.to_vec();
    axes.into_iter().zip(sizes).for_each(|(axis, size)| shape[axis] = size);
    Some(shape)
}

fn shuffle(call: &Call, input: &[MaybeExtent]) -> Option<Vec<MaybeExtent>> {
    let &[batch, channels, height, width] = input else { return None };
    let block = bounded(call.node.integer("blocksize", 1));
    let more = |dim: MaybeExtent| dim?.checked_mul(block);
    let less = |dim: MaybeExtent| dim?.checked_div(block);
    Some(match call.node.op() {
        "DepthToSpace" => vec![batch, less(less(channels)), more(height), more(width)],
        _ => vec![batch, more(more(channels)), less(height), less(width)],
    })
}

fn matrix_product(left: &[MaybeExtent], right: &[MaybeExtent]) -> Option<Vec<MaybeExtent>> {
    // A vector on either side gives no axis.
    let [(left_batch, left), (right_batch, right)] =
        [left, right].map(|shape| shape.split_at(shape.len().saturating_sub(2)));
    let (rows, columns) = (left.split_last()?.1, right.get(1..)?);
    Some([&broadcast(&[left_batch, right_batch]), rows, columns].concat())
}

fn reduce(call: &Call, input: &[MaybeExtent]) -> Option<Vec<MaybeExtent>> {
    let axes = positions(&call.list_or("axes", 1, [])?, input.len())?;
    let takes_all = axes.is_empty() && call.node.integer("noop_with_empty_axes", 0) == 0;
    let kept = (call.node.integer("keepdims", 1) != 0).then_some(Some(1));
    let dims = input.iter().enumerate();
    let dims = dims.filter_map(
        |(axis, &dim)| if takes_all || axes.contains(&axis) { kept } else { Some(dim) },
    );
    Some(dims.collect())
}
