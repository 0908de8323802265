//! Plans Winograd's algorithm, in every pass.
//!
//! The last two axes may each have a transform. Taps that it does not span are cut into pieces,
//! which join the input channels as the depth of the products. A cell is the smallest box of
//! outputs that whole tiles fill: with dilation, several tiles interleave in it. Cells are taken
//! in row-major order, a batch at a time. A sheet is one group and stride phase, with weights of its own.

mod cost;
mod plan;
mod search;

pub use plan::{Spectrum, Winograd};
