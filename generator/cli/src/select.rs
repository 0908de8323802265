//! The kernels, chains and instruction sets that a command works on.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use kernelgen::driver;
use kernelgen::problem::{Isa, Keyword, check_isas};
use kernelgen::spec::{ModuleSpec, Spec};
use wildmatch::WildMatch;

#[derive(clap::Args)]
pub struct KernelSelection {
    /// The TOML file
    pub spec: PathBuf,
    /// Only these kernels and chains; `*` stands for any text
    #[arg(long = "kernel", value_name = "NAME", value_delimiter = ',')]
    kernels: Vec<String>,
    /// Use these instruction sets in place of each kernel's `isa`
    #[arg(long = "isa", value_name = "ISA", value_delimiter = ',', ignore_case = true, value_parser = isa())]
    isas: Vec<Isa>,
}

impl KernelSelection {
    /// The chosen kernels and chains, of which there is at least one.
    pub fn modules(&self) -> Result<Vec<ModuleSpec>> {
        let spec = Spec::read(&self.spec)?;
        for pattern in &self.kernels {
            if !spec.module_names().iter().any(|name| matches(pattern, name)) {
                return Err(no_such_kernel(&spec, pattern));
            }
        }
        supported(&spec, &self.isas, |name| {
            self.kernels.is_empty() || self.kernels.iter().any(|pattern| matches(pattern, name))
        })
    }

    /// Those of another spec that are named like one of `modules`.
    pub fn namesakes(&self, path: &Path, modules: &[ModuleSpec]) -> Result<Vec<ModuleSpec>> {
        let is_named = |name: &str| modules.iter().any(|module| module.name == name);
        supported(&Spec::read(path)?, &self.isas, is_named)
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
        let isas = Isa::ALL.iter().copied().filter(|isa| isas.contains(isa)).collect();
        Ok(ModuleSpec { isas, ..module })
    };
    chosen.map(with_isas).collect()
}

fn matches(pattern: &str, name: &str) -> bool {
    WildMatch::new(pattern).matches(name)
}

fn no_such_kernel(spec: &Spec, name: &str) -> anyhow::Error {
    let names = spec.module_names().into_iter();
    let nearest = names.min_by_key(|known| strsim::levenshtein(known, name)).unwrap_or_default();
    anyhow!("{} has no kernel `{name}`; the nearest is `{nearest}`", spec.path.display())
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
