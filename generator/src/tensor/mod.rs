//! Tensors in guarded memory, which bodies run on and the reference reads.

mod buffer;
mod values;

pub use buffer::{GuardedBuffer, OutOfMemory, POISON, Placement};
pub use values::{Tensor, Tensors, ensure_room, rounded};
