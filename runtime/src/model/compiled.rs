//! What the generated module of a model holds: its bodies, and the one that a `Model` has picked.

use alloc::borrow::Cow;
use core::fmt;

use super::instance::ModelInstance;
use super::network::Network;
use crate::buffer::Global;
use crate::compiled::{Entry, pick};
use crate::context::Context;
use crate::error::Error;
use crate::isa::Isa;
use crate::schedule::Schedule;
use crate::scratch::Scratch;

/// One body of a generated model.
pub struct ModelCode {
    /// The work that `entry` expects of each kernel.
    pub schedules: Cow<'static, [Schedule]>,
    /// Carries out one task.
    pub entry: Entry,
    /// Whether it needs the system's leave to use matrix registers.
    pub uses_matrices: bool,
}

/// An embedded file of weights, at an address where it can be packed without a copy.
#[repr(C, align(64))]
pub struct Embedded<Bytes: ?Sized>(pub Bytes);

/// The state of a generated `Model`.
pub struct CompiledModel {
    isa: Isa,
    entry: Entry,
    instance: ModelInstance,
}

impl CompiledModel {
    /// Picks a body and packs a file of weights for it.
    ///
    /// # Safety
    ///
    /// Each of `bodies` is that of the network's kernels, and needs no more than the instruction set
    /// at its place in `isas`.
    pub unsafe fn new(
        isas: &'static [Isa],
        bodies: &[&'static ModelCode],
        network: &'static Network,
        weights: &[u8],
    ) -> Result<Self, Error> {
        let (isa, code) = pick(isas, bodies, |code| code.uses_matrices)?;
        let (entry, kernels) = (code.entry.assembled()?, Cow::Borrowed(&*code.schedules));
        // SAFETY: the CPU can run the body, and the schedules are its own.
        let instance = unsafe {
            ModelInstance::new(&Global, Cow::Borrowed(network), kernels, weights, &entry.body())
        }?;
        Ok(Self { isa, entry, instance })
    }

    /// Computes one call.
    ///
    /// # Safety
    ///
    /// `args` and `words` are as [`ModelInstance::run`] needs them.
    pub unsafe fn run(
        &self,
        context: &mut Context,
        args: &[*mut u8],
        words: &[i64],
    ) -> Result<(), Error> {
        // SAFETY: `new` paired the body with the instance, and the rest is the caller's.
        unsafe { self.instance.run(context, args, words, &self.entry.body(), &mut |_| {}) }
    }

    /// The instruction set of the body.
    pub fn isa(&self) -> Isa {
        self.isa
    }
}

impl fmt::Debug for CompiledModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.isa, f)
    }
}

/// Enough scratch for a call with these words by any of `bodies`.
pub fn most_scratch(network: &Network, bodies: &[&ModelCode], words: &[i64]) -> Scratch {
    let each = bodies.iter().map(|code| network.scratch(&code.schedules, words));
    each.fold(Scratch::default(), Scratch::max)
}

/// The word at `index`, which is an extent or a number of elements.
#[inline]
pub fn extent(words: &[i64], index: usize) -> Result<usize, Error> {
    let unserved = Error::Unserved { condition: "a tensor exceeds the address space" };
    words[index].try_into().or(Err(unserved))
}
