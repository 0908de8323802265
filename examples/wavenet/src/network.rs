//! The layers and their state. Only making them allocates.

use fastrand::Rng;

use crate::kernels::runtime::{Context, Error};
use crate::kernels::{self, input, output};

/// The most samples of a block.
pub const BLOCK: usize = input::LONGEST_BLOCK;
const CHANNELS: usize = input::BIAS_LEN;

/// Takes one block of features to the next.
type Layer = Box<dyn FnMut(&mut Context, &[f32], &mut [f32]) -> Result<(), Error> + Send>;

pub struct Network {
    context: Context,
    layers: Vec<Layer>,
    buffers: [Vec<f32>; 2],
}

impl Network {
    pub fn new() -> Result<Self, Error> {
        let (mut context, mut random) =
            (Context::serial().flush_subnormals(true), Rng::with_seed(1));
        let mut noise = |count: usize, scale: f32| -> Vec<f32> {
            (0..count).map(|_| (random.f32() * 2.0 - 1.0) * scale).collect()
        };
        // Each kernel has types of its own.
        macro_rules! layer {
            ($name:ident $(, $operand:ident)?) => {{
                use kernels::$name::{Args, BIAS_LEN, Kernel, Params, SCRATCH, Stream, WEIGHTS_LEN};
                let weights = &noise(WEIGHTS_LEN, (BIAS_LEN as f32 / WEIGHTS_LEN as f32).sqrt());
                let kernel = Kernel::new(Params { weights, bias: &noise(BIAS_LEN, 0.01) })?;
                let mut stream = Stream::new()?;
                context.reserve(SCRATCH)?;
                Box::new(move |context: &mut Context, src: &[f32], dst: &mut [f32]| {
                    stream.run(&kernel, context, Args { src, $($operand: src,)? dst })
                }) as Layer
            }};
        }
        let layers = vec![
            layer!(input),
            layer!(dilated_1, residual),
            layer!(dilated_2, residual),
            layer!(dilated_4, residual),
            layer!(dilated_8, residual),
            layer!(dilated_16, residual),
            layer!(dilated_32, residual),
            layer!(dilated_64, residual),
            layer!(dilated_128, residual),
            layer!(dilated_256, residual),
            layer!(dilated_512, residual),
            layer!(output),
        ];
        Ok(Self { context, layers, buffers: [(); 2].map(|()| vec![0.0; output::SRC_LEN]) })
    }

    /// Replaces the next samples, at most [`BLOCK`], by the network's.
    pub fn process(&mut self, samples: &mut [f32]) -> Result<(), Error> {
        let [first, dilated @ .., last] = &mut self.layers[..] else {
            unreachable!("there are twelve")
        };
        let [mut from, mut to] =
            self.buffers.each_mut().map(|all| &mut all[..samples.len() * CHANNELS]);
        first(&mut self.context, samples, from)?;
        for layer in dilated {
            layer(&mut self.context, from, to)?;
            (from, to) = (to, from);
        }
        last(&mut self.context, from, samples)
    }
}
