//! Runs the very bytes that a generated crate ships, in this process and through the same runtime.
//!
//! [`run`] makes one call with every trap set: a stray access crashes the process or is reported,
//! and whatever a body fails to write stays NaN. [`BareKernel`] makes bare calls, to be timed or
//! on tensors too large to copy.

mod bare;
pub(crate) mod body;
mod error;
mod guarded;
mod links;
#[cfg(feature = "onnx")]
pub mod model;
#[cfg(feature = "onnx")]
pub mod model_stream;
mod stream;
#[cfg(test)]
mod tests;

pub(crate) use bare::addresses;
pub use bare::{BareKernel, on_threads};
pub use body::{Body, best_isa, obstacle};
pub use error::RunError;
pub use guarded::{CallOptions, run};
pub use kernelgen_runtime::Context;
pub use links::run_links;
pub use stream::run_stream;
