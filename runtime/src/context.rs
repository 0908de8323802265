//! Where a call runs: its threads, its scratch memory and its floating-point mode.

use alloc::boxed::Box;
use core::fmt;
use core::panic::AssertUnwindSafe;

use crate::buffer::{Allocator, Global};
use crate::chain;
use crate::error::Error;
use crate::float_mode;
use crate::job::{Crew, Job, NANOSECONDS_PER_THREAD};
use crate::schedule::{Schedule, Stage, Subnormals, Task, TaskFn};
use crate::scratch::{Areas, Loan, Reserve, Scratch};
use crate::sizes::Sizes;

/// The threads and scratch memory of a call.
///
/// One context serves any kernels in turn, and grows to the largest need among them. Keep it from
/// call to call; calls at the same time need one each. Results do not depend on its threads.
pub struct Context {
    allocator: Allocator,
    /// Absent until the first reservation.
    reserve: Option<Reserve>,
    /// Present only during [`lend`].
    loan: Option<Loan>,
    /// Absent in a serial context. No job depends on what a panic has left in it.
    crew: Option<AssertUnwindSafe<Box<dyn Crew>>>,
    flushes: bool,
}

impl Context {
    /// Runs on the calling thread. Once scratch is reserved, a call neither allocates nor locks.
    pub const fn serial() -> Self {
        Self { allocator: &Global, reserve: None, loan: None, crew: None, flushes: false }
    }

    /// Runs on the calling thread, helped by idle threads of the rayon pool that is current at each
    /// call, up to that pool's size in all. Small kernels stay on the calling thread.
    #[cfg(feature = "rayon")]
    pub fn parallel() -> Self {
        Self::with_crew(crate::team::Team::new(1))
    }

    /// Runs on the application's own threads. Small kernels stay on the calling thread. Once
    /// scratch is reserved, a call allocates and locks only where `executor` does.
    #[cfg(target_has_atomic = "32")]
    pub fn with_executor(executor: impl crate::executor::Executor + 'static) -> Self {
        Self::with_crew(crate::executor::Hosted::new(executor))
    }

    #[cfg(target_has_atomic = "32")]
    fn with_crew(crew: impl Crew + 'static) -> Self {
        Self { crew: Some(AssertUnwindSafe(Box::new(crew))), ..Self::serial() }
    }

    /// Sets whether calls take subnormal operands and results as zero, which spares many CPUs a
    /// slow path as a signal fades.
    ///
    /// A call from a thread that is itself set to flush does so in any case. No thread's mode is
    /// changed when a call returns, or while code other than a body runs.
    #[must_use]
    pub const fn flush_subnormals(mut self, flush: bool) -> Self {
        self.flushes = flush;
        self
    }

    /// Takes scratch from `allocator` from now on.
    #[doc(hidden)]
    #[must_use]
    pub fn with_allocator(mut self, allocator: Allocator) -> Self {
        (self.allocator, self.reserve) = (allocator, None);
        self
    }

    /// The most threads that a call from here would use.
    #[inline]
    pub fn threads(&self) -> usize {
        self.crew.as_ref().map_or(1, |crew| crew.threads())
    }

    /// Allocates now what a kernel would allocate in its first call.
    ///
    /// # Errors
    ///
    /// [`Error::Memory`] if there is not enough. The context keeps what it had.
    #[inline]
    pub fn reserve(&mut self, scratch: Scratch) -> Result<(), Error> {
        let threads = self.threads();
        Reserve::grow(&mut self.reserve, self.allocator, scratch, threads).map(drop)
    }

    /// Gives `body` every task of a call.
    ///
    /// # Safety
    ///
    /// The tensors, their sizes, the packed parameters and the body suit the schedule.
    pub(crate) unsafe fn run(
        &mut self,
        schedule: &Schedule,
        tensors: &[*mut u8],
        sizes: &Sizes,
        packed: *mut u8,
        body: TaskFn<'_>,
    ) -> Result<(), Error> {
        self.call(schedule.scratch(), |session| {
            let call = Task { tensors: tensors.as_ptr(), packed, sizes, ..session.task };
            // SAFETY: the caller's promise.
            unsafe { session.run(schedule, call, sizes, body) }
        })
    }

    /// Gives `work` the threads and the scratch of one call.
    #[inline]
    pub(crate) fn call<T>(
        &mut self,
        scratch: Scratch,
        work: impl FnOnce(&mut Session) -> T,
    ) -> Result<T, Error> {
        let threads = self.threads();
        let areas = match &self.loan {
            Some(loan) => loan.divide(scratch, threads)?,
            None => Reserve::grow(&mut self.reserve, self.allocator, scratch, threads)?,
        };
        let flushes = self.flushes || float_mode::thread_flushes();
        let subnormals = if flushes { Subnormals::Flush } else { Subnormals::Keep };
        let task =
            Task { shared: areas.shared(), local: areas.local(0), subnormals, ..Task::EMPTY };
        let crew = self.crew.as_mut().map(|crew| &mut ***crew as &mut dyn Crew);
        Ok(work(&mut Session { task, areas, threads, crew, is_gathered: false }))
    }
}

