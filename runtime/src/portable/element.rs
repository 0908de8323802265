//! Elements in memory, and the small parameters that turn stored values into real ones.

use core::slice;

use half::{bf16, f16};

use crate::dtype::DType;
use crate::schedule::Task;

/// The Rust type of a [`DType`].
pub(super) trait Stored: Copy {
    fn widen(self) -> f64;
    /// The nearest value, with ties to even. Integers saturate, and take NaN for zero.
    fn nearest(value: f64) -> Self;
}

macro_rules! stored {
    ($($type:ty),* => |$value:ident| $nearest:expr) => {$(
        impl Stored for $type {
            #[inline(always)]
            fn widen(self) -> f64 {
                self.into()
            }

            #[inline(always)]
            fn nearest($value: f64) -> Self {
                $nearest
            }
        }
    )*};
}

stored!(f32 => |value| value as Self);
// `from_f32` may use an instruction that follows the thread's rounding mode.
stored!(bf16, f16 => |value| Self::from_f32_const(nearest_f32(value)));
stored!(u8, i8, i32 => |value| nearest_whole(value) as Self);

/// The nearest whole number, with ties to even. Each step is exact or truncates, so that the
/// rounding mode of a C caller has no say.
#[inline]
pub(super) fn nearest_whole(value: f64) -> f64 {
    let magnitude = value.abs();
    if magnitude < 1.0 / f64::EPSILON {
        let whole = magnitude as i64;
        let rest = magnitude - whole as f64;
        let rises = rest > 0.5 || (rest == 0.5 && whole % 2 == 1);
        ((whole + i64::from(rises)) as f64).copysign(value)
    } else {
        value
    }
}

/// `value` with the precision of `f32`, to nearest even in any rounding mode.
#[inline]
fn nearest_f32(value: f64) -> f32 {
    const DROPPED: u32 = f64::MANTISSA_DIGITS - f32::MANTISSA_DIGITS;
    if value.is_nan() {
        return value as f32;
    }
    // Adding just under half a step, and one more for an odd result, rounds half to even.
    let bits = value.to_bits();
    let raised = bits + ((1 << (DROPPED - 1)) - 1) + (bits >> DROPPED & 1);
    f64::from_bits(raised >> DROPPED << DROPPED) as f32
}

/// Evaluates an expression with a name for the [`Stored`] type of a [`DType`].
macro_rules! with_type {
    ($dtype:expr, $name:ident => $body:expr) => {
        with_type!($dtype, $name, $body;
            F32 f32, Bf16 half::bf16, F16 half::f16, U8 u8, I8 i8, I32 i32)
    };
    ($dtype:expr, $name:ident, $body:expr; $($variant:ident $type:ty),*) => {
        match $dtype {
            $(DType::$variant => {
                type $name = $type;
                $body
            })*
        }
    };
}
pub(super) use with_type;

impl DType {
    /// One element of a field.
    ///
    /// # Safety
    ///
    /// `task` has such a field, of this type and with an element at `index`.
    #[inline]
    pub(super) unsafe fn read(self, task: &Task, field: usize, index: usize) -> f64 {
        // SAFETY: the caller's promise.
        with_type!(self, T => unsafe { start::<T>(task, field).add(index).read() }.widen())
    }

    /// Rounds a value into one element of a field.
    ///
    /// # Safety
    ///
    /// As for [`DType::read`], and no other task uses the element.
    #[inline]
    pub(super) unsafe fn write(self, task: &Task, field: usize, index: usize, value: f64) {
        // SAFETY: the caller's promise.
        with_type!(self, T => unsafe { start::<T>(task, field).add(index).write(T::nearest(value)) })
    }
}

/// The start of a field.
///
/// # Safety
///
/// `task` has a field with this index.
#[inline(always)]
pub(super) unsafe fn start<T>(task: &Task, field: usize) -> *mut T {
    // SAFETY: the caller's promise.
    unsafe { task.tensors.add(field).read().cast() }
}

/// A bias, scale or zero point. The packed parameters open with all of them, as an `f64` for each
/// channel even where the caller gives a scalar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    /// The index among the fields of `Params`.
    pub field: usize,
    /// The type in which the caller gives it.
    pub dtype: DType,
    /// Whether the caller gives one value for all channels.
    pub scalar: bool,
    /// The number of packed values before its first.
    pub start: i64,
    /// The number of its own.
    pub channels: i64,
}

impl Parameter {
    /// The values of `count` channels from `first` on.
    ///
    /// # Safety
    ///
    /// `task` has this parameter packed, and it has these channels.
    #[inline(always)]
    pub(super) unsafe fn values(self, task: &Task, first: i64, count: usize) -> &[f64] {
        let index = (self.start + first) as usize;
        // SAFETY: the caller's promise, and only packing writes these.
        unsafe { slice::from_raw_parts(task.packed.cast::<f64>().add(index), count) }
    }

    /// # Safety
    ///
    /// As for [`execute`](super::execute).
    pub(super) unsafe fn pack(&self, task: &Task) {
        for channel in 0..self.channels as usize {
            // SAFETY: the field is as described, and the packed parameters have room for it.
            unsafe {
                let value =
                    self.dtype.read(task, self.field, if self.scalar { 0 } else { channel });
                task.packed.cast::<f64>().add(self.start as usize + channel).write(value);
            }
        }
    }
}
