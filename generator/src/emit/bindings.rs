//! The memory that an emitter is handed.
//!
//! No emitter knows where its tensors come from, so each can serve a caller's slices as well as
//! buffers in scratch.

use super::epilogue::Epilogue;
use super::machine::Machine;
use super::place::{Place, View};
use super::tables::Tables;

#[derive(Clone)]
pub struct Bindings<'a> {
    /// The filter's two sides. A weight gradient reads both.
    pub input: View,
    pub output: View,
    /// With the output, and the operands of its post-ops.
    pub epilogue: Epilogue<'a>,
    /// The packed weights, or else the plain ones that a weight gradient writes.
    pub weights: Place,
    /// Where a weight gradient writes that of the bias.
    pub bias_gradient: Option<Place>,
    /// The other packed parameters.
    pub tables: &'a Tables,
    /// Scratch that all tasks share.
    pub shared: Place,
    /// Scratch of the task's thread.
    pub local: Place,
}

impl Bindings<'_> {
    /// The filter's output side, or else its input side.
    pub fn side(&self, is_output: bool) -> &View {
        if is_output { &self.output } else { &self.input }
    }

    /// The same, with the address of each tensor evaluated once.
    pub fn fetched(&self, m: &mut Machine) -> Self {
        Bindings {
            epilogue: self.epilogue.fetched(m),
            input: self.input.fetched(m),
            output: self.output.fetched(m),
            ..self.clone()
        }
    }
}
