//! Every operation and pass as one shape: a filter that leads from one tensor to another.
//!
//! `backward_data` is the forward operation with its walks transposed and its channels exchanged,
//! and `deconv` is `conv` with those two passes exchanged. A weight gradient reads both tensors of
//! the direction that is not transposed.

mod passes;
mod strides;

pub use passes::{Filter, FilterSide, Striping};
pub use strides::{AXES, ChannelBlock, ROW, Strides, dense_strides};
