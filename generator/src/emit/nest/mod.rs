//! Every kernel that is no convolution: loops around an expression, whose values are stored or folded.
//!
//! `stages` cuts the outputs into tiles, `tile` folds and stores one, and `expression` computes
//! the values at one `site`.

mod expression;
mod product;
mod site;
mod stages;
mod store;
mod tile;

pub use stages::stages;
