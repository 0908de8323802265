//! Plans the direct method for every pass that applies a filter.
//!
//! A task is a box of outputs of one stride phase, by some panels of one set. It takes its
//! reduction in chunks, and keeps partial sums in scratch between them.

mod cost;
mod plan;
mod tasks;

pub use plan::Direct;
