//! What a generated module holds: its bodies, and the one that a `Kernel` has picked and packed for.

use core::fmt;
use core::ops::RangeInclusive;

use crate::context::Context;
use crate::cpu::choose;
use crate::error::Error;
use crate::instance::Instance;
use crate::isa::Isa;
use crate::schedule::{Schedule, Task};
use crate::scratch::Scratch;
use crate::sizes::Sizes;

/// Whether the target describes frames with Windows' unwind codes, in place of DWARF.
pub const USES_SEH: bool = cfg!(any(windows, target_os = "cygwin", target_os = "uefi"));

/// One body of a generated kernel.
pub struct Code {
    /// The work that `entry` expects.
    pub schedule: Schedule,
    /// Carries out one task.
    pub entry: Entry,
    /// Whether it needs the system's leave to use matrix registers.
    pub uses_matrices: bool,
}

/// The forms that a body takes.
#[derive(Clone, Copy)]
pub enum Entry {
    /// The portable body.
    Rust(unsafe fn(&Task)),
    /// Machine code in the text section.
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    Linked(crate::schedule::Function),
    /// `dynasm!` source.
    #[cfg(all(feature = "dynasm", any(target_arch = "x86_64", target_arch = "aarch64")))]
    Dynasm(&'static crate::assembler::Assembly),
}

impl Entry {
    /// The same body in a form that can be called.
    pub(crate) fn assembled(self) -> Result<Self, Error> {
        #[cfg(all(feature = "dynasm", any(target_arch = "x86_64", target_arch = "aarch64")))]
        if let Entry::Dynasm(assembly) = self {
            return assembly.function().map(Entry::Linked);
        }
        Ok(self)
    }

    /// # Safety
    ///
    /// Every task given to the result comes from an [`Instance`] with this body's schedule.
    pub(crate) unsafe fn body(self) -> impl Fn(&Task) + Sync {
        move |task| match self {
            // SAFETY: the caller's promise.
            Entry::Rust(function) => unsafe { function(task) },
            #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
            // SAFETY: the caller's promise.
            Entry::Linked(function) => unsafe { function(task) },
            #[cfg(all(feature = "dynasm", any(target_arch = "x86_64", target_arch = "aarch64")))]
            Entry::Dynasm(_) => unreachable!("a body is assembled before it is kept"),
        }
    }
}

/// The best of `isas` for this CPU, and the one of `bodies` at its place.
pub(crate) fn pick<T: Copy>(
    isas: &'static [Isa],
    bodies: &[T],
    uses_matrices: fn(&T) -> bool,
) -> Result<(Isa, T), Error> {
    let isa = choose(isas, bodies.iter().any(uses_matrices))?;
    Ok((isa, bodies[isas.iter().take_while(|&&other| other != isa).count()]))
}

/// The state of a generated `Kernel`. Its methods take tensors as [`Instance`] describes.
pub struct Compiled {
    isa: Isa,
    entry: Entry,
    instance: Instance,
}

impl Compiled {
    /// Picks a body and packs the fields of `Params` for it.
    ///
    /// # Safety
    ///
    /// Each of `bodies` needs no more than the instruction set at its place in `isas`, and `params`
    /// suits them all.
    pub unsafe fn new(
        isas: &'static [Isa],
        bodies: &[&Code],
        params: &[*mut u8],
    ) -> Result<Self, Error> {
        let (isa, code) = pick(isas, bodies, |code| code.uses_matrices)?;
        let entry = code.entry.assembled()?;
        // SAFETY: the CPU can run the body, the schedule is its own, and the rest is the caller's.
        let instance = unsafe { Instance::new(code.schedule.clone(), params, &entry.body()) }?;
        Ok(Self { isa, entry, instance })
    }

    /// Packs new `Params` over the old.
    ///
    /// # Safety
    ///
    /// `params` suits the body.
    pub unsafe fn repack(&mut self, params: &[*mut u8]) {
        // SAFETY: `new` paired the body with the instance, and the rest is the caller's.
        unsafe { self.instance.repack(params, &self.entry.body()) }
    }

    /// Computes one call.
    ///
    /// # Safety
    ///
    /// `args` suits the body.
    pub unsafe fn run(&self, context: &mut Context, args: &[*mut u8]) -> Result<(), Error> {
        // SAFETY: `new` paired the body with the instance, and the rest is the caller's.
        unsafe { self.instance.run(context, args, &self.entry.body()) }
    }

    /// Computes one call of a body that takes its sizes from the call.
    ///
    /// # Safety
    ///
    /// `args` suits the body at these sizes, which the kernel's geometry allows.
    pub unsafe fn run_at(
        &self,
        context: &mut Context,
        args: &[*mut u8],
        sizes: &Sizes,
    ) -> Result<(), Error> {
        // SAFETY: `new` paired the body with the instance, and the rest is the caller's.
        unsafe { self.instance.run_at(context, args, sizes, &self.entry.body()) }
    }

    /// The instruction set of the body.
    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// The scratch that [`Compiled::run`] needs.
    pub fn scratch(&self) -> Scratch {
        self.instance.scratch()
    }
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.isa, f)
    }
}

/// The start of a slice that a body only reads, if it has the `expected` length.
#[inline]
pub fn input<T>(field: &'static str, slice: &[T], expected: usize) -> Result<*mut u8, Error> {
    crate::error::check_length(field, slice.len(), expected)?;
    Ok(slice.as_ptr().cast_mut().cast())
}

/// [`input`] for zero points, each of which must be `valid`.
pub fn zero_points(
    field: &'static str,
    slice: &[i32],
    expected: usize,
    valid: RangeInclusive<i32>,
) -> Result<*mut u8, Error> {
    let start = input(field, slice, expected)?;
    match slice.iter().position(|value| !valid.contains(value)) {
        Some(index) => Err(Error::ZeroPoint { field, index, value: slice[index], valid }),
        None => Ok(start),
    }
}

/// [`input`] for scales that results are divided by. Vector bodies multiply by the reciprocals.
pub fn divisors(field: &'static str, slice: &[f32], expected: usize) -> Result<*mut u8, Error> {
    let start = input(field, slice, expected)?;
    match slice.iter().position(|value| !value.is_finite() || !value.recip().is_finite()) {
        Some(index) => Err(Error::Scale { field, index }),
        None => Ok(start),
    }
}

/// The start of a slice that a body writes, if it has the `expected` length.
#[inline]
pub fn output<T>(field: &'static str, slice: &mut [T], expected: usize) -> Result<*mut u8, Error> {
    crate::error::check_length(field, slice.len(), expected)?;
    Ok(slice.as_mut_ptr().cast())
}

/// Marks generated code with `dynasm!` bodies.
#[cfg(feature = "dynasm")]
#[doc(hidden)]
#[macro_export]
macro_rules! require_dynasm {
    () => {};
}

/// Names the remedy before the compiler lists what is missing.
#[cfg(not(feature = "dynasm"))]
#[doc(hidden)]
#[macro_export]
macro_rules! require_dynasm {
    () => {
        ::core::compile_error!(
            "`bodies = \"dynasm\"` needs `features = [\"dynasm\"]` on kernelgen-runtime"
        );
    };
}
