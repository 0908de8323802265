//! One call of a body with guard pages around all its memory, and poison in all that it must write
//! before it reads.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::RefCell;
use std::ptr;

use kernelgen_runtime::Context;
use kernelgen_runtime::internal::{Allocator, Instance, Task};

use super::kernel::addresses;
use super::{Body, Buffer, Error, POISON, Placement, Tensor, Tensors, on_threads};
use crate::problem::Role;

/// The circumstances of a call, none of which may change its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    pub placement: Placement,
    pub threads: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { placement: Placement::End, threads: 1 }
    }
}

/// Packs and calls a body on copies of `inputs`, and returns its outputs.
pub fn run(body: &Body, inputs: &Tensors, options: Options) -> Result<Tensors, Error> {
    let mut tensors = Tensors::default();
    for field in body.params.iter().chain(&body.args) {
        let mut tensor = Tensor::zeros(field.clone(), options.placement)?;
        match field.role {
            Role::Output => tensor.bytes_mut().fill(POISON),
            _ => tensor.bytes_mut().copy_from_slice(inputs[&field.name].bytes()),
        }
        tensors.0.push(tensor);
    }
    on_threads(options.threads, |context| call(body, &tensors, context, options.placement))??;
    for tensor in &tensors.0 {
        let name = &tensor.field().name;
        if tensor.bytes().is_overrun() {
            return Err(Error::StrayWrite(format!("outside `{name}`")));
        }
        if tensor.field().role == Role::Input && **tensor.bytes() != **inputs[name].bytes() {
            return Err(Error::StrayWrite(format!("into `{name}`")));
        }
    }
    tensors.0.retain(|tensor| tensor.field().role != Role::Input);
    Ok(tensors)
}

/// The caller holds no reference to the contents of `tensors`.
fn call(
    body: &Body,
    tensors: &Tensors,
    context: Context,
    placement: Placement,
) -> Result<(), Error> {
    let allocator: Allocator = match placement {
        Placement::Start => &Guarded(Placement::Start),
        Placement::End => &Guarded(Placement::End),
        Placement::Unaligned => &Guarded(Placement::Unaligned),
    };
    let mut context = context.with_allocator(allocator);
    let poisoning = |task: &Task| {
        // SAFETY: a task has its thread's scratch to itself.
        unsafe { task.local.write_bytes(POISON, body.schedule.local_bytes) };
        (body.code)(task);
    };
    let (params, args) = (addresses(&body.params, tensors), addresses(&body.args, tensors));
    // SAFETY: the schedule is the body's, and the tensors are those of its fields.
    let instance =
        unsafe { Instance::new_in(allocator, body.schedule.clone(), &params, &*body.code) }?;
    // SAFETY: as above.
    unsafe { instance.run(&mut context, &args, &poisoning) }?;
    if AREAS.with_borrow(|areas| areas.iter().any(Buffer::is_overrun)) {
        return Err(Error::StrayWrite("outside its scratch or packed parameters".to_owned()));
    }
    Ok(())
}

thread_local! {
    /// What [`Guarded`] has lent. A call allocates and frees on the thread that makes it.
    static AREAS: RefCell<Vec<Buffer>> = const { RefCell::new(Vec::new()) };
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
        Buffer::new(layout.size(), layout.align(), self.0).map_or(ptr::null_mut(), |buffer| {
            let start = buffer.address();
            AREAS.with_borrow_mut(|areas| areas.push(buffer));
            start
        })
    }

    unsafe fn dealloc(&self, start: *mut u8, _: Layout) {
        AREAS.with_borrow_mut(|areas| areas.retain(|area| area.address() != start));
    }
}
