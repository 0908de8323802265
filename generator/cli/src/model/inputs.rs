//! Seeded inputs for a model, and the values in its tensors.

use std::f64::consts::TAU;

use anyhow::Result;
use fastrand::Rng;
use half::{bf16, f16};
use kernelgen::execute::model::{ModelTensor, words};
use kernelgen::graph::{Array, Data, Type};
use kernelgen::lower::Lowered;
use kernelgen::tensor::Placement;

/// The distribution of floats.
#[derive(Clone, Copy)]
pub enum Floats {
    Normal,
    /// Their magnitudes, for a model that takes a root or a logarithm of its input.
    Positive,
}

/// Bytes are uniform over their range. Wider integers are mostly indices or masks, so they are 0 or 1.
pub fn random_inputs(
    lowered: &Lowered,
    symbols: &[usize],
    floats: Floats,
    seed: u64,
) -> Result<Vec<ModelTensor>> {
    let (words, mut random) = (words(lowered, symbols)?, Rng::with_seed(seed));
    let float = |random: &mut Rng| match floats {
        Floats::Normal => normal(random),
        Floats::Positive => normal(random).abs(),
    };
    let input = |port| {
        let mut tensor = ModelTensor::zeros(port, &words, Placement::Start)?;
        let dtype = tensor.dtype;
        for element in tensor.bytes.chunks_exact_mut(dtype.bytes() as usize) {
            match dtype {
                Type::F32 => element.copy_from_slice(&float(&mut random).to_ne_bytes()),
                Type::F16 => {
                    element.copy_from_slice(&f16::from_f32(float(&mut random)).to_ne_bytes());
                }
                Type::Bf16 => {
                    element.copy_from_slice(&bf16::from_f32(float(&mut random)).to_ne_bytes());
                }
                Type::U8 | Type::I8 => element[0] = random.u8(..),
                Type::Bool => element[0] = random.u8(0..=1),
                Type::I32 => element.copy_from_slice(&random.i32(0..=1).to_ne_bytes()),
                Type::I64 => element.copy_from_slice(&random.i64(0..=1).to_ne_bytes()),
            }
        }
        Ok(tensor)
    };
    lowered.inputs.iter().map(input).collect()
}

/// By the Box–Muller transform.
fn normal(random: &mut Rng) -> f32 {
    ((-2.0 * (1.0 - random.f64()).ln()).sqrt() * (TAU * random.f64()).cos()) as f32
}

/// A tensor as the reference takes it.
pub fn values(ModelTensor { dtype, shape, bytes }: &ModelTensor) -> Array {
    fn read<const N: usize, T, C: FromIterator<T>>(bytes: &[u8], one: fn([u8; N]) -> T) -> C {
        bytes.as_chunks().0.iter().copied().map(one).collect()
    }
    let data = match dtype {
        Type::F32 => Data::F32(read(bytes, f32::from_ne_bytes)),
        Type::F16 => Data::F32(read(bytes, |it| f16::from_ne_bytes(it).to_f32())),
        Type::Bf16 => Data::F32(read(bytes, |it| bf16::from_ne_bytes(it).to_f32())),
        Type::U8 | Type::Bool => Data::I64(read(bytes, |it| u8::from_ne_bytes(it).into())),
        Type::I8 => Data::I64(read(bytes, |it| i8::from_ne_bytes(it).into())),
        Type::I32 => Data::I64(read(bytes, |it| i32::from_ne_bytes(it).into())),
        Type::I64 => Data::I64(read(bytes, i64::from_ne_bytes)),
    };
    Array { shape: shape.clone(), data }
}
