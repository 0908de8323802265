//! A context as C holds it: settings change in place, and a loan lasts from call to call.

use core::ffi::c_void;
use core::panic::AssertUnwindSafe;
use core::{mem, ptr};

use super::borrows::Borrows;
use super::status::Failure;
use crate::context::{Context, lend};
use crate::scratch::Scratch;

type JobFn = unsafe extern "C" fn(work: *mut c_void);
type RunFn = unsafe extern "C" fn(pool: *mut c_void, jobs: usize, job: JobFn, work: *mut c_void);

/// [`crate::Executor::run`] as a C function, which calls `job(work)`.
pub type ExecutorFn = Option<RunFn>;

/// A [`Context`], and the scratch that it has been lent.
pub struct ContextHandle {
    context: Context,
    lent: Option<*mut [u8]>,
}

impl ContextHandle {
    /// [`Context::serial`].
    pub fn serial() -> Result<Self, Failure> {
        Ok(Self { context: Context::serial(), lent: None })
    }

    /// A parallel context, if the feature `rayon` is on.
    pub fn parallel() -> Result<Self, Failure> {
        #[cfg(feature = "rayon")]
        return Ok(Self { context: Context::parallel(), lent: None });
        #[cfg(not(feature = "rayon"))]
        return Err(Failure::NoRayon);
    }

    /// [`Context::with_executor`].
    ///
    /// # Safety
    ///
    /// `executor` takes `pool` for as long as the context lives, and returns only after its jobs.
    pub unsafe fn with_executor(
        executor: ExecutorFn,
        pool: *mut c_void,
        threads: usize,
    ) -> Result<Self, Failure> {
        let run = executor.ok_or(Failure::Null("executor"))?;
        Ok(Self { context: Context::with_executor(ForeignPool { run, pool, threads }), lent: None })
    }

    /// [`Context::flush_subnormals`].
    pub fn flush_subnormals(&mut self, flush: bool) {
        let context = mem::replace(&mut self.context, Context::serial());
        self.context = context.flush_subnormals(flush);
    }

    /// [`Context::reserve`].
    pub fn reserve(&mut self, scratch: Scratch) -> Result<(), Failure> {
        Ok(self.context.reserve(scratch)?)
    }

    /// [`Scratch::lent_bytes`] for this context's threads.
    pub fn lent_bytes(&self, scratch: Scratch) -> usize {
        scratch.lent_bytes(self.context.threads())
    }

    /// Makes later calls take their scratch from `memory`. Null with no bytes ends the loan.
    ///
    /// # Safety
    ///
    /// The memory is live during those calls, and nothing else uses it.
    pub unsafe fn lend(&mut self, memory: *mut c_void, bytes: usize) -> Result<(), Failure> {
        let start = Borrows::<1>::default().add("memory", memory.cast::<u8>(), bytes, true)?;
        self.lent = (!memory.is_null()).then(|| ptr::slice_from_raw_parts_mut(start, bytes));
        Ok(())
    }

    /// Gives `call` the context, and room to borrow one tensor fewer than `N`.
    ///
    /// # Safety
    ///
    /// `call` leaves the context in its place.
    pub unsafe fn call<const N: usize>(
        &mut self,
        call: impl FnOnce(&mut Context, &mut Borrows<N>) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mut borrows = Borrows::default();
        let Some(lent) = self.lent else { return call(&mut self.context, &mut borrows) };
        // SAFETY: the promises of the caller, and of whoever lent the memory.
        unsafe {
            let scratch = borrows.output("lent scratch", lent.cast(), lent.len(), lent.len())?;
            lend(&mut self.context, scratch, |context| call(context, &mut borrows))
        }
    }
}

struct ForeignPool {
    run: RunFn,
    pool: *mut c_void,
    threads: usize,
}

// SAFETY: the pointer only goes back to the C caller, on the thread where it calls a kernel.
unsafe impl Send for ForeignPool {}
// SAFETY: as above.
unsafe impl Sync for ForeignPool {}

impl crate::executor::Executor for ForeignPool {
    fn threads(&self) -> usize {
        self.threads
    }

    fn run(&self, jobs: usize, job: &(dyn Fn() + Sync)) {
        unsafe extern "C" fn enter(work: *mut c_void) {
            // SAFETY: `work` is the address below, and `run` has not returned.
            let job = unsafe { *work.cast::<&(dyn Fn() + Sync)>() };
            // The calling thread misses the task that panicked, and reports it.
            let _ = std::panic::catch_unwind(AssertUnwindSafe(job));
        }
        // SAFETY: the promise of whoever made the context.
        unsafe { (self.run)(self.pool, jobs, enter, ptr::from_ref(&job).cast_mut().cast()) }
    }
}
