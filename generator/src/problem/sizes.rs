//! What a problem leaves to each call, and the problem that one call poses.

use kernelgen_runtime::Error;
use kernelgen_runtime::internal::{Extent, Geometry, Sizes, Streaming};

use super::{DType, Field, Layout, Op, Problem};

/// The elements that a trial call may have, however small the planned one is.
const AFFORDABLE_ELEMENTS: i64 = 1 << 26;

impl Problem {
    /// Whether its bodies take the length from the call, as a stream's must.
    pub fn has_open_length(&self) -> bool {
        self.dynamic_length || self.streaming
    }

    /// Whether its bodies take any size from the call.
    pub fn is_open(&self) -> bool {
        self.dynamic_batch || self.has_open_length()
    }

    /// Those of a call at the problem's own shape.
    pub fn sizes(&self) -> Sizes {
        let (input_length, output_length) = (self.axes[0].input, self.axes[0].output);
        Sizes {
            batch: self.batch,
            input_length,
            output_length,
            input_room: input_length,
            history: 0,
        }
    }

    pub fn geometry(&self) -> Geometry {
        let axis = self.axes[0];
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
            overhang: self.reach() + axis.output_padding - axis.pad_begin - axis.pad_end,
            src: extent(self.src_shape(), self.src_layout, self.types.src),
            dst: extent(self.dst_shape(), self.dst_layout, self.types.dst),
        }
    }

    /// `None` unless it is `streaming`.
    pub fn stream(&self) -> Option<Streaming> {
        self.streaming.then(|| Streaming {
            geometry: self.geometry(),
            kept: (self.reach() - 1) / if self.op == Op::Deconv { self.axes[0].stride } else { 1 },
            longest_block: self.axes[0].input as usize,
        })
    }

    /// The same problem with another batch and length. Fails as a call with them would.
    pub fn resized(&self, batch: usize, length: usize) -> Result<Problem, Error> {
        let (sizes, mut problem) = (self.geometry().sizes(batch, length)?, self.clone());
        problem.batch = sizes.batch;
        (problem.axes[0].input, problem.axes[0].output) = (sizes.input_length, sizes.output_length);
        Ok(problem)
    }

    /// Whether `call` differs from this problem at most in what is `dynamic`.
    pub fn serves(&self, call: &Problem) -> bool {
        let batch = if self.dynamic_batch { call.batch } else { self.batch };
        let length = if self.dynamic_length { call } else { self }.axes[0].input;
        self == call || self.resized(batch as usize, length as usize).is_ok_and(|own| own == *call)
    }

    /// Calls that try a `dynamic` kernel below and above its planned sizes, the shortest among them.
    pub fn other_calls(&self) -> Vec<Problem> {
        let (batch, length, shortest) =
            (self.batch, self.axes[0].input, self.geometry().shortest());
        let sizes = [
            (1, shortest),
            (3, shortest + self.axes[0].stride),
            (batch + 1, length / 3),
            (batch / 2, length + length / 2 + 1),
        ];
        // With a long stride, a second output can take far more memory than the planned call.
        let elements = |call: &Problem| call.args().iter().map(Field::elements).sum::<i64>();
        let most = (16 * elements(self)).max(AFFORDABLE_ELEMENTS);
        let mut calls: Vec<Problem> = Vec::new();
        for (other_batch, other_length) in sizes {
            let batch = if self.dynamic_batch { other_batch.max(1) } else { batch };
            let length = if self.dynamic_length { other_length } else { length };
            let call = self.resized(batch as usize, length as usize).ok();
            let call = call.filter(|call| elements(call) <= most);
            calls.extend(call.filter(|call| call != self && !calls.contains(call)));
        }
        calls
    }

    /// The index of the length in the shape of a field of `Args`, if it has one.
    pub fn length_axis(&self, field: &Field) -> Option<usize> {
        match field.name.as_str() {
            "src" | "diff_src" => Some(length_axis(self.src_layout)),
            "diff_weights" => None,
            _ => (field.shape.len() > 1).then(|| length_axis(self.dst_layout)),
        }
    }

    /// Of the filter, along the length.
    fn reach(&self) -> i64 {
        (self.axes[0].kernel - 1) * self.axes[0].dilation + 1
    }
}

fn length_axis(layout: Layout) -> usize {
    if layout == Layout::Nhwc { 1 } else { 2 }
}
