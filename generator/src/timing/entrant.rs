//! Bodies that are timed on the same tensors, since a time depends on where its tensors lie.

use std::cell::RefCell;
use std::rc::Rc;

use kernelgen_runtime::internal::{
    History, Instance, Link, Schedule, Sequence, Sizes, Stage, Step, Task,
};

use crate::emit;
use crate::execute::body::map;
use crate::execute::{Body, Context, RunError, addresses};
use crate::plan::Plan;
use crate::plan::chain::ChainPlan;
use crate::problem::{Chain, Role};
use crate::program::Program;
use crate::reference::{self, Values};
use crate::tensor::{Placement, Tensor, Tensors, ensure_room};

const CACHE_LINE: usize = 64;

/// Random inputs of a problem, and its outputs. They stay on one thread and are never lent, so that
/// only the body being called reaches them.
pub struct SharedTensors(Rc<Tensors>);

/// A body with its packed parameters, ready to be called on shared tensors.
pub struct Entrant {
    body: Body,
    instance: Instance,
    tensors: Rc<Tensors>,
    /// The start of each field of `Args`, in `tensors`.
    args: Vec<*mut u8>,
    /// If a call is the next block of a stream: that, and the block's sizes.
    stream: Option<(RefCell<History>, Sizes)>,
}

/// A plan's program, which can be compared with others before it is mapped.
pub struct Emitted {
    chain: Chain,
    program: Program,
}

impl SharedTensors {
    pub fn new(chain: impl Into<Chain>) -> Result<Self, RunError> {
        let chain = chain.into();
        ensure_room(&chain, 0)?;
        let mut tensors = reference::chain_inputs(&chain, Values::Normal, 0)?;
        for field in chain.args() {
            if tensors.find(&field.name).is_none() {
                tensors.0.push(Tensor::zeros(field, Placement::Start)?);
            }
        }
        Self(Rc::new(tensors)).relocated()
    }

    /// The same values in other pages, each tensor at the start of one.
    pub fn relocated(&self) -> Result<Self, RunError> {
        let copy = |tensor: &Tensor| {
            let mut copy = Tensor::zeros(tensor.field().clone(), Placement::Start)?;
            copy.bytes_mut().copy_from_slice(tensor.bytes());
            Ok(copy)
        };
        let copies = self.0.0.iter().map(copy).collect::<Result<_, RunError>>()?;
        Ok(Self(Rc::new(Tensors(copies))))
    }

    /// Packs the parameters for a body with the same fields, and makes a first call, which reserves
    /// its scratch in `context`.
    pub fn enter(&self, body: Body, context: &mut Context) -> Result<Entrant, RunError> {
        let (params, args) = (addresses(&body.params, &self.0), addresses(&body.args, &self.0));
        // SAFETY: the schedule is the body's, and the tensors are those of its fields.
        let instance = unsafe { Instance::new(body.schedule.clone(), &params, &*body.code) }?;
        let (batch, length) = (body.sizes.batch as usize, body.sizes.input_length as usize);
        let history =
            body.chain.first().stream().map(|stream| History::new(stream, batch)).transpose()?;
        let stream = history.and_then(|history| {
            history.block(batch, length).ok().map(|block| (RefCell::new(history), block))
        });
        let entrant = Entrant { body, instance, tensors: Rc::clone(&self.0), args, stream };
        entrant.run(context)?;
        Ok(entrant)
    }
}

impl Entrant {
    /// Makes one call, in the context that it was entered with.
    pub fn call(&self, context: &mut Context) {
        self.run(context).expect("the first call reserved the scratch");
    }

    fn run(&self, context: &mut Context) -> Result<(), RunError> {
        let mut run = |args: &[*mut u8], sizes: &Sizes| {
            // SAFETY: as in `enter`, and nothing else reaches the tensors during the call.
            unsafe { self.instance.run_at(context, args, sizes, &*self.body.code) }
        };
        let Some((history, block)) = &self.stream else {
            return Ok(run(&self.args, &self.body.sizes)?);
        };
        let mut args = [std::ptr::null_mut(); Link::MOST_ARGS];
        args[..self.args.len()].copy_from_slice(&self.args);
        let with_history = |src, sizes: &Sizes| {
            args[0] = src;
            run(&args, sizes)
        };
        // SAFETY: the block has the sizes of the tensors.
        Ok(unsafe { history.borrow_mut().advance(self.args[0], block, with_history) }?)
    }

    /// Brings `Args` and the scratch into the caches as a network would: the outputs and the scratch
    /// are buffers that it used before, and the inputs were written last.
    pub(super) fn touch_memory(&self, context: &mut Context) {
        self.touch_scratch(context);
        // Twice, since a last-level cache may soon drop lines that were used only once.
        for is_output in [true, false, true, false] {
            let fields = self.body.args.iter();
            for field in fields.filter(|field| (field.role == Role::Output) == is_output) {
                let bytes = self.tensors[&field.name].bytes();
                // SAFETY: the bytes are the tensor's, and nothing else reaches them now.
                unsafe { touch(bytes.address(), bytes.len()) };
            }
        }
    }

    /// A chain keeps there what its kernels have in `Args`.
    fn touch_scratch(&self, context: &mut Context) {
        let own = &self.body.schedule;
        let stage = Stage { id: 0, tasks: 2 * context.threads(), nanoseconds: 1 << 40 };
        let run =
            vec![Sequence { threads: Sequence::ALWAYS, rounds: 1, stages: vec![stage].into() }];
        let step = Step { pack: Vec::new().into(), run: run.into(), counting: None, link: None };
        let schedule = Schedule { packed_bytes: 0, steps: vec![step].into(), ..own.clone() };
        // SAFETY: a task has its thread's scratch to itself, and only the first takes the shared.
        let body = |task: &Task| unsafe {
            touch(task.local, own.local_bytes + own.kept_bytes);
            touch(task.shared, if task.index == 0 { own.shared_bytes } else { 0 });
        };
        // SAFETY: that body uses no tensor.
        let touched = unsafe {
            Instance::new(schedule, &[], &body).and_then(|it| it.run(context, &[], &body))
        };
        touched.expect("the first call reserved the scratch");
    }
}

/// Writes a byte of each cache line as it was.
///
/// # Safety
///
/// The bytes are initialised, and nothing else reaches them.
unsafe fn touch(start: *mut u8, bytes: usize) {
    for byte in (0..bytes).step_by(CACHE_LINE).map(|offset| start.wrapping_add(offset)) {
        // SAFETY: the caller's promise.
        unsafe { byte.write_volatile(byte.read_volatile()) };
    }
}

impl Emitted {
    pub fn new(plan: &Plan) -> Self {
        Self { chain: plan.problem.clone().into(), program: emit::program(plan) }
    }

    /// For any ISA but `portable`.
    pub fn of_chain(plan: &ChainPlan) -> Self {
        Self { chain: plan.chain.clone(), program: emit::chain_program(plan) }
    }

    pub fn program(&self) -> &Program {
        &self.program
    }

    /// Fails if the CPU lacks the instruction set.
    pub fn body(&self) -> Result<Body, RunError> {
        let schedule = self.program.schedule.clone();
        // SAFETY: schedule and code were made together, for this chain.
        unsafe { Ok(Body::with_code(&self.chain, schedule, map(&self.program)?)) }
    }
}
