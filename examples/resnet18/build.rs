//! Generates the network without its trained weights.
//!
//! The code does not depend on their values, so noise stands in for the file that holds them.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

/// Enough `f32` to fill that file.
const VALUES: usize = 12_000_000;

fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    for file in ["model.toml", "resnet18.onnx"] {
        println!("cargo:rerun-if-changed={file}");
        fs::copy(file, folder.join(file))?;
    }
    // Each byte is such that any four in a row are a positive number of moderate size.
    let mut random = fastrand::Rng::with_seed(0);
    let words =
        (0..VALUES / 2).map(|_| random.u64(..) & 0x0303_0303_0303_0303 | 0x3c3c_3c3c_3c3c_3c3c);
    let noise = Vec::from_iter(words.map(u64::to_le_bytes));
    fs::write(folder.join("model.safetensors"), noise.as_flattened())?;
    Ok(kernelgen::Builder::new().cargo_directives(false).build(folder.join("model.toml"))?)
}
