//! What the integration tests share.

pub mod aarch64;
pub mod bodies;
pub mod cases;
pub mod chains;
#[cfg(unix)]
mod crash;
pub mod features;
pub mod interpreter;
pub mod native;
pub mod properties;
pub mod random;
