//! The machine that emitters write for: variables, loops, pointers and vectors.
//!
//! Outer loops keep their variables in the stack frame, so that they can be written freely over
//! `Int`; inner loops hold pointers in registers. Only the backend knows the instructions.

mod control;
mod stages;
mod variables;
mod vectors;

pub use control::Level;
pub use stages::{EmittedStage, TaskMemory};
pub use variables::Machine;
