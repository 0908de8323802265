//! What the planner is told beside the problem. None of it changes what is computed.

use std::collections::BTreeMap;

use kernelgen_runtime::Isa;

use super::blocking::{Algorithm, Blocking, Caches, CoreName};

/// The default leaves every choice to the planner.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tuning {
    pub algorithm: Algorithm,
    pub blocking: BTreeMap<Isa, Blocking>,
    /// The core to plan for, if not all.
    pub core: Option<CoreName>,
    /// They override the core's.
    pub caches: Caches,
    /// In a model, which has no `blocking` of its own: that of each layer, by the layer's label.
    pub layers: BTreeMap<Isa, BTreeMap<String, Blocking>>,
}

/// What the planner is told beside a chain.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ChainTuning {
    /// One for each link.
    pub links: Vec<Tuning>,
    pub blocking: BTreeMap<Isa, ChainBlocking>,
}

/// A spec's overrides of where a chain is cut, and of its strips. The planner fills in what is absent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ChainBlocking {
    /// For each cut, the number of links before it, in rising order.
    pub cuts: Option<Vec<usize>>,
    /// The output pixels of a strip, which are rounded to what a part's last link can compute.
    pub strip_pixels: Option<i64>,
}

impl From<Tuning> for ChainTuning {
    fn from(tuning: Tuning) -> Self {
        Self { links: vec![tuning], blocking: BTreeMap::new() }
    }
}
