//! Reads an ONNX file into a [`Graph`](crate::graph::Graph).
//!
//! `walk` goes through the nodes, and a row of `operators` turns each into the graph's own. `read`
//! chooses the part of the model that is asked for, and `refusal` says what stands in its way.

mod call;
mod census;
mod file;
mod operators;
mod proto;
mod read;
mod refusal;
mod types;
mod walk;

pub use file::ModelFile;
pub use operators::served;
pub use read::read;
