//! Where the elements of a filter's tensors lie, along its axes and its channels.

use crate::int::{Int, Size, ceil_div};
use crate::problem::Layout;

/// The batch and three spatial axes. A problem with fewer gets leading axes of one position.
pub const AXES: usize = 4;
/// The innermost axis, along which tiles lie.
pub const ROW: usize = AXES - 1;

/// Steps in elements.
#[derive(Clone, Copy, Debug)]
pub struct Strides {
    pub axes: [i64; AXES],
    /// Within a block, if there are blocks.
    pub channel: i64,
    pub block: Option<ChannelBlock>,
    /// For each spatial axis that is open: its extent in a call, and the one for which the steps
    /// above hold. Those outside it grow with it, so a body takes them from the methods.
    pub open: [Option<(Size, i64)>; AXES],
}

#[derive(Clone, Copy, Debug)]
pub struct ChannelBlock {
    pub channels: i64,
    pub step: i64,
}

/// The steps of a row-major array whose innermost step is `unit`.
pub fn dense_strides<const N: usize>(extents: [i64; N], unit: i64) -> [i64; N] {
    std::array::from_fn(|axis| extents[axis + 1..].iter().product::<i64>() * unit)
}

impl Strides {
    pub(super) fn new(layout: Layout, channels: i64, extents: [i64; AXES]) -> Strides {
        let pixels: i64 = extents[1..].iter().product();
        let block = match layout {
            Layout::Nchw if channels > 1 && pixels > 1 => 1,
            Layout::Nhwc | Layout::Nchw => return Strides::channels_last(extents, channels),
            Layout::Nchw8c | Layout::Nchw16c => layout.block().unwrap_or(1),
        };
        let mut axes = dense_strides(extents, block);
        axes[0] *= ceil_div(channels, block);
        match block {
            1 => Strides { axes, channel: pixels, block: None, open: [None; AXES] },
            _ => Strides {
                axes,
                channel: 1,
                block: Some(ChannelBlock { channels: block, step: pixels * block }),
                open: [None; AXES],
            },
        }
    }

    /// Channels-last, with `pitch` elements from one pixel to the next.
    pub fn channels_last(extents: [i64; AXES], pitch: i64) -> Strides {
        Strides { axes: dense_strides(extents, pitch), channel: 1, block: None, open: [None; AXES] }
    }

    /// A step that spans the axes after this one, in the call.
    fn stretched(&self, step: i64, axis: usize) -> Int {
        let open = self.open[axis + 1..].iter().flatten();
        let nominal: i64 = open.clone().map(|(_, nominal)| nominal).product();
        open.map(|&(size, _)| Int::from(size)).product::<Int>() * (step / nominal)
    }

    pub fn axis_step(&self, axis: usize) -> Int {
        self.stretched(self.axes[axis], axis)
    }

    /// Whether the step of an axis depends on the call.
    pub fn is_stretched(&self, axis: usize) -> bool {
        self.open[axis + 1..].iter().any(Option::is_some)
    }

    /// Within a block, if there are blocks.
    pub fn channel_step(&self) -> Int {
        if self.channel == 1 { 1.into() } else { self.stretched(self.channel, 0) }
    }

    /// Whether each channel lies at a known offset in its pixel.
    pub fn has_known_channels(&self) -> bool {
        !self.is_stretched(0) || self.is_channels_last()
    }

    pub fn channel_offset(&self, channel: &Int) -> Int {
        match self.block {
            None => channel * self.channel_step(),
            Some(block) => {
                channel
                    + channel.floor_div(block.channels)
                        * (self.stretched(block.step, 0) - block.channels)
            }
        }
    }

    pub fn known_channel_offset(&self, channel: i64) -> i64 {
        self.channel_offset(&channel.into()).expect_known()
    }

    pub fn is_channels_last(&self) -> bool {
        self.channel == 1 && self.block.is_none()
    }

    /// Whether each vector of `width` channels is contiguous, and lies at the same offset in every
    /// panel of `panel` channels, when panels start afresh every `period` channels.
    pub fn holds_vectors(&self, width: i64, panel: i64, period: Option<i64>) -> bool {
        let Some(ChannelBlock { channels: block, .. }) = self.block else {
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
