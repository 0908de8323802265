//! The safetensors file of a model's parameters, in which a tensor is named `<kernel>.<field>`.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use half::{bf16, f16};
use kernelgen::problem::DType;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

/// The one key of the metadata, since several would be written in no fixed order.
const METADATA_KEY: &str = "kernelgen";
const BYTES: usize = 4 << 30;

#[derive(Default)]
pub struct Parameters {
    tensors: BTreeMap<String, (Dtype, Vec<usize>, Vec<u8>)>,
    /// The model's name for each field that the caller supplies or gets.
    values: BTreeMap<String, String>,
    bytes: usize,
}

impl Parameters {
    /// Stores `numbers`, rounded to a floating-point `dtype`.
    pub fn insert(
        &mut self,
        [kernel, field]: [&str; 2],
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
            _ => (Dtype::F32, numbers.flat_map(f32::to_le_bytes).collect()),
        };
        self.bytes += bytes.len();
        check_size(self.bytes)?;
        let shape = shape.iter().map(|&extent| extent as usize).collect();
        self.tensors.insert(format!("{kernel}.{field}"), (dtype, shape, bytes));
        Ok(())
    }

    /// Records that a field stands for a value of the model.
    pub fn link(&mut self, [kernel, field]: [&str; 2], value: &str) {
        self.values.insert(format!("{kernel}.{field}"), value.to_owned());
    }

    pub fn serialize(&self) -> Result<Vec<u8>> {
        let views = self.tensors.iter().map(|(name, (dtype, shape, bytes))| {
            Ok((name, TensorView::new(*dtype, shape.clone(), bytes)?))
        });
        let metadata = [(METADATA_KEY.to_owned(), serde_json::to_string(&self.values)?)];
        let views = views.collect::<Result<Vec<_>>>()?;
        Ok(safetensors::serialize(views, Some(HashMap::from(metadata)))?)
    }
}

pub fn check_size(bytes: usize) -> Result<()> {
    ensure!(bytes <= BYTES, "the parameters exceed the limit of {} GiB", BYTES >> 30);
    Ok(())
}

/// A safetensors file, with a kernel's tensors from the file at `params` for the fields that it lacks.
pub fn supplement(input: Vec<u8>, params: Option<&Path>, kernel: &str) -> Result<Vec<u8>> {
    let Some(path) = params else { return Ok(input) };
    let given = SafeTensors::deserialize(&input).context("it is not a safetensors file")?;
    let context = || format!("cannot read the parameters in {}", path.display());
    let bytes = fs::read(path).with_context(context)?;
    let stored = SafeTensors::deserialize(&bytes).with_context(context)?;
    let own = stored
        .iter()
        .filter_map(|(name, view)| Some((name.strip_prefix(kernel)?.strip_prefix('.')?, view)));
    let mut fields = BTreeMap::from_iter(own);
    fields.extend(given.iter());
    Ok(safetensors::serialize(fields, None)?)
}

/// Whether an import wrote the file.
pub fn is_imported(path: &Path) -> bool {
    let is_marked = |bytes: Vec<u8>| {
        let (_, header) = SafeTensors::read_metadata(&bytes).ok()?;
        Some(header.metadata().as_ref()?.contains_key(METADATA_KEY))
    };
    path.is_file() && fs::read(path).ok().and_then(is_marked) == Some(true)
}

/// What a number becomes when it is stored as `dtype`.
pub fn rounded(number: f32, dtype: DType) -> f32 {
    match dtype {
        DType::F16 => f16::from_f32(number).to_f32(),
        DType::Bf16 => bf16::from_f32(number).to_f32(),
        _ => number,
    }
}
