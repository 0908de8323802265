//! A flushing context tells every task so, and runs no Rust code in another mode.

use std::hint::black_box;

use kernelgen_runtime::Context;
use kernelgen_runtime::internal::{Subnormals, Task};

use super::executors::{Host, spawn};
use super::{pool, run, run_together};

/// Whether this thread takes a subnormal result as zero, and whether a subnormal operand.
fn flushes() -> [bool; 2] {
    let result = black_box(f32::MIN_POSITIVE) / black_box(2.0);
    let operand = black_box(f32::from_bits(1)) * black_box(1e30);
    [result, operand].map(|value| black_box(value).to_bits() == 0)
}

#[test]
fn every_task_is_told_to_flush_and_no_thread_changes_its_mode() {
    let pool = pool(3);
    for (flush, subnormals) in [(true, Subnormals::Flush), (false, Subnormals::Keep)] {
        let host = Host(3, |jobs, job| spawn(jobs, job));
        let check =
            |task: &Task| assert_eq!((task.subnormals, flushes()), (subnormals, [false; 2]));
        for context in [Context::serial(), Context::parallel(), Context::with_executor(host)] {
            let mut context = context.flush_subnormals(flush);
            pool.install(|| {
                let threads = context.threads();
                run_together(&mut context, threads, check);
                run(&mut context, 2, 5, 0, &check);
                assert_eq!(flushes(), [false; 2]);
            });
        }
    }
    assert_eq!(pool.broadcast(|_| flushes()), [[false; 2]; 3]);
}

/// As an audio host's threads are.
#[cfg(target_arch = "x86_64")]
#[test]
fn a_caller_that_flushes_has_every_task_flush() {
    const DEFAULT: u32 = 0x1f80;
    const RESULTS: u32 = 0x8000;
    const OPERANDS: u32 = 0x40;
    const STATUS: u32 = 0x3f;
    let swap_mode = |new: u32| {
        let mut old = 0_u32;
        // SAFETY: the modes are valid, and no floating-point arithmetic runs between two switches.
        unsafe { std::arch::asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &mut old, in(reg) &new) };
        old & !STATUS
    };
    let pool = pool(3);
    for mode in [RESULTS, OPERANDS, RESULTS | OPERANDS].map(|flush| DEFAULT | flush) {
        pool.install(|| {
            swap_mode(mode);
            let check = |task: &Task| assert_eq!(task.subnormals, Subnormals::Flush);
            run_together(&mut Context::parallel(), 3, check);
            assert_eq!(swap_mode(DEFAULT), mode);
        });
    }
    assert_eq!(pool.broadcast(|_| flushes()), [[false; 2]; 3]);
}
