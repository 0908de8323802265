//! The body in plain Rust, for any target and every pass.
//!
//! A convolution joins a narrow tensor, a wide tensor and weights, and each pass computes one from
//! the other two. A task owns a block of rows by output channels. It loads a few hundred terms at a
//! time as `f32`, multiplies them, adds the result to sums in `f64`, and stores those once. Only
//! the loads and the store know layouts and types. Those of `f32` are inlined with a kernel's
//! constants, while the others, the product and the post-ops are compiled once.
//!
//! An integer is loaded less its zero point, so padding is zero, and its sums are exact.

mod axis;
mod convolution;
mod element;
mod extents;
mod filter;
mod flush;
mod gradient;
mod loops;
mod model;
mod nest;
mod pool;
mod post_op;
mod product;
mod stages;
mod tensor;
mod unary;

pub use crate::dtype::DType;
pub use axis::{FilterAxis, Side};
pub use convolution::Convolution;
pub use element::Parameter;
pub use model::{PortableKernel, execute_model};
pub use nest::{Function, Nest, Operand, Operation, Window};
pub use pool::Pooling;
pub use post_op::{Binary, FinishingStep};
pub use stages::{Calling, STAGES, execute, execute_shared};
pub use tensor::{Stretch, StridedTensor};
pub use unary::{Unary, UnaryParameter, UnaryRow};
