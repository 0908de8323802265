//! Collects a model's calls, with their kernels, buffers and constants.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};

use anyhow::{Result, ensure};
use kernelgen_runtime::internal::ALIGNMENT;
use kernelgen_runtime::internal::model::{Run, Widening};

use super::job::Job;
use super::view::{ROW_MAJOR, View};
use crate::graph::{Dim, Graph, Type};
use crate::import::check_parameter_bytes;
use crate::plan::kernel::Kernel;

/// What one call does.
#[derive(Clone, Debug, PartialEq)]
pub struct StepSummary {
    /// Such as `convolution` or `reduction`.
    pub kind: &'static str,
    /// The file's nodes, as indices among the graph's origins.
    pub origins: BTreeSet<usize>,
    /// Of its result, at the planned sizes.
    pub shape: Vec<i64>,
    /// Its multiplications and additions there, if it is a product, and else 0.
    pub flops: f64,
}

/// A call of a kernel.
pub struct Request {
    pub kernel: Kernel,
    pub params: Vec<View>,
    pub args: Vec<View>,
    pub sizes: Vec<Dim>,
    pub summary: StepSummary,
}

#[derive(Clone)]
pub enum Buffer {
    Arg(usize),
    /// With its bytes.
    Arena(Dim),
    /// At an offset among the constants of either kind that are made of bytes.
    Widened {
        is_read: bool,
        offset: usize,
    },
    /// At an offset among the constants that calls read, or else among those that are only packed.
    Data {
        is_read: bool,
        offset: usize,
    },
    /// At an offset in a thread's room for one turn.
    Turn(Dim),
}

/// A call that has its place among the others.
pub struct Made {
    pub request: Request,
    pub checks: Option<&'static str>,
    /// What it computes, if it is a nest.
    pub job: Option<Job>,
    /// For each of its `args`, the elements that turns which are apart add along each axis.
    pub strides: Vec<[Dim; Run::AXES]>,
}

/// Calls that are repeated together.
pub struct Series {
    pub made: Vec<Made>,
    pub turns: Turns,
}

pub enum Turns {
    One,
    /// Those of a recurrent layer.
    InOrder(Dim),
    /// Along each axis. None reads what another writes.
    Apart([Dim; Run::AXES]),
}

#[derive(Default)]
pub struct Calls {
    /// The size of each symbol to plan for.
    pub planned: Vec<i64>,
    /// The bytes that the model's file stores.
    pub model_bytes: i64,
    pub buffers: Vec<Buffer>,
    /// Those of [`Lowered`](super::Lowered).
    pub notes: Vec<String>,
    /// New calls join the last.
    pub series: Vec<Series>,
    /// The bytes of each value that is never stored whole, and of each turn's room.
    pub unstored_bytes: Vec<Dim>,
    pub turn_bytes: Vec<Dim>,
    /// The data that are only packed, and those that are read.
    pub data: [Vec<u8>; 2],
    most_data: usize,
    /// With offsets among the data that are only packed.
    pub widenings: Vec<Widening>,
    known_data: HashMap<(bool, u64), usize>,
    hasher: RandomState,
}

impl From<Request> for Made {
    fn from(request: Request) -> Made {
        Made { request, checks: None, job: None, strides: Vec::new() }
    }
}

impl Made {
    pub fn views(&self) -> impl Iterator<Item = &View> {
        self.request.params.iter().chain(&self.request.args)
    }
}

impl Calls {
    pub fn new(graph: &Graph, planned: &[i64]) -> Calls {
        let most_data = graph.folding_limit();
        // Weights that are retrained, or stored another way, give the same kernels.
        let model_bytes = 1 << graph.stored_bytes.max(1).ilog2();
        let series = vec![Series { made: Vec::new(), turns: Turns::One }];
        Calls { planned: planned.to_vec(), model_bytes, series, most_data, ..Calls::default() }
    }

    /// Those of another graph, which go on with these constants.
    pub fn successor(&self, graph: &Graph, planned: &[i64]) -> Calls {
        Calls {
            buffers: self.buffers.clone(),
            data: self.data.clone(),
            known_data: self.known_data.clone(),
            hasher: self.hasher.clone(),
            ..Calls::new(graph, planned)
        }
    }

