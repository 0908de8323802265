//! What the runtime knows of a body: its stages, its memory, and the argument that it takes.

use alloc::borrow::Cow;
use core::ops::RangeInclusive;
use core::ptr;

use crate::link::Link;
use crate::scratch::Scratch;
use crate::sizes::Sizes;

/// The work and the memory of one body.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    /// Bytes of packed parameters. They start as zeros, and packing may rely on that for filler.
    pub packed_bytes: usize,
    /// Bytes of scratch that all tasks of a call share. Their first contents are arbitrary.
    pub shared_bytes: usize,
    /// Bytes of scratch for each thread. Their contents are arbitrary when a task starts.
    pub local_bytes: usize,
    /// Bytes after those, in which a chain's thread keeps its lines from one strip to the next.
    pub kept_bytes: usize,
    /// One for a kernel, or one for each link of a chain.
    pub steps: Cow<'static, [Step]>,
}

/// The stages of one convolution.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// Packs the fields of `Params`. These stages use no scratch.
    pub pack: Cow<'static, [Stage]>,
    /// Computes a call from the fields of `Args`, one sequence after another.
    pub run: Cow<'static, [Sequence]>,
    /// Present if calls bring their own sizes. The counts in `run` are then those of the planned ones.
    pub counting: Option<Counting>,
    /// Its place in a chain. A kernel has the call's tensors and memory to itself.
    pub link: Option<Link>,
}

/// A stage of one task that tells the work of a call. To [`Task::shared`] it writes a `usize` for
/// each sequence in turn: its rounds, and then one for the tasks of each of its stages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counting {
    /// Selects the stage's code within the body.
    pub id: usize,
    /// The output pixels for which the stages' times are estimated.
    pub planned: u64,
}

impl Counting {
    /// The most counts that it writes.
    pub const MOST: usize = 16;

    /// For a schedule that was planned for these sizes.
    pub const fn new(id: usize, planned: &Sizes) -> Self {
        let pixels = planned.output_length * planned.inner[0].output * planned.inner[1].output;
        Self { id, planned: (planned.batch * pixels) as u64 }
    }
}

/// Stages that run one after another, as a whole `rounds` times.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sequence {
    /// It runs only in a call with this many threads. Alternatives give the same bits.
    pub threads: RangeInclusive<usize>,
    /// The number of repetitions.
    pub rounds: usize,
    /// The stages of one round.
    pub stages: Cow<'static, [Stage]>,
}

impl Sequence {
    /// The [`Sequence::threads`] of one that has no alternative.
    pub const ALWAYS: RangeInclusive<usize> = 1..=usize::MAX;
}

/// Tasks that write disjoint memory, so that any thread may run any of them in any order.
/// Neighbouring tasks share inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stage {
    /// Selects the stage's code within the body.
    pub id: usize,
    /// The number of tasks.
    pub tasks: usize,
    /// The planner's estimate of the time that one core takes for all of them.
    pub nanoseconds: u64,
}

/// The one argument of a body.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Task {
    /// The start of each field of `Params` when packing, or of `Args` when running, in their order.
    pub tensors: *const *mut u8,
    /// The packed parameters, which only packing writes.
    pub packed: *mut u8,
    /// The scratch of this call.
    pub shared: *mut u8,
    /// The scratch of this thread.
    pub local: *mut u8,
    /// [`Stage::id`].
    pub stage: usize,
    /// Below [`Sequence::rounds`].
    pub round: usize,
    /// Below [`Stage::tasks`].
    pub index: usize,
    /// Those of the call. A body whose sizes are fixed does not read them.
    pub sizes: *const Sizes,
    /// All else about the floating-point mode is fixed: a body rounds to nearest even and traps on
    /// nothing, and leaves its thread's mode as it found it.
    pub subnormals: Subnormals,
    /// Whether this thread's scratch was last used by the task before this one. No body reads it.
    pub follows: bool,
}

/// A body in machine code.
#[cfg(target_arch = "x86_64")]
pub type Function = unsafe extern "sysv64" fn(*const Task);
/// A body in machine code.
#[cfg(target_arch = "aarch64")]
pub type Function = unsafe extern "C" fn(*const Task);

