//! Every operation and pass as one shape: a filter that leads from one tensor to another.
//!
//! `backward_data` is the forward operation with its walks transposed and its channels exchanged,
//! and `deconv` is `conv` with those two passes exchanged. A weight gradient reads both tensors of
//! the direction that is not transposed.

use super::arithmetic::Element;
use super::walk::{Walk, inside};
use crate::int::{Int, ceil_div};
use crate::problem::{Layout, Op, Pass, Problem};

/// The batch and three spatial axes. A problem with fewer gets leading axes of one position.
pub const AXES: usize = 4;
/// The innermost axis, along which tiles lie.
pub const ROW: usize = AXES - 1;

#[derive(Clone, Debug)]
pub struct Filter {
    pub walks: [Walk; AXES],
    pub groups: i64,
    /// Channels of a group in `input`.
    pub inputs: i64,
    /// Channels of a group in `output`.
    pub outputs: i64,
    pub input: Tensor,
    pub output: Tensor,
    pub weights: Weights,
}

#[derive(Clone, Copy, Debug)]
pub struct Tensor {
    /// Its index in `Args`.
    pub field: usize,
    pub element: Element,
    /// Only an input's counts; the epilogue applies an output's.
    pub has_zero_point: bool,
    pub channels: i64,
    pub strides: Strides,
}

/// Steps in elements.
#[derive(Clone, Copy, Debug)]
pub struct Strides {
    pub axes: [i64; AXES],
    /// Within a block, if there are blocks.
    pub channel: i64,
    pub block: Option<Block>,
}

#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub channels: i64,
    pub step: i64,
}

/// Steps in the plain weights, whose taps are innermost.
#[derive(Clone, Copy, Debug)]
pub struct Weights {
    pub element: Element,
    pub has_zero_point: bool,
    pub group: i64,
    pub input: i64,
    pub output: i64,
}

impl Filter {
    pub fn new(problem: &Problem) -> Filter {
        let deconv = problem.op == Op::Deconv;
        let from_src = match problem.pass {
            Pass::Forward => true,
            Pass::BackwardData => false,
            Pass::BackwardWeights => !deconv,
        };
        let transposed = from_src == deconv;
        let mut walks = [Walk::pointwise(1); AXES];
        walks[0] = Walk::pointwise(problem.batch);
        for (walk, axis) in walks[AXES - problem.axes.len()..].iter_mut().zip(&problem.axes) {
            let (inputs, outputs) =
                if from_src { (axis.input, axis.output) } else { (axis.output, axis.input) };
            let (taps, stride, dilation, pad) =
                (axis.kernel, axis.stride, axis.dilation, axis.pad_begin);
            *walk = Walk { inputs, outputs, taps, stride, dilation, pad, transposed }.simplified();
        }
        let last = problem.args().len() - 1;
        let (src_field, dst_field) = match problem.pass {
            Pass::Forward => (0, last),
            Pass::BackwardData => (last, 0),
            Pass::BackwardWeights => (0, 1),
        };
        let src = (src_field, problem.types.src, problem.in_channels, problem.src_layout);
        let dst = (dst_field, problem.types.dst, problem.out_channels, problem.dst_layout);
        let tensor = |(field, dtype, channels, layout), extents| Tensor {
            field,
            element: Element::from(dtype),
            has_zero_point: field == 0 && problem.zero_points.src.is_some(),
            channels,
            strides: Strides::new(layout, channels, extents),
        };
        let (input, output) = if from_src { (src, dst) } else { (dst, src) };
        let input = tensor(input, walks.map(|walk| walk.inputs));
        let output = tensor(output, walks.map(|walk| walk.outputs));
        let (groups, taps) = (problem.groups, problem.taps());
        let (inputs, outputs) = (input.channels / groups, output.channels / groups);
        let (input_step, output_step) =
            if transposed { (outputs * taps, taps) } else { (taps, inputs * taps) };

        let weights = Weights {
            element: problem.types.weights.into(),
            has_zero_point: problem.zero_points.weights.is_some(),
            group: inputs * outputs * taps,
            input: input_step,
            output: output_step,
        };
        Filter { walks, groups, inputs, outputs, input, output, weights }.with_long_rows()
    }

    /// Folds outer axes into the row while the filter spans neither, so that tiles run across the ends of rows.
    fn with_long_rows(mut self) -> Filter {
        for axis in (0..ROW).rev() {
            let (outer, row) = (self.walks[axis], self.walks[ROW]);
            let continues = |tensor: &Tensor| {
                tensor.strides.axes[axis] == tensor.strides.axes[ROW] * row.inputs
            };
            if row.is_pointwise()
                && outer.is_pointwise()
                && continues(&self.input)
                && continues(&self.output)
            {
                self.walks[ROW] = Walk::pointwise(outer.inputs * row.inputs);
                self.walks[axis] = Walk::pointwise(1);
            }
        }
        self
    }

