//! The portable body of a model, which is the constants of its kernels.

use super::convolution::Convolution;
use super::loops::execute_nest;
use super::nest::Nest;
use super::stages::{STAGES, execute_shared};
use crate::schedule::Task;

/// One of a model's kernels, or a link of one.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, clippy::large_enum_variant, reason = "it is a constant")]
pub enum PortableKernel {
    Convolution(Convolution<'static>),
    Nest(Nest),
}

/// Carries out one task.
///
/// # Safety
///
/// `task` comes from a model whose schedules number their stages by the indices of `kernels`.
pub unsafe fn execute_model(kernels: &[PortableKernel], task: &Task) {
    // SAFETY: the caller's promise.
    unsafe {
        match &kernels[task.stage / STAGES] {
            PortableKernel::Convolution(convolution) => execute_shared(convolution, task),
            PortableKernel::Nest(nest) => execute_nest(nest, task),
        }
    }
}
