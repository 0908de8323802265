//! Restates a model as the graph of one block of a signal.
//!
//! `timing` says for each value how many of its positions the inputs so far decide, as a `clock`
//! made of `trend`s, and how many earlier ones its readers need. `block` builds the graph that
//! computes only the new positions. Its extents are symbols of their own, which `sizes` derives
//! from the place of the block in the signal. `layout` joins all this for the runtime.

mod block;
mod clock;
mod layout;
mod sizes;
mod timing;
mod trend;

pub use layout::{LoweredStream, lower_with_stream};
