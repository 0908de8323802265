//! The attributes that place a filter or a pooling window, resolved for an input's extent.

use anyhow::{Result, bail, ensure};
use onnx_rs::ast::Node;

use super::graph::Parts;
use crate::import::{MAGNITUDE, quoted};
use crate::problem::{Axis, Op};

pub struct WindowAttributes {
    op: Op,
    /// With the padding that the node states, and no extents.
    axes: Vec<Axis>,
    auto_pad: AutoPad,
    output_shape: Option<Vec<i64>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum AutoPad {
    NotSet,
    Valid,
    /// An odd position of padding goes to the end.
    SameUpper,
    SameLower,
}

impl WindowAttributes {
    pub fn new(node: &Node, op: Op, kernel: &[i64]) -> Result<Self> {
        let rank = kernel.len();
        let checked = |name: &str, values: &[i64], length: usize, least: i64| {
            ensure!(values.len() == length, "`{name}` has {} entries, not {length}", values.len());
            ensure!(values.iter().all(|&value| value >= least), "`{name}` is {values:?}");
            let is_small = |&value: &i64| value <= MAGNITUDE;
            ensure!(values.iter().all(is_small), "`{name}` exceeds the limit of 2^31");
            Ok(values.to_vec())
        };
        let given = |name| node.attribute(name).map(|it| &it.ints[..]).filter(|it| !it.is_empty());
        let list = |name, length, default: i64, least| match given(name) {
            Some(values) => checked(name, values, length, least),
            None => Ok(vec![default; length]),
        };
        checked("kernel_shape", kernel, rank, 1)?;
        if let Some(stated) = given("kernel_shape").filter(|&stated| stated != kernel) {
            bail!("`kernel_shape` is {stated:?}, but the weights have {kernel:?}");
        }
        let (strides, dilations) = (list("strides", rank, 1, 1)?, list("dilations", rank, 1, 1)?);
        let (pads, extra) =
            (list("pads", 2 * rank, 0, -MAGNITUDE)?, list("output_padding", rank, 0, 0)?);
        // Some exporters put the batch and the channels in front.
        let output_shape = given("output_shape").filter(|_| op == Op::Deconv).map(|shape| {
            let spatial = if shape.len() == rank + 2 { &shape[2..] } else { shape };
            checked("output_shape", spatial, rank, 1)
        });
        let auto_pad = match node.attribute("auto_pad").map_or(&b""[..], |mode| mode.s) {
            b"" | b"NOTSET" => AutoPad::NotSet,
            b"VALID" => AutoPad::Valid,
            b"SAME_UPPER" => AutoPad::SameUpper,
            b"SAME_LOWER" => AutoPad::SameLower,
            other => bail!("`auto_pad` is {}", quoted(&String::from_utf8_lossy(other))),
        };
        let axes = (0..rank).map(|index| Axis {
            input: 0,
            output: 0,
            kernel: kernel[index],
            stride: strides[index],
            dilation: dilations[index],
            pad_begin: if auto_pad == AutoPad::NotSet { pads[index] } else { 0 },
            pad_end: if auto_pad == AutoPad::NotSet { pads[rank + index] } else { 0 },
            output_padding: extra[index],
        });
        Ok(Self { op, axes: axes.collect(), auto_pad, output_shape: output_shape.transpose()? })
    }

    /// The axis for an input of this extent. Its `output` is not positive if there is none.
    pub fn axis(&self, index: usize, input: i64) -> Axis {
        let mut axis = Axis { input, ..self.axes[index] };
        axis.output = match (&self.output_shape, self.is_same(), self.op) {
            (Some(shape), ..) => shape[index],
            (None, true, Op::Conv) => (input + axis.stride - 1) / axis.stride,
            (None, true, Op::Deconv) => input * axis.stride,
            (None, false, _) => return Axis { output: axis.implied_output(self.op), ..axis },
        };
        // A filter that falls short leaves the surplus at the end.
        let total = axis.implied_padding(self.op);
        let odd = i64::from(self.auto_pad != AutoPad::SameUpper);
        axis.pad_begin = total.max(0).saturating_add(odd) / 2;
        axis.pad_end = if self.op == Op::Conv { total.max(0) } else { total } - axis.pad_begin;
        axis
    }

    /// Like [`WindowAttributes::axis`], with padding that is right for any other extent too.
    pub fn dynamic_axis(&self, index: usize, input: i64) -> Result<Axis> {
        ensure!(self.output_shape.is_none(), "`output_shape` needs a fixed length");
        let mut axis = self.axis(index, input);
        if self.is_same() && self.op == Op::Conv {
            // The total falls from reach − 1 to reach − stride as the last stride fills up.
            let [first, last] = [1, axis.stride].map(|input| self.axis(index, input));
            ensure!(
                first.pad_begin == last.pad_begin,
                "its `auto_pad` with a stride needs a fixed length"
            );
            axis.pad_end = first.pad_end;
        }
        axis.output = axis.implied_output(self.op);
        Ok(axis)
    }

    /// Whether `auto_pad` asks for outputs past a transposed filter's end. ONNX's definition and
    /// its reference have them, while its shape inference and onnxruntime do not.
    pub fn is_disputed(&self) -> bool {
        let falls_short = |index| self.axis(index, 1).pad_end < 0;
        self.is_same() && self.output_shape.is_none() && (0..self.axes.len()).any(falls_short)
    }

    fn is_same(&self) -> bool {
        matches!(self.auto_pad, AutoPad::SameUpper | AutoPad::SameLower)
    }
}
