//! What the user says about a model.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};

use crate::import::{MAGNITUDE, quoted};
use crate::problem::{DType, Layout, StatedSize};

#[derive(Clone, Debug)]
pub struct ModelOptions {
    /// That of every `src` and `dst`.
    pub layout: Layout,
    /// Symbolic sizes to fix.
    pub dims: Vec<(String, i64)>,
    /// Shapes for inputs or any other values.
    pub shapes: Vec<(String, Vec<StatedSize>)>,
    /// The size to plan a symbolic batch for, or else 1.
    pub batch: Option<i64>,
    /// The size to plan other symbols for, or else one that leaves no layer short.
    pub length: Option<i64>,
    /// The type of activations and weights, or else the model's.
    pub dtype: Option<DType>,
    /// Whether kernels take in the nodes that follow their convolution.
    pub fuse: bool,
}

impl Default for ModelOptions {
    fn default() -> Self {
        let (dims, shapes) = (Vec::new(), Vec::new());
        Self {
            layout: Layout::Nchw,
            dims,
            shapes,
            batch: None,
            length: None,
            dtype: None,
            fuse: true,
        }
    }
}

impl ModelOptions {
    pub const BATCHES: RangeInclusive<i64> = 1..=1 << 16;
    pub const LENGTHS: RangeInclusive<i64> = 1..=1 << 24;
    pub const TYPES: &[DType] = &[DType::F32, DType::Bf16, DType::F16];

    pub(super) fn check(&self) -> Result<()> {
        let within = |what: &str, size: i64, range: RangeInclusive<i64>| {
            ensure!(range.contains(&size), "{what} must be 1 to {}, not {size}", range.end());
            Ok(())
        };
        self.batch.map_or(Ok(()), |batch| within("the batch", batch, Self::BATCHES))?;
        self.length.map_or(Ok(()), |length| within("the length", length, Self::LENGTHS))?;
        for (name, size) in &self.dims {
            within(&quoted(name), *size, 1..=MAGNITUDE)?;
        }
        for (name, shape) in &self.shapes {
            for size in shape {
                if let StatedSize::Fixed(size) = *size {
                    within(&format!("an extent of {}", quoted(name)), size, 1..=MAGNITUDE)?;
                }
            }
        }
        ensure!(
            self.dtype.is_none_or(|dtype| Self::TYPES.contains(&dtype)),
            "the type must be `f32`, `bf16` or `f16`"
        );
        Ok(())
    }
}
