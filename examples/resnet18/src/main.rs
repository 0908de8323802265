//! Classifies a photograph with the pretrained ResNet-18 `timm/resnet18.a1_in1k`.

mod model {
    kernelgen_runtime::include_kernels!("model");
}

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use clap::Parser;
use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageReader, RgbImage};

use model::resnet18::{Args, IMAGE_SHAPE, Model, PROBABILITIES_LEN};
use model::runtime::Context;

/// The names of ImageNet's classes, one a line.
const CLASSES: &str = include_str!("../classes.txt");
/// The share of a photograph's shorter side that the model sees, from its `config.json`.
const CROP: f64 = 0.95;

/// Classifies a photograph with ResNet-18
#[derive(Parser)]
struct Options {
    /// A JPEG or PNG file
    photograph: PathBuf,
    /// The file that `fetch-weights` wrote
    #[arg(long, value_name = "FILE", default_value = "target/resnet18/weights.safetensors")]
    weights: PathBuf,
}

fn main() -> Result<()> {
    let Options { photograph, weights } = Options::parse();
    let image = central_square(&photograph)
        .with_context(|| format!("cannot read {}", photograph.display()))?;
    let weights = fs::read(&weights).with_context(|| {
        format!("cannot read {}; examples/resnet18/fetch-weights writes it", weights.display())
    })?;

    let model = Model::from_weights(&weights)?;
    let mut probabilities = [0.0; PROBABILITIES_LEN];
    model
        .run(&mut Context::parallel(), Args { image: &image, probabilities: &mut probabilities })?;

    let mut ranking = Vec::from_iter(probabilities.into_iter().zip(CLASSES.lines()));
    ranking.sort_by(|a, b| b.0.total_cmp(&a.0));
    for (probability, class) in &ranking[..5] {
        println!("{:5.1} %  {class}", 100.0 * probability);
    }
    Ok(())
}

fn central_square(path: &Path) -> Result<RgbImage> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);

    let (width, height) = (image.width(), image.height());
    let side = (f64::from(width.min(height)) * CROP).ceil() as u32;
    let square = image.crop_imm((width - side) / 2, (height - side) / 2, side, side);
    let side = IMAGE_SHAPE[1] as u32;
    Ok(square.resize_exact(side, side, FilterType::CatmullRom).into_rgb8())
}
