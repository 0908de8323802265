//! Turns a plan into machine code.

mod band;
mod bindings;
mod call;
mod direct;
mod epilogue;
mod gradient;
mod linear;
mod lookup;
mod machine;
mod math;
mod model;
mod nest;
mod panels;
mod parameters;
mod peak;
mod place;
mod planes;
mod post_ops;
mod prefetch;
mod product;
mod ranges;
mod schedule;
mod stages;
mod strip;
mod sweep;
mod tables;
mod transfer;
mod winograd;

pub use model::model_program;
pub use peak::peak;
pub use stages::{chain_program, program};
