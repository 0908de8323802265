//! Plans any one of a model's kernels.

use super::method::{Plan, check};
use super::nest::{NestPlan, NestProblem};
use super::target::Target;
use crate::problem::{Algorithm, Problem, Tuning};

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
