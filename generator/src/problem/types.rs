//! The element types of a kernel's tensors, and their quantisation.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

/// The type of each tensor, and of its gradient.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Types {
    pub src: DType,
    pub weights: DType,
    pub dst: DType,
    pub bias: DType,
}

impl Types {
    /// What `dtype` means when it is one word.
    pub fn uniform(dtype: DType) -> Self {
        let weights = if dtype.is_quantised() { DType::I8 } else { dtype };
        Self { src: dtype, weights, dst: dtype, bias: DType::F32 }
    }
}

/// Which tensors have a scale, or a zero point. None is [`Per::Element`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quantisation {
    pub src: Option<Per>,
    pub weights: Option<Per>,
    pub dst: Option<Per>,
}

/// How many values a tensor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Per {
    Scalar,
    Channel,
    Element,
}
