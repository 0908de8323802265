//! A flushing context flushes in every task, and nowhere else.

use std::hint::black_box;
use std::panic::{self, AssertUnwindSafe};

use kernelgen_runtime::Context;

use super::executors::{Host, spawn};
use super::{pool, run, run_together};

/// Whether this thread takes a subnormal result as zero, and whether a subnormal operand.
fn flushes() -> [bool; 2] {
    let result = black_box(f32::MIN_POSITIVE) / black_box(2.0);
    let operand = black_box(f32::from_bits(1)) * black_box(1e30);
    [result, operand].map(|value| black_box(value).to_bits() == 0)
}

#[test]
fn every_thread_flushes_during_a_call_and_none_after_it() {
    let host = || {
        Host(3, |jobs, job| {
            spawn(jobs, &|| {
                job();
                assert_eq!(flushes(), [false; 2]);
            });
        })
    };
    let pool = pool(3);
    for flush in [true, false] {
        for context in [Context::serial(), Context::parallel(), Context::with_executor(host())] {
            let mut context = context.flush_subnormals(flush);
            pool.install(|| {
                let threads = context.threads();
                run_together(&mut context, threads, |_| assert_eq!(flushes(), [flush; 2]));
                run(&mut context, 2, 5, 0, &|_| assert_eq!(flushes(), [flush; 2]));
                assert_eq!(flushes(), [false; 2]);
            });
        }
    }
    assert_eq!(pool.broadcast(|_| flushes()), [[false; 2]; 3]);
}

#[test]
fn a_panic_restores_the_mode() {
    let (pool, host) = (pool(3), Host(2, |_, job| job()));
    for context in [Context::serial(), Context::parallel(), Context::with_executor(host)] {
        let mut context = context.flush_subnormals(true);
        pool.install(|| {
            let call = || run(&mut context, 1, 100, super::LONG, &|_| panic!());
            assert!(panic::catch_unwind(AssertUnwindSafe(call)).is_err());
            assert_eq!(flushes(), [false; 2]);
        });
    }
    assert_eq!(pool.broadcast(|_| flushes()), [[false; 2]; 3]);
}

#[cfg(target_arch = "x86_64")]
#[test]
fn the_callers_rounding_holds_during_a_call_and_its_flags_outlast_it() {
    const DEFAULT: u32 = 0x1f80;
    const TOWARD_ZERO: u32 = 0x6000;
    const DIVIDED_BY_ZERO: u32 = 0x4;
    let swap_mode = |new: u32| {
        let mut old = 0_u32;
        // SAFETY: the mode is valid, and only opaque arithmetic runs under it.
        unsafe { std::arch::asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &mut old, in(reg) &new) };
        old
    };
    let third = || black_box(black_box(1.0_f32) / black_box(3.0)).to_bits();
    let (nearest, mode) = (third(), DEFAULT | TOWARD_ZERO | DIVIDED_BY_ZERO);
    let mut context = Context::serial().flush_subnormals(true);
    swap_mode(mode);
    run(&mut context, 1, 1, 0, &|_| assert_eq!((third(), flushes()), (nearest - 1, [true; 2])));
    assert_eq!(swap_mode(DEFAULT), mode);
}
