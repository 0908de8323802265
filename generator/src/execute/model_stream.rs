//! Feeds a model's stream in this process, through the runtime that a generated crate has.

use std::borrow::Cow;

use kernelgen_runtime::Context;
use kernelgen_runtime::internal::model::{ModelInstance, ModelStream};
use kernelgen_runtime::internal::{Allocator, Global};

use super::bare::on_threads;
use super::error::RunError;
use super::guarded::{self, CallOptions};
use super::model::{MappedModel, ModelTensor, words};
use crate::stream::LoweredStream;
use crate::tensor::{POISON, Placement};

/// A stream with its packed parameters.
struct Fed<'a> {
    model: &'a MappedModel<'a>,
    instance: ModelInstance,
    state: ModelStream<'a>,
}

/// A stream of an endless signal whose blocks are all alike, to be timed.
pub struct BareStream<'a> {
    fed: Fed<'a>,
    symbols: Vec<usize>,
    /// What `args` points to.
    _tensors: Vec<ModelTensor>,
    args: Vec<*mut u8>,
}

impl<'a> Fed<'a> {
    fn new(
        model: &'a MappedModel<'a>,
        stream: &'a LoweredStream,
        longest: &[usize],
        allocator: Allocator,
    ) -> Result<Self, RunError> {
        let (network, schedules) = (&stream.block.network, model.schedules().to_vec().into());
        assert!(
            network.header == model.lowered.network.header,
            "the stream was lowered with the model"
        );
        let (own, weights) = (Cow::Owned(network.clone()), &model.lowered.weights);
        // SAFETY: the header says that the network has the model's kernels, as the body does.
        let instance =
            unsafe { ModelInstance::new(allocator, own, schedules, weights, &*model.code) }?;
        let state = ModelStream::new(allocator, &stream.layout, &network.formulas, longest)?;
        Ok(Self { model, instance, state })
    }
}

/// Copies `count` positions along an axis, from position `first` of one tensor to `at` of another.
fn copy(
    axis: usize,
    from: &ModelTensor,
    first: usize,
    to: &mut ModelTensor,
    at: usize,
    count: usize,
) {
    let position = from.shape[axis + 1..].iter().product::<usize>() * from.dtype.bytes() as usize;
    for line in 0..from.shape[..axis].iter().product() {
        let source = &from.bytes[(line * from.shape[axis] + first) * position..];
        to.bytes[(line * to.shape[axis] + at) * position..][..count * position]
            .copy_from_slice(&source[..count * position]);
    }
}

impl<'a> MappedModel<'a> {
    /// As [`MappedModel::run`], but a stream takes the signal in blocks whose lengths cycle through
    /// `blocks`, of which one is positive. If a 0 is among them, the last block is empty.
    pub fn run_stream(
        &self,
        stream: &LoweredStream,
        symbols: &[usize],
        inputs: &[ModelTensor],
        blocks: &[usize],
        CallOptions { placement, threads }: CallOptions,
    ) -> Result<Vec<ModelTensor>, RunError> {
        let (time, whole) = (stream.layout.time, words(self.lowered, symbols)?);
        let longest = blocks.iter().copied().max().unwrap_or(0).min(symbols[time]);
        let with_time = |length| [&symbols[..time], &[length], &symbols[time + 1..]].concat();
        let ports = Vec::from_iter(stream.block.inputs.iter().chain(&stream.block.outputs));
        let joined =
            self.lowered.outputs.iter().map(|it| ModelTensor::zeros(it, &whole, placement));
        let mut joined = joined.collect::<Result<Vec<_>, _>>()?;
        joined.iter_mut().for_each(|tensor| tensor.bytes.fill(POISON));

        on_threads(threads, |context| {
            let allocator = guarded::allocator(placement);
            let mut context = context.with_allocator(allocator);
            let Fed { instance, mut state, .. } =
                Fed::new(self, stream, &with_time(longest), allocator)?;
            let most = state.most().to_vec();
            let (mut given, mut written) = (0, vec![0; joined.len()]);
            for &block in blocks.iter().cycle() {
                let length = block.min(symbols[time] - given);
                let is_last =
                    given + length == symbols[time] && (length == 0 || !blocks.contains(&0));
                let next = state.next(&with_time(length), is_last)?;
                let tensors =
                    ports.iter().map(|it| ModelTensor::zeros(it, next.words(), placement));
                let mut tensors = tensors.collect::<Result<Vec<_>, _>>()?;
                assert!(
                    ports.iter().all(|it| it.elements.get(next.words()) <= it.elements.get(&most)),
                    "a stream says how much a call can write"
                );
                for (index, tensor) in tensors.iter_mut().enumerate() {
                    match (inputs.get(index), stream.axes[index]) {
                        (Some(input), Some(axis)) => copy(axis, input, given, tensor, 0, length),
                        (Some(input), None) => tensor.bytes.copy_from_slice(&input.bytes),
                        (None, _) => tensor.bytes.fill(POISON),
                    }
                }
                let args = Vec::from_iter(tensors.iter().map(|it| it.bytes.address()));
                // SAFETY: the tensors have the sizes of the words, and nothing else reaches them.
                next.run(&args, |args, words| unsafe {
                    instance.run(&mut context, args, words, &*self.code, &mut |_| {})
                })?;
                if guarded::has_overrun() || tensors.iter().any(|it| it.bytes.is_overrun()) {
                    let place = "outside its outputs, its histories and its scratch";
                    return Err(RunError::StrayWrite(place.to_owned()));
                }
                let outputs = tensors.iter().zip(&stream.axes).skip(inputs.len());
                for (((part, axis), all), at) in outputs.zip(&mut joined).zip(&mut written) {
                    let axis = axis.expect("every output runs along time");
                    copy(axis, part, 0, all, *at, part.shape[axis]);
                    *at += part.shape[axis];
                }
                given += length;
                if is_last {
                    break;
                }
            }
            Ok(joined)
        })?
    }

    /// Packs the parameters as a generated `Model` does, for a stream of blocks of these sizes.
    /// They repeat the bytes of `inputs`.
    pub fn bare_stream(
        &'a self,
        stream: &'a LoweredStream,
        symbols: &[usize],
        inputs: &[ModelTensor],
    ) -> Result<BareStream<'a>, RunError> {
        let fed = Fed::new(self, stream, symbols, &Global)?;
        let ports = stream.block.inputs.iter().chain(&stream.block.outputs);
        let tensors =
            ports.map(|port| ModelTensor::zeros(port, fed.state.most(), Placement::Start));
        let mut tensors = tensors.collect::<Result<Vec<_>, _>>()?;
        for (tensor, input) in tensors.iter_mut().zip(inputs) {
            tensor
                .bytes
                .iter_mut()
                .zip(input.bytes.iter().cycle())
                .for_each(|(to, from)| *to = *from);
        }
        let args = tensors.iter().map(|it| it.bytes.address()).collect();
        Ok(BareStream { fed, symbols: symbols.to_vec(), _tensors: tensors, args })
    }
}

impl BareStream<'_> {
    /// Computes the next block.
    pub fn run(&mut self, context: &mut Context) -> Result<(), RunError> {
        let Fed { model, instance, state } = &mut self.fed;
        // SAFETY: no block needs more than the tensors have, and nothing else reaches them.
        Ok(state.next(&self.symbols, false)?.run(&self.args, |args, words| unsafe {
            instance.run(context, args, words, &*model.code, &mut |_| {})
        })?)
    }
}
