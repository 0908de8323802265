//! The direct method, in every pass that applies a filter.
//!
//! `stages` cuts the outputs into boxes, `outputs` cuts a box's reduction into chunks, `loops`
//! takes a chunk to its tiles, `tile` emits one, and `step` its products.

mod compensation;
mod loops;
mod outputs;
mod pool;
mod split;
mod stages;
mod step;
mod task;
mod tile;

pub use compensation::pack as pack_compensation;
pub use outputs::{OutputBox, outputs, scratch_elements};
pub use split::pack as pack_split;
pub use stages::{stages, strip};