    /// Takes the constants that a successor has added.
    pub fn catch_up(&mut self, successor: &Calls) {
        self.data = successor.data.clone();
    }

    pub fn buffer(&mut self, buffer: Buffer) -> usize {
        self.buffers.push(buffer);
        self.buffers.len() - 1
    }

    /// One of the tensors of a call.
    pub fn arg(&mut self, index: usize, dtype: Type, shape: &[Dim]) -> View {
        View::dense(self.buffer(Buffer::Arg(index)), dtype, shape, ROW_MAJOR)
    }

    /// A new tensor in the arena, with `inner` innermost.
    pub fn allocate(&mut self, dtype: Type, shape: &[Dim], inner: usize) -> View {
        let bytes = shape.iter().product::<Dim>() * dtype.bytes();
        View::dense(self.buffer(Buffer::Arena(bytes)), dtype, shape, inner)
    }

    /// A constant with these bytes, which are stored only once. Calls read it, or else it is only packed.
    pub fn constant(
        &mut self,
        bytes: &[u8],
        dtype: Type,
        shape: &[Dim],
        is_read: bool,
    ) -> Result<View> {
        let (key, stored) =
            ((is_read, self.hasher.hash_one(bytes)), self.data[0].len() + self.data[1].len());
        let data = &mut self.data[usize::from(is_read)];
        let holds = |&buffer: &usize| matches!(self.buffers[buffer], Buffer::Data { offset, .. } if data[offset..].starts_with(bytes));
        let buffer = match self.known_data.get(&key).copied().filter(holds) {
            Some(buffer) => buffer,
            None => {
                check_parameter_bytes(stored + bytes.len())?;
                ensure!(
                    stored + bytes.len() <= self.most_data,
                    "its folded weights exceed the limit of {} MiB",
                    self.most_data >> 20
                );
                let offset = data.len();
                data.extend_from_slice(bytes);
                data.resize(data.len().next_multiple_of(ALIGNMENT), 0);
                let buffer = self.buffer(Buffer::Data { is_read, offset });
                *self.known_data.entry(key).insert_entry(buffer).get()
            }
        };
        Ok(View::dense(buffer, dtype, shape, ROW_MAJOR))
    }

    pub fn call(&mut self, call: impl Into<Made>) {
        self.present().made.push(call.into());
    }

    fn present(&mut self) -> &mut Series {
        self.series.last_mut().expect("there is always one")
    }

    /// Makes the last call one whose result says that an index of this node is out of range. An
    /// error's text is static, as it is in generated code, so this one stays in memory.
    pub fn check_last(&mut self, node: String) {
        self.present().made.last_mut().expect("a call gave the result").checks = Some(node.leak());
    }

    /// The next calls are those of a loop, if none is open.
    pub fn open_loop(&mut self, turns: &Dim) {
        if matches!(self.present().turns, Turns::One) {
            self.series.push(Series { made: Vec::new(), turns: Turns::InOrder(turns.clone()) });
        }
    }

    pub fn close_loop(&mut self) {
        self.series.push(Series { made: Vec::new(), turns: Turns::One });
    }

    /// The call that the next one will follow, outside any loop.
    pub fn latest(&self) -> Option<&Request> {
        let series = self.series.last().filter(|it| matches!(it.turns, Turns::One))?;
        Some(&series.made.last()?.request)
    }

    pub fn made(&self) -> impl Iterator<Item = &Made> {
        self.series.iter().flat_map(|series| &series.made)
    }

    pub fn is_constant(&self, view: &View) -> bool {
        matches!(self.buffers[view.buffer], Buffer::Data { .. } | Buffer::Widened { .. })
    }

    /// For each buffer, the tensors of all calls that lie in it.
    pub fn uses(&self) -> Vec<usize> {
        let mut uses = vec![0; self.buffers.len()];
        self.made().flat_map(Made::views).for_each(|view| uses[view.buffer] += 1);
        uses
    }
}
