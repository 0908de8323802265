//! Runs a whole model: a fixed list of calls of its kernels, on values in one arena.

mod formulas;
mod instance;
mod network;

pub use formulas::{Arithmetic, Condition, Formula, Formulas, Word};
pub use instance::{CallSizes, ModelInstance};
pub use network::{Call, Network, Packing, Place, Run, Slot};