    pub fn taps(&self) -> i64 {
        self.walks.iter().map(|walk| walk.taps).product()
    }

    /// The taps between neighbours along each axis of the filter.
    pub fn tap_strides(&self) -> [i64; AXES] {
        dense_strides(self.walks.map(|walk| walk.taps), 1)
    }

    /// Estimates the share of all products whose tap does not fall on padding.
    pub fn valid_share(&self) -> f64 {
        self.valid_products()
            / self.volume(|walk| walk.taps)
            / self.volume(|walk| if walk.transposed { walk.inputs } else { walk.outputs })
    }

    /// Estimates the terms of an average output, as a share of the most that one can have.
    pub fn fill(&self) -> f64 {
        self.valid_products()
            / self.volume(|walk| walk.phase_taps())
            / self.volume(|walk| walk.outputs)
    }

    /// For one pair of channels, from a sample of the taps.
    fn valid_products(&self) -> f64 {
        let products = |walk: &Walk| {
            let (narrow, wide) = if walk.transposed {
                (walk.inputs, walk.outputs)
            } else {
                (walk.outputs, walk.inputs)
            };
            let sampled = (0..walk.taps).step_by(ceil_div(walk.taps, 64) as usize);
            let valid = sampled.clone().map(|tap| {
                let range = inside(
                    &(tap * walk.dilation - walk.pad).into(),
                    walk.stride,
                    &narrow.into(),
                    wide,
                );
                (range.end - range.start).offset as f64
            });
            valid.sum::<f64>() * walk.taps as f64 / sampled.count() as f64
        };
        self.walks.iter().map(products).product()
    }

    /// The product of some figure of each walk.
    pub fn volume(&self, figure: impl Fn(&Walk) -> i64) -> f64 {
        self.walks.iter().map(|walk| figure(walk) as f64).product()
    }
}

/// The steps of a row-major array whose innermost step is `unit`.
pub fn dense_strides<const N: usize>(extents: [i64; N], unit: i64) -> [i64; N] {
    std::array::from_fn(|axis| extents[axis + 1..].iter().product::<i64>() * unit)
}

impl Tensor {
    /// Whether it is laid out as a band is.
    pub fn is_plain(&self) -> bool {
        self.element == Element::F32 && self.strides.is_channels_last()
    }

    /// Whether its bytes, read as unsigned, differ from the numbers that they stand for.
    pub fn is_offset(&self) -> bool {
        self.has_zero_point || self.element == Element::I8
    }
}

impl Strides {
    fn new(layout: Layout, channels: i64, extents: [i64; AXES]) -> Strides {
        let pixels: i64 = extents[1..].iter().product();
        let block = match layout {
            Layout::Nchw if channels > 1 && pixels > 1 => 1,
            Layout::Nhwc | Layout::Nchw => return Strides::channels_last(extents, channels),
            Layout::Nchw8c | Layout::Nchw16c => layout.block().unwrap_or(1),
        };
        let mut axes = dense_strides(extents, block);
        axes[0] *= ceil_div(channels, block);
        match block {
            1 => Strides { axes, channel: pixels, block: None },
            _ => Strides {
                axes,
                channel: 1,
                block: Some(Block { channels: block, step: pixels * block }),
            },
        }
    }

    /// Channels-last, with `pitch` elements from one pixel to the next.
    pub fn channels_last(extents: [i64; AXES], pitch: i64) -> Strides {
        Strides { axes: dense_strides(extents, pitch), channel: 1, block: None }
    }

    pub fn channel_offset(&self, channel: &Int) -> Int {
        match self.block {
            None => channel * self.channel,
            Some(block) => {
                channel + channel.floor_div(block.channels) * (block.step - block.channels)
            }
        }
    }

    pub fn known_channel_offset(&self, channel: i64) -> i64 {
        self.channel_offset(&channel.into()).offset
    }

    pub fn is_channels_last(&self) -> bool {
        self.channel == 1 && self.block.is_none()
    }

    /// Whether each vector of `width` channels is contiguous, and lies at the same offset in every
    /// panel of `panel` channels, when panels start afresh every `period` channels.
    pub fn holds_vectors(&self, width: i64, panel: i64, period: Option<i64>) -> bool {
        let Some(Block { channels: block, .. }) = self.block else {
            return self.channel == 1 || width == 1;
        };
        let nests = |size: i64| size % block == 0 || block % size == 0;
        match period {
            Some(period) if block % period == 0 => true,
            Some(period) if period % block != 0 => false,
            _ => block % width == 0 && nests(panel),
        }
    }
}
