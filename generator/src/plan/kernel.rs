//! Plans any one of a model's kernels.

use super::chain::{ChainPlan, cheapest_cuts};
use super::method::{Plan, check};
use super::nest::{NestPlan, NestProblem};
use super::target::Target;
use crate::problem::{
    Algorithm, Axis, Chain, ChainBlocking, ChainTuning, DType, Description, Isa, Keyword, Problem,
    Tuning,
};

/// What one of a model's kernels computes.
#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "a model has few kernels")]
pub enum Kernel {
    Convolution(Problem),
    /// It is never cut.
    Chain(Chain),
    Nest(NestProblem),
}

#[allow(clippy::large_enum_variant, reason = "a model has few kernels")]
pub enum KernelPlan<'a> {
    Convolution(Plan),
    Chain(ChainPlan),
    Nest(NestPlan<'a>),
}

impl Kernel {
    /// Its convolutions, and whether they are the links of a chain.
    pub fn layers(&self) -> (Vec<&Problem>, bool) {
        match self {
            Kernel::Convolution(problem) => (vec![problem], false),
            Kernel::Chain(chain) => (chain.links().iter().map(|it| &it.problem).collect(), true),
            Kernel::Nest(_) => (Vec::new(), false),
        }
    }

    /// The narrowest type that it reads, and the type that it writes.
    pub fn types(&self) -> [DType; 2] {
        let Kernel::Nest(NestProblem { nest, .. }) = self else {
            let (all, _) = self.layers();
            return [all[0].types.src, all[all.len() - 1].types.dst];
        };
        let (output, inputs) = nest.operands.split_last().expect("a nest has an output");
        let narrowest = inputs.iter().map(|it| it.dtype).min_by_key(|it| it.bytes());
        [narrowest.unwrap_or(output.dtype), output.dtype]
    }

    pub fn plan(&self, tuning: &Tuning, target: Target) -> KernelPlan<'_> {
        match self {
            Kernel::Convolution(problem) => KernelPlan::Convolution(Plan::for_target(
                problem,
                &for_layer(tuning, problem, false),
                target,
            )),
            Kernel::Chain(chain) => KernelPlan::Chain(uncut(chain, tuning, target.isa.id)),
            Kernel::Nest(problem) => KernelPlan::Nest(NestPlan::new(problem, &target)),
        }
    }
}

/// A model's tuning for one of its layers. Here `winograd` means wherever it serves.
pub fn for_layer(model: &Tuning, problem: &Problem, is_linked: bool) -> Tuning {
    let is_served = check(problem, model).is_ok();
    let algorithm = if is_served { model.algorithm } else { Algorithm::Direct };
    let label = label(problem, is_linked);
    let tables = model.layers.iter().filter_map(|(&isa, all)| Some((isa, *all.get(&label)?)));
    let Tuning { core, caches, .. } = *model;
    Tuning { algorithm, blocking: tables.collect(), core, caches, ..Tuning::default() }
}

/// What a spec calls the layers of one shape, such as `conv 64>128 56x56 k3x3 s2x2`. It has nothing
/// that training can change. Specs store it, so its form is fixed.
pub fn label(problem: &Problem, is_linked: bool) -> String {
    let Description { batch, groups, in_channels, out_channels, types, .. } = **problem;
    let list = |prefix: &str, value: fn(&Axis) -> i64| {
        let values = Vec::from_iter(problem.axes.iter().map(|axis| value(axis).to_string()));
        let is_stated = prefix.is_empty() || values.iter().any(|value| value != "1");
        is_stated.then(|| format!("{prefix}{}", values.join("x")))
    };
    let words = [
        Some(format!("{} {in_channels}>{out_channels}", problem.operator().word())),
        list("", |axis| axis.input),
        list("k", |axis| axis.kernel),
        list("s", |axis| axis.stride),
        list("d", |axis| axis.dilation),
        (groups > 1).then(|| format!("g{groups}")),
        (batch > 1).then(|| format!("n{batch}")),
        (types.src != DType::F32).then(|| types.src.word().to_owned()),
        is_linked.then(|| "linked".to_owned()),
    ];
    Vec::from_iter(words.into_iter().flatten()).join(" ")
}

fn for_links(tuning: &Tuning, chain: &Chain) -> ChainTuning {
    let links = chain.links().iter().map(|link| for_layer(tuning, &link.problem, true)).collect();
    ChainTuning { links, ..ChainTuning::default() }
}

/// The plan of one of a model's chains, for any ISA.
pub fn uncut(chain: &Chain, tuning: &Tuning, isa: Isa) -> ChainPlan {
    let blocking = [(isa, ChainBlocking { cuts: Some(Vec::new()), strip_pixels: None })].into();
    ChainPlan::new(chain, &ChainTuning { blocking, ..for_links(tuning, chain) }, isa)
}

/// Where some layers of a model are best cut into chains: for each cut, the layers before it. All
/// bodies share the answer, so it is that for the most common CPUs, and no blocking changes it.
pub fn cuts(layers: &Chain, tuning: &Tuning) -> Vec<usize> {
    let mut tuning = for_links(tuning, layers);
    tuning.links.iter_mut().for_each(|link| link.blocking.clear());
    cheapest_cuts(layers, &tuning, Isa::Avx2)
}
