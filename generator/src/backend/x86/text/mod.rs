//! A finished program as text: a listing, or `dynasm!` source.

mod decode;
mod dynasm;
mod listing;
mod spelling;

pub use dynasm::dynasm_source;
pub use listing::listing;
