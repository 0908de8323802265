//! Plans any one of a model's kernels.

use super::chain::{ChainPlan, cheapest_cuts};
use super::method::{Plan, check};
use super::nest::{NestPlan, NestProblem};
use super::target::Target;
use crate::problem::{Algorithm, Chain, ChainBlocking, ChainTuning, DType, Isa, Problem, Tuning};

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
    /// Its kernels with windows, in order.
    pub fn convolutions(&self) -> Vec<&Problem> {
        match self {
            Kernel::Convolution(problem) => vec![problem],
            Kernel::Chain(chain) => chain.links().iter().map(|link| &link.problem).collect(),
            Kernel::Nest(_) => Vec::new(),
        }
    }

    /// The narrowest type that it reads, and the type that it writes.
    pub fn types(&self) -> [DType; 2] {
        let Kernel::Nest(NestProblem { nest, .. }) = self else {
            let all = self.convolutions();
            return [all[0].types.src, all[all.len() - 1].types.dst];
        };
        let (output, inputs) = nest.operands.split_last().expect("a nest has an output");
        let narrowest = inputs.iter().map(|it| it.dtype).min_by_key(|it| it.bytes());
        [narrowest.unwrap_or(output.dtype), output.dtype]
    }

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