impl Task {
    /// One that points to nothing.
    pub const EMPTY: Task = Task {
        tensors: ptr::null(),
        packed: ptr::null_mut(),
        shared: ptr::null_mut(),
        local: ptr::null_mut(),
        stage: 0,
        round: 0,
        index: 0,
        sizes: ptr::null(),
        subnormals: Subnormals::Keep,
        follows: false,
    };
}

/// How a task treats subnormal operands and results. Machine code multiplies by the number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(usize)]
pub enum Subnormals {
    /// As IEEE 754 says.
    Keep = 0,
    /// As zero.
    Flush = 1,
}

/// Carries out one task.
pub type TaskFn<'a> = &'a (dyn Fn(&Task) + Sync);

/// Carries out every task of a stage, given the first.
pub(crate) type Complete<'a> = &'a mut dyn FnMut(&Stage, Task, TaskFn<'_>);

impl Schedule {
    /// The stages of a call at the planned sizes on this many threads, each with its repetitions.
    /// The links of a part, which run strip by strip, are one stage.
    pub fn stages(&self, threads: usize) -> impl Iterator<Item = (Stage, usize)> {
        let is_last = |step: &Step| step.link.as_ref().is_none_or(|link| !link.is_followed());
        self.steps.split_inclusive(is_last).flat_map(move |part| {
            let strips = (part.len() > 1).then(|| Step::of_strips(part, part[0].run[0].rounds));
            let own =
                part.iter().filter(move |_| strips.is_none()).flat_map(|step| step.run.iter());
            own.filter(move |sequence| sequence.threads.contains(&threads))
                .flat_map(|sequence| sequence.stages.iter().map(|&stage| (stage, sequence.rounds)))
                .chain(strips.map(|stage| (stage, 1)))
        })
    }

    /// The estimate for such a call on one thread.
    pub fn nanoseconds(&self) -> u64 {
        let times = self.stages(1).map(|(it, rounds)| it.nanoseconds.saturating_mul(rounds as u64));
        times.fold(0, u64::saturating_add)
    }

    /// The scratch that a call needs.
    pub const fn scratch(&self) -> Scratch {
        Scratch::new(self.shared_bytes, self.local_bytes.saturating_add(self.kept_bytes))
    }
}

impl Step {
    /// The stage whose tasks are so many strips of these links.
    pub(crate) fn of_strips(part: &[Step], tasks: usize) -> Stage {
        let times = part.iter().map(|step| step.run[0].stages[0].nanoseconds);
        let nanoseconds = times.fold(0, u64::saturating_add).saturating_mul(tasks as u64);
        Stage { id: 0, tasks, nanoseconds }
    }

    /// Gives `visit` every stage of a call on this many threads, in order, with its first task.
    /// `call` holds the fields that all tasks share.
    #[inline]
    pub(crate) fn for_stages(
        &self,
        call: Task,
        sizes: &Sizes,
        threads: usize,
        body: TaskFn<'_>,
        mut visit: impl FnMut(&Stage, Task),
    ) {
        let mut counts = [0; Counting::MOST];
        if let Some(counting) = self.counting {
            // A block of a stream may bring a layer nothing new.
            if Counting::new(0, sizes).planned == 0 {
                return;
            }
            body(&Task { stage: counting.id, shared: counts.as_mut_ptr().cast(), ..call });
        }
        let mut next = 0;
        for sequence in self.run.iter() {
            let first = next;
            next += 1 + sequence.stages.len();
            if !sequence.threads.contains(&threads) {
                continue;
            }
            let rounds = if self.counting.is_some() { counts[first] } else { sequence.rounds };
            for round in 0..rounds {
                for (index, mut stage) in sequence.stages.iter().copied().enumerate() {
                    if let Some(counting) = self.counting {
                        stage.tasks = counts[first + 1 + index];
                        let share =
                            Counting::new(0, sizes).planned as f32 / counting.planned as f32;
                        let share = share * sequence.rounds as f32 / rounds as f32;
                        stage.nanoseconds = (stage.nanoseconds as f32 * share) as u64;
                    }
                    visit(&stage, Task { stage: stage.id, round, ..call });
                }
            }
        }
    }
}
