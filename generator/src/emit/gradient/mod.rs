//! The direct weight gradient, and the bias gradient.

mod bias;
mod stages;
mod task;
mod tile;

pub use bias::stages as bias_stages;
pub use stages::stages;
pub use tile::{Contraction, RowSteps};
