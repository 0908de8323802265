//! The machine's side of a task: its stage, its sizes and its memory, and the end of the body.

use std::mem::offset_of;
use std::ops::Range;

use kernelgen_runtime::internal::model::CallSizes;
use kernelgen_runtime::internal::{Link, Schedule, Sizes, Task};

use super::variables::{Machine, Routine};
use crate::backend::frame;
use crate::int::{Int, Size};
use crate::program::{MachineCode, Program};

/// The numbers that the stages of each of a model's kernels take.
const KERNEL_STAGES: usize = 2 * Link::MOST;

/// A stage whose code has been written.
pub struct EmittedStage {
    pub id: usize,
    pub tasks: Int,
    /// Of one round, at the planned sizes.
    pub nanoseconds: f64,
}

/// The addresses that the runtime gives a task.
pub struct TaskMemory {
    /// Of the list that holds the address of each field of `Params`, or else of `Args`.
    pub fields: Int,
    pub packed: Int,
    pub shared: Int,
    pub local: Int,
}

impl TaskMemory {
    pub fn new() -> TaskMemory {
        TaskMemory {
            fields: task_word(offset_of!(Task, tensors)),
            packed: task_word(offset_of!(Task, packed)),
            shared: task_word(offset_of!(Task, shared)),
            local: task_word(offset_of!(Task, local)),
        }
    }
}

impl Machine {
    /// Makes each [`Size`] available, or only those of the batch and the length. It must come first.
    pub fn load_sizes(&mut self, with_inner: bool) {
        let words = if with_inner { size_of::<Sizes>() / 8 } else { Size::OUTER_WORDS };
        for word in 0..words {
            let variable = self.variable(&size_word(word));
            assert_eq!(variable, frame::size_variable(Size::Batch) + word, "the sizes come first");
        }
    }

    /// One of the further words that a model gives a kernel.
    pub fn given(&mut self, index: usize) -> Int {
        self.bind(size_word(offset_of!(CallSizes, given) / 8 + index))
    }

    /// Emits the stages of many kernels, behind a search for the one whose stage a task has.
    pub fn kernels(&mut self, kernels: Range<usize>, emit: &mut dyn FnMut(&mut Machine, usize)) {
        if kernels.len() < 2 {
            self.stages = kernels.start * KERNEL_STAGES;
            self.scope(|m| kernels.clone().for_each(|kernel| emit(m, kernel)));
            return assert!(self.stages <= kernels.end * KERNEL_STAGES, "a kernel has few stages");
        }
        let middle = kernels.start.midpoint(kernels.end);
        let before =
            Int::from((middle * KERNEL_STAGES) as i64) - task_word(offset_of!(Task, stage));
        self.branch(&before, |m, is_before| {
            m.kernels(if is_before { kernels.start..middle } else { middle..kernels.end }, emit)
        });
    }

    /// The time that the target's core takes for this many cycles.
    pub fn nanoseconds(&self, cycles: f64) -> f64 {
        self.target.core.nanoseconds(cycles)
    }

    /// Adds a stage, whose `body` gets the index of its task.
    pub fn stage(
        &mut self,
        name: &str,
        tasks: impl Into<Int>,
        nanoseconds: f64,
        body: impl FnOnce(&mut Machine, Int),
    ) -> EmittedStage {
        let id = self.stages;
        self.stages += 1;
        self.copied_bytes = 0;
        self.remark(format!("stage {id}: {name}"));
        self.when_equal(&task_word(offset_of!(Task, stage)), id as i64, |m| {
            body(m, task_word(offset_of!(Task, index)));
        });
        EmittedStage { id, tasks: tasks.into(), nanoseconds }
    }

    pub fn round(&self) -> Int {
        task_word(offset_of!(Task, round))
    }

    pub fn finish(mut self, schedule: Schedule) -> Program {
        self.backend.leave();
        for Routine { name, label, body } in std::mem::take(&mut self.routines) {
            self.remark(name);
            let x = self.backend.start_routine(label);
            body(&mut self, &x);
            self.backend.end_routine(label, x);
        }
        let MachineCode { bytes, constants_at, unwind } = self.backend.finish();
        let (isa, remarks, uses_matrices) = (self.target.isa.id, self.remarks, self.uses_matrices);
        Program { isa, schedule, bytes, constants_at, unwind, remarks, uses_matrices }
    }
}

fn size_word(index: usize) -> Int {
    (task_word(offset_of!(Task, sizes)) + index as i64 * 8).load()
}

fn task_word(offset: usize) -> Int {
    Int::variable(offset / size_of::<usize>())
}
