//! Runs a whole model: a fixed list of calls of its kernels, on values in one arena.

mod compiled;
mod formulas;
mod instance;
mod network;
mod stream;
mod weights;
mod widening;

pub use compiled::{CompiledModel, Embedded, ModelCode, extent, most_scratch};
pub use formulas::{Arithmetic, Condition, Formula, Formulas, Word};
pub use instance::{CallSizes, ModelInstance};
pub use network::{Call, Network, Packing, Place, Run, Slot};
pub use stream::{ModelStream, NextBlock, StreamLayout, Tape, Translation, room};
pub use weights::{METADATA, split_weights};
pub use widening::Widening;
