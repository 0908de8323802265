//! Random channels and spatial axes.

use super::{Kernel, Rng, one_in, pick};

/// Channel counts below, at and above each vector and the usual tile widths.
const CHANNELS: &[i64] = &[
    1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 23, 24, 25, 31, 32, 33, 47, 48, 63, 64, 65, 80, 97, 130,
];

/// The most multiply-adds of a random kernel, which keeps the naive reference quick.
const MAX_MULTIPLY_ADDS: i64 = 1_500_000;

/// The most elements of a random tensor.
const MAX_ELEMENTS: i64 = 60_000;

#[derive(Clone, Copy, Debug)]
pub struct Channels {
    groups: i64,
    /// In each group.
    inputs: i64,
    /// In each group.
    outputs: i64,
}

impl Channels {
    pub fn dense(rng: &mut Rng) -> Self {
        Self { groups: 1, inputs: pick(rng, CHANNELS), outputs: pick(rng, CHANNELS) }
    }

    /// Many on one side, and few enough on the other to leave room for pixels.
    pub fn deep(rng: &mut Rng) -> Self {
        let (many, other) = (pick(rng, &[64, 65, 97, 130]), pick(rng, &[3, 8, 17, 64]));
        let (inputs, outputs) = if rng.bool() { (many, other) } else { (other, many) };
        Self { groups: 1, inputs, outputs }
    }

    /// Up to eight channels on one side or both.
    pub fn thin(rng: &mut Rng) -> Self {
        let (few, other) = (rng.i64(1..=8), pick(rng, CHANNELS));
        let (inputs, outputs) = if rng.bool() { (few, other) } else { (other, few) };
        Self { groups: 1, inputs, outputs }
    }

    /// Groups that share a vector, uneven ones, or wide ones.
    pub fn grouped(rng: &mut Rng) -> Self {
        match rng.u8(..3) {
            0 => {
                let width = pick(rng, &[2, 4, 8]);
                let groups = pick(rng, &[2, 3, 4, 5, 8, 9, 16, 17, 32]);
                Self { groups, inputs: width, outputs: width }
            }
            1 => Self { groups: rng.i64(2..=9), inputs: rng.i64(2..=9), outputs: rng.i64(1..=9) },
            _ => Self { groups: rng.i64(2..=4), ..Self::dense(rng) },
        }
    }

    pub fn depthwise(rng: &mut Rng) -> Self {
        let multiplier = pick(rng, &[1, 1, 1, 1, 1, 2, 2, 3, 4, 8, 17]);
        Self { groups: pick(rng, &CHANNELS[1..]), inputs: 1, outputs: multiplier }
    }

    pub fn with_even_inputs(self) -> Self {
        Self { inputs: self.inputs + self.inputs % 2, ..self }
    }

    pub fn any(rng: &mut Rng) -> Self {
        pick(rng, &[Self::dense, Self::dense, Self::thin, Self::grouped, Self::depthwise])(rng)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub input: i64,
    pub kernel: i64,
    pub stride: i64,
    pub dilation: i64,
    pub padding: [i64; 2],
}

impl Axis {
    /// An axis like those of real networks.
    pub fn usual(rng: &mut Rng, rank: usize) -> Self {
        let kernel = pick(rng, &[1, 1, 2, 3, 3, 3, 4, 5, 7]);
        let stride = pick(rng, &[1, 1, 1, 1, 2, 2, 3, 4]);
        let dilation = pick(rng, &[1, 1, 1, 1, 2, 3]);
        Self { stride, ..Self::unit_stride(rng, rank, kernel, dilation) }
    }

    pub fn unit_stride(rng: &mut Rng, rank: usize, kernel: i64, dilation: i64) -> Self {
        let longest = [150, 30, 10][rank - 1];
        let input = if one_in(rng, 6) { rng.i64(1..=4) } else { rng.i64(1..=longest) };
        let overhang = (kernel - 1) * dilation;
        let padding = match rng.u8(..6) {
            0 => [0, 0],
            1 | 2 => [rng.i64(-1..=overhang + 2), rng.i64(-1..=overhang + 2)],
            _ => [overhang / 2, overhang - overhang / 2],
        };
        Self { input, kernel, stride: 1, dilation, padding }
    }

