//! The values that a zero point may take: those of its tensor's type.

use std::ops::RangeInclusive;

use crate::problem::rules::post_ops::zero_points;
use crate::problem::{Chain, DType, Field, Problem};

/// The valid values of `field`, if it is a zero point that not every `i32` suits.
pub fn range(problem: &Problem, field: &Field) -> Option<RangeInclusive<i32>> {
    // An operand's name may end likewise, but an operand is never `i32`.
    let owner = field.name.strip_suffix("_zero_point").filter(|_| field.dtype == DType::I32)?;
    let mut tensors = problem.params().into_iter().chain(problem.args());
    let dtype = tensors.find(|tensor| tensor.name == owner)?.dtype;
    dtype.is_quantised().then(|| zero_points(dtype))
}

/// The same for a field of a kernel or a chain.
pub fn in_chain(chain: &Chain, field: &Field) -> Option<RangeInclusive<i32>> {
    chain.kernels().find_map(|link| {
        let own =
            link.problem.params().into_iter().find(|it| link.param_name(&it.name) == field.name);
        range(&link.problem, &own?)
    })
}
