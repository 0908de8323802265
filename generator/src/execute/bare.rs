//! Bare calls of a body, as a generated `Kernel` makes them.

use kernelgen_runtime::Context;
use kernelgen_runtime::internal::Instance;

use super::body::Body;
use super::error::RunError;
use crate::problem::{Field, Role};
use crate::tensor::{Placement, Tensor, Tensors};

/// A body with its packed parameters and the tensors of its calls.
pub struct BareKernel<'a> {
    body: &'a Body,
    instance: Instance,
    tensors: Tensors,
    /// The start of each field of `Params`, in `tensors`.
    params: Vec<*mut u8>,
    /// The start of each field of `Args`, in `tensors`.
    args: Vec<*mut u8>,
}

impl<'a> BareKernel<'a> {
    /// Packs the parameters among `inputs`, and adds the outputs that they lack.
    pub fn new(body: &'a Body, mut inputs: Tensors) -> Result<Self, RunError> {
        for field in &body.args {
            if field.role == Role::Output && inputs.find(&field.name).is_none() {
                inputs.0.push(Tensor::zeros(field.clone(), Placement::Start)?);
            }
        }
        let params = addresses(&body.params, &inputs);
        // SAFETY: the schedule is the body's, and the tensors are those of its fields.
        let instance = unsafe { Instance::new(body.schedule.clone(), &params, &*body.code) }?;
        Ok(Self { body, instance, params, args: addresses(&body.args, &inputs), tensors: inputs })
    }

    /// Packs the parameters again, in place.
    pub fn repack(&mut self) {
        // SAFETY: as in `new`.
        unsafe { self.instance.repack(&self.params, &*self.body.code) }
    }

    /// Makes one call. Only the first in a context can fail.
    pub fn run(&mut self, context: &mut Context) -> Result<(), RunError> {
        // SAFETY: as in `new`, and nothing else can reach the tensors.
        Ok(unsafe {
            self.instance.run_at(context, &self.args, &self.body.sizes, &*self.body.code)
        }?)
    }

    /// The inputs and the outputs.
    pub fn tensors(&self) -> &Tensors {
        &self.tensors
    }
}

/// The start of each field's tensor, which must have the field's type and shape.
pub fn addresses(fields: &[Field], tensors: &Tensors) -> Vec<*mut u8> {
    let address = |field: &Field| {
        let tensor = &tensors[&field.name];
        assert_eq!(tensor.field(), field, "the tensor is another problem's");
        tensor.bytes().address()
    };
    fields.iter().map(address).collect()
}

/// Gives `work` a serial context, or a parallel one inside a new pool of `count` threads.
pub fn on_threads<T: Send>(
    count: usize,
    work: impl FnOnce(Context) -> T + Send,
) -> Result<T, RunError> {
    if count <= 1 {
        return Ok(work(Context::serial()));
    }
    let pool = rayon::ThreadPoolBuilder::new().num_threads(count).build();
    let pool = pool.map_err(|cause| RunError::Threads { count, cause: cause.to_string() })?;
    Ok(pool.install(|| work(Context::parallel())))
}
