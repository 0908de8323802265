//! What a user says about an ONNX model, which decides the graph that is read from it.

use std::collections::BTreeMap;

use super::types::DType;

/// The default takes the whole model as its file has it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ModelChoices {
    /// Symbols to fix.
    pub dims: BTreeMap<String, i64>,
    /// Shapes that replace those of inputs.
    pub shapes: BTreeMap<String, Vec<StatedSize>>,
    /// The values at which the part to generate starts, and those at which it ends.
    pub inputs: Option<Vec<String>>,
    pub outputs: Option<Vec<String>>,
    pub channels_last: ChannelsLast,
    /// That of the weights and of the values between layers, if it is not `f32`.
    pub dtype: Option<DType>,
}

/// The inputs and outputs whose second axis a call has last.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ChannelsLast {
    /// All with at least three axes.
    Images,
    /// Those that have `true` here.
    Named(BTreeMap<String, bool>),
}

impl Default for ChannelsLast {
    fn default() -> Self {
        Self::Named(BTreeMap::new())
    }
}

/// An extent, as a file or the user states it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StatedSize {
    Fixed(i64),
    Symbol(String),
    Unknown,
}

/// How a model streams.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamChoices {
    /// The symbol that is time.
    pub time: String,
    /// The length of a block to plan for.
    pub planned_block: Option<i64>,
}
