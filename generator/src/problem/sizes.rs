//! What a problem leaves to each call, and the problem that one call poses.

use kernelgen_runtime::Error;
use kernelgen_runtime::internal::{Extent, Geometry, InnerSizes, Sizes, Streaming};

use super::axis::Op;
use super::checked::Problem;
use super::description::Layout;
use super::fields::Field;
use super::post_op::PostOp;
use super::types::{DType, Per};

impl Problem {
    /// Those of a call at the problem's own shape.
    pub fn sizes(&self) -> Sizes {
        let (input_length, output_length) = (self.axes[0].input, self.axes[0].output);
        let inner = |axis: usize| {
            let axis = self.axes.get(axis).filter(|_| self.embedding.has_open_inner());
            axis.map_or(InnerSizes::NONE, |it| InnerSizes {
                input: it.input,
                output: it.output,
                history: 0,
            })
        };
        Sizes {
            inner: [1, 2].map(inner),
            batch: self.batch,
            input_length,
            output_length,
            input_room: input_length,
            history: 0,
        }
    }

    pub fn geometry(&self) -> Geometry {
        self.geometry_along(0)
    }

    /// With the filter and the padding of this spatial axis.
    pub(crate) fn geometry_along(&self, axis: usize) -> Geometry {
        let axis = self.axes[axis].with_ceil_mode(self.kind.has_ceil_mode());
        let extent = |shape: Vec<i64>, layout, dtype: DType| {
            let length = length_axis(layout);
            Extent {
                planes: shape[1..length].iter().product::<i64>() as u64,
                position: shape[length + 1..].iter().product::<i64>() as u64,
                element_bytes: dtype.bytes() as u64,
            }
        };
        Geometry {
            transposed: self.op == Op::Deconv,
            stride: axis.stride,
            overhang: axis.reach() + axis.output_padding - axis.pad_begin - axis.pad_end,
            src: extent(self.src_shape(), self.src_layout, self.types.src),
            dst: extent(self.dst_shape(), self.dst_layout, self.types.dst),
        }
    }

    /// `None` unless it is `streaming`.
    pub fn stream(&self) -> Option<Streaming> {
        self.streaming.then(|| Streaming {
            geometry: self.geometry(),
            kept: (self.axes[0].reach() - 1)
                / if self.op == Op::Deconv { self.axes[0].stride } else { 1 },
            longest_block: self.axes[0].input as usize,
        })
    }

    /// The same problem with another batch and length. Fails as a call with them would.
    pub fn resized(&self, batch: usize, length: usize) -> Result<Problem, Error> {
        // An operand with the shape of `dst` may have a wider type, and so reach the limit first.
        let mut geometry = self.geometry();
        let operands = self.post_ops.iter().filter_map(PostOp::operand);
        for operand in operands.filter(|operand| operand.per == Per::Element) {
            geometry.dst.element_bytes =
                geometry.dst.element_bytes.max(operand.dtype.bytes() as u64);
        }
        let (sizes, mut call) = (geometry.sizes(batch, length)?, self.to_description());
        (call.batch, call.axes[0].input) = (sizes.batch, sizes.input_length);
        Ok(Problem::new(call).expect("the geometry has checked all that depends on these sizes"))
    }

    /// The index of the length in the shape of a field of `Args`, if it has one.
    pub fn length_axis(&self, field: &Field) -> Option<usize> {
        match field.name.as_str() {
            "src" | "diff_src" => Some(length_axis(self.src_layout)),
            "diff_weights" => None,
            _ => (field.shape.len() > 1).then(|| length_axis(self.dst_layout)),
        }
    }
}

fn length_axis(layout: Layout) -> usize {
    if layout == Layout::Nhwc { 1 } else { 2 }
}
