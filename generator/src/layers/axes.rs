//! The spatial axes of a convolution, as a spec has them.

use anyhow::{Result, bail, ensure};

use super::constants::Constants;
use super::shapes;
use crate::graph::Dim;
use crate::onnx::Placed;
use crate::onnx::proto::Node;
use crate::problem::{Axis, Op};

/// For an input of these extents, and a filter of these `taps`.
pub fn axes(
    node: &Node,
    op: Op,
    extents: &[Dim],
    taps: &[i64],
    model: Constants,
) -> Result<Vec<Axis>> {
    let known = Vec::from_iter(extents.iter().map(Dim::known));
    let placed = model.overview.windows(node, &known, taps)?;
    let extra = node.attribute("output_padding").map_or(&[][..], |it| &it.integers);
    let at = |index: usize, input: i64| {
        let Placed { window, output, end } = &placed[index];
        let mut axis = Axis {
            input,
            output: output.at(&[input]),
            kernel: window.taps,
            stride: window.stride,
            dilation: window.dilation,
            pad_begin: window.pad.at(&[input]),
            pad_end: end.at(&[input]),
            output_padding: extra.get(index).copied().unwrap_or(0),
        };
        if op == Op::Deconv {
            axis.pad_end = axis.implied_padding(op) - axis.pad_begin;
        }
        axis
    };
    let planned = |index: usize| at(index, model.shapes.planned(&extents[index]));
    let Some(length) = known.iter().position(Option::is_none) else {
        return Ok((0..extents.len()).map(planned).collect());
    };
    let advice =
        || format!("fix it with `--dim` or `--shape`: {}", shapes::inputs(model.graph.file));

    // A signal is often stored as an image of one row. Without that axis its length comes first.
    let is_idle =
        |axis: Axis| [axis.input, axis.kernel, axis.output, axis.pad_begin] == [1, 1, 1, 0];
    if !(0..length).map(planned).all(is_idle) || known[length + 1..].contains(&None) {
        bail!(
            "a spatial extent after the first is symbolic, and cannot be `dynamic`; {}",
            advice()
        );
    }
    let mut axis = planned(length);
    if op == Op::Conv {
        // Under `auto_pad`, the total falls from reach − 1 to reach − stride as the last stride fills.
        let [first, last] = [1, axis.stride].map(|input| at(length, input));
        ensure!(
            first.pad_begin == last.pad_begin,
            "its `auto_pad` with a stride needs a fixed length; {}",
            advice()
        );
        axis.pad_end = first.pad_end;
    }
    // A spec plans for a length that has an output.
    if axis.output < 1 {
        let padding = axis.pad_begin + axis.pad_end;
        axis.input = if op == Op::Conv { axis.reach() - padding } else { padding + 1 };
    }
    Ok([axis].into_iter().chain((length + 1..extents.len()).map(planned)).collect())
}
