//! Decides how a problem is computed on one vector instruction set.

use std::fmt;

use crate::problem::{Isa, Problem};

/// Every decision about one body.
#[derive(Clone, Debug)]
pub struct Plan {}

/// Something valid that this release cannot generate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unsupported {
    /// The spec key that asks for it.
    pub key: &'static str,
    /// A sentence that names it.
    pub message: String,
}

/// Refuses what no body, not even the portable one, can compute.
pub fn check(_problem: &Problem) -> Result<(), Unsupported> {
    todo!()
}

impl Plan {
    /// Plans a problem that passed [`check`], for any ISA but `portable`.
    pub fn new(_problem: &Problem, _isa: Isa) -> Plan {
        todo!()
    }

    /// The decisions as labelled phrases, for `explain`.
    pub fn describe(&self) -> Vec<(&'static str, String)> {
        todo!()
    }
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
