//! Chains against their links run one by one.

mod limits;
mod results;
