//! Where an element is stored, and which pixels a filter tap joins.
//!
//! A pixel is a position in the batch and on every spatial axis. Pixels are numbered through the
//! whole batch, with the last axis varying fastest.

use crate::problem::{Axis, ImageSide, Layout, Op, Problem};
use crate::tensor::Tensor;

/// The shape and storage of one side.
#[derive(Clone, Copy, Debug)]
pub struct Image<'a> {
    problem: &'a Problem,
    side: ImageSide,
    pub channels: usize,
    /// The channels with the spare lanes of a blocked layout.
    pub lanes: usize,
    /// The channels that lie side by side in storage.
    block: usize,
    /// The pixels of one item of the batch.
    area: usize,
}

impl<'a> Image<'a> {
    pub fn new(problem: &'a Problem, side: ImageSide) -> Self {
        let (channels, layout) = match side {
            ImageSide::Src => (problem.in_channels as usize, problem.src_layout),
            ImageSide::Dst => (problem.out_channels as usize, problem.dst_layout),
        };
        let block = match layout {
            Layout::Nhwc => channels,
            _ => layout.block().unwrap_or(1) as usize,
        };
        let area = problem.axes.iter().map(|axis| extent(axis, side)).product();
        Self { problem, side, channels, lanes: channels.next_multiple_of(block), block, area }
    }

    /// The other side.
    pub fn opposite(&self) -> Self {
        Self::new(
            self.problem,
            if self.side == ImageSide::Src { ImageSide::Dst } else { ImageSide::Src },
        )
    }

    pub fn pixels(&self) -> usize {
        self.problem.batch as usize * self.area
    }

    /// The positions in storage of a pixel's channels, and then of its spare lanes.
    pub fn indices(&self, pixel: usize) -> impl Iterator<Item = usize> + use<> {
        let Self { lanes, block, area, .. } = *self;
        let first = pixel / area * lanes * area + pixel % area * block;
        (first..).step_by(area * block).flat_map(move |start| start..start + block).take(lanes)
    }

    /// Each tap that joins a pixel to one of the other side, with that pixel.
    pub fn joins(&self, pixel: usize) -> Vec<(usize, usize)> {
        let other = self.opposite().side;
        let mut joins = vec![(0, pixel / self.area)];
        for (axis, position) in self.problem.axes.iter().zip(self.position(pixel)) {
            let (taps, others) = (axis.kernel as usize, extent(axis, other));
            let along: Vec<_> =
                (0..taps).filter_map(|tap| Some((tap, self.join(axis, position, tap)?))).collect();
            let extend = |&(outer_tap, outer): &(usize, usize)| {
                along.iter().map(move |(tap, at)| (outer_tap * taps + tap, outer * others + at))
            };
            joins = joins.iter().flat_map(extend).collect();
        }
        joins
    }

    /// Solves wide = narrow × stride + tap × dilation − pad_begin for the other side's position.
    fn join(&self, axis: &Axis, position: usize, tap: usize) -> Option<usize> {
        let (position, stride) = (position as i128, i128::from(axis.stride));
        let shift = tap as i128 * i128::from(axis.dilation) - i128::from(axis.pad_begin);
        let joined = if self.is_wide() {
            ((position - shift) % stride == 0).then_some((position - shift) / stride)?
        } else {
            position * stride + shift
        };
        let others = if self.side == ImageSide::Src { axis.output } else { axis.input };
        (0..i128::from(others)).contains(&joined).then_some(joined as usize)
    }

    fn is_wide(&self) -> bool {
        (self.side == ImageSide::Src) == (self.problem.op == Op::Conv)
    }

    /// Along each spatial axis.
    pub fn position(&self, pixel: usize) -> Vec<usize> {
        let extents: Vec<_> =
            self.problem.axes.iter().map(|axis| extent(axis, self.side) as i64).collect();
        coordinates(pixel % self.area, &extents)
    }
}

fn extent(axis: &Axis, side: ImageSide) -> usize {
    (if side == ImageSide::Src { axis.input } else { axis.output }) as usize
}

/// The coordinates of a position in row-major storage.
pub fn coordinates(mut index: usize, shape: &[i64]) -> Vec<usize> {
    let mut coordinates = vec![0; shape.len()];
    for (coordinate, &extent) in coordinates.iter_mut().zip(shape).rev() {
        *coordinate = index % extent as usize;
        index /= extent as usize;
    }
    coordinates
}

/// The position in the plain weights of the first tap between two channels of one group.
pub fn filter_start(problem: &Problem, in_channel: usize, out_channel: usize) -> usize {
    let (outer, inner, inner_channels) = match problem.op {
        Op::Conv => (out_channel, in_channel, problem.in_channels),
        Op::Deconv => (in_channel, out_channel, problem.out_channels),
    };
    let width = (inner_channels / problem.groups) as usize;
    (outer * width + inner % width) * problem.taps() as usize
}

/// Copies a tensor in the layout of `dst` of one problem into `to`, for the same problem in another.
pub fn in_layout_of(from: (&Problem, &Tensor), to: (&Problem, &mut Tensor)) {
    let [old, new] = [from.0, to.0].map(|problem| Image::new(problem, ImageSide::Dst));
    let size = from.1.field().dtype.bytes() as usize;
    for pixel in 0..old.pixels() {
        for (there, here) in old.indices(pixel).zip(new.indices(pixel)).take(old.channels) {
            to.1.bytes_mut()[here * size..][..size]
                .copy_from_slice(&from.1.bytes()[there * size..][..size]);
        }
    }
}
