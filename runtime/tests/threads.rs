//! Parallel contexts run each task once, in stage order, and never deadlock.

#![cfg(feature = "rayon")]

use std::collections::HashMap;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Barrier, Mutex, mpsc};
use std::thread;

use kernelgen_runtime::Context;
use kernelgen_runtime::internal::{Body, Instance, Schedule, Sequence, Stage, Task};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

const LONG: u64 = 1 << 30;

fn pool(threads: usize) -> ThreadPool {
    ThreadPoolBuilder::new().num_threads(threads).build().unwrap()
}

/// Runs `rounds` of one stage.
fn run(context: &mut Context, rounds: usize, tasks: usize, nanoseconds: u64, body: Body) {
    let stages = vec![Stage { id: 0, tasks, nanoseconds }].into();
    let schedule = Schedule {
        packed_bytes: 0,
        shared_bytes: 0,
        local_bytes: 64,
        pack: Vec::new().into(),
        run: vec![Sequence { threads: Sequence::ALWAYS, rounds, stages }].into(),
    };
    // SAFETY: these bodies are safe closures that use no tensor.
    unsafe { Instance::new(schedule, &[], body).unwrap().run(context, &[], body).unwrap() }
}

/// Checks that each task runs once a round, and only when the round before is complete.
fn run_counted(context: &mut Context, rounds: usize, tasks: usize) {
    let (runs, total) =
        (Vec::from_iter((0..tasks).map(|_| AtomicUsize::new(0))), AtomicUsize::new(0));
    run(context, rounds, tasks, LONG, &|task| {
        assert_eq!(runs[task.index].fetch_add(1, Relaxed), task.round);
        assert_eq!(total.fetch_add(1, Relaxed) / tasks, task.round);
    });
    assert_eq!(total.into_inner(), rounds * tasks);
}

/// Runs one task on each of `threads` threads, all at the same time.
fn run_together(context: &mut Context, threads: usize, body: impl Fn(&Task) + Sync) {
    let barrier = Barrier::new(threads);
    run(context, 1, threads, LONG, &|task| {
        barrier.wait();
        body(task);
    });
}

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

#[cfg(target_arch = "x86_64")]
#[test]
fn helpers_compute_in_the_callers_mode_and_get_their_own_back() {
    use std::hint::black_box;

    const DEFAULT: u32 = 0x1f80;
    const FLUSH_TO_ZERO: u32 = 0x8000;
    let set_mode = |mode: u32| {
        // SAFETY: the mode is valid, and only opaque arithmetic runs under it.
        unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &raw const mode) }
    };
    let flushes = || black_box(black_box(f32::MIN_POSITIVE) / black_box(2.0)).to_bits() == 0;

    let pool = pool(3);
    pool.install(|| {
        set_mode(DEFAULT | FLUSH_TO_ZERO);
        run_together(&mut Context::parallel(), 3, |_| assert!(flushes()));
        assert!(flushes());
        set_mode(DEFAULT);
    });
    assert_eq!(pool.broadcast(|_| flushes()), [false; 3]);
}
