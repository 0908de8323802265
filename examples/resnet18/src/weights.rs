//! The pretrained parameters, as timm stores them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use safetensors::{Dtype, SafeTensors};

const URL: &str = "https://huggingface.co/timm/resnet18.a1_in1k/resolve/main/model.safetensors";
const FILE: &str = "model.safetensors";
/// PyTorch's default for batch normalisation.
const EPSILON: f32 = 1e-5;

pub struct Weights(Vec<u8>);

impl Weights {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        let bytes = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        SafeTensors::deserialize(&bytes)
            .with_context(|| format!("{} is damaged", path.display()))?;
        Ok(Self(bytes))
    }

    pub fn tensor(&self, name: &str, length: usize) -> Result<Vec<f32>> {
        let file = SafeTensors::deserialize(&self.0)?;
        let view = file.tensor(name).context("the model is not timm's ResNet-18")?;
        let words = view.data().as_chunks().0;
        let fits = view.dtype() == Dtype::F32 && words.len() == length;
        ensure!(fits, "the model is not timm's ResNet-18: `{name}` has another type or shape");
        Ok(words.iter().map(|&word| f32::from_le_bytes(word)).collect())
    }

    /// The weights and bias that do the work of a convolution and the batch norm after it.
    pub fn folded(&self, conv: &str, norm: &str, shape: [usize; 4]) -> Result<[Vec<f32>; 2]> {
        let channels = shape[0];
        let mut weights = self.tensor(&format!("{conv}.weight"), shape.iter().product())?;
        let [scale, bias, mean, variance] = ["weight", "bias", "running_mean", "running_var"]
            .map(|name| self.tensor(&format!("{norm}.{name}"), channels));
        let (scale, mut bias, mean, variance) = (scale?, bias?, mean?, variance?);
        for (channel, filter) in weights.chunks_mut(shape[1..].iter().product()).enumerate() {
            let factor = scale[channel] / (variance[channel] + EPSILON).sqrt();
            filter.iter_mut().for_each(|weight| *weight *= factor);
            bias[channel] -= mean[channel] * factor;
        }
        Ok([weights, bias])
    }
}

/// The folder beside this program that holds the model, which the first call fetches.
pub fn download() -> Result<PathBuf> {
    let folder = env::current_exe()?.with_file_name("resnet18.a1_in1k");
    if !folder.join(FILE).exists() {
        eprintln!("Downloading {URL} to {}", folder.display());
        fs::create_dir_all(&folder)?;
        let partial = tempfile::NamedTempFile::new_in(&folder)?.into_temp_path();
        let mut curl = Command::new("curl");
        curl.args(["--fail", "--location", "--progress-bar", URL, "--output"]).arg(&partial);
        let status =
            curl.status().context("cannot run curl; fetch the file, and pass `--model`")?;
        ensure!(status.success(), "the download failed; fetch the file, and pass `--model`");
        partial.persist(folder.join(FILE))?;
    }
    Ok(folder)
}
