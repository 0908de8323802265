//! Parallel contexts serve any rayon pool, and never deadlock.

use std::collections::HashMap;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Mutex, mpsc};
use std::thread;

use kernelgen_runtime::Context;
use rayon::prelude::*;

use super::{pool, run, run_counted, run_together};

#[test]
fn one_context_serves_pools_of_any_size_in_turn() {
    let mut context = Context::parallel();
    for threads in [2, 1, 7, 3] {
        let pool = pool(threads);
        for tasks in [0, 1, 2, 5, 64, 1000, 70_001] {
            pool.install(|| run_counted(&mut context, 3, tasks));
        }
        pool.install(|| run_counted(&mut context, 5000, 9));
    }
    run_counted(&mut context, 100, 50);
}

#[test]
fn every_thread_takes_part_with_scratch_of_its_own() {
    let (pool, mut context) = (pool(4), Context::parallel());
    // The pauses let helpers leave, so that calls meet them at every point of their lives.
    for pause in 0..100 {
        let owners = Mutex::new(HashMap::new());
        pool.install(|| {
            run_together(&mut context, 4, |task| {
                assert_eq!(task.local.addr() % 64, 0);
                owners.lock().unwrap().insert(task.local.addr(), thread::current().id());
            });
        });
        assert_eq!(owners.into_inner().unwrap().len(), 4);
        thread::sleep(std::time::Duration::from_micros(pause * 4));
    }
}

#[test]
fn short_stages_stay_on_the_calling_thread() {
    pool(4).install(|| {
        let caller = thread::current().id();
        run(&mut Context::parallel(), 10, 100, 1000, &|_| {
            thread::yield_now();
            assert_eq!(thread::current().id(), caller);
        });
    });
}

#[test]
fn calls_from_inside_rayon_tasks_finish() {
    for threads in [1, 2, 5] {
        pool(threads).install(|| {
            (0..64).into_par_iter().for_each(|_| run_counted(&mut Context::parallel(), 10, 20));
        });
    }
}

#[test]
fn calls_from_several_threads_at_once_finish() {
    thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| (0..50).for_each(|_| run_counted(&mut Context::parallel(), 10, 20)));
        }
    });
}

#[test]
fn a_call_finishes_while_every_other_worker_is_blocked() {
    let (pool, (release, released)) = (pool(2), mpsc::channel());
    let (started, has_started) = mpsc::channel();
    pool.spawn(move || {
        started.send(()).unwrap();
        released.recv().unwrap()
    });
    has_started.recv().unwrap();
    pool.install(|| run_counted(&mut Context::parallel(), 10, 100));
    release.send(()).unwrap();
}

#[test]
fn a_panic_on_any_thread_reaches_the_caller_and_spoils_nothing() {
    pool(3).install(|| {
        let mut context = Context::parallel();
        for failing in 0..3 {
            let call = || run_together(&mut context, 3, |task| assert!(task.index != failing));
            assert!(panic::catch_unwind(AssertUnwindSafe(call)).is_err());
            run_counted(&mut context, 3, 100);
        }
    });
}
