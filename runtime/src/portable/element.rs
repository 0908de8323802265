//! The element types, and the small parameters that turn stored values into real ones.

use half::{bf16, f16};

use crate::schedule::Task;

/// The type of a field's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Element {
    F32,
    Bf16,
    F16,
    U8,
    I8,
    I32,
}

/// The Rust type of an [`Element`].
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
stored!(bf16, f16 => |value| Self::from_f32(value as f32));
stored!(u8, i8, i32 => |value| libm::roundeven(value) as Self);

/// Evaluates an expression with a name for the [`Stored`] type of an [`Element`].
macro_rules! with_type {
    ($element:expr, $name:ident => $body:expr) => {
        with_type!($element, $name, $body;
            F32 f32, Bf16 half::bf16, F16 half::f16, U8 u8, I8 i8, I32 i32)
    };
    ($element:expr, $name:ident, $body:expr; $($variant:ident $type:ty),*) => {
        match $element {
            $(Element::$variant => {
                type $name = $type;
                $body
            })*
        }
    };
}
pub(super) use with_type;

impl Element {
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
    /// As for [`Element::read`], and no other task uses the element.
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

/// A bias, scale or zero point. The packed parameters open with all of them, in `f64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    /// The number of values before its first.
    pub start: i64,
    /// 1 if each channel has a value, and 0 for a scalar.
    pub stride: i64,
}

impl Parameter {
    /// The value of each channel from `first` on, or `absent` for all if there is no parameter.
    ///
    /// # Safety
    ///
    /// `task` has this parameter packed, and the result is given only channels of its tensor.
    #[inline(always)]
    pub(super) unsafe fn values(
        parameter: Option<Self>,
        absent: f64,
        task: &Task,
        first: i64,
    ) -> impl Fn(usize) -> f64 {
        let packed = task.packed.cast::<f64>();
        move |offset| {
            let Some(Self { start, stride }) = parameter else { return absent };
            // SAFETY: the caller's promise.
            unsafe { packed.add((start + (first + offset as i64) * stride) as usize).read() }
        }
    }
}

/// Packs the fields of `Params` that follow the weights, given the type and length of each.
///
/// # Safety
///
/// As for [`execute`](super::execute).
pub(super) unsafe fn pack_parameters(fields: &[(Element, i64)], task: &Task) {
    let elements = fields.iter().zip(1..).flat_map(|(&(element, length), field)| {
        (0..length as usize).map(move |index| (element, field, index))
    });
    for (to, (element, field, index)) in elements.enumerate() {
        // SAFETY: the fields are as described, and the packed parameters start with room for them.
        unsafe { task.packed.cast::<f64>().add(to).write(element.read(task, field, index)) };
    }
}
