//! The element types of a kernel's tensors, and their quantisation.

pub use kernelgen_runtime::internal::portable::DType;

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
