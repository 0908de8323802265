//! Contexts with several threads run each task once, in stage order and flushing as asked.

#![cfg(feature = "rayon")]

mod executors;
mod subnormals;
mod team;

use std::sync::Barrier;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use kernelgen_runtime::Context;
use kernelgen_runtime::internal::{Instance, Schedule, Sequence, Stage, Step, Task, TaskFn};
use rayon::{ThreadPool, ThreadPoolBuilder};

const LONG: u64 = 1 << 30;

fn pool(threads: usize) -> ThreadPool {
    ThreadPoolBuilder::new().num_threads(threads).build().unwrap()
}

/// Runs `rounds` of one stage.
fn run(context: &mut Context, rounds: usize, tasks: usize, nanoseconds: u64, body: TaskFn) {
    let stages = vec![Stage { id: 0, tasks, nanoseconds }].into();
    let run = vec![Sequence { threads: Sequence::ALWAYS, rounds, stages }].into();
    let steps = vec![Step { pack: Vec::new().into(), run, counting: None, link: None }].into();
    let schedule =
        Schedule { packed_bytes: 0, shared_bytes: 0, local_bytes: 64, kept_bytes: 0, steps };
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
