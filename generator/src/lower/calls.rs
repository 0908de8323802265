//! Collects a model's kernels, calls, buffers and constants, and makes its network of them.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use anyhow::{Result, ensure};
use kernelgen_runtime::internal::ALIGNMENT;
use kernelgen_runtime::internal::model::{
    Arithmetic, Call, Network, Packing, Place, Run, Slot, Widening, Word,
};

use super::arena::{self, Tenant};
use super::job::Job;
use super::view::{ROW_MAJOR, View};
use super::words::Words;
use crate::graph::{Dim, Graph, Port, Type};
use crate::import::{check_parameter_bytes, checksum};
use crate::plan::kernel::Kernel;
use crate::problem::limits::TENSOR_BYTES;

/// A model as kernels and calls.
#[derive(Clone, Debug)]
pub struct Lowered {
    pub kernels: Vec<Kernel>,
    pub network: Network,
    /// A safetensors file: the network's header, and then its data.
    pub weights: Vec<u8>,
    /// The name of each symbol, with the size that was planned for.
    pub symbols: Vec<(String, i64)>,
    /// The tensors of a call are the inputs, and then the outputs.
    pub inputs: Vec<PortShape>,
    pub outputs: Vec<PortShape>,
    /// One for each of the network's calls.
    pub steps: Vec<StepSummary>,
    /// At the planned sizes: the most bytes of the arena that are in use together.
    pub alive_bytes: i64,
    /// Sentences on the layers that are not computed as the file says.
    pub notes: Vec<String>,
}

