//! Calls the stages in order: plan, emit, render. No stage calls the one before it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::error::Error;
#[cfg(feature = "onnx")]
use crate::loading::load;
use crate::plan::chain::ChainPlan;
use crate::plan::{self, Plan};
use crate::problem::{Chain, ChainTuning, Isa, Problem, Tuning};
use crate::program::{Implementation, Program};
use crate::render::{self, LoadedModel, Options, Report};
use crate::spec::{Spec, SpecError};
use crate::{emit, portable};

/// Refuses, by name and location, each valid kernel and chain that this release cannot generate.
pub fn check(spec: &Spec) -> Result<(), SpecError> {
    check_modules(spec, |_| true)
}

/// The same for the modules with some names, and for the kernels of those that are chains.
pub fn check_modules(spec: &Spec, is_wanted: impl Fn(&str) -> bool) -> Result<(), SpecError> {
    let chains = (spec.kernels.len()..).zip(&spec.chains).filter(|(_, it)| is_wanted(&it.name));
    let links = chains.clone().flat_map(|(_, module)| module.chain.links());
    let linked: HashSet<&String> = links.flat_map(|link| &link.name).collect();
    let kernels = (spec.kernels.iter().enumerate())
        .filter(|(_, kernel)| is_wanted(&kernel.name) || linked.contains(&kernel.name))
        .map(|(index, kernel)| (index, plan::check(&kernel.problem, &kernel.tuning)));
    let chains = chains.map(|(index, it)| (index, plan::chain::check(&it.chain, &it.tuning)));
    let faults = kernels.chain(chains).filter_map(|(index, checked)| {
        checked.err().map(|refusal| spec.fault(index, refusal.key, &refusal))
    });
    faults.reduce(SpecError::and).map_or(Ok(()), Err)
}

/// Reads each model, and refuses the first that cannot be generated.
pub fn check_models(spec: &Spec) -> Result<(), Error> {
    spec.models.iter().try_for_each(|model| load(model).map(drop))
}

#[cfg(not(feature = "onnx"))]
fn load(model: &crate::spec::ModelSpec) -> Result<(LoadedModel<'_>, Vec<PathBuf>), Error> {
    Err(Error::new(format!("the model `{}` needs the feature `onnx` of kernelgen", model.name)))
}

/// Checks the whole spec. Gives its models, and the files that they were read from.
fn prepare(spec: &Spec) -> Result<(Vec<LoadedModel<'_>>, Vec<Vec<PathBuf>>), Error> {
    check(spec)?;
    spec.models.iter().map(load).collect()
}

/// The machine code of a kernel that passed [`check`], for any ISA but `portable`.
pub fn program(problem: &Problem, tuning: &Tuning, isa: Isa) -> Program {
    emit::program(&Plan::new(problem, tuning, isa))
}

/// The body of such a kernel or chain for any ISA.
pub fn implement(chain: &Chain, tuning: &ChainTuning, isa: Isa) -> Implementation {
    match (chain.as_kernel(), isa) {
        (Some(problem), Isa::Portable) => {
            let (convolution, schedule) = portable::describe(problem);
            Implementation::Portable { convolutions: vec![convolution], schedule }
        }
        (Some(problem), _) => Implementation::Machine(program(problem, &tuning.links[0], isa)),
        (None, _) => implement_chain(&ChainPlan::new(chain, tuning, isa), isa),
    }
}

/// The body of a chain that was planned for `isa`.
pub fn implement_chain(plan: &ChainPlan, isa: Isa) -> Implementation {
    if isa != Isa::Portable {
        return Implementation::Machine(emit::chain_program(plan));
    }
    let (convolutions, schedule) = portable::describe_chain(plan, 0);
    Implementation::Portable { convolutions, schedule }
}

/// Writes the crate of `spec` into `out`. `progress` hears each kernel's name before its turn.
pub fn generate(
    spec: &Spec,
    out: &Path,
    options: &Options,
    progress: &mut dyn FnMut(&str),
) -> Result<Report, Error> {
    let (models, _) = prepare(spec)?;
    render::write_crate(spec, &models, implement, out, options, progress)
}

/// Writes the module that a build script's crate includes; see [`render::write_module`].
/// `watch` hears of each file that a model was read from, before anything is written.
pub(crate) fn generate_module(
    spec: &Spec,
    out: &Path,
    include: &Path,
    architecture: Option<&str>,
    watch: &dyn Fn(&Path) -> Result<(), Error>,
) -> Result<Report, Error> {
    let (models, files) = prepare(spec)?;
    files.iter().flatten().try_for_each(|file| watch(file))?;
    render::write_module(spec, &models, implement, out, include, architecture)
}
