//! Calls the stages in order: plan, emit, render. No stage calls the one before it.

use std::path::Path;

use crate::error::Error;
use crate::plan::{self, Plan};
use crate::problem::{Isa, Problem, Tuning};
use crate::program::{Implementation, Program};
use crate::render::{self, Options, Report};
use crate::spec::{Spec, SpecError};
use crate::{emit, portable};

/// Refuses, by name and location, everything valid that this release cannot generate.
pub fn check(spec: &Spec) -> Result<(), SpecError> {
    let kernels = spec.kernels.iter().enumerate().filter_map(|(index, kernel)| {
        let refusal = plan::check(&kernel.problem, &kernel.tuning).err()?;
        Some(spec.fault(index, refusal.key, &refusal))
    });
    kernels.reduce(SpecError::and).map_or(Ok(()), Err)
}

/// The machine code of a kernel that passed [`check`], for any ISA but `portable`.
pub fn program(problem: &Problem, tuning: &Tuning, isa: Isa) -> Program {
    emit::program(&Plan::new(problem, tuning, isa))
}

/// The body of such a kernel for any ISA.
pub fn implement(problem: &Problem, tuning: &Tuning, isa: Isa) -> Implementation {
    if isa != Isa::Portable {
        return Implementation::Machine(program(problem, tuning, isa));
    }
    let (convolution, schedule) = portable::describe(problem);
    Implementation::Portable { convolution: Box::new(convolution), schedule }
}

/// Writes the crate of `spec` into `out`. `progress` hears each kernel's name before its turn.
pub fn generate(
    spec: &Spec,
    out: &Path,
    options: &Options,
    progress: &mut dyn FnMut(&str),
) -> Result<Report, Error> {
    check(spec)?;
    render::write_crate(spec, implement, out, options, progress)
}

/// Writes the module that a build script's crate includes; see [`render::write_module`].
pub(crate) fn generate_module(
    spec: &Spec,
    out: &Path,
    include: &Path,
    architecture: Option<&str>,
) -> Result<Report, Error> {
    check(spec)?;
    render::write_module(spec, implement, out, include, architecture)
}
