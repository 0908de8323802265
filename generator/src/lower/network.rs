//! Makes the network of a model's calls: the formulas of its sizes, the place of each tensor, and the
//! file of weights.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use anyhow::{Result, ensure};
use kernelgen_runtime::internal::model::{
    Arithmetic, Call, Network, Packing, Place, Run, Slot, Widening, Word,
};
use kernelgen_runtime::internal::{ALIGNMENT, Link};

use super::arena::{self, Tenant};
use super::calls::{Buffer, Calls, Made, Series, StepSummary, Turns};
use super::view::View;
use super::words::Words;
use crate::graph::{Dim, Graph, Port, Type};
use crate::import::checksum;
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
    /// Likewise.
    pub flows: Vec<Flow>,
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

/// The buffers of one call, but for constants. The first indices are the inputs and the outputs.
#[derive(Clone, Debug)]
pub struct Flow {
    pub read: BTreeSet<usize>,
    /// Several calls may each write a part of one.
    pub written: Vec<usize>,
}

impl Calls {
    fn flow(&self, made: &Made, graph: &Graph) -> Flow {
        let index = |view: &View| match self.buffers[view.buffer] {
            Buffer::Arg(index) => index,
            _ => graph.inputs.len() + graph.outputs.len() + view.buffer,
        };
        let stored = made.request.kernel.layers().0.into_iter().filter(|it| it.embedding.is_stored);
        let (inputs, outputs) =
            made.request.args.split_at(made.request.args.len() - 1 - stored.count());
        let read = made.request.params.iter().chain(inputs).filter(|view| !self.is_constant(view));
        Flow { read: read.map(index).collect(), written: outputs.iter().map(index).collect() }
    }

    /// Its kernels follow those that are given.
    pub fn finish(self, graph: &Graph, mut kernels: Vec<Kernel>) -> Result<Lowered> {
        let mut words = Words::new(graph.symbols.len());
        require_served(graph, &mut words)?;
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
                Buffer::Widened { is_read, offset } => {
                    (Slot::Widened(is_read), Word::Known(offset as i64))
                }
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
            assert!(made.params.len().max(made.args.len()) <= Link::MOST_ARGS, "a call has room");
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
        let flows = self.made().map(|made| self.flow(made, graph)).collect();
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
            flows,
            alive_bytes,
            notes: self.notes,
        })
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
}

/// Refuses the calls whose symbols are out of range, or fail a condition of the graph.
fn require_served(graph: &Graph, words: &mut Words) -> Result<()> {
    for symbol in 0..graph.symbols.len() {
        let name = graph.describe(&Dim::symbol(symbol));
        let less = words.of(&(Dim::symbol(symbol) - 1));
        words.require(less, format!("{name} must be at least 1"));
        let text = format!("{name} exceeds the limit of 2^40");
        within(words, Word::Given(symbol), Dim::MOST_SYMBOL, text)?;
    }
    for condition in &graph.conditions {
        let value = words.of(&condition.value);
        words.require(value, condition.text.clone());
    }
    Ok(())
}

/// Refuses the calls in which a value exceeds `most`, and fails if all do.
fn within(words: &mut Words, value: Word, most: i64, text: String) -> Result<()> {
    let opposite = words.apply(Arithmetic::Mul, Word::Known(-1), value);
    let room = words.apply(Arithmetic::Add, Word::Known(most), opposite);
    ensure!(!matches!(room, Word::Known(..0)), "{text}");
    words.require(room, text);
    Ok(())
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
