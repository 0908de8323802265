//! ONNX models: a kernel for each convolution, with what follows it folded or fused.

mod activation;
mod axes;
mod constants;
mod finding;
mod fuse;
mod graph;
mod integers;
mod layer;
mod options;
mod read;
mod shapes;

pub use finding::{Finding, FoundKernel};
pub use layer::Content;
pub use options::ModelOptions;
pub use read::{Provenance, read};

pub use crate::problem::StatedSize;