/// A context during one call.
pub(crate) struct Session<'a> {
    /// With the scratch and the floating-point mode.
    pub task: Task,
    areas: Areas<'a>,
    threads: usize,
    crew: Option<&'a mut dyn Crew>,
    is_gathered: bool,
}

impl Session<'_> {
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Gives `body` the `task` with each index of `stage`, on the threads that it repays.
    #[inline]
    pub fn complete(&mut self, stage: &Stage, task: Task, body: TaskFn<'_>) {
        if let Some(crew) = &mut self.crew
            && let Some(job) = Job::new(
                stage,
                task,
                body,
                self.areas,
                stage.threads(self.threads, self.is_gathered),
            )
        {
            crew.complete(&job, self.threads);
        } else {
            self.crew.iter_mut().for_each(|crew| crew.go_alone());
            run_serially(stage, task, body);
        }
    }

    /// Gives `work`, which takes about so long, a session whose threads stay together throughout.
    ///
    /// # Safety
    ///
    /// `work` and its result may move to another thread.
    pub unsafe fn gathered<T>(
        &mut self,
        nanoseconds: u64,
        work: impl FnOnce(&mut Session) -> T,
    ) -> T {
        struct Moved<T>(T);
        // SAFETY: the caller's promise. A session's scratch belongs to whichever thread leads.
        unsafe impl<T> Send for Moved<T> {}
        impl<T> Moved<T> {
            fn get(&mut self) -> &mut T {
                &mut self.0
            }
        }

        let Self { task, areas, threads, .. } = *self;
        let is_repaid = threads > 1 && nanoseconds >= 2 * NANOSECONDS_PER_THREAD;
        let Some(crew) = self.crew.as_mut().filter(|_| is_repaid) else { return work(self) };
        let mut moved = Moved((task, areas, Some(work), None));
        crew.gather(threads, &mut |crew| {
            let (task, areas, work, result) = moved.get();
            let mut session = Session {
                task: *task,
                areas: *areas,
                threads,
                crew: Some(crew),
                is_gathered: true,
            };
            *result = work.take().map(|work| work(&mut session));
        });
        moved.0.3.expect("a crew calls its leader")
    }

    /// Gives each of a stage's tasks to `work`, as a session that has that task's thread alone.
    ///
    /// # Safety
    ///
    /// `work` may be called on several threads at once.
    pub unsafe fn share(&mut self, stage: &Stage, work: impl Fn(&mut Session)) {
        struct Shared<T>(T);
        // SAFETY: the caller's promise. No session without a crew reads its areas.
        unsafe impl<T> Sync for Shared<T> {}
        impl<T> Shared<T> {
            fn get(&self) -> &T {
                &self.0
            }
        }

        let shared = Shared((work, self.areas));
        self.complete(stage, self.task, &|task| {
            let (work, areas) = shared.get();
            work(&mut Session {
                task: *task,
                areas: *areas,
                threads: 1,
                crew: None,
                is_gathered: false,
            });
        });
    }

    /// Gives `body` every task of a kernel or a chain.
    ///
    /// # Safety
    ///
    /// `call` is [`Session::task`] with tensors, sizes and packed parameters that suit the
    /// schedule, as does the body. The session has the schedule's scratch.
    #[inline]
    pub unsafe fn run(&mut self, schedule: &Schedule, call: Task, sizes: &Sizes, body: TaskFn<'_>) {
        let threads = self.threads;
        let mut complete =
            |stage: &Stage, task: Task, body: TaskFn<'_>| self.complete(stage, task, body);
        match &*schedule.steps {
            [step] if step.link.is_none() => {
                step.for_stages(call, sizes, threads, body, |it, task| complete(it, task, body))
            }
            // SAFETY: the caller's promise.
            _ => unsafe { chain::run(schedule, call, sizes, threads, body, &mut complete) },
        }
    }
}

/// Gives `call` the context with `scratch` in place of its own.
///
/// # Safety
///
/// `call` does not move the context out of its place, which would let it outlive the loan.
#[inline]
pub unsafe fn lend<T>(
    context: &mut Context,
    scratch: &mut [u8],
    call: impl FnOnce(&mut Context) -> T,
) -> T {
    struct Borrower<'a>(&'a mut Context);
    impl Drop for Borrower<'_> {
        fn drop(&mut self) {
            self.0.loan = None;
        }
    }

    context.loan = Some(Loan::new(scratch));
    let borrower = Borrower(context);
    call(borrower.0)
}

/// Gives `body` the `task` with each index of `stage`.
pub(crate) fn run_serially(stage: &Stage, task: Task, body: TaskFn<'_>) {
    (0..stage.tasks).for_each(|index| body(&Task { index, follows: index > 0, ..task }));
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scratch = self.reserve.as_ref().map(Reserve::capacity).unwrap_or_default();
        f.debug_struct("Context").field("scratch", &scratch).finish_non_exhaustive()
    }
}
