//! What the integration tests share.

pub mod random;
