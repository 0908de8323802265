//! Where a call runs: its threads, its scratch memory and its floating-point mode.

use alloc::boxed::Box;
use core::fmt;
use core::panic::AssertUnwindSafe;

use crate::buffer::{Allocator, Global};
use crate::error::Error;
use crate::float_mode;
use crate::job::Crew;
use crate::schedule::{Schedule, Subnormals, Task, TaskFn};
use crate::scratch::{Loan, Reserve, Scratch};
use crate::session::Session;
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
        Ok(work(&mut Session::new(task, areas, threads, crew)))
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

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scratch = self.reserve.as_ref().map(Reserve::capacity).unwrap_or_default();
        f.debug_struct("Context").field("scratch", &scratch).finish_non_exhaustive()
    }
}
