//! Bodies that run on any CPU: natively where it has the instructions, else in the interpreter.

use iced_x86::{Decoder, DecoderOptions};
use kernelgen::driver;
use kernelgen::execute::Body;
use kernelgen::portable;
use kernelgen::problem::{Chain, Isa, Problem, Tuning};
use kernelgen::program::{MAX_BODY_BYTES, Program};
use kernelgen_runtime::internal::{self, Schedule, Task};

use crate::interpreter::Interpreter;
use crate::native::Native;
use crate::{aarch64, features};

/// Emits a body, and checks its size and that it holds only instructions of `isa`.
pub fn program(problem: &Problem, tuning: &Tuning, isa: Isa) -> Program {
    checked(driver::program(problem, tuning, isa))
}

/// Checks the size of a body, whose limit in a chain is for each link, and
/// that it holds only instructions of its set.
pub fn checked(program: Program) -> Program {
    let (bytes, isa) = (program.bytes.len(), program.isa);
    let links = program.schedule.steps.len();
    assert!(bytes < links * MAX_BODY_BYTES, "the body has {bytes} bytes");
    if aarch64::has(isa) {
        aarch64::decode(&program);
        return program;
    }
    let code = &program.bytes[..program.constants_at];
    for instruction in Decoder::new(64, code, DecoderOptions::NONE) {
        let is_allowed = !instruction.is_invalid() && features::allows(isa, &instruction);
        assert!(is_allowed, "`{instruction}` at {:#x} is not in {isa}", instruction.ip());
    }
    program
}

/// Whether bodies for `isa` can be run here. The interpreter knows no SSE and no NEON.
pub fn is_runnable(isa: Isa) -> bool {
    isa.is_available() || isa != Isa::Sse41 && !aarch64::has(isa)
}

/// What carries out the tasks of a body.
pub enum Engine {
    /// The runtime's plain Rust.
    Portable(Box<internal::portable::Convolution<'static>>),
    /// This CPU, with this floating-point mode.
    Native(Native, u32),
    /// The interpreter.
    Interpreted(Interpreter),
}

impl Engine {
    /// The quickest engine for a body, with the body's schedule.
    pub fn new(problem: &Problem, tuning: &Tuning, isa: Isa) -> (Self, Schedule) {
        if isa == Isa::Portable {
            let (convolution, schedule) = portable::describe(problem);
            return (Self::Portable(Box::new(convolution)), schedule);
        }
        let program = program(problem, tuning, isa);
        (Self::running(&program), program.schedule)
    }

    /// The quickest engine for a program.
    pub fn running(program: &Program) -> Self {
        match program.isa.is_available() {
            true => Self::Native(Native::new(&program.bytes), Native::DEFAULT_MODE),
            false => Self::interpreting(program),
        }
    }

    /// The interpreter, whatever the CPU has.
    pub fn interpreting(program: &Program) -> Self {
        match Interpreter::new(&program.bytes, program.constants_at) {
            Ok(interpreter) => Self::Interpreted(interpreter),
            Err(unknown) => panic!("{unknown}"),
        }
    }

    /// Carries out a task.
    ///
    /// # Safety
    /// The task comes from an instance with the body's schedule and its problem's tensors.
    pub unsafe fn execute(&self, task: &Task) {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Portable(convolution) => {
                    internal::portable::execute_shared(convolution, task)
                }
                Self::Native(native, mode) => native.call(task, *mode),
                Self::Interpreted(interpreter) => _ = interpreter.call(task),
            }
        }
    }

    /// The form that `kernelgen::execute` takes.
    ///
    /// # Safety
    /// The engine and the schedule belong to one body of this problem.
    pub unsafe fn into_body(self, problem: impl Into<Chain>, schedule: Schedule) -> Body {
        // SAFETY: the caller's promise, and a `Body` gets its tasks from such an instance.
        unsafe { Body::with_code(problem, schedule, move |task| self.execute(task)) }
    }
}

/// The body of a problem on its quickest engine.
pub fn body(problem: &Problem, tuning: &Tuning, isa: Isa) -> Body {
    let (engine, schedule) = Engine::new(problem, tuning, isa);
    // SAFETY: they were just made together.
    unsafe { engine.into_body(problem, schedule) }
}
