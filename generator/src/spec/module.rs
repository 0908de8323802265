//! What becomes one module of a generated crate: a kernel, or a chain.

use super::kernel::KernelSpec;
use crate::problem::{Chain, ChainTuning, Isa};

/// A kernel or a chain of a spec.
#[derive(Clone, Debug, PartialEq)]
pub struct ModuleSpec {
    /// A Rust identifier.
    pub name: String,
    pub chain: Chain,
    /// Not empty, without repeats, the most preferred first.
    pub isas: Vec<Isa>,
    pub tuning: ChainTuning,
}

impl From<KernelSpec> for ModuleSpec {
    fn from(KernelSpec { name, problem, isas, tuning }: KernelSpec) -> Self {
        Self { name, chain: problem.into(), isas, tuning: tuning.into() }
    }
}

impl ModuleSpec {
    /// The same as a kernel, unless it is a chain.
    pub fn as_kernel(&self) -> Option<KernelSpec> {
        let (problem, tuning) = (self.chain.as_kernel()?.clone(), self.tuning.links[0].clone());
        Some(KernelSpec { name: self.name.clone(), problem, isas: self.isas.clone(), tuning })
    }
}