    /// Long filters and steps, with padding that crops or is wider than the filter or a tile.
    pub fn extreme(rng: &mut Rng, rank: usize) -> Self {
        let widest = [70, 35, 8][rank - 1];
        let mut side = || match rng.u8(..4) {
            0 => rng.i64(-5..0),
            1 => rng.i64(0..=widest),
            _ => rng.i64(0..=8),
        };
        let padding = [side(), side()];
        let kernel = rng.i64(1..=[33, 9, 4][rank - 1]);
        let stride = pick(rng, &[1, 1, 1, 2, 3, 5, 8, 17]);
        let dilation = pick(rng, &[1, 1, 1, 2, 4, 6, 13]);
        Self { kernel, stride, dilation, padding, ..Self::usual(rng, rank) }
    }

    pub fn reach(&self) -> i64 {
        (self.kernel - 1) * self.dilation + 1
    }
}

#[derive(Clone, Debug)]
pub struct Shape {
    pub transposed: bool,
    pub channels: Channels,
    pub axes: Vec<Axis>,
}

impl Shape {
    /// One to three axes from `axis`.
    pub fn axes(rng: &mut Rng, axis: fn(&mut Rng, usize) -> Axis) -> Vec<Axis> {
        let rank = pick(rng, &[1, 2, 2, 2, 3]);
        (0..rank).map(|_| axis(rng, rank)).collect()
    }

    /// Sets the keys of the shape, unless it has no output or is too large.
    pub fn write(&self, rng: &mut Rng, kernel: Kernel) -> Option<Kernel> {
        let batch = pick(rng, &[1, 1, 1, 2, 3, 5]);
        let names: &[_] = match self.axes.len() {
            1 => &["same", "same_lower", "causal"],
            _ => &["same", "same_lower"],
        };
        let named = one_in(rng, 8).then(|| pick(rng, names));
        let mut output_padding = Vec::new();
        let (mut inputs, mut outputs, mut taps) = (batch, batch, 1);
        for axis in &self.axes {
            let extra = if rng.bool() { rng.i64(0..axis.stride.max(axis.dilation)) } else { 0 };
            let padding = axis.padding[0] + axis.padding[1];
            let span = if self.transposed {
                (axis.input - 1) * axis.stride + axis.reach() + extra - padding
            } else {
                axis.input + padding - axis.reach() + 1
            };
            if span < 1 {
                return None;
            }
            outputs *= match (self.transposed, named) {
                (true, Some(_)) => axis.input * axis.stride,
                (true, None) => span,
                (false, Some(_)) => (axis.input - 1) / axis.stride + 1,
                (false, None) => (span - 1) / axis.stride + 1,
            };
            inputs *= axis.input;
            taps *= axis.kernel;
            output_padding.push(extra);
        }

        let Channels { groups, inputs: group_inputs, outputs: group_outputs } = self.channels;
        let (in_channels, out_channels) = (groups * group_inputs, groups * group_outputs);
        let weights = taps * group_inputs * out_channels;
        let elements = (inputs * in_channels).max(outputs * out_channels).max(weights);
        let pixels = if self.transposed { inputs } else { outputs };
        if pixels * weights > MAX_MULTIPLY_ADDS || elements > MAX_ELEMENTS {
            return None;
        }

        let per_axis = |value: fn(&Axis) -> i64| {
            format!("{:?}", self.axes.iter().map(value).collect::<Vec<_>>())
        };
        let kernel = kernel
            .with("batch", batch)
            .with("groups", groups)
            .with("in_channels", in_channels)
            .with("out_channels", out_channels)
            .with("input_size", per_axis(|axis| axis.input))
            .with("kernel_size", per_axis(|axis| axis.kernel))
            .with("stride", per_axis(|axis| axis.stride))
            .with("dilation", per_axis(|axis| axis.dilation));
        let padding: Vec<_> = self.axes.iter().map(|axis| axis.padding).collect();
        let kernel = match named {
            Some(name) => kernel.with_word("padding", name),
            None => kernel.with("padding", format!("{padding:?}")),
        };
        Some(if self.transposed {
            kernel.with_word("op", "deconv").with("output_padding", format!("{output_padding:?}"))
        } else {
            kernel
        })
    }
}
