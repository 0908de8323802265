//! The command line, and the kernels and chains that it selects.

use std::collections::HashSet;
use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use kernelgen::problem::{Algorithm, DType, Isa, Keyword, Layout};
use kernelgen::spec::{ModuleSpec, Spec};
use toml::{Table, Value};

use crate::Failure;

/// Checks kernelgen's results, then times it in turns with oneDNN.
#[derive(clap::Parser)]
#[command(bin_name = "bench/run")]
pub struct Options {
    /// Spec files [default: all of kernel-specs/]
    #[arg(value_name = "SPEC")]
    specs: Vec<PathBuf>,
    /// Race only the kernels and chains whose name contains this
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Use this body, and hold oneDNN to the same instruction set
    #[arg(long, value_parser = keyword::<Isa>(), ignore_case = true)]
    pub isa: Option<Isa>,
    /// Threads for each side
    #[arg(long, default_value = "1")]
    pub threads: NonZeroUsize,
    /// Replace each kernel's algorithm; oneDNN always chooses its own
    #[arg(long, value_parser = keyword::<Algorithm>(), ignore_case = true)]
    algorithm: Option<Algorithm>,
    /// Replace each kernel's type; an integer one brings a scale for each output channel
    #[arg(long, value_parser = keyword::<DType>(), ignore_case = true)]
    dtype: Option<DType>,
    /// Replace each kernel's layout, on kernelgen's side
    #[arg(long, value_parser = keyword::<Layout>(), ignore_case = true)]
    layout: Option<Layout>,
    /// Count a repack of the parameters in each of kernelgen's calls, but none in oneDNN's
    #[arg(long)]
    pub repack: bool,
    /// Time a kernel with a lower speed-up twice more, and fail if the middle result is lower too
    #[arg(long, value_name = "SPEED_UP", default_value_t = 0.0)]
    pub floor: f64,
    /// Print JSON instead of tables
    #[arg(long)]
    pub json: bool,
}

fn keyword<T: Keyword + Send + Sync>() -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(T::VALUES.iter().map(|value| value.word()))
        .try_map(|word| T::from_word(&word).ok_or("unknown value"))
}

/// The selected kernels of one spec, or its selected chains. No mean has both.
pub struct Workload {
    pub name: String,
    pub kind: Kind,
    pub modules: Vec<ModuleSpec>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Kernel,
    Chain,
}

impl Kind {
    pub const ALL: [Self; 2] = [Self::Kernel, Self::Chain];

    fn of(module: &ModuleSpec) -> Self {
        if module.chain.as_kernel().is_some() { Self::Kernel } else { Self::Chain }
    }

    /// Also the key of its tables in a spec.
    pub fn word(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Chain => "chain",
        }
    }
}

/// The names of the kernels in some chains.
fn links<'a>(chains: impl IntoIterator<Item = &'a ModuleSpec>) -> HashSet<&'a str> {
    let links = chains.into_iter().flat_map(|module| module.chain.links());
    links.filter_map(|link| link.name.as_deref()).collect()
}

