//! The kernels and instruction sets that a command works on.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use kernelgen::plan;
use kernelgen::problem::{Isa, Keyword, check_isas};
use kernelgen::spec::{KernelSpec, Spec, SpecError};
use wildmatch::WildMatch;

#[derive(clap::Args)]
pub struct KernelSelection {
    /// The TOML file
    pub spec: PathBuf,
    /// Only these kernels; `*` stands for any text
    #[arg(long = "kernel", value_name = "NAME", value_delimiter = ',')]
    kernels: Vec<String>,
    /// Use these instruction sets in place of each kernel's `isa`
    #[arg(long = "isa", value_name = "ISA", value_delimiter = ',', ignore_case = true, value_parser = isa())]
    isas: Vec<Isa>,
}

impl KernelSelection {
    /// The chosen kernels, of which there is at least one.
    pub fn kernels(&self) -> Result<Vec<KernelSpec>> {
        let spec = Spec::read(&self.spec)?;
        for pattern in &self.kernels {
            if !spec.kernels.iter().any(|kernel| matches(pattern, kernel)) {
                return Err(no_such_kernel(&spec, pattern));
            }
        }
        supported(&spec, &self.isas, |kernel| {
            self.kernels.is_empty() || self.kernels.iter().any(|pattern| matches(pattern, kernel))
        })
    }

    /// The kernels of another spec that are named like one of `kernels`.
    pub fn namesakes(&self, path: &Path, kernels: &[KernelSpec]) -> Result<Vec<KernelSpec>> {
        let is_named = |other: &KernelSpec| kernels.iter().any(|kernel| kernel.name == other.name);
        supported(&Spec::read(path)?, &self.isas, is_named)
    }
}

/// The kernel with exactly this name.
pub fn named(path: &Path, name: &str) -> Result<KernelSpec> {
    let spec = Spec::read(path)?;
    let found = supported(&spec, &[], |kernel| kernel.name == name)?.pop();
    found.ok_or_else(|| no_such_kernel(&spec, name))
}

/// Parses `--threads`.
pub fn threads() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=1024)
}

/// The width of a column of kernel names that also holds `label`.
pub fn name_width(kernels: &[KernelSpec], label: &str) -> usize {
    kernels.iter().map(|kernel| kernel.name.len()).fold(label.len(), usize::max)
}

/// The wanted kernels, with `isas` if there are any, unless this release cannot generate one.
fn supported(
    spec: &Spec,
    isas: &[Isa],
    wanted: impl Fn(&KernelSpec) -> bool,
) -> Result<Vec<KernelSpec>> {
    let (mut kernels, mut faults) = (Vec::new(), Vec::new());
    for (index, kernel) in spec.kernels.iter().enumerate().filter(|(_, kernel)| wanted(kernel)) {
        let mut kernel = kernel.clone();
        if !isas.is_empty() {
            kernel.isas = Isa::ALL.iter().copied().filter(|isa| isas.contains(isa)).collect();
            let KernelSpec { name, problem, .. } = &kernel;
            ensure!(
                check_isas(isas, problem.types, &problem.post_ops).is_ok(),
                "`{name}` is not f32, which sse41 needs"
            );
        }
        faults.extend(
            plan::check(&kernel.problem, &kernel.tuning)
                .err()
                .map(|why| spec.fault(index, why.key, &why)),
        );
        kernels.push(kernel);
    }
    faults.into_iter().reduce(SpecError::and).map_or(Ok(kernels), |error| Err(error.into()))
}

fn matches(pattern: &str, kernel: &KernelSpec) -> bool {
    WildMatch::new(pattern).matches(&kernel.name)
}

fn no_such_kernel(spec: &Spec, name: &str) -> anyhow::Error {
    let names = spec.kernels.iter().map(|kernel| kernel.name.as_str());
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
