//! ResNet-18, with channels last. The kernels also do the batch norms, the activations and the
//! residual additions, which leaves two poolings and the classifier to plain Rust.

use std::mem;

use anyhow::Result;

use crate::kernels::runtime::{Context, Error, Isa};
use crate::kernels::*;
use crate::weights::Weights;

pub const CLASSES: usize = 1000;
const FEATURES: usize = layer4_1_conv2::DST_SHAPE[3];

pub struct Network {
    pub isa: Isa,
    stem: conv1::Kernel,
    blocks: [Block; 8],
    /// A row of `CLASSES` for each feature.
    classifier: Vec<f32>,
    class_bias: Vec<f32>,
    activations: Activations,
}

/// Each is long enough for any block, which reads `input` and writes `output`.
struct Activations {
    input: Vec<f32>,
    middle: Vec<f32>,
    shortcut: Vec<f32>,
    output: Vec<f32>,
}

/// A closure, since each kernel has a type of its own.
type Block = Box<dyn Fn(&mut Context, &mut Activations) -> Result<(), Error> + Send>;

/// The kernel of a module, with the parameters of a convolution and of its batch norm.
macro_rules! kernel {
    ($weights:expr, $module:ident, $conv:expr, $norm:expr) => {{
        let [weights, bias] = $weights.folded($conv, $norm, $module::WEIGHTS_SHAPE)?;
        $module::Kernel::new($module::Params { weights: &weights, bias: &bias })?
    }};
}

/// Two convolutions, and a third on the shortcut where the block halves the image.
macro_rules! block {
    ($weights:expr, $name:literal, $first:ident, $second:ident $(, $down:ident)?) => {{
        let first = kernel!($weights, $first, concat!($name, ".conv1"), concat!($name, ".bn1"));
        let second = kernel!($weights, $second, concat!($name, ".conv2"), concat!($name, ".bn2"));
        $(let down = kernel!(
            $weights, $down, concat!($name, ".downsample.0"), concat!($name, ".downsample.1")
        );)?
        Box::new(move |context: &mut Context, all: &mut Activations| {
            let src = &all.input[..$first::SRC_LEN];
            let middle = &mut all.middle[..$first::DST_LEN];
            first.run(context, $first::Args { src, dst: middle })?;
            $(let src = {
                let dst = &mut all.shortcut[..$down::DST_LEN];
                down.run(context, $down::Args { src, dst })?;
                &*dst
            };)?
            let dst = &mut all.output[..$second::DST_LEN];
            second.run(context, $second::Args { src: middle, residual: src, dst })
        })
    }};
}

impl Network {
    pub fn new(weights: &Weights) -> Result<Self> {
        let stem = kernel!(weights, conv1, "conv1", "bn1");
        let blocks: [Block; 8] = [
            block!(weights, "layer1.0", layer1_0_conv1, layer1_0_conv2),
            block!(weights, "layer1.1", layer1_1_conv1, layer1_1_conv2),
            block!(weights, "layer2.0", layer2_0_conv1, layer2_0_conv2, layer2_0_downsample_0),
            block!(weights, "layer2.1", layer2_1_conv1, layer2_1_conv2),
            block!(weights, "layer3.0", layer3_0_conv1, layer3_0_conv2, layer3_0_downsample_0),
            block!(weights, "layer3.1", layer3_1_conv1, layer3_1_conv2),
            block!(weights, "layer4.0", layer4_0_conv1, layer4_0_conv2, layer4_0_downsample_0),
            block!(weights, "layer4.1", layer4_1_conv1, layer4_1_conv2),
        ];
        let by_class = weights.tensor("fc.weight", CLASSES * FEATURES)?;
        let turned = |index| by_class[index % CLASSES * FEATURES + index / CLASSES];
        let [input, middle, shortcut, output] = [(); 4].map(|()| vec![0.0; conv1::DST_LEN]);
        Ok(Self {
            isa: stem.isa(),
            stem,
            blocks,
            classifier: (0..by_class.len()).map(turned).collect(),
            class_bias: weights.tensor("fc.bias", CLASSES)?,
            activations: Activations { input, middle, shortcut, output },
        })
    }

    pub fn run(
        &mut self,
        context: &mut Context,
        image: &[f32],
        logits: &mut [f32],
    ) -> Result<(), Error> {
        let all = &mut self.activations;
        self.stem.run(context, conv1::Args { src: image, dst: &mut all.middle })?;
        max_pool(&all.middle, &mut all.input[..layer1_0_conv1::SRC_LEN]);
        for block in &self.blocks {
            block(context, all)?;
            mem::swap(&mut all.input, &mut all.output);
        }

        let pixels = all.input[..layer4_1_conv2::DST_LEN].chunks(FEATURES);
        logits.copy_from_slice(&self.class_bias);
        for (feature, row) in self.classifier.chunks(CLASSES).enumerate() {
            let mean =
                pixels.clone().map(|pixel| pixel[feature]).sum::<f32>() / pixels.len() as f32;
            logits.iter_mut().zip(row).for_each(|(logit, weight)| *logit += mean * weight);
        }
        Ok(())
    }
}

/// Over 3 × 3 pixels, with a stride of 2 and a padding of 1.
fn max_pool(src: &[f32], dst: &mut [f32]) {
    const SIDE: usize = conv1::DST_SHAPE[1];
    const CHANNELS: usize = conv1::DST_SHAPE[3];
    let pixels = src.as_chunks::<CHANNELS>().0;
    // Taking the border's pixel twice changes no maximum.
    let window = |centre: usize| [centre.saturating_sub(1), centre, centre + 1];
    for (index, greatest) in dst.as_chunks_mut::<CHANNELS>().0.iter_mut().enumerate() {
        let [rows, columns] = [index / (SIDE / 2), index % (SIDE / 2)].map(|at| window(2 * at));
        *greatest = [f32::MIN; CHANNELS];
        for pixel in rows.iter().flat_map(|row| columns.map(|column| &pixels[row * SIDE + column]))
        {
            for (greatest, &value) in greatest.iter_mut().zip(pixel) {
                *greatest = if value > *greatest { value } else { *greatest };
            }
        }
    }
}
