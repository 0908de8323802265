//! What the integration tests share.

pub mod bodies;
pub mod cases;
#[cfg(unix)]
mod crash;
pub mod features;
pub mod interpreter;
pub mod native;
pub mod properties;
pub mod random;
