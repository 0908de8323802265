//! Estimates the cycles of a tile over a whole filter, with the copies that its layouts force.

use crate::backend::Dot;
use crate::int::ceil_div;
use crate::plan::filter::{Filter, ROW};
use crate::plan::lanes::{Channels, Lanes};
use crate::plan::matrices::SPLIT_VECTOR;
use crate::plan::target::Target;
use crate::plan::tile::Tile;

/// The usual output channels of a task.
pub const BLOCK_OUTPUTS: i64 = 256;

pub fn cycles(filter: &Filter, channels: &Channels, tile: &Tile, target: &Target) -> f64 {
    let walk = &filter.walks[ROW];
    let outputs = filter.volume(|walk| walk.outputs);
    let rows = outputs / walk.outputs as f64 * (walk.phases() * channels.sets) as f64;
    let copy = |in_place: bool, elements: f64| {
        if in_place { 0.0 } else { target.core.copies.filter * elements / target.lanes() as f64 }
    };
    let inputs = filter.volume(|walk| walk.inputs) * filter.input.channels as f64;
    // Each block of output channels splits its own band.
    let splits =
        i64::from(channels.dot == Dot::SplitFloat) * ceil_div(filter.outputs, BLOCK_OUTPUTS);
    rows * tile.row_cycles(filter, channels, target)
        + splits as f64 * SPLIT_VECTOR * inputs / target.lanes() as f64
        + copy(reads_in_place(filter, channels, tile), inputs)
        + copy(writes_in_place(filter, channels, tile), outputs * filter.output.channels as f64)
}

pub fn reads_in_place(filter: &Filter, channels: &Channels, tile: &Tile) -> bool {
    let (input, strides) = (&filter.input, &filter.input.strides);
    if tile.matrices.is_some() {
        // All rows take each tap. With no padding at all, a compensation needs no copy either.
        let unpadded = &filter.walks[if input.has_zero_point { 0 } else { ROW }..];
        if !strides.is_channels_last() || unpadded.iter().any(|walk| walk.is_padded()) {
            return false;
        }
    }
    // Whole vectors are widened as they are loaded, but a broadcast or a shuffle takes words as they are.
    let usable = match channels.lanes {
        Lanes::Inputs => !input.has_zero_point,
        _ if channels.is_depthwise(filter) => true,
        _ if tile.matrices.is_some() => input.format == channels.dot.input(),
        _ => input.format == channels.dot.input() && !input.has_zero_point,
    };
    let whole_words = channels.dot.channels() == 1
        || strides.channel == 1 && filter.inputs % channels.dot.channels() == 0;
    usable
        && channels.dot != Dot::SplitFloat
        && filter.joined_taps == 1
        && strides.has_known_channels()
        && (0..ROW).all(|axis| filter.walks[axis].taps == 1 || !strides.is_stretched(axis))
        && whole_words
        && match (channels.lanes, strides.block) {
            (Lanes::Groups(_), _) => strides.holds_vectors(
                channels.input_width,
                channels.input_width * tile.vectors,
                None,
            ),
            (Lanes::Inputs | Lanes::OutputPairs, _) => strides.is_channels_last(),
            (Lanes::Outputs, Some(block)) => {
                filter.groups == 1 || filter.inputs % block.channels == 0
            }
            // Broadcasts from many planes are slow, so a copy pays once enough panels share it.
            (Lanes::Outputs, None) => {
                strides.channel == 1 || filter.outputs < 128 || filter.inputs <= 16
            }
        }
}

pub fn writes_in_place(filter: &Filter, channels: &Channels, tile: &Tile) -> bool {
    let panel = channels.width * tile.vectors;
    let width = if channels.lanes == Lanes::Inputs { panel } else { channels.width };
    filter.output.strides.has_known_channels()
        && filter.output.strides.holds_vectors(
            width,
            panel,
            (channels.sets > 1).then_some(channels.set_outputs),
        )
}
