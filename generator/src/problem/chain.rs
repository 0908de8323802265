//! Kernels that run one after another, each on the output of the one before.

use kernelgen_runtime::Error;
use kernelgen_runtime::internal::{Geometries, Geometry, Sizes};

use super::checked::Problem;
use super::fields::Field;
use super::rules::links::{self, LinkFault};

/// The elements that a trial call may have, however small the planned one is.
const AFFORDABLE_ELEMENTS: i64 = 1 << 26;

/// What a generated module computes. A kernel on its own is a chain of one link without a name.
#[derive(Clone, Debug, PartialEq)]
pub struct Chain(Vec<Link>);

/// One kernel in a chain.
#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    /// That of its field in the chain's `Params`. Links of one name have the same parameters.
    pub name: Option<String>,
    pub problem: Problem,
}

impl From<Problem> for Chain {
    fn from(problem: Problem) -> Self {
        Self(vec![Link { name: None, problem }])
    }
}

impl From<&Problem> for Chain {
    fn from(problem: &Problem) -> Self {
        problem.clone().into()
    }
}

impl From<&Chain> for Chain {
    fn from(chain: &Chain) -> Self {
        chain.clone()
    }
}

impl Link {
    /// What the chain calls one of the link's parameters.
    pub fn param_name(&self, field: &str) -> String {
        self.name.as_ref().map_or(field.to_owned(), |name| format!("{name}.{field}"))
    }
}

impl Chain {
    /// Checks a list of named kernels, which is not empty and is within the limit.
    pub fn new(kernels: Vec<(String, Problem)>) -> Result<Self, Vec<LinkFault>> {
        let faults = links::check(&kernels);
        let link = |(name, problem)| Link { name: Some(name), problem };
        if faults.is_empty() {
            Ok(Self(kernels.into_iter().map(link).collect()))
        } else {
            Err(faults)
        }
    }

    /// Not empty.
    pub fn links(&self) -> &[Link] {
        &self.0
    }

    /// The problem, if this is a kernel on its own.
    pub fn as_kernel(&self) -> Option<&Problem> {
        self.0[0].name.is_none().then_some(self.first())
    }

    /// The link that reads `src`. All links have its batch and what it has `dynamic`.
    pub fn first(&self) -> &Problem {
        &self.0[0].problem
    }

    /// The link that writes `dst`.
    pub fn last(&self) -> &Problem {
        &self.0[self.0.len() - 1].problem
    }

    /// The first link of each name.
    pub fn kernels(&self) -> impl Iterator<Item = &Link> {
        let is_new = |index: usize| self.0[..index].iter().all(|it| it.name != self.0[index].name);
        (0..self.0.len()).filter(move |&index| is_new(index)).map(|index| &self.0[index])
    }

    /// The fields of each kernel's `Params` in turn.
    pub fn params(&self) -> Vec<Field> {
        let fields = self.kernels().flat_map(|link| {
            let fields = link.problem.params().into_iter();
            fields.map(|field| Field { name: link.param_name(&field.name), ..field })
        });
        fields.collect()
    }

    /// The index among those of a link's first.
    pub fn first_param(&self, link: usize) -> usize {
        let earlier = self.kernels().take_while(|kernel| kernel.name != self.0[link].name);
        earlier.map(|kernel| kernel.problem.params().len()).sum()
    }

    /// The tensors among the fields of `Args`, outputs last.
    pub fn args(&self) -> Vec<Field> {
        self.owned_args().into_iter().map(|(_, field)| field).collect()
    }

    /// The same, each after the index of the first link that takes it.
    pub fn owned_args(&self) -> Vec<(usize, Field)> {
        let mut all: Vec<(usize, Field)> = Vec::new();
        for (index, link) in self.0.iter().enumerate() {
            let mut own = link.problem.args();
            if index + 1 < self.0.len() {
                let output = own.pop().filter(|_| link.problem.embedding.is_stored);
                own.extend(output.map(|field| Field { name: format!("dst{index}"), ..field }));
            }
            own.retain(|field| all.iter().all(|(_, known)| known.name != field.name));
            all.extend(own.into_iter().map(|field| (index, field)));
        }
        all
    }

    /// Those of a call at the chain's own shape.
    pub fn sizes(&self) -> Sizes {
        Sizes { output_length: self.last().axes[0].output, ..self.first().sizes() }
    }

    pub fn geometries(&self) -> Vec<Geometry> {
        self.0.iter().map(|link| link.problem.geometry()).collect()
    }

    /// The shortest length that has an output.
    pub fn shortest(&self) -> i64 {
        Geometries(&self.geometries()).shortest()
    }

    pub fn flops(&self) -> f64 {
        self.0.iter().map(|link| link.problem.flops()).sum()
    }

    /// The same chain with another batch and length. Fails as a call with them would.
    pub fn resized(&self, batch: usize, length: usize) -> Result<Chain, Error> {
        Geometries(&self.geometries()).sizes(batch, length)?;
        let mut inputs = length;
        let links = self.0.iter().map(|Link { name, problem }| {
            let problem = problem.resized(batch, inputs)?;
            inputs = problem.axes[0].output as usize;
            Ok(Link { name: name.clone(), problem })
        });
        links.collect::<Result<_, _>>().map(Chain)
    }

    /// Whether `call` differs from this chain at most in what is `dynamic`.
    pub fn serves(&self, call: &Chain) -> bool {
        let (own, other) = (self.first(), call.first());
        let batch = if own.dynamic_batch { other } else { own }.batch;
        let length = if own.dynamic_length { other } else { own }.axes[0].input;
        self == call || self.resized(batch as usize, length as usize).is_ok_and(|own| own == *call)
    }

    /// Calls that try a `dynamic` chain below and above its planned sizes, the shortest among them.
    pub fn other_calls(&self) -> Vec<Chain> {
        let (first, shortest) = (self.first(), self.shortest());
        let (batch, length) = (first.batch, first.axes[0].input);
        let sizes = [
            (1, shortest),
            (3, shortest + first.axes[0].stride),
            (batch + 1, length / 3),
            (batch / 2, length + length / 2 + 1),
        ];
        // With a long stride, a second output can take far more memory than the planned call.
        let elements = |call: &Chain| {
            let fields = call.0.iter().flat_map(|link| link.problem.args());
            fields.map(|field| field.elements()).sum::<i64>()
        };
        let most = (16 * elements(self)).max(AFFORDABLE_ELEMENTS);
        let mut calls: Vec<Chain> = Vec::new();
        for (other_batch, other_length) in sizes {
            let batch = if first.dynamic_batch { other_batch.max(1) } else { batch };
            let length = if first.dynamic_length { other_length } else { length };
            let call = self.resized(batch as usize, length as usize).ok();
            let call = call.filter(|call| elements(call) <= most);
            calls.extend(call.filter(|call| call != self && !calls.contains(call)));
        }
        calls
    }
}
