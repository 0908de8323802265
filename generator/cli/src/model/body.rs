//! Makes a model ready to be called in this process.

use anyhow::Result;
use kernelgen::execute::model::MappedModel;
use kernelgen::lower::Lowered;
use kernelgen::model;
use kernelgen::problem::Isa;
use kernelgen::spec::ModelSpec;

/// Plans, emits and maps a model's body.
pub fn mapped<'a>(lowered: &'a Lowered, spec: &ModelSpec, isa: Isa) -> Result<MappedModel<'a>> {
    let body = model::implement(&lowered.kernels, &spec.tuning, isa);
    // SAFETY: the body is made from these kernels.
    Ok(unsafe { MappedModel::new(lowered, body) }?)
}

/// The size of each symbol that was planned for.
pub fn planned_symbols(lowered: &Lowered) -> Vec<usize> {
    lowered.symbols.iter().map(|&(_, size)| size as usize).collect()
}
