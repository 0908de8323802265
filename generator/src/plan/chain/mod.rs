//! Plans a chain: where it is cut, its strips, and the layout of the values in between.
//!
//! A cut stores a value whole, and the links between two cuts are a part. A part of one link runs
//! as a kernel does. A longer one runs strip by strip, with a line buffer after each link but the
//! last; the runtime's `chain` has the details.

mod cost;
mod describe;
mod links;
mod schedule;
mod search;
mod strips;

pub use links::LinkPlan;
pub use search::{ChainPlan, cheapest_cuts, check};
