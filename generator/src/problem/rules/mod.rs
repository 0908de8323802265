//! The rules that a problem keeps.
//!
//! Each takes only the values that it needs, so that the spec reader can apply it to a kernel whose
//! other keys are faulty. All but [`values`] take each value by itself to be within its range.

pub mod kinds;
pub mod links;
pub mod post_ops;
pub mod shape;
pub mod types;
pub mod values;
pub mod varying;
pub mod volume;
