//! Plans the direct weight gradient, and the bias gradient.
//!
//! A task adds up one block of weights, for one chunk of input channels, over one partition of the
//! pixels. Its sums lie in shared scratch in the order of packed weights. A second stage adds the
//! partitions and unpacks them.

mod pixels;
mod plan;
mod tile;

pub use pixels::{BiasPass, Pixels};
pub use plan::Gradient;
pub use tile::GradientTile;
