//! Turns a photograph into the network's input.

use std::path::Path;

use anyhow::Result;
use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageReader};

use crate::kernels::conv1;

// These are from the model's `config.json`.
const CROP: f64 = 0.95;
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

/// The central square, scaled and normalised, with channels last.
pub fn read(path: &Path) -> Result<Vec<f32>> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);

    let (width, height) = (image.width(), image.height());
    let side = (f64::from(width.min(height)) * CROP).ceil() as u32;
    let square = image.crop_imm((width - side) / 2, (height - side) / 2, side, side);
    let side = conv1::SRC_SHAPE[1] as u32;
    let pixels = square.resize_exact(side, side, FilterType::CatmullRom).into_rgb32f();
    let normalised =
        |(index, value): (usize, f32)| (value - MEAN[index % 3]) / DEVIATION[index % 3];
    Ok(pixels.into_raw().into_iter().enumerate().map(normalised).collect())
}
