//! One call of a body with guard pages around all its memory, and poison in all that it must write
//! before it reads.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::RefCell;
use std::ptr;

use kernelgen_runtime::Context;
use kernelgen_runtime::internal::{Allocator, Instance, Sizes, Task};

use super::bare::{addresses, on_threads};
use super::body::Body;
use super::error::RunError;
use crate::problem::{Field, Role};
use crate::tensor::{GuardedBuffer, POISON, Placement, Tensor, Tensors};

/// The circumstances of a call, none of which may change its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallOptions {
    pub placement: Placement,
    pub threads: usize,
}

impl Default for CallOptions {
    fn default() -> Self {
        Self { placement: Placement::End, threads: 1 }
    }
}

/// Packs and calls a body on copies of `inputs`, and returns its outputs.
pub fn run(body: &Body, inputs: &Tensors, options: CallOptions) -> Result<Tensors, RunError> {
    PackedBody::with(body, inputs, options, |packed| {
        packed.call(&body.args, inputs, |args, run| run(args, &body.sizes))
    })
}

/// A body with its packed parameters, in a context.
pub(super) struct PackedBody<'a> {
    body: &'a Body,
    instance: Instance,
    context: Context,
    placement: Placement,
}

/// Computes a call from the start of each field of `Args`, which must have these sizes.
type CallFn<'a> = &'a mut dyn FnMut(&[*mut u8], &Sizes) -> Result<(), kernelgen_runtime::Error>;

impl PackedBody<'_> {
    /// Packs copies of the parameters among `inputs`, for `work` to use.
    pub(super) fn with<T: Send>(
        body: &Body,
        inputs: &Tensors,
        CallOptions { placement, threads }: CallOptions,
        work: impl FnOnce(&mut PackedBody) -> Result<T, RunError> + Send,
    ) -> Result<T, RunError> {
        let copies = copies(&body.params, inputs, placement)?;
        let result = on_threads(threads, |context| {
            let (schedule, params) = (body.schedule.clone(), addresses(&body.params, &copies));
            // SAFETY: the schedule is the body's, and the tensors are those of its fields.
            let instance =
                unsafe { Instance::new_in(allocator(placement), schedule, &params, &*body.code) }?;
            work(&mut PackedBody {
                body,
                instance,
                context: context.with_allocator(allocator(placement)),
                placement,
            })
        })??;
        outputs(copies, inputs).map(|_| result)
    }

    /// Gives `start` copies of these fields of `inputs` to run the body on, and returns the outputs.
    pub(super) fn call(
        &mut self,
        fields: &[Field],
        inputs: &Tensors,
        start: impl FnOnce(&[*mut u8], CallFn) -> Result<(), kernelgen_runtime::Error>,
    ) -> Result<Tensors, RunError> {
        let (body, copies) = (self.body, copies(fields, inputs, self.placement)?);
        let poisoning = |task: &Task| {
            // SAFETY: a task has its thread's scratch to itself.
            unsafe { task.local.write_bytes(POISON, body.schedule.local_bytes) };
            (body.code)(task);
        };
        start(&addresses(fields, &copies), &mut |args, sizes| {
            // SAFETY: the instance is the body's, and `CallFn` asks for tensors of these sizes.
            unsafe { self.instance.run_at(&mut self.context, args, sizes, &poisoning) }
        })?;
        if has_overrun() {
            return Err(RunError::StrayWrite(
                "outside its scratch or packed parameters".to_owned(),
            ));
        }
        outputs(copies, inputs)
    }
}

/// Guarded tensors for these fields: copies of `inputs`, and poison in those that are only written.
fn copies(fields: &[Field], inputs: &Tensors, placement: Placement) -> Result<Tensors, RunError> {
    let copy = |field: &Field| {
        let mut tensor = Tensor::zeros(field.clone(), placement)?;
        match field.role {
            Role::Output => tensor.bytes_mut().fill(POISON),
            _ => tensor.bytes_mut().copy_from_slice(inputs[&field.name].bytes()),
        }
        Ok(tensor)
    };
    fields.iter().map(copy).collect::<Result<_, _>>().map(Tensors)
}

/// The outputs among `copies`, if nothing else was written.
fn outputs(mut copies: Tensors, inputs: &Tensors) -> Result<Tensors, RunError> {
    for tensor in &copies.0 {
        let name = &tensor.field().name;
        if tensor.bytes().is_overrun() {
            return Err(RunError::StrayWrite(format!("outside `{name}`")));
        }
        if tensor.field().role == Role::Input && **tensor.bytes() != **inputs[name].bytes() {
            return Err(RunError::StrayWrite(format!("into `{name}`")));
        }
    }
    copies.0.retain(|tensor| tensor.field().role != Role::Input);
    Ok(copies)
}

/// Whether a body has written next to the memory that [`allocator`] has lent on this thread.
pub(super) fn has_overrun() -> bool {
    AREAS.with_borrow(|areas| areas.iter().any(GuardedBuffer::is_overrun))
}

pub(super) fn allocator(placement: Placement) -> Allocator {
    match placement {
        Placement::Start => &Guarded(Placement::Start),
        Placement::End => &Guarded(Placement::End),
        Placement::Unaligned => &Guarded(Placement::Unaligned),
    }
}

thread_local! {
    /// What [`Guarded`] has lent. A call allocates and frees on the thread that makes it.
    static AREAS: RefCell<Vec<GuardedBuffer>> = const { RefCell::new(Vec::new()) };
}

/// Gives the runtime guarded memory, poisoned unless it asks for zeros.
struct Guarded(Placement);

// SAFETY: each allocation is a buffer of the layout's size and alignment, which lives until it is
// freed. The runtime asks for no alignment beyond a page's.
unsafe impl GlobalAlloc for Guarded {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise, and what is not null has the layout's size.
        unsafe {
            let start = self.alloc_zeroed(layout);
            if !start.is_null() {
                start.write_bytes(POISON, layout.size());
            }
            start
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        GuardedBuffer::new(layout.size(), layout.align(), self.0).map_or(
            ptr::null_mut(),
            |buffer| {
                let start = buffer.address();
                AREAS.with_borrow_mut(|areas| areas.push(buffer));
                start
            },
        )
    }

    unsafe fn dealloc(&self, start: *mut u8, _: Layout) {
        AREAS.with_borrow_mut(|areas| areas.retain(|area| area.address() != start));
    }
}
