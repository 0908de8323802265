//! Decides how a problem is computed on one vector instruction set.

pub(crate) mod ahead;
mod arithmetic;
pub(crate) mod band;
pub mod chain;
mod choices;
pub mod cores;
pub(crate) mod cuts;
mod describe;
pub(crate) mod direct;
pub(crate) mod exact;
pub(crate) mod filter;
pub(crate) mod gradient;
mod grid;
mod joined;
pub mod kernel;
pub(crate) mod lanes;
pub(crate) mod leak;
pub(crate) mod matrices;
mod method;
pub mod nest;
pub(crate) mod panels;
pub(crate) mod planes;
pub(crate) mod row;
pub(crate) mod sweep;
pub mod target;
pub(crate) mod tile;
mod tiling;
pub(crate) mod transform;
pub(crate) mod walk;
pub(crate) mod winograd;

pub(crate) use method::Method;
pub use method::{Plan, Unsupported, check};
