//! Turns a graph into kernels, and a list of calls of them on values in one arena. The result is the
//! same for every instruction set.
//!
//! `passes` has the order. `reorder`, `simplify`, `integers`, `halves`, `layers` and `placement` look
//! at the whole graph. `values` then goes through its nodes. It keeps element-wise ones and views as
//! an `expression`, and makes a call of `nests` or `convolutions` when a value must be stored. `calls`
//! collects those, `chains` and `turns` join neighbours so that the values between them stay in cache,
//! and `network` gives each tensor its address, with `arena` and `words`.

mod ahead;
mod arena;
mod calls;
mod chains;
mod coding;
mod convolutions;
mod element_wise;
mod expression;
mod folds;
mod halves;
mod integers;
mod job;
mod layers;
mod links;
mod nests;
mod network;
mod parameters;
mod partial_sums;
mod passes;
mod placement;
mod reorder;
mod resizes;
mod simplify;
mod sizes;
mod store;
mod turns;
mod values;
mod view;
mod widening;
mod words;

pub use calls::StepSummary;
pub use network::{Lowered, PortShape};
pub use passes::{lower, lower_together};
pub use simplify::simplify;
pub use sizes::{named_symbol, planned_sizes};
pub use words::Words;
