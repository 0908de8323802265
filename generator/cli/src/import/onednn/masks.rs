//! oneDNN's masks, which have a bit for each axis along which a scale or an operand varies.

use anyhow::{Context, Result};
use kernelgen::import::quoted;
use kernelgen::problem::{ImageSide, Per};

use super::kernel::NotedDraft;

/// What the mask of a scale or a zero point may mean.
pub const QUANTISED: [Per; 2] = [Per::Scalar, Per::Channel];

/// The axes of the tensor that a mask is about.
pub struct Axes {
    extents: Vec<i64>,
    /// The mask of one value a channel.
    channel: u32,
}

impl Axes {
    pub fn image(kernel: &NotedDraft, image: ImageSide) -> Self {
        Self { extents: kernel.extents(image), channel: 0b10 }
    }

    /// The output channels of weights are their first axis, or their first two with groups.
    pub fn weights(kernel: &NotedDraft) -> Self {
        let (draft, groups) = (&kernel.draft, kernel.draft.groups.max(1));
        let channels = [draft.out_channels / groups, draft.in_channels / groups];
        let taps = draft.axes.iter().map(|axis| axis.kernel);
        let extents = kernel.has_groups.then_some(groups).into_iter().chain(channels).chain(taps);
        Self { extents: extents.collect(), channel: if kernel.has_groups { 0b11 } else { 0b1 } }
    }

    /// Which of `kinds` a mask, or benchdnn's word for one, means for these extents.
    pub fn spread(&self, mask: &str, kinds: &[Per]) -> Result<Per> {
        let all = (1 << self.extents.len()) - 1;
        let bits = match mask {
            "common" | "host_scalar" => 0,
            "per_oc" => self.channel,
            "per_dim_0" => 0b1,
            "per_dim_1" => 0b10,
            "per_dim_01" => 0b11,
            "per_dim_2" => 0b100,
            "per_dim_3" => 0b1000,
            "per_tensor" => all,
            _ => mask.parse().ok().with_context(|| format!("there is no mask {}", quoted(mask)))?,
        };
        let bits_of = |per| match per {
            Per::Scalar => 0,
            Per::Channel => self.channel,
            Per::Element => all,
        };
        let agreeing = |axes| kinds.iter().copied().find(|&per| (bits_of(per) ^ bits) & axes == 0);
        // An axis of one element is the same with its bit or without.
        let wide = (0..).zip(&self.extents).map(|(axis, &extent)| u32::from(extent > 1) << axis);
        agreeing(all).or_else(|| agreeing(wide.sum())).context(
            match kinds.contains(&Per::Element) {
                true => "its values are not one, one a channel or one an element",
                false => "its values are not one, or one a channel",
            },
        )
    }
}
