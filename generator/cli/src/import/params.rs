//! The safetensors file of a model's parameters, in which a tensor is named `<kernel>.<field>`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use half::{bf16, f16};
use kernelgen::import::check_parameter_bytes;
use kernelgen::problem::DType;
use safetensors::Dtype;
use safetensors::tensor::TensorView;

use super::seal::{self, Origin};
use crate::tensor_file;

/// The key of the metadata that holds `values`.
const VALUES_KEY: &str = "kernelgen";

#[derive(Default)]
pub struct ParameterFile {
    tensors: BTreeMap<String, (Dtype, Vec<usize>, Vec<u8>)>,
    /// The model's name for each field that the caller supplies or gets.
    values: BTreeMap<String, String>,
    bytes: usize,
    /// The checksum of the model, with its external data.
    pub model: u64,
}

impl ParameterFile {
    /// Stores `numbers`, rounded to `dtype` if that is floating point. Else they are values of it.
    pub fn insert(
        &mut self,
        kernel: &str,
        field: &str,
        dtype: DType,
        shape: &[i64],
        numbers: &[f32],
    ) -> Result<()> {
        let numbers = numbers.iter().copied();
        let (dtype, bytes): (_, Vec<_>) = match dtype {
            DType::F16 => {
                (Dtype::F16, numbers.map(f16::from_f32).flat_map(f16::to_le_bytes).collect())
            }
            DType::Bf16 => {
                (Dtype::BF16, numbers.map(bf16::from_f32).flat_map(bf16::to_le_bytes).collect())
            }
            DType::U8 => (Dtype::U8, numbers.map(|x| x as u8).collect()),
            DType::I8 => (Dtype::I8, numbers.map(|x| (x as i8).cast_unsigned()).collect()),
            DType::I32 => (Dtype::I32, numbers.flat_map(|x| (x as i32).to_le_bytes()).collect()),
            DType::F32 => (Dtype::F32, numbers.flat_map(f32::to_le_bytes).collect()),
        };
        self.bytes += bytes.len();
        check_parameter_bytes(self.bytes)?;
        let shape = shape.iter().map(|&extent| extent as usize).collect();
        self.tensors.insert(format!("{kernel}.{field}"), (dtype, shape, bytes));
        Ok(())
    }

    /// Records that a field stands for a value of the model.
    pub fn link(&mut self, kernel: &str, field: &str, value: &str) {
        self.values.insert(format!("{kernel}.{field}"), value.to_owned());
    }

    pub fn origin(&self, spec: &Path) -> Origin {
        Origin::new(self.model, spec)
    }

    /// The file that goes with `spec`.
    pub fn serialize(&self, spec: &Path) -> Result<Vec<u8>> {
        let views = self.tensors.iter().map(|(name, (dtype, shape, bytes))| {
            Ok((&**name, TensorView::new(*dtype, shape.clone(), bytes)?))
        });
        let values = serde_json::to_string(&self.values)?;
        let metadata = [seal::BLANK, (VALUES_KEY, &values)].into();
        let mut file = Vec::new();
        file.try_reserve_exact(self.bytes + tensor_file::HEADER_BYTES as usize + 8)?;
        tensor_file::write(&mut file, &metadata, views.collect::<Result<_>>()?)?;
        seal::apply(&mut file, self.origin(spec))?;
        Ok(file)
    }
}
