//! Reads an ONNX file into a [`Graph`](crate::graph::Graph).
//!
//! `walk` goes through the nodes, and a row of `operators` turns each into the graph's own. `read`
//! chooses the part of the model that is asked for, and `refusal` says what stands in its way,
//! with the largest `part` around that.
//! `overview` tells the shapes and constants of a model that is served only in part.

mod branches;
mod call;
mod census;
mod doubles;
mod file;
mod node;
mod operators;
mod overview;
mod part;
pub(crate) mod proto;
mod read;
mod refusal;
mod stand_in;
mod types;
mod walk;

pub use file::ModelFile;
pub use operators::served;
pub use read::read;

pub(crate) use branches::inline_branches;
pub(crate) use node::{describe, operator};
pub(crate) use operators::Placed;
pub(crate) use overview::{Overview, SettledSizes};
