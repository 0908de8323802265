//! Takes a model from its file to its bodies: read, lower, plan, emit.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use kernelgen_runtime::internal::Schedule;
use kernelgen_runtime::internal::portable::{Calling, Nest, PortableKernel};

use crate::graph::Graph;
use crate::lower::{Lowered, lower, planned_sizes};
use crate::onnx::{self, ModelFile};
use crate::plan::kernel::{self, Kernel};
use crate::plan::target::Target;
use crate::problem::{Isa, Tuning, check_isas, default_isas};
use crate::program::{ModelBody, ModelCode};
use crate::spec::ModelSpec;
use crate::stream::{LoweredStream, lower_with_stream};
use crate::{emit, portable};

/// A model that can be generated.
pub struct Model {
    /// As the file has it, but for its constants being folded.
    pub graph: Graph,
    pub lowered: Lowered,
    /// Present if it is `streaming`.
    pub stream: Option<LoweredStream>,
    /// Those that get a body, the most preferred first.
    pub isas: Vec<Isa>,
    /// The model's own, and those of its external data.
    pub files: Vec<PathBuf>,
}

impl Model {
    pub fn load(spec: &ModelSpec) -> Result<Model> {
        let load = || {
            let file = ModelFile::open(&spec.file)?;
            let graph = onnx::read(&file, &spec.choices)?;
            let files = [vec![spec.file.clone()], file.external_files()].concat();
            drop(file);
            let planned = planned_sizes(&graph, &spec.plan_for)?;
            let (lowered, stream) = match &spec.streaming {
                Some(choices) => lower_with_stream(&graph, &planned, &spec.tuning, choices)
                    .map(|it| (it.0, Some(it.1)))?,
                None => (lower(&graph, &planned, &spec.tuning)?, None),
            };
            let isas = isas(spec, &lowered.kernels)?;
            anyhow::Ok(Model { graph, lowered, stream, isas, files })
        };
        load().with_context(|| format!("cannot use the model {}", spec.file.display()))
    }
}

/// Those that the spec names, or else all that help the types of some kernel.
fn isas(spec: &ModelSpec, kernels: &[Kernel]) -> Result<Vec<Isa>> {
    let mut isas = spec.isas.clone();
    for problem in kernels.iter().flat_map(|kernel| kernel.layers().0) {
        check_isas(&isas, problem.types, &problem.post_ops).map_err(|it| anyhow!(it.message))?;
        let more = default_isas(problem.types).into_iter().filter(|_| !spec.names_isa);
        isas.extend(Vec::from_iter(more.filter(|isa| !isas.contains(isa))));
    }
    Ok(Isa::ALL.iter().copied().filter(|isa| isas.contains(isa)).collect())
}

/// The body of a model's kernels for any ISA.
pub fn implement(kernels: &[Kernel], tuning: &Tuning, isa: Isa) -> ModelBody {
    if isa == Isa::Portable {
        let mut constants = Vec::new();
        let schedules = kernels.iter().map(|it| add_portable(&mut constants, it, tuning)).collect();
        return ModelBody { code: ModelCode::Portable(constants), schedules };
    }
    let target = Target::new(isa, tuning.core).with_caches(tuning.caches);
    let plans = Vec::from_iter(kernels.iter().map(|kernel| kernel.plan(tuning, target)));
    let (program, schedules) = emit::model_program(&plans, &target);
    ModelBody { code: ModelCode::Machine(program), schedules }
}

/// Adds the constants of a kernel, or of each of its links.
fn add_portable(all: &mut Vec<PortableKernel>, kernel: &Kernel, tuning: &Tuning) -> Schedule {
    let index = all.len();
    match kernel {
        Kernel::Convolution(problem) => {
            let convolution = portable::convolution(problem, problem.dst_layout);
            let schedule =
                convolution.schedule(&problem.sizes(), Calling { link: index, in_strips: false });
            all.push(PortableKernel::Convolution(convolution));
            schedule
        }
        Kernel::Chain(chain) => {
            let plan = kernel::uncut(chain, tuning, Isa::Portable);
            let (links, schedule) = portable::describe_chain(&plan, index);
            all.extend(links.into_iter().map(PortableKernel::Convolution));
            schedule
        }
        Kernel::Nest(problem) => {
            all.push(PortableKernel::Nest(problem.nest.clone()));
            Nest::schedule(index, &problem.sizes(), problem.is_open())
        }
    }
}
