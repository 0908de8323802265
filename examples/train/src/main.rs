//! Trains two convolution layers to find the edges in an image, by gradient descent.
//!
//! Run it with `cargo run -p kernelgen-example-train`. The kernels are in `kernels.toml`.

mod kernels {
    kernelgen_runtime::include_kernels!("kernels");
}

use fastrand::Rng;
use kernels::runtime::{Context, Error};
use kernels::{hidden, hidden_weights, output, output_data, output_weights};

const STEPS: usize = 300;
const LEARNING_RATE: f32 = 0.1;

fn main() -> Result<(), Error> {
    for (step, loss) in train()?.iter().enumerate().step_by(20) {
        println!("step {step:3}: loss {loss:.5}");
    }
    Ok(())
}

/// Returns each step's mean squared error, on images that the network has not seen before.
fn train() -> Result<Vec<f32>, Error> {
    let mut random = Rng::with_seed(1);
    let mut w1 = Parameter::new(noise(&mut random, hidden::WEIGHTS_LEN, 0.5));
    let mut b1 = Parameter::new(vec![0.0; hidden::BIAS_LEN]);
    let mut w2 = Parameter::new(noise(&mut random, output::WEIGHTS_LEN, 0.1));
    let mut b2 = Parameter::new(vec![0.0; output::BIAS_LEN]);

    let mut hidden = hidden::Kernel::new(hidden::Params { weights: &w1.value, bias: &b1.value })?;
    let mut output = output::Kernel::new(output::Params { weights: &w2.value, bias: &b2.value })?;
    let mut output_data = output_data::Kernel::new(output_data::Params { weights: &w2.value })?;
    let output_weights = output_weights::Kernel::new(output_weights::Params {})?;
    let hidden_weights = hidden_weights::Kernel::new(hidden_weights::Params {})?;

    let context = &mut Context::parallel();
    let [mut features, mut diff_features] = [(); 2].map(|_| vec![0.0; hidden::DST_LEN]);
    let [mut guess, mut diff_guess] = [(); 2].map(|_| vec![0.0; output::DST_LEN]);
    let mut losses = Vec::new();
    for _ in 0..STEPS {
        let images = noise(&mut random, hidden::SRC_LEN, 1.0);
        hidden.run(context, hidden::Args { src: &images, dst: &mut features })?;
        output.run(context, output::Args { src: &features, dst: &mut guess })?;
        losses.push(mean_squared_error(&guess, &edges(&images), &mut diff_guess));

        let args = output_weights::Args {
            src: &features,
            diff_dst: &diff_guess,
            diff_weights: &mut w2.gradient,
            diff_bias: &mut b2.gradient,
        };
        output_weights.run(context, args)?;
        let args = output_data::Args { diff_dst: &diff_guess, diff_src: &mut diff_features };
        output_data.run(context, args)?;
        // Post-ops belong to the forward pass, so the gradient of `relu` is ours to apply.
        for (diff, &feature) in diff_features.iter_mut().zip(&features) {
            *diff = if feature > 0.0 { *diff } else { 0.0 };
        }
        let args = hidden_weights::Args {
            src: &images,
            diff_dst: &diff_features,
            diff_weights: &mut w1.gradient,
            diff_bias: &mut b1.gradient,
        };
        hidden_weights.run(context, args)?;

        for parameter in [&mut w1, &mut b1, &mut w2, &mut b2] {
            parameter.descend();
        }
        // Each kernel has its own packed copy of the parameters.
        hidden.repack(hidden::Params { weights: &w1.value, bias: &b1.value })?;
        output.repack(output::Params { weights: &w2.value, bias: &b2.value })?;
        output_data.repack(output_data::Params { weights: &w2.value })?;
    }
    Ok(losses)
}

struct Parameter {
    value: Vec<f32>,
    gradient: Vec<f32>,
}

impl Parameter {
    fn new(value: Vec<f32>) -> Self {
        Self { gradient: vec![0.0; value.len()], value }
    }

    fn descend(&mut self) {
        for (value, gradient) in self.value.iter_mut().zip(&self.gradient) {
            *value -= LEARNING_RATE * gradient;
        }
    }
}

/// Uniform within `size` of zero.
fn noise(random: &mut Rng, length: usize, size: f32) -> Vec<f32> {
    (0..length).map(|_| size * (2.0 * random.f32() - 1.0)).collect()
}

/// What the network is to learn, and no single convolution can: how far each pixel is from the
/// one to its right.
fn edges(images: &[f32]) -> Vec<f32> {
    let [_batch, _height, width, _channels] = hidden::SRC_SHAPE;
    let pairs = images.chunks(width).flat_map(|row| row.iter().zip(row[1..].iter().chain(&[0.0])));
    pairs.map(|(pixel, right)| (pixel - right).abs()).collect()
}

/// Also writes its gradient with respect to `guess`.
fn mean_squared_error(guess: &[f32], target: &[f32], gradient: &mut [f32]) -> f32 {
    let (count, mut sum) = (guess.len() as f32, 0.0);
    for ((guess, target), gradient) in guess.iter().zip(target).zip(gradient) {
        sum += (guess - target).powi(2);
        *gradient = 2.0 * (guess - target) / count;
    }
    sum / count
}

#[test]
fn the_loss_falls() {
    let losses = train().unwrap();
    let (first, last) = (losses[0], losses[STEPS - 1]);
    // The best constant guess leaves about 0.22.
    assert!(first > 0.22 && last < 0.03, "from {first} to {last}");
}