/// An input or an output.
#[derive(Clone, Debug, PartialEq)]
pub struct PortShape {
    /// As the file has it.
    pub name: String,
    pub dtype: Type,
    pub shape: Vec<Word>,
    pub elements: Word,
    /// Such as "[1, 3, `height`]".
    pub description: String,
}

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
    /// At an offset among the weights that are made of bytes.
    Widened(usize),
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
    /// Those of [`Lowered`].
    pub notes: Vec<String>,
    /// New calls join the last.
    pub series: Vec<Series>,
    /// The bytes of each value that is never stored whole, and of each turn's room.
    pub unstored_bytes: Vec<Dim>,
    pub turn_bytes: Vec<Dim>,
    /// The data that are only packed, and those that are read.
    data: [Vec<u8>; 2],
    most_data: usize,
    /// With offsets among the data that are only packed.
    widenings: Vec<Widening>,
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

    /// The `f32` weights that are made of two constants that are only packed: their bytes and their grids.
    pub fn widen(
        &mut self,
        stored: [View; 2],
        count: usize,
        grid_count: usize,
        run: usize,
    ) -> View {
        let [bytes, grids] = stored.map(|view| match self.buffers[view.buffer] {
            Buffer::Data { is_read: false, offset } => offset,
            _ => unreachable!("they are such constants"),
        });
        let widening = Widening { bytes, count, grids, grid_count, run };
        let earlier = self.widenings.iter().take_while(|&&known| known != widening);
        let offset = earlier.map(|known| known.count * size_of::<f32>()).sum();
        if !self.widenings.contains(&widening) {
            self.widenings.push(widening);
        }
        View::dense(self.buffer(Buffer::Widened(offset)), Type::F32, &[], ROW_MAJOR)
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

    fn made(&self) -> impl Iterator<Item = &Made> {
        self.series.iter().flat_map(|series| &series.made)
    }

    pub fn is_constant(&self, view: &View) -> bool {
        matches!(self.buffers[view.buffer], Buffer::Data { .. } | Buffer::Widened(_))
    }

    /// For each buffer, the tensors of all calls that lie in it.
    pub fn uses(&self) -> Vec<usize> {
        let mut uses = vec![0; self.buffers.len()];
        self.made().flat_map(Made::views).for_each(|view| uses[view.buffer] += 1);
        uses
    }

    /// The tenants of the arena, and the index of each buffer among them.
    fn tenants(&self, words: &mut Words) -> (Vec<Tenant>, HashMap<usize, usize>) {
        let (mut tenants, mut indices, mut end) = (Vec::<Tenant>::new(), HashMap::new(), 0);
        for Series { made, turns } in &self.series {
            let start = end;
            end += made.len();
            for (call, made) in (start..).zip(made) {
                for view in made.views() {
                    let Buffer::Arena(bytes) = &self.buffers[view.buffer] else { continue };
                    let index = *indices.entry(view.buffer).or_insert_with(|| {
                        let bytes = bytes.ceil_div(ALIGNMENT as i64) * ALIGNMENT as i64;
                        let (bytes, planned_bytes) =
                            (words.of(&bytes), bytes.at(&self.planned).max(1));
                        tenants.push(Tenant { life: call..=call, bytes, planned_bytes });
                        tenants.len() - 1
                    });
                    let first = *tenants[index].life.start();
                    tenants[index].life = match turns {
                        Turns::Apart(_) => first.min(start)..=end - 1,
                        // What a loop reads from before it lasts through all its turns.
                        Turns::InOrder(_) if first < start => first..=end - 1,
                        _ => first..=call,
                    };
                }
            }
        }
        (tenants, indices)
    }

    fn runs(&self, words: &mut Words) -> Vec<Run> {
        let run = |Series { made, turns }: &Series| {
            let mut counts = [Word::Known(1); Run::AXES];
            match turns {
                Turns::One => {}
                Turns::InOrder(turns) => counts[0] = words.of(turns),
                Turns::Apart(turns) => counts = turns.each_ref().map(|turns| words.of(turns)),
            }
            Run { calls: made.len(), turns: counts, are_apart: matches!(turns, Turns::Apart(_)) }
        };
        self.series.iter().filter(|series| !series.made.is_empty()).map(run).collect()
    }

    /// Its kernels follow those that are given.
    pub fn finish(self, graph: &Graph, mut kernels: Vec<Kernel>) -> Result<Lowered> {
        let mut words = Words::new(graph.symbols.len());
        let within = |words: &mut Words, value: Word, most: i64, text: String| {
            let opposite = words.apply(Arithmetic::Mul, Word::Known(-1), value);
            let room = words.apply(Arithmetic::Add, Word::Known(most), opposite);
            ensure!(!matches!(room, Word::Known(..0)), "{text}");
            words.require(room, text);
            Ok(())
        };
        for symbol in 0..graph.symbols.len() {
            let (name, less) =
                (graph.describe(&Dim::symbol(symbol)), words.of(&(Dim::symbol(symbol) - 1)));
            words.require(less, format!("{name} must be at least 1"));
            within(
                &mut words,
                Word::Given(symbol),
                Dim::MOST_SYMBOL,
                format!("{name} exceeds the limit of 2^40"),
            )?;
        }
        for condition in &graph.conditions {
            let value = words.of(&condition.value);
            words.require(value, condition.text.clone());
        }
        let mut port = |Port { name, value }: &Port| {
            let (node, description) = (&graph[*value], graph.describe_shape(&graph[*value].shape));
            let (shape, elements) =
                (node.shape.iter().map(|it| words.of(it)).collect(), words.of(&node.elements()));
            let text = format!("a tensor of shape {description} exceeds the limit of 2^40 bytes");
            within(&mut words, elements, TENSOR_BYTES / node.dtype.bytes(), text)?;
            Ok(PortShape { name: name.clone(), dtype: node.dtype, shape, elements, description })
        };
        let inputs = graph.inputs.iter().map(&mut port).collect::<Result<_>>()?;
        let outputs = graph.outputs.iter().map(&mut port).collect::<Result<_>>()?;
        let (tenants, indices) = self.tenants(&mut words);
        let arena = arena::place(&tenants, &mut words);
        let unstored = Vec::from_iter(self.unstored_bytes.iter().map(|bytes| words.of(bytes)));
        for bytes in [arena.bytes].into_iter().chain(unstored) {
            let text = "the values between its layers exceed the limit of 2^40 bytes".to_owned();
            within(&mut words, bytes, TENSOR_BYTES, text)?;
        }
        let turn_bytes = self.turn_bytes.iter().fold(Word::Known(0), |most, bytes| {
            let bytes = words.of(bytes);
            words.apply(Arithmetic::Max, most, bytes)
        });

        let place = |words: &mut Words, view: &View, strides: Option<&[Dim; Run::AXES]>| {
            let (slot, start) = match self.buffers[view.buffer] {
                Buffer::Arg(index) => (Slot::Arg(index), Word::Known(0)),
                Buffer::Turn(ref offset) => (Slot::Turn, words.of(offset)),
                Buffer::Widened(offset) => (Slot::Widened, Word::Known(offset as i64)),
                Buffer::Arena(_) => (Slot::Arena, arena.offsets[indices[&view.buffer]]),
                Buffer::Data { is_read, offset } => (
                    Slot::Data,
                    Word::Known((offset + self.data[1].len() * usize::from(!is_read)) as i64),
                ),
            };
            let in_order = [view.per_turn.clone(), 0.into(), 0.into()];
            let mut bytes = |elements: &Dim| words.of(&(elements * view.dtype.bytes()));
            let offset = bytes(&view.offset);
            let per_turn = strides.unwrap_or(&in_order).each_ref().map(bytes);
            Place { slot, offset: words.apply(Arithmetic::Add, offset, start), per_turn }
        };
        let (mut places, mut sizes, mut packings, mut calls) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut known_kernels: HashMap<_, _> =
            kernels.iter().map(|it| format!("{it:?}")).zip(0..).collect();
        let mut known_packings = HashMap::new();
        for Made { request: made, checks, strides, .. } in self.made() {
            let kernel = *known_kernels.entry(format!("{:?}", made.kernel)).or_insert_with(|| {
                kernels.push(made.kernel.clone());
                kernels.len() - 1
            });
            let params = Vec::from_iter(made.params.iter().map(|it| place(&mut words, it, None)));
            let is_computed = made.params.iter().any(|view| !self.is_constant(view));
            let packing = *known_packings.entry((kernel, params.clone())).or_insert_with(|| {
                packings.push(Packing {
                    kernel,
                    params: appended(&mut places, params),
                    is_computed,
                });
                packings.len() - 1
            });
            let args = made.args.iter().enumerate();
            let args = args.map(|(index, view)| place(&mut words, view, strides.get(index)));
            let args = appended(&mut places, args);
            let sizes = appended(&mut sizes, made.sizes.iter().map(|size| words.of(size)));
            calls.push(Call { packing, args, sizes, checks: *checks });
        }
        let read = self.data[1].len();
        let placed =
            |it: &Widening| Widening { bytes: read + it.bytes, grids: read + it.grids, ..*it };
        let mut network = Network {
            runs: self.runs(&mut words).into(),
            formulas: words.finish(),
            header: Vec::new().into(),
            data_bytes: self.data[0].len() + self.data[1].len(),
            constant_bytes: self.data[1].len(),
            arena_bytes: arena.bytes,
            turn_bytes,
            widenings: self.widenings.iter().map(placed).collect(),
            packings: packings.into(),
            calls: calls.into(),
            places: places.into(),
            sizes: sizes.into(),
        };
        network.header = header(&network, &kernels).into();
        let weights = [&network.header[..], &self.data[1], &self.data[0]].concat();
        let steps = self.made().map(|made| made.request.summary.clone()).collect();
        let symbols = graph.symbols.iter().map(|it| it.name.clone()).zip(self.planned).collect();
        let alive_bytes = arena.alive_bytes;
        Ok(Lowered {
            kernels,
            network,
            weights,
            symbols,
            inputs,
            outputs,
            steps,
            alive_bytes,
            notes: self.notes,
        })
    }
}

fn appended<T>(all: &mut Vec<T>, more: impl IntoIterator<Item = T>) -> Range<usize> {
    let first = all.len();
    all.extend(more);
    first..all.len()
}

/// That of a safetensors file with one tensor. It has a checksum of all that gives the data their
/// meaning, and is as long as keeps them aligned.
fn header(network: &Network, kernels: &[Kernel]) -> Vec<u8> {
    let (graph, bytes) =
        (checksum(format!("{network:?}{kernels:?}").as_bytes()), network.data_bytes);
    let tensor = format!(r#"{{"dtype":"U8","shape":[{bytes}],"data_offsets":[0,{bytes}]}}"#);
    let json =
        format!(r#"{{"__metadata__":{{"kernelgen_graph":"{graph:016x}"}},"weights":{tensor}}}"#);
    let length = (8 + json.len()).next_multiple_of(ALIGNMENT) - 8;
    [&(length as u64).to_le_bytes()[..], format!("{json:length$}").as_bytes()].concat()
}
