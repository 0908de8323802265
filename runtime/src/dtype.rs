//! The element types, which the generator shares.

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum DType {
    F32,
    Bf16,
    F16,
    U8,
    I8,
    I32,
}

impl DType {
    /// The size of an element.
    pub fn bytes(self) -> i64 {
        match self {
            DType::F32 | DType::I32 => 4,
            DType::Bf16 | DType::F16 => 2,
            DType::U8 | DType::I8 => 1,
        }
    }

    /// Whether this is `u8` or `i8`.
    pub fn is_quantised(self) -> bool {
        matches!(self, DType::U8 | DType::I8)
    }
}
