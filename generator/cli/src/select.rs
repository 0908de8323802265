//! The kernels, chains, models and instruction sets that a command works on.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use kernelgen::driver;
use kernelgen::problem::{Isa, Keyword, check_isas};
use kernelgen::spec::{ModelSpec, ModuleSpec, Spec};
use wildmatch::WildMatch;

#[derive(clap::Args)]
pub struct KernelSelection {
    /// The TOML file, or an ONNX model
    pub spec: PathBuf,
    /// Only these kernels and chains; `*` stands for any text
    #[arg(long = "kernel", value_name = "NAME", value_delimiter = ',')]
    kernels: Vec<String>,
    /// Only these models; `*` stands for any text
    #[arg(long = "model", value_name = "NAME", value_delimiter = ',')]
    models: Vec<String>,
    /// Use these instruction sets in place of each `isa` of the spec
    #[arg(long = "isa", value_name = "ISA", value_delimiter = ',', ignore_case = true, value_parser = isa())]
    isas: Vec<Isa>,
}

/// The parts of a spec that were chosen.
#[derive(Default)]
pub struct Chosen {
    pub modules: Vec<ModuleSpec>,
    pub models: Vec<ModelSpec>,
}

impl KernelSelection {
    /// The chosen kernels, chains and models, of which there is at least one.
    pub fn chosen(&self) -> Result<Chosen> {
        let spec = Spec::read(&self.spec)?;
        for pattern in &self.kernels {
            if !spec.module_names().iter().any(|name| matches(pattern, name)) {
                return Err(no_such_kernel(&spec, pattern));
            }
        }
        for pattern in &self.models {
            if !spec.models.iter().any(|model| matches(pattern, &model.name)) {
                return Err(no_such_model(&spec, pattern));
            }
        }
        let is_all = self.kernels.is_empty() && self.models.is_empty();
        let is_among =
            |patterns: &[String], name: &str| is_all || patterns.iter().any(|it| matches(it, name));
        Ok(Chosen {
            modules: supported(&spec, &self.isas, |name| is_among(&self.kernels, name))?,
            models: self.models_of(&spec, |name| is_among(&self.models, name)),
        })
    }

    /// Those of another spec that are named like one of `own`.
    pub fn namesakes(&self, path: &Path, own: &Chosen) -> Result<Chosen> {
        let spec = Spec::read(path)?;
        let is_module = |name: &str| own.modules.iter().any(|module| module.name == name);
        Ok(Chosen {
            modules: supported(&spec, &self.isas, is_module)?,
            models: self.models_of(&spec, |name| own.models.iter().any(|it| it.name == name)),
        })
    }

    fn models_of(&self, spec: &Spec, is_wanted: impl Fn(&str) -> bool) -> Vec<ModelSpec> {
        let with_isas = |model: &ModelSpec| match &self.isas[..] {
            [] => model.clone(),
            isas => ModelSpec { isas: by_preference(isas), names_isa: true, ..model.clone() },
        };
        spec.models.iter().filter(|model| is_wanted(&model.name)).map(with_isas).collect()
    }
}

/// The model with exactly this name, or without one the spec's only model.
pub fn model(path: &Path, name: Option<&str>) -> Result<ModelSpec> {
    let spec = Spec::read(path)?;
    let found = spec.models.iter().filter(|model| name.is_none_or(|name| model.name == name));
    match (&Vec::from_iter(found)[..], name) {
        (&[model], _) => Ok(model.clone()),
        (_, Some(name)) => Err(no_such_model(&spec, name)),
        (_, None) => {
            Err(anyhow!("name what to run in {} with --kernel or --model", path.display()))
        }
    }
}

/// The kernel or chain with exactly this name.
pub fn named(path: &Path, name: &str) -> Result<ModuleSpec> {
    let spec = Spec::read(path)?;
    let found = supported(&spec, &[], |other| other == name)?.pop();
    found.ok_or_else(|| no_such_kernel(&spec, name))
}

/// Parses `--threads`.
pub fn threads() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=1024)
}

/// Parses `--seconds`.
pub fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

/// The width of a column of kernel names that also holds `label`.
pub fn name_width(modules: &[ModuleSpec], label: &str) -> usize {
    modules.iter().map(|module| module.name.len()).fold(label.len(), usize::max)
}

/// The modules with the wanted names, with `isas` if there are any, unless this release cannot
/// generate one.
fn supported(spec: &Spec, isas: &[Isa], wanted: impl Fn(&str) -> bool) -> Result<Vec<ModuleSpec>> {
    driver::check_modules(spec, &wanted)?;
    let chosen = spec.modules().filter(|module| wanted(&module.name));
    let with_isas = |module: ModuleSpec| {
        if isas.is_empty() {
            return Ok(module);
        }
        let mut links = module.chain.links().iter().map(|link| &link.problem);
        ensure!(
            links.all(|problem| check_isas(isas, problem.types, &problem.post_ops).is_ok()),
            "`{}` is not f32, which sse41 needs",
            module.name
        );
        Ok(ModuleSpec { isas: by_preference(isas), ..module })
    };
    chosen.map(with_isas).collect()
}

fn by_preference(isas: &[Isa]) -> Vec<Isa> {
    Isa::ALL.iter().copied().filter(|isa| isas.contains(isa)).collect()
}

fn matches(pattern: &str, name: &str) -> bool {
    WildMatch::new(pattern).matches(name)
}

fn no_such_kernel(spec: &Spec, name: &str) -> anyhow::Error {
    let names = spec.module_names().into_iter();
    let nearest = names.min_by_key(|known| strsim::levenshtein(known, name));
    let is_model = spec.models.iter().any(|model| matches(name, &model.name));
    let hint = match nearest.filter(|_| !is_model) {
        Some(nearest) => format!("the nearest is `{nearest}`"),
        None => "a model is chosen with --model".to_owned(),
    };
    anyhow!("{} has no kernel `{name}`; {hint}", spec.path.display())
}

fn no_such_model(spec: &Spec, name: &str) -> anyhow::Error {
    let names = Vec::from_iter(spec.models.iter().map(|it| format!("`{}`", it.name))).join(", ");
    anyhow!("{} has no model `{name}`; its models are [{names}]", spec.path.display())
}

fn isa() -> impl TypedValueParser<Value = Isa> {
    PossibleValuesParser::new(Isa::ALL.iter().map(|isa| isa.name())).map(|name| {
        let found = Isa::ALL.iter().find(|isa| isa.name().eq_ignore_ascii_case(&name));
        *found.expect("clap passes only the possible values")
    })
}

/// Parses an option whose values are words of a spec.
pub fn keyword<T: Keyword + Send + Sync>(
    values: &[T],
) -> impl TypedValueParser<Value = T> + use<T> {
    PossibleValuesParser::new(values.iter().map(|value| value.word()))
        .map(|word| T::from_word(&word).expect("clap passes only the possible values"))
}
