//! Plans any one of a model's kernels.

use super::method::{Plan, check};
use super::nest::{NestPlan, NestProblem};
use super::target::Target;
use crate::problem::{Algorithm, DType, Problem, Tuning};

/// What one of a model's kernels computes.
#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "a model has few kernels")]
pub enum Kernel {
    Convolution(Problem),
    Nest(NestProblem),
}

#[allow(clippy::large_enum_variant, reason = "a model has few kernels")]
pub enum KernelPlan<'a> {
    Convolution(Plan),
    Nest(NestPlan<'a>),
}

impl Kernel {
    /// Its kernels with windows, in order.
    pub fn convolutions(&self) -> Vec<&Problem> {
        match self {
            Kernel::Convolution(problem) => vec![problem],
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

    /// Here `winograd` means wherever it serves.
    pub fn plan(&self, tuning: &Tuning, target: Target) -> KernelPlan<'_> {
        match self {
            Kernel::Convolution(problem) => {
                let direct = Tuning { algorithm: Algorithm::Direct, ..tuning.clone() };
                let tuning = if check(problem, tuning).is_ok() { tuning } else { &direct };
                KernelPlan::Convolution(Plan::for_target(problem, tuning, target))
            }
            Kernel::Nest(problem) => KernelPlan::Nest(NestPlan::new(problem, &target)),
        }
    }
}
