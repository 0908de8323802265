//! Runs a whole model in this process, through the runtime that a generated crate has.

use std::borrow::Cow;

use kernelgen_runtime::Context;
use kernelgen_runtime::internal::model::{ModelInstance, Word};
use kernelgen_runtime::internal::portable::execute_model;
use kernelgen_runtime::internal::{Allocator, Global, Schedule, Task};

use super::bare::on_threads;
use super::body::{BodyCode, make_eager, map};
use super::error::RunError;
use super::guarded::{self, CallOptions};
use crate::graph::Type;
use crate::lower::{Lowered, PortShape};
use crate::program::{ModelBody, ModelCode};
use crate::tensor::{GuardedBuffer, POISON, Placement};

/// An input or an output of a model.
#[derive(Debug)]
pub struct ModelTensor {
    pub dtype: Type,
    pub shape: Vec<usize>,
    pub bytes: GuardedBuffer,
}

/// A model's body, ready to be called.
pub struct MappedModel<'a> {
    pub(super) lowered: &'a Lowered,
    schedules: Vec<Schedule>,
    pub(super) code: BodyCode,
}

/// A model with its packed parameters and the tensors of its calls, to be timed.
pub struct BareModel<'a> {
    model: &'a MappedModel<'a>,
    instance: ModelInstance,
    words: Vec<i64>,
    /// The inputs, and then the outputs.
    tensors: Vec<ModelTensor>,
    args: Vec<*mut u8>,
}

impl ModelTensor {
    /// Zeros, with the shape that a port has among the words of a call.
    pub fn zeros(port: &PortShape, words: &[i64], placement: Placement) -> Result<Self, RunError> {
        let (size, extent) = (port.dtype.bytes() as usize, |word: &Word| word.get(words) as usize);
        let bytes = GuardedBuffer::new(extent(&port.elements) * size, size, placement)?;
        Ok(Self { dtype: port.dtype, shape: port.shape.iter().map(extent).collect(), bytes })
    }
}

/// The words of a call with these symbols. Fails as that call would.
pub fn words(lowered: &Lowered, symbols: &[usize]) -> Result<Vec<i64>, RunError> {
    let (formulas, mut words) =
        (&lowered.network.formulas, vec![0; lowered.network.formulas.words()]);
    assert_eq!(symbols.len(), formulas.symbols, "each symbol has a size");
    Ok(formulas.evaluate(symbols, &mut words).map(|()| words)?)
}

impl<'a> MappedModel<'a> {
    /// Fails if the CPU lacks the body's instruction set.
    ///
    /// # Safety
    ///
    /// The body is that of the model's kernels.
    pub unsafe fn new(
        lowered: &'a Lowered,
        ModelBody { code, schedules }: ModelBody,
    ) -> Result<Self, RunError> {
        // SAFETY: the code gets its tasks from an instance with these schedules.
        let code: BodyCode = unsafe {
            match code {
                ModelCode::Machine(program) => map(&program)?,
                ModelCode::Portable(kernels) => {
                    Box::new(move |task: &Task| execute_model(&kernels, task))
                }
            }
        };
        Ok(Self { lowered, schedules, code })
    }

    /// One whose tasks `code` carries out, such as by interpreting a program.
    ///
    /// # Safety
    ///
    /// As for [`MappedModel::new`].
    pub unsafe fn with_code(
        lowered: &'a Lowered,
        schedules: Vec<Schedule>,
        code: impl Fn(&Task) + Send + Sync + 'static,
    ) -> Self {
        Self { lowered, schedules, code: Box::new(code) }
    }

    /// One for each of its kernels.
    pub fn schedules(&self) -> &[Schedule] {
        &self.schedules
    }

    /// Makes every stage seem long, so that the runtime shares even a small one among threads.
    pub fn eager_for_threads(mut self) -> Self {
        self.schedules.iter_mut().for_each(make_eager);
        self
    }

    /// Makes one call on copies of `inputs`, with guard pages around all memory and poison in all
    /// that must be written, and returns the outputs.
    pub fn run(
        &self,
        symbols: &[usize],
        inputs: &[ModelTensor],
        options: CallOptions,
    ) -> Result<Vec<ModelTensor>, RunError> {
        let allocator = guarded::allocator(options.placement);
        on_threads(options.threads, |context| {
            let (mut bare, mut context) = (
                self.prepared(symbols, inputs, options.placement, allocator)?,
                context.with_allocator(allocator),
            );
            bare.run(&mut context, &mut |_| {})?;
            let is_changed =
                bare.tensors.iter().zip(inputs).any(|(copy, input)| *copy.bytes != *input.bytes);
            if guarded::has_overrun()
                || is_changed
                || bare.tensors.iter().any(|it| it.bytes.is_overrun())
            {
                return Err(RunError::StrayWrite("outside its outputs and its scratch".to_owned()));
            }
            Ok(bare.tensors.split_off(inputs.len()))
        })?
    }

    /// Packs the parameters as a generated `Model` does, for calls on copies of `inputs`.
    pub fn bare(
        &self,
        symbols: &[usize],
        inputs: &[ModelTensor],
    ) -> Result<BareModel<'_>, RunError> {
        self.prepared(symbols, inputs, Placement::Start, &Global)
    }

    fn prepared(
        &self,
        symbols: &[usize],
        inputs: &[ModelTensor],
        placement: Placement,
        allocator: Allocator,
    ) -> Result<BareModel<'_>, RunError> {
        let (lowered, words, mut tensors) =
            (self.lowered, words(self.lowered, symbols)?, Vec::new());
        assert_eq!(inputs.len(), lowered.inputs.len(), "each input has a tensor");
        for (index, port) in lowered.inputs.iter().chain(&lowered.outputs).enumerate() {
            let mut tensor = ModelTensor::zeros(port, &words, placement)?;
            match inputs.get(index) {
                Some(input) => tensor.bytes.copy_from_slice(&input.bytes),
                None => tensor.bytes.fill(POISON),
            }
            tensors.push(tensor);
        }
        let (network, schedules) =
            (Cow::Owned(lowered.network.clone()), self.schedules.clone().into());
        // SAFETY: the schedules and the code are those of the network's kernels.
        let instance = unsafe {
            ModelInstance::new(allocator, network, schedules, &lowered.weights, &*self.code)
        }?;
        Ok(BareModel {
            model: self,
            instance,
            words,
            args: tensors.iter().map(|it| it.bytes.address()).collect(),
            tensors,
        })
    }
}

impl BareModel<'_> {
    /// Makes one call. `after` hears the index of each step when that is done.
    pub fn run(
        &mut self,
        context: &mut Context,
        after: &mut (dyn FnMut(usize) + Send),
    ) -> Result<(), RunError> {
        // SAFETY: the words are those of the tensors, which nothing else reaches.
        Ok(unsafe {
            self.instance.run(context, &self.args, &self.words, &*self.model.code, after)
        }?)
    }

    /// The inputs, and then the outputs of the last call.
    pub fn tensors(&self) -> &[ModelTensor] {
        &self.tensors
    }

    /// The size of the constants and the packed parameters.
    pub fn packed_bytes(&self) -> usize {
        self.instance.packed_bytes()
    }
}