impl Options {
    /// Not empty, and neither is any workload.
    pub fn workloads(&self) -> Result<Vec<Workload>, Failure> {
        let mut paths = self.specs.clone();
        if paths.is_empty() {
            for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../kernel-specs"))? {
                paths.push(entry?.path());
            }
            paths.retain(|path| path.extension().is_some_and(|extension| extension == "toml"));
            paths.sort();
        }
        let mut workloads = Vec::new();
        for path in &paths {
            let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            let (kernels, chains): (Vec<_>, _) =
                self.modules(path)?.into_iter().partition(|it| Kind::of(it) == Kind::Kernel);
            for (kind, modules) in [(Kind::Kernel, kernels), (Kind::Chain, chains)] {
                if !modules.is_empty() {
                    workloads.push(Workload { name: name.clone(), kind, modules });
                }
            }
        }
        if workloads.is_empty() {
            return Err(
                "the text of --only is in the name of no chain, nor of a kernel outside one".into(),
            );
        }
        Ok(workloads)
    }

    /// The options go through the parser as keys of each kernel, so that all its rules hold.
    /// A kernel of a chain is not raced on its own.
    fn modules(&self, path: &Path) -> Result<Vec<ModuleSpec>, Failure> {
        // Faults of the file itself are shown at their true lines.
        let spec = Spec::read(path)?;
        let (only, linked) = (self.only.as_deref().unwrap_or_default(), links(&spec.chains));
        let is_raced = |name: &str| name.contains(only) && !linked.contains(name);
        if !spec.module_names().into_iter().any(is_raced) {
            return Ok(Vec::new());
        }
        let needed = links(spec.chains.iter().filter(|chain| is_raced(&chain.name)));
        let mut document: Table = fs::read_to_string(path)?.parse()?;
        for kind in Kind::ALL {
            let Some(Value::Array(tables)) = document.get_mut(kind.word()) else { continue };
            tables.retain(|table| {
                table["name"].as_str().is_some_and(|name| is_raced(name) || needed.contains(name))
            });
            if kind == Kind::Kernel {
                let kernels = tables.iter_mut().filter_map(Value::as_table_mut);
                kernels.for_each(|kernel| kernel.extend(self.overrides()));
            }
        }
        let label = format!("{} with the options applied", path.display());
        let spec = Spec::parse(&document.to_string(), Path::new(&label))?;
        Ok(spec.modules().filter(|module| is_raced(&module.name)).collect())
    }

    fn overrides(&self) -> Table {
        let words = [
            ("isa", self.isa.map(Keyword::word)),
            ("algorithm", self.algorithm.map(Keyword::word)),
            ("dtype", self.dtype.map(Keyword::word)),
            ("layout", self.layout.map(Keyword::word)),
        ];
        let given = words.into_iter().filter_map(|(key, word)| Some((key.into(), word?.into())));
        let mut keys: Table = given.collect();
        if self.dtype.is_some_and(DType::is_quantised) {
            keys.extend(toml::toml! { scales = { weights = "channel" } });
        }
        keys
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use kernelgen::problem::Per;

    use super::*;

    fn workloads(arguments: &str) -> Result<Vec<Workload>, Failure> {
        Options::try_parse_from(["run"].into_iter().chain(arguments.split(' ')))?.workloads()
    }

    #[test]
    fn options_select_kernels_and_replace_their_keys() {
        let selected =
            workloads("--only lenet_1 --isa AVX2 --dtype u8 --algorithm direct").unwrap();
        let [Workload { name, kind, modules }] = &selected[..] else { panic!("several workloads") };
        assert_eq!((&**name, *kind, modules.len()), ("odd", Kind::Kernel, 1));
        for kernel in modules.iter().map(|module| module.as_kernel().unwrap()) {
            assert_eq!(
                (&kernel.isas[..], kernel.tuning.algorithm),
                (&[Isa::Avx2][..], Algorithm::Direct)
            );
            assert_eq!(
                (kernel.problem.types.src, kernel.problem.scales.weights),
                (DType::U8, Some(Per::Channel))
            );
        }
    }

    #[test]
    fn a_chain_is_raced_in_place_of_its_kernels() {
        let selected = workloads("--only mobilenet_v1_112 --dtype bf16").unwrap();
        let [Workload { name, kind, modules }] = &selected[..] else { panic!("several workloads") };
        assert_eq!((&**name, *kind, modules.len()), ("blocks", Kind::Chain, 1));
        let types = modules[0].chain.links().iter().map(|link| link.problem.types.src);
        assert_eq!(Vec::from_iter(types), [DType::Bf16; 2]);
        assert!(workloads("--only mobilenet_v1_112_a").is_err());
    }

    #[test]
    fn options_that_leave_nothing_valid_are_refused() {
        for (arguments, word) in [("--only absent", "--only"), ("--dtype f16 --isa sse41", "sse41")]
        {
            assert!(workloads(arguments).err().unwrap().to_string().contains(word));
        }
    }
}
