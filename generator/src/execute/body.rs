//! The code of a kernel or a chain for one instruction set, ready to be called.

use kernelgen_runtime::internal::portable::{STAGES, execute_shared};
use kernelgen_runtime::internal::{self, Schedule, Sizes, Task};
use memmap2::MmapMut;

use super::error::RunError;
use crate::plan::chain::{ChainPlan, LinkPlan};
use crate::problem::{Chain, ChainTuning, Field, Isa, Problem, Tuning};
use crate::program::{Implementation, Program};
use crate::tensor::OutOfMemory;
use crate::{driver, emit};

/// Carries out one task.
pub(crate) type BodyCode = Box<dyn Fn(&Task) + Send + Sync>;

/// Code with the schedule and the fields that it was made for.
pub struct Body {
    pub(crate) chain: Chain,
    pub(crate) params: Vec<Field>,
    pub(crate) args: Vec<Field>,
    pub(crate) sizes: Sizes,
    pub(crate) schedule: Schedule,
    pub(crate) code: BodyCode,
}

impl Body {
    /// Plans, emits and maps a problem that passed [`crate::plan::check`], or takes the portable
    /// body. Fails if the CPU lacks `isa`.
    pub fn new(problem: &Problem, tuning: &Tuning, isa: Isa) -> Result<Self, RunError> {
        Self::of_chain(&problem.clone().into(), &tuning.clone().into(), isa)
    }

    /// The same for a kernel or a chain that passed [`driver::check`].
    pub fn of_chain(chain: &Chain, tuning: &ChainTuning, isa: Isa) -> Result<Self, RunError> {
        // SAFETY: it is this chain's.
        unsafe { Self::implemented(chain, driver::implement(chain, tuning, isa)) }
    }

    /// The body of a chain that was planned for `isa`.
    pub fn of_plan(plan: &ChainPlan, isa: Isa) -> Result<Self, RunError> {
        // SAFETY: it is this chain's.
        unsafe { Self::implemented(&plan.chain, driver::implement_chain(plan, isa)) }
    }

    /// One link of such a chain as a kernel, which computes what the link does in the same way.
    pub fn of_link(link: &LinkPlan, isa: Isa) -> Result<Self, RunError> {
        if isa == Isa::Portable {
            return Self::new(&link.problem, &Tuning::default(), isa);
        }
        let code = Implementation::Machine(emit::program(link.plan()));
        // SAFETY: it is this problem's.
        unsafe { Self::implemented(&link.problem.clone().into(), code) }
    }

    /// # Safety
    ///
    /// The implementation was made for this chain.
    unsafe fn implemented(chain: &Chain, implementation: Implementation) -> Result<Self, RunError> {
        let (schedule, code): (_, BodyCode) = match implementation {
            Implementation::Portable { convolutions, schedule } => {
                // SAFETY: a body gets its tasks from an instance with its schedule.
                let code = move |task: &Task| unsafe {
                    execute_shared(&convolutions[task.stage / STAGES], task)
                };
                (schedule, Box::new(code))
            }
            Implementation::Machine(program) => {
                // SAFETY: as above.
                let code = unsafe { map(&program) }?;
                (program.schedule, code)
            }
        };
        // SAFETY: schedule and code were made together, for this chain.
        Ok(unsafe { Self::with_code(chain.clone(), schedule, code) })
    }

    /// A body whose tasks `code` carries out, such as by interpreting a [`Program`].
    ///
    /// # Safety
    ///
    /// Given the tasks of `schedule`, `code` keeps to the chain's tensors and the schedule's
    /// memory, and the tasks of a stage write disjoint memory.
    pub unsafe fn with_code(
        chain: impl Into<Chain>,
        schedule: Schedule,
        code: impl Fn(&Task) + Send + Sync + 'static,
    ) -> Self {
        let chain = chain.into();
        let (params, args, sizes) = (chain.params(), chain.args(), chain.sizes());
        Self { chain, params, args, sizes, schedule, code: Box::new(code) }
    }

    /// Makes later calls those of `call`, which is the body's own with other `dynamic` sizes.
    pub fn resize(&mut self, call: impl Into<Chain>) {
        let call = call.into();
        assert!(self.chain.serves(&call), "the body is another problem's");
        (self.args, self.sizes) = (call.args(), call.sizes());
    }

    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// Makes every stage seem long, so that the runtime shares even a small one among threads.
    pub fn eager_for_threads(mut self) -> Self {
        make_eager(&mut self.schedule);
        self
    }
}

pub(super) fn make_eager(schedule: &mut Schedule) {
    for sequence in schedule.steps.to_mut().iter_mut().flat_map(|step| step.run.to_mut()) {
        sequence.stages.to_mut().iter_mut().for_each(|stage| stage.nanoseconds = 1 << 40);
    }
}

/// Copies a program into executable memory. Fails if the CPU lacks its instruction set.
///
/// # Safety
///
/// The result is called only with tasks that the program expects.
pub(crate) unsafe fn map(program: &Program) -> Result<BodyCode, RunError> {
    if !program.isa.is_available() {
        return Err(RunError::Unavailable(format!("this machine cannot run {}", program.isa)));
    }
    let bytes = program.bytes.len();
    let mapped = MmapMut::map_anon(bytes).and_then(|mut buffer| {
        buffer.copy_from_slice(&program.bytes);
        buffer.make_exec()
    });
    let mapped = mapped.map_err(|cause| OutOfMemory { bytes, cause: cause.to_string() })?;
    internal::publish_code(&mapped);
    let call = program.architecture().call;
    // SAFETY: the program lies at the start of a page on a CPU with its instruction set. The
    // closure owns the mapping, and the caller vouches for the task.
    Ok(Box::new(move |task| unsafe { call(mapped.as_ptr(), task) }))
}

/// Why a kernel created here would not use its body for `isa`, if there is a reason.
pub fn obstacle(isa: Isa) -> Result<Option<String>, RunError> {
    Ok(match internal::max_isa()?.filter(|&cap| isa > cap) {
        _ if !internal::is_present(isa) => Some(format!("this CPU lacks {isa}")),
        Some(cap) => Some(format!("KERNELGEN_MAX_ISA={cap} excludes {isa}")),
        None => (!isa.is_available()).then(|| format!("the system refuses the use of {isa}")),
    })
}

/// The body that a kernel with bodies for `isas` would use if it were created here.
pub fn best_isa(isas: &[Isa]) -> Result<Isa, RunError> {
    let mut obstacles = Vec::new();
    for &isa in isas {
        match obstacle(isa)? {
            Some(obstacle) => obstacles.push(obstacle),
            None => return Ok(isa),
        }
    }
    Err(RunError::Unavailable(format!("no body can run: {}", obstacles.join("; "))))
}
