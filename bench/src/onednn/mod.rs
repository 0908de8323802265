//! oneDNN's side of the race, through `shim.cpp`.

mod describe;
mod fusion;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{self, NonNull};

use kernelgen::problem::{Field, Isa, Problem, Role};
use kernelgen::tensor::{Placement, Tensor, Tensors};

use crate::Failure;
use describe::{Convolution, PostOp, View};
pub use fusion::can_fuse;

/// The shim's `Layer`.
#[repr(C)]
struct RawLayer {
    convolution: Convolution,
    views: *const View,
    view_count: usize,
    post_ops: *const PostOp,
    post_op_count: usize,
}

// A function that returns a string returns null on success, and otherwise a message that is valid
// until the thread's next call.
unsafe extern "C" {
    safe fn race_version(part: c_int) -> c_int;
    fn race_cap_isa(name: *const c_char) -> *const c_char;
    fn race_create(
        layer: &RawLayer,
        depthwise: Option<&RawLayer>,
        previous: Option<NonNull<c_void>>,
        primitive: &mut *mut c_void,
    ) -> *const c_char;
    fn race_run(primitive: NonNull<c_void>) -> *const c_char;
    fn race_fetch(primitive: NonNull<c_void>, name: *const c_char, data: *mut u8) -> *const c_char;
    fn race_implementation(primitive: NonNull<c_void>) -> *const c_char;
    fn race_destroy(primitive: NonNull<c_void>);
}

/// # Safety
///
/// `message` has just been returned by the shim.
unsafe fn status(message: *const c_char) -> Result<(), String> {
    if message.is_null() {
        return Ok(());
    }
    // SAFETY: the caller's promise. Only the first sentence is of use here.
    let text = unsafe { CStr::from_ptr(message) }.to_string_lossy();
    Err(text.split(". ").next().unwrap_or_default().to_owned())
}

pub fn version() -> String {
    [0, 1, 2].map(|part| race_version(part).to_string()).join(".")
}

/// Holds oneDNN to an instruction set, or to its lowest for `portable`. Call it before all else.
pub fn cap_isa(isa: Isa) -> Result<(), String> {
    let name = describe::c_string(isa.max(Isa::Sse41).name());
    // SAFETY: the name outlives the call.
    unsafe { status(race_cap_isa(name.as_ptr())) }
}

/// The layout in which oneDNN computes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activations {
    Preferred,
    ChannelsLast,
}

impl Activations {
    pub const ALL: [Self; 2] = [Self::Preferred, Self::ChannelsLast];
}

/// A channels-last problem with the tensors that it reads.
#[derive(Clone, Copy)]
pub struct Layer<'a> {
    pub problem: &'a Problem,
    pub inputs: &'a Tensors,
}

/// A convolution with its own copies of the tensors. It stays on the thread that made it, since
/// that is where OpenMP keeps the thread count.
pub struct Primitive {
    handle: NonNull<c_void>,
    outputs: Vec<Field>,
}

impl Primitive {
    /// Computes `layer`, and `depthwise` as its post-op if [`can_fuse`] allows that. Its `src` is
    /// the very `dst` of `previous` if they agree on the layout. Fails with the reason if oneDNN
    /// cannot compute it.
    pub fn new(
        layer: Layer,
        depthwise: Option<Layer>,
        previous: Option<&Primitive>,
        activations: Activations,
        threads: usize,
    ) -> Result<Self, String> {
        let layers = Vec::from_iter([layer].into_iter().chain(depthwise));
        let lists = layers.iter().map(|it| describe::tensors_and_post_ops(it.problem, it.inputs));
        let lists = lists.collect::<Result<Vec<_>, _>>()?;
        let raw = layers.iter().zip(&lists).map(|(layer, (views, post_ops))| RawLayer {
            convolution: Convolution::new(layer.problem, activations, threads),
            views: views.as_ptr(),
            view_count: views.len(),
            post_ops: post_ops.as_ptr(),
            post_op_count: post_ops.len(),
        });
        let (raw, mut handle) = (Vec::from_iter(raw), ptr::null_mut());
        let previous = previous.map(|primitive| primitive.handle);
        // SAFETY: the lists outlive the call. Each view describes the tensor that it points to,
        // and the shim copies it. `previous` is live, and oneDNN counts references to its `dst`.
        unsafe { status(race_create(&raw[0], raw.get(1), previous, &mut handle)) }?;
        let mut outputs = depthwise.unwrap_or(layer).problem.args();
        outputs.retain(|field| field.role != Role::Input);
        Ok(Self { handle: NonNull::new(handle).expect("success sets the handle"), outputs })
    }

    /// Makes one call, after [`Primitive::outputs`] has shown that it works.
    pub fn run(&self) {
        self.try_run().expect("a primitive that ran once runs again");
    }

    fn try_run(&self) -> Result<(), String> {
        // SAFETY: the handle is live.
        unsafe { status(race_run(self.handle)) }
    }

    /// Makes one call, and returns its results in the problem's layout.
    pub fn outputs(&self) -> Result<Tensors, Failure> {
        self.try_run()?;
        let mut outputs = Tensors::default();
        for field in &self.outputs {
            let name = describe::c_string(&field.name);
            let mut tensor = Tensor::zeros(field.clone(), Placement::Start)?;
            let data = tensor.bytes_mut().as_mut_ptr();
            // SAFETY: the tensor has the field's size, as does the view of that name.
            unsafe { status(race_fetch(self.handle, name.as_ptr(), data)) }?;
            outputs.0.push(tensor);
        }
        Ok(outputs)
    }

    /// oneDNN's name for the code that it chose.
    pub fn implementation(&self) -> String {
        // SAFETY: the string lives as long as the primitive.
        unsafe { CStr::from_ptr(race_implementation(self.handle)) }.to_string_lossy().into_owned()
    }
}

impl Drop for Primitive {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and is not used again.
        unsafe { race_destroy(self.handle) }
    }
}
