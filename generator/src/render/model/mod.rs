//! The module of one model: its API, its network, its bodies and its weights.

mod api;
mod files;
mod interface;
mod network;
mod stream;

pub use files::files;
pub use interface::{Element, Interface, LoadedModel, LoadedStream, Port, Tensor};
