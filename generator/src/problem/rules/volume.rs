//! The limits on what many keys multiply up to.

use crate::problem::axis::{Axis, Op};
use crate::problem::description::Description;
use crate::problem::fault::Fault;
use crate::problem::limits;

/// Each tensor is within the limit.
pub fn tensors(description: &Description) -> Result<(), Fault> {
    let too_large = description.args().into_iter().chain(description.params()).find(|field| {
        let bytes = field.shape.iter().fold(field.dtype.bytes(), |n, &size| n.saturating_mul(size));
        bytes > limits::TENSOR_BYTES
    });
    if let Some(field) = too_large {
        let keys = match &*field.name {
            "weights" | "diff_weights" => "`in_channels`, `out_channels` and `kernel_size`",
            "src" | "diff_src" => "`batch`, `input_size` and `in_channels`",
            _ => "`batch`, `input_size`, `stride`, `padding` and `out_channels`",
        };
        return Err(Fault::at(
            None,
            format_args!(
                "`{}` exceeds the limit of 2^40 bytes a tensor; its size follows from {keys}",
                field.name
            ),
        ));
    }
    Ok(())
}

/// The sums of an integer pass cannot overflow.
pub fn integer_terms(description: &Description) -> Result<(), Fault> {
    // One output of a `deconv` meets only the taps of its stride phase.
    let taps = |axis: &Axis| match description.op {
        Op::Conv => axis.kernel,
        Op::Deconv => {
            let period = axis.stride / greatest_common_divisor(axis.stride, axis.dilation);
            (axis.kernel - 1) / period + 1
        }
    };
    let channels = description.in_channels / description.groups;
    let terms = channels * description.axes.iter().map(taps).product::<i64>();
    if description.types.src.is_quantised() && terms > limits::INTEGER_TERMS {
        return Err(Fault::of(
            "in_channels",
            format_args!(
                "and `kernel_size` give an integer sum of {terms} terms, past the limit of {}",
                limits::INTEGER_TERMS
            ),
        ));
    }
    Ok(())
}

fn greatest_common_divisor(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
