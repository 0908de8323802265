//! Turns a graph into kernels, and a list of calls of them on values in one arena. The result is the
//! same for every instruction set.
//!
//! `reorder`, `simplify`, `integers`, `halves`, `layers` and `placement` look at the whole graph.
//! `values` then goes through its nodes. It keeps element-wise ones and views as an `expression`, and
//! makes a call of `nests` or `convolutions` when a value must be stored. `calls` collects those,
//! `chains` and `turns` join neighbours so that the values between them stay in cache, and `arena` and
//! `words` give each tensor its address.

mod ahead;
mod arena;
mod calls;
mod chains;
mod coding;
mod convolutions;
mod expression;
mod halves;
mod integers;
mod job;
mod layers;
mod links;
mod nests;
mod parameters;
mod placement;
mod reorder;
mod simplify;
mod sizes;
mod store;
mod turns;
mod values;
mod view;
mod words;

pub use calls::{Lowered, PortShape, StepSummary};
pub use simplify::simplify;
pub use sizes::{named_symbol, planned_sizes};
pub use values::{lower, lower_together};
pub use words::Words;
