//! Turns a graph into kernels, and a list of calls of them on values in one arena. The result is the
//! same for every instruction set.
//!
//! `simplify`, `layers` and `placement` look at the whole graph. `values` then goes through its
//! nodes. It keeps element-wise ones and views as an `expression`, and makes a call of `nests` or
//! `convolutions` when a value must be stored. `calls` collects those, and `arena` and `words` give
//! each tensor its address.

mod arena;
mod calls;
mod convolutions;
mod expression;
mod layers;
mod nests;
mod placement;
mod simplify;
mod sizes;
mod store;
mod values;
mod view;
mod words;

pub use calls::{Lowered, PortShape, StepSummary};
pub use simplify::simplify;
pub use sizes::planned_sizes;
pub use values::{lower, lower_together};
pub use words::Words;
