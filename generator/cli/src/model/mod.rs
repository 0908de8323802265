//! What the commands do with a whole model.

mod run;

use std::path::Path;

use anyhow::{Result, anyhow};
use kernelgen::execute::model::MappedModel;
use kernelgen::lower::Lowered;
use kernelgen::model;
use kernelgen::problem::Isa;
use kernelgen::spec::{ModelSpec, Spec};
pub use run::run;

/// The model with this name, or without one the spec's only model.
pub fn named(path: &Path, name: Option<&str>) -> Result<ModelSpec> {
    let mut models = Spec::read(path)?.models;
    let names = Vec::from_iter(models.iter().map(|it| format!("`{}`", it.name))).join(", ");
    models.retain(|model| name.is_none_or(|name| model.name == name));
    match (models.pop().filter(|_| models.is_empty()), name) {
        (Some(model), _) => Ok(model),
        (None, Some(name)) => {
            Err(anyhow!("{} has no model `{name}`; its models are [{names}]", path.display()))
        }
        (None, None) => {
            Err(anyhow!("name what to run in {} with --kernel or --model", path.display()))
        }
    }
}

/// Plans, emits and maps a model's body.
fn mapped<'a>(lowered: &'a Lowered, spec: &ModelSpec, isa: Isa) -> Result<MappedModel<'a>> {
    // SAFETY: the body is made from these kernels.
    Ok(unsafe { MappedModel::new(lowered, model::implement(&lowered.kernels, &spec.tuning, isa)) }?)
}
