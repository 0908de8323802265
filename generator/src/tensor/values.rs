//! The values of a kernel's fields, stored as a body takes them.

use half::{bf16, f16};

use super::buffer::{GuardedBuffer, OutOfMemory, Placement};
use crate::problem::{Chain, DType, Field};

/// The value of one field.
#[derive(Debug)]
pub struct Tensor {
    field: Field,
    bytes: GuardedBuffer,
}

/// Tensors, found by the names of their fields.
#[derive(Debug, Default)]
pub struct Tensors(pub Vec<Tensor>);

impl Tensor {
    /// Zeros, which take no memory until they are touched.
    pub fn zeros(field: Field, placement: Placement) -> Result<Self, OutOfMemory> {
        let size = field.dtype.bytes() as usize;
        let bytes = GuardedBuffer::new(field.elements() as usize * size, size, placement)?;
        Ok(Self { field, bytes })
    }

    pub fn field(&self) -> &Field {
        &self.field
    }

    /// The same values as those of a field with another name.
    pub fn renamed(self, name: String) -> Self {
        Self { field: Field { name, ..self.field }, bytes: self.bytes }
    }

    pub fn elements(&self) -> usize {
        self.field.elements() as usize
    }

    pub fn bytes(&self) -> &GuardedBuffer {
        &self.bytes
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }

    /// The element at a position in storage.
    pub fn get(&self, index: usize) -> f64 {
        self.get_as(self.field.dtype, index)
    }

    /// The first position at which a tensor of the same shape has another value. NaN is one value.
    pub fn first_difference(&self, other: &Tensor) -> Option<usize> {
        (0..self.elements()).find(|&index| {
            let (own, other) = (self.get(index), other.get(index));
            own != other && !(own.is_nan() && other.is_nan())
        })
    }

    /// Reads an element as a type of the same size.
    pub fn get_as(&self, dtype: DType, index: usize) -> f64 {
        match dtype {
            DType::F32 => f32::from_ne_bytes(self.bytes.as_chunks().0[index]).into(),
            DType::Bf16 => bf16::from_ne_bytes(self.bytes.as_chunks().0[index]).into(),
            DType::F16 => f16::from_ne_bytes(self.bytes.as_chunks().0[index]).into(),
            DType::U8 => self.bytes[index].into(),
            DType::I8 => self.bytes[index].cast_signed().into(),
            DType::I32 => i32::from_ne_bytes(self.bytes.as_chunks().0[index]).into(),
        }
    }

    /// Stores a value, rounded to the tensor's type.
    pub fn set(&mut self, index: usize, value: f64) {
        self.set_as(self.field.dtype, index, value);
    }

    /// Stores a value as a type of the same size.
    pub fn set_as(&mut self, dtype: DType, index: usize, value: f64) {
        let (bytes, value) = (&mut *self.bytes, rounded(dtype, value));
        match dtype {
            DType::F32 => bytes.as_chunks_mut().0[index] = (value as f32).to_ne_bytes(),
            DType::Bf16 => bytes.as_chunks_mut().0[index] = bf16::from_f64(value).to_ne_bytes(),
            DType::F16 => bytes.as_chunks_mut().0[index] = f16::from_f64(value).to_ne_bytes(),
            DType::U8 => bytes[index] = value as u8,
            DType::I8 => bytes[index] = (value as i8).cast_unsigned(),
            DType::I32 => bytes.as_chunks_mut().0[index] = (value as i32).to_ne_bytes(),
        }
    }
}

/// The nearest value of a type, with ties to even. Integers saturate, and the 16-bit types are
/// rounded from `f32`, in which bodies compute.
pub fn rounded(dtype: DType, value: f64) -> f64 {
    match dtype {
        DType::F32 => (value as f32).into(),
        DType::Bf16 => bf16::from_f32(value as f32).into(),
        DType::F16 => f16::from_f32(value as f32).into(),
        DType::U8 => (value.round_ties_even() as u8).into(),
        DType::I8 => (value.round_ties_even() as i8).into(),
        DType::I32 => (value.round_ties_even() as i32).into(),
    }
}

/// Fails if memory could never hold the tensors of a problem or a chain and `extra` more bytes for each element.
/// A system refuses such an amount as a whole, but may grant it in parts and then kill the process.
pub fn ensure_room(chain: impl Into<Chain>, extra: i64) -> Result<(), OutOfMemory> {
    let chain = chain.into();
    let fields = [chain.params(), chain.args()].concat();
    let bytes = fields.iter().map(|field| field.elements() * (field.dtype.bytes() + extra));
    GuardedBuffer::new(bytes.sum::<i64>() as usize, 1, Placement::Start).map(drop)
}

impl Tensors {
    pub fn find(&self, name: &str) -> Option<&Tensor> {
        self.0.iter().find(|tensor| tensor.field.name == name)
    }
}

impl std::ops::Index<&str> for Tensors {
    type Output = Tensor;

    fn index(&self, name: &str) -> &Tensor {
        self.find(name).unwrap_or_else(|| panic!("no tensor is named {name}"))
    }
}

impl std::ops::IndexMut<&str> for Tensors {
    fn index_mut(&mut self, name: &str) -> &mut Tensor {
        let found = self.0.iter_mut().find(|tensor| tensor.field.name == name);
        found.unwrap_or_else(|| panic!("no tensor is named {name}"))
    }
}

/// The same fields with the same bits.
impl PartialEq for Tensors {
    fn eq(&self, other: &Self) -> bool {
        let same = |(a, b): (&Tensor, &Tensor)| a.field == b.field && *a.bytes == *b.bytes;
        self.0.len() == other.0.len() && self.0.iter().zip(&other.0).all(same)
    }
}
