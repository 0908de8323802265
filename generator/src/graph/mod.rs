//! A network as a few kinds of node, on tensors whose extents may be symbolic.
//!
//! A reader builds a [`Graph`] through the methods in `build` and `shaping`, which work out shapes
//! and fold constants. It knows nothing of any file format, of layouts or of kernels.

mod array;
mod build;
mod describe;
mod dim;
pub mod evaluate;
mod filters;
mod fold;
mod ir;
mod layers;
mod quantised;
mod shaping;

pub use array::{Array, Data, Fraction, Scaled};
pub use dim::{Atom, Dim};
pub use filters::{ByteInput, Filters};
pub use ir::{Condition, Graph, Node, Op, Port, Symbol, Type, Value, Window, limits};
pub use kernelgen_runtime::internal::portable::{Binary, Function, Unary};
pub use quantised::{ByteWeights, Grid};
pub use shaping::inverse_order;
