//! Turns a graph into kernels, and a list of calls of them on values in one arena. The result is the
//! same for every instruction set.
//!
//! `simplify`, `layers` and `placement` look at the whole graph. `values` then goes through its
//! nodes. It keeps element-wise ones and views as an `expression`, and makes a call of `nests` or
//! `convolutions` when a value must be stored. `calls` collects those, and `arena` and `words` give
//! each tensor its address.

mod arena;
mod calls;
mod coding;
mod convolutions;
mod expression;
mod halves;
mod integers;
mod layers;
mod nests;
mod parameters;
mod placement;
mod simplify;
mod sizes;
mod store;
mod values;
mod view;
mod words;

pub use calls::{Lowered, PortShape, StepSummary};
pub use sizes::planned_sizes;
pub use values::lower;
