//! The values that a zero point may take: those of its tensor's type.

use std::ops::RangeInclusive;

use crate::problem::{DType, Field, Problem};

/// The valid values of `field`, if it is a zero point that not every `i32` suits.
pub fn range(problem: &Problem, field: &Field) -> Option<RangeInclusive<i32>> {
    // An operand's name may end likewise, but an operand is never `i32`.
    let owner = field.name.strip_suffix("_zero_point").filter(|_| field.dtype == DType::I32)?;
    let mut tensors = problem.params().into_iter().chain(problem.args());
    of_type(tensors.find(|tensor| tensor.name == owner)?.dtype)
}

/// The values of an integer type that not every `i32` fits.
pub(crate) fn of_type(dtype: DType) -> Option<RangeInclusive<i32>> {
    match dtype {
        DType::U8 => Some(u8::MIN.into()..=u8::MAX.into()),
        DType::I8 => Some(i8::MIN.into()..=i8::MAX.into()),
        _ => None,
    }
}
