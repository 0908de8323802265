//! The kernels and instruction sets that a command works on.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use kernelgen::plan;
use kernelgen::problem::{DType, Isa, Problem};
use kernelgen::spec::{Spec, SpecError};
use wildmatch::WildMatch;

#[derive(clap::Args)]
pub struct Selection {
    /// The TOML file
    pub spec: PathBuf,
    /// Only these kernels; `*` stands for any text
    #[arg(long = "kernel", value_name = "NAME", value_delimiter = ',')]
    kernels: Vec<String>,
    /// Use these instruction sets in place of each kernel's `isa`
    #[arg(long = "isa", value_name = "ISA", value_delimiter = ',', ignore_case = true, value_parser = isa())]
    isas: Vec<Isa>,
}

impl Selection {
    /// The chosen kernels, of which there is at least one.
    pub fn problems(&self) -> Result<Vec<Problem>> {
        let spec = Spec::read(&self.spec)?;
        for pattern in &self.kernels {
            if !spec.kernels.iter().any(|problem| matches(pattern, problem)) {
                return Err(no_such_kernel(&spec, pattern));
            }
        }
        supported(&spec, &self.isas, |problem| {
            self.kernels.is_empty() || self.kernels.iter().any(|pattern| matches(pattern, problem))
        })
    }

    /// The kernels of another spec that are named like one of `problems`.
    pub fn namesakes(&self, path: &Path, problems: &[Problem]) -> Result<Vec<Problem>> {
        let is_named = |other: &Problem| problems.iter().any(|problem| problem.name == other.name);
        supported(&Spec::read(path)?, &self.isas, is_named)
    }
}

/// The kernel with exactly this name.
pub fn named(path: &Path, name: &str) -> Result<Problem> {
    let spec = Spec::read(path)?;
    let found = supported(&spec, &[], |problem| problem.name == name)?.pop();
    found.ok_or_else(|| no_such_kernel(&spec, name))
}

/// Parses `--threads`.
pub fn threads() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=1024)
}

/// The width of a column of kernel names that also holds `label`.
pub fn name_width(problems: &[Problem], label: &str) -> usize {
    problems.iter().map(|problem| problem.name.len()).fold(label.len(), usize::max)
}

/// The wanted kernels, with `isas` if there are any, unless this release cannot generate one.
fn supported(spec: &Spec, isas: &[Isa], wanted: impl Fn(&Problem) -> bool) -> Result<Vec<Problem>> {
    let (mut problems, mut faults) = (Vec::new(), Vec::new());
    for (index, problem) in spec.kernels.iter().enumerate().filter(|(_, problem)| wanted(problem)) {
        let mut problem = problem.clone();
        if !isas.is_empty() {
            problem.isas = Isa::ALL.iter().copied().filter(|isa| isas.contains(isa)).collect();
            let is_f32 = problem.args().iter().all(|field| field.dtype == DType::F32);
            let name = &problem.name;
            ensure!(
                is_f32 || !isas.contains(&Isa::Sse41),
                "`{name}` is not f32, which sse41 needs"
            );
        }
        faults.extend(plan::check(&problem).err().map(|why| spec.fault(index, why.key, &why)));
        problems.push(problem);
    }
    faults.into_iter().reduce(SpecError::and).map_or(Ok(problems), |error| Err(error.into()))
}

fn matches(pattern: &str, problem: &Problem) -> bool {
    WildMatch::new(pattern).matches(&problem.name)
}

fn no_such_kernel(spec: &Spec, name: &str) -> anyhow::Error {
    let names = spec.kernels.iter().map(|problem| problem.name.as_str());
    let nearest = names.min_by_key(|known| strsim::levenshtein(known, name)).unwrap_or_default();
    anyhow!("{} has no kernel `{name}`; the nearest is `{nearest}`", spec.path.display())
}

fn isa() -> impl TypedValueParser<Value = Isa> {
    PossibleValuesParser::new(Isa::ALL.iter().map(|isa| isa.name())).map(|name| {
        let found = Isa::ALL.iter().find(|isa| isa.name().eq_ignore_ascii_case(&name));
        *found.expect("clap passes only the possible values")
    })
}
