//! Plans any one of a model's kernels.

use super::chain::{ChainPlan, cheapest_cuts};
use super::method::{Plan, check};
use super::nest::{NestPlan, NestProblem};
use super::target::Target;
use crate::problem::{Algorithm, Chain, ChainBlocking, ChainTuning, Isa, Problem, Tuning};

/// What one of a model's kernels computes.
#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "a model has few kernels")]
pub enum Kernel {
    Convolution(Problem),
    /// It is never cut.
    Chain(Chain),
    Nest(NestProblem),
}

#[allow(clippy::large_enum_variant, reason = "a model has few kernels")]
pub enum KernelPlan<'a> {
    Convolution(Plan),
    Chain(ChainPlan),
    Nest(NestPlan<'a>),
}

impl Kernel {
    pub fn plan(&self, tuning: &Tuning, target: Target) -> KernelPlan<'_> {
        match self {
            Kernel::Convolution(problem) => {
                KernelPlan::Convolution(Plan::for_target(problem, &own(tuning, problem), target))
            }
            Kernel::Chain(chain) => KernelPlan::Chain(uncut(chain, tuning, target.isa.id)),
            Kernel::Nest(problem) => KernelPlan::Nest(NestPlan::new(problem, &target)),
        }
    }
}

/// A model's tuning for one of its layers. Here `winograd` means wherever it serves.
fn own(tuning: &Tuning, problem: &Problem) -> Tuning {
    let is_served = check(problem, tuning).is_ok();
    let algorithm = if is_served { tuning.algorithm } else { Algorithm::Direct };
    Tuning { algorithm, ..tuning.clone() }
}

fn for_links(tuning: &Tuning, chain: &Chain) -> ChainTuning {
    let links = chain.links().iter().map(|link| own(tuning, &link.problem)).collect();
    ChainTuning { links, ..ChainTuning::default() }
}

/// The plan of one of a model's chains, for any ISA.
pub fn uncut(chain: &Chain, tuning: &Tuning, isa: Isa) -> ChainPlan {
    let blocking = [(isa, ChainBlocking { cuts: Some(Vec::new()), strip_pixels: None })].into();
    ChainPlan::new(chain, &ChainTuning { blocking, ..for_links(tuning, chain) }, isa)
}

/// Where some layers of a model are best cut into chains: for each cut, the layers before it. All
/// bodies share the answer, so it is that for the most common CPUs.
pub fn cuts(layers: &Chain, tuning: &Tuning) -> Vec<usize> {
    cheapest_cuts(layers, &for_links(tuning, layers), Isa::Avx2)
}
