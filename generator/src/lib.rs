//! Generates Rust convolution kernels specialised to fixed shapes.

#[doc(hidden)]
pub mod emit;
#[doc(hidden)]
pub mod plan;
#[doc(hidden)]
pub mod portable;
#[doc(hidden)]
pub mod problem;
#[doc(hidden)]
pub mod program;
#[doc(hidden)]
pub mod render;
#[doc(hidden)]
pub mod spec;

mod error;

pub use error::Error;
#[allow(dead_code)]
mod int;
