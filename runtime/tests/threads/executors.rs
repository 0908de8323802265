//! Whatever a safe executor does, each task runs once and no two threads share scratch.

use std::collections::BTreeSet;
use std::panic::{self, AssertUnwindSafe, RefUnwindSafe, UnwindSafe};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread;

use kernelgen_runtime::internal::lend;
use kernelgen_runtime::{Context, Executor, Scratch};

use super::{LONG, run, run_counted, run_together};

type Job<'a> = &'a (dyn Fn() + Sync);

/// What it claims to have, and what it does.
pub struct Host(pub usize, pub fn(usize, Job));

impl Executor for Host {
    fn threads(&self) -> usize {
        self.0
    }

    fn run(&self, jobs: usize, job: Job) {
        self.1(jobs, job);
    }
}

pub fn spawn(jobs: usize, job: Job) {
    thread::scope(|scope| (0..jobs).for_each(|_| drop(scope.spawn(job))));
}

#[test]
fn each_task_runs_once_on_right_and_wrong_executors() {
    let behaviours: [fn(usize, Job); 5] = [
        |jobs, job| spawn(jobs.min(8), job),
        |_, _| (),
        |_, job| job(),
        |jobs, job| (0..3 * jobs).for_each(|_| job()),
        |_, job| spawn(9, &|| (0..3).for_each(|_| job())),
    ];
    for behaviour in behaviours {
        for (claimed, threads) in [(0, 1), (1, 1), (3, 3), (usize::MAX, 1024)] {
            let mut context = Context::with_executor(Host(claimed, behaviour));
            assert_eq!(context.threads(), threads);
            for tasks in [0, 1, 2, 5, 1000, 70_001] {
                run_counted(&mut context, 2, tasks);
            }
        }
    }
}

#[test]
fn surplus_jobs_get_no_scratch_that_is_in_use() {
    let check = |context: &mut Context| {
        let (in_use, seen) = (Mutex::new(BTreeSet::new()), Mutex::new(BTreeSet::new()));
        run_together(context, 3, |task| _ = seen.lock().unwrap().insert(task.local.addr()));
        let seen = Vec::from_iter(seen.into_inner().unwrap());
        assert!(seen.len() == 3 && seen.is_sorted_by(|low, high| low + 64 <= *high));
        run(context, 20, 50, LONG, &|task| {
            assert!(seen.contains(&task.local.addr()));
            assert!(in_use.lock().unwrap().insert(task.local.addr()));
            thread::yield_now();
            in_use.lock().unwrap().remove(&task.local.addr());
        });
    };
    let mut context = Context::with_executor(Arc::new(Host(3, |jobs, job| spawn(4 * jobs, job))));
    check(&mut context);
    let mut memory = vec![0; Scratch::new(0, 64).lent_bytes(3)];
    // SAFETY: the context stays in place.
    unsafe { lend(&mut context, &mut memory, check) };
}

#[test]
fn an_executors_panic_leaves_no_task_behind_for_the_next_call() {
    static FAILS: AtomicBool = AtomicBool::new(true);
    let mut context = Context::with_executor(Host(8, |jobs, job| {
        assert!(!FAILS.swap(false, Relaxed));
        spawn(jobs, job);
    }));
    assert!(panic::catch_unwind(AssertUnwindSafe(|| run_counted(&mut context, 1, 100))).is_err());
    run_counted(&mut context, 3, 2);
    run_counted(&mut context, 3, 100);
}

#[test]
fn a_swallowed_panic_is_not_taken_for_success() {
    let swallow = |_, job: Job| drop(panic::catch_unwind(AssertUnwindSafe(job)));
    let mut context = Context::with_executor(Host(2, swallow));
    let call = || run(&mut context, 1, 10, LONG, &|task| assert!(task.index != 3));
    assert!(panic::catch_unwind(AssertUnwindSafe(call)).is_err());
    run_counted(&mut context, 3, 100);
}

#[test]
fn a_context_can_be_kept_anywhere() {
    fn is_plain<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + 'static>(_: &T) {}
    static CONTEXT: Context = Context::serial().flush_subnormals(true);
    is_plain(&CONTEXT);
    assert_eq!(CONTEXT.threads(), 1);
}
