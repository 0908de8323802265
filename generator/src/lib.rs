//! Generates Rust convolution kernels specialised to fixed shapes.
//!
//! Describe each layer in a spec, here `kernels.toml`:
//!
//! ```toml
//! [[kernel]]
//! name = "conv1"
//! in_channels = 64
//! out_channels = 128
//! input_size = [56, 56]
//! kernel_size = 3
//! padding = 1
//! bias = true
//! post_ops = ["relu"]
//! ```
//!
//! Generate it in `build.rs`, with `kernelgen` as a build dependency:
//!
//! ```no_run
//! fn main() -> Result<(), kernelgen::Error> {
//!     kernelgen::build("kernels.toml")
//! }
//! ```
//!
//! Include and call it, with `kernelgen-runtime` as a dependency:
//!
//! ```ignore
//! mod kernels {
//!     kernelgen_runtime::include_kernels!("kernels");
//! }
//! use kernels::conv1;
//! use kernels::runtime::{Context, Error};
//!
//! fn main() -> Result<(), Error> {
//!     let weights = vec![0.5; conv1::WEIGHTS_LEN];
//!     let bias = vec![1.0; conv1::BIAS_LEN];
//!     let conv = conv1::Kernel::new(conv1::Params { weights: &weights, bias: &bias })?;
//!
//!     let src = vec![2.0; conv1::SRC_LEN];
//!     let mut dst = vec![0.0; conv1::DST_LEN];
//!     let mut context = Context::parallel();
//!     conv.run(&mut context, conv1::Args { src: &src, dst: &mut dst })?;
//!     assert!((dst[0] - 257.0).abs() < 0.1); // a corner meets four taps
//!     Ok(())
//! }
//! ```
//!
//! [`Builder`] has the options. The program in `kernelgen-cli` generates a whole crate instead, and
//! verifies and times kernels.

#[doc(hidden)]
pub mod atomic;
#[doc(hidden)]
pub mod backend;
#[doc(hidden)]
pub mod driver;
#[doc(hidden)]
pub mod emit;
#[cfg(feature = "execute")]
#[doc(hidden)]
pub mod execute;
#[cfg(feature = "onnx")]
#[doc(hidden)]
pub mod graph;
#[cfg(feature = "onnx")]
#[doc(hidden)]
pub mod import;
#[cfg(feature = "onnx")]
#[doc(hidden)]
pub mod layers;
#[cfg(feature = "onnx")]
#[doc(hidden)]
pub mod lower;
#[cfg(feature = "onnx")]
#[doc(hidden)]
pub mod model;
#[cfg(feature = "onnx")]
#[doc(hidden)]
pub mod onnx;
#[doc(hidden)]
pub mod plan;
#[doc(hidden)]
pub mod portable;
#[doc(hidden)]
pub mod problem;
#[doc(hidden)]
pub mod program;
#[cfg(feature = "execute")]
#[doc(hidden)]
pub mod reference;
#[doc(hidden)]
pub mod render;
#[doc(hidden)]
pub mod spec;
#[cfg(feature = "onnx")]
#[doc(hidden)]
pub mod stream;
#[cfg(feature = "execute")]
#[doc(hidden)]
pub mod tensor;
#[cfg(feature = "execute")]
#[doc(hidden)]
pub mod timing;
#[doc(hidden)]
pub mod zero_points;

mod builder;
mod error;
mod int;
#[cfg(feature = "onnx")]
mod loading;
mod text;

pub use builder::{Builder, build};
pub use error::Error;
