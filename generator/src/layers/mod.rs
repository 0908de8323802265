//! ONNX models: a kernel for each convolution, with what follows it folded or fused.

mod activation;
mod constants;
mod finding;
mod fuse;
mod graph;
mod layer;
mod nesting;
mod options;
mod read;
mod shapes;
mod tensor;
mod window;

pub use finding::{Finding, FoundKernel};
pub use layer::Content;
pub use options::{ModelOptions, StatedSize};
pub use read::{Provenance, read};
