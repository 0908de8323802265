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
}
