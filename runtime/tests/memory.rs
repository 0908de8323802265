//! Packed parameters and scratch.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;

use kernelgen_runtime::internal::{
    Instance, Schedule, Sequence, Stage, Step, Task, check_length, lend,
};
use kernelgen_runtime::{Context, Error, Executor, Scratch};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn schedule(packed_bytes: usize, shared_bytes: usize, local_bytes: usize) -> Schedule {
    let stage = |id, tasks| Stage { id, tasks, nanoseconds: 1 << 30 };
    let run = vec![Sequence {
        threads: Sequence::ALWAYS,
        rounds: 2,
        stages: vec![stage(1, 2), stage(2, 1)].into(),
    }]
    .into();
    let step = Step { pack: vec![stage(0, 1)].into(), run, counting: None, link: None };
    Schedule { packed_bytes, shared_bytes, local_bytes, kept_bytes: 0, steps: vec![step].into() }
}

fn idle(schedule: Schedule) -> Result<Instance, Error> {
    // SAFETY: the body does nothing.
    unsafe { Instance::new(schedule, &[], &|_| ()) }
}

fn run_idle(instance: &Instance, context: &mut Context) -> Result<(), Error> {
    // SAFETY: the body does nothing.
    unsafe { instance.run(context, &[], &|_| ()) }
}

#[test]
fn tasks_come_in_order_with_aligned_memory_and_zeroed_parameters() {
    let seen = Mutex::new(Vec::new());
    let body = |task: &Task| {
        assert!([task.packed, task.shared, task.local].iter().all(|area| area.addr() % 64 == 0));
        // SAFETY: the schedule asks for so many bytes.
        assert_eq!(unsafe { task.packed.cast::<[u8; 100]>().read() }, [0; 100]);
        seen.lock().unwrap().push([task.stage, task.round, task.index]);
    };
    // SAFETY: the body keeps to the schedule's memory.
    unsafe {
        let instance = Instance::new(schedule(100, 3, 5), &[], &body).unwrap();
        instance.run(&mut Context::serial(), &[], &body).unwrap();
    }
    let expected = [[0, 0, 0], [1, 0, 0], [1, 0, 1], [2, 0, 0], [1, 1, 0], [1, 1, 1], [2, 1, 0]];
    assert_eq!(seen.into_inner().unwrap(), expected);
}

#[test]
fn nothing_is_allocated_once_scratch_is_reserved() {
    let mut instances = [schedule(10, 1000, 10), schedule(10, 10, 1000)].map(|s| idle(s).unwrap());
    let mut context = Context::serial();
    let scratch = instances[0].scratch().max(instances[1].scratch());
    assert_eq!(scratch.bytes(3), 4000);
    context.reserve(scratch).unwrap();
    let before = ALLOCATIONS.get();
    for instance in &mut instances {
        // SAFETY: the body does nothing.
        unsafe { instance.repack(&[], &|_| ()) };
        run_idle(instance, &mut context).unwrap();
    }
    assert_eq!(ALLOCATIONS.get(), before);

    let larger = idle(schedule(0, 1001, 0)).unwrap();
    let before = ALLOCATIONS.get();
    run_idle(&larger, &mut context).unwrap();
    assert!(ALLOCATIONS.get() > before);
}

#[test]
fn a_lack_of_memory_is_an_error_that_loses_nothing() {
    let (small, mut context) = (idle(schedule(0, 64, 64)).unwrap(), Context::serial());
    context.reserve(small.scratch()).unwrap();
    for bytes in [isize::MAX as usize - 63, usize::MAX] {
        let message = format!("could not allocate {bytes} bytes");
        assert_eq!(idle(schedule(bytes, 0, 0)).unwrap_err().to_string(), message);
        assert_eq!(context.reserve(Scratch::new(bytes, 0)).unwrap_err().to_string(), message);
        let greedy = idle(schedule(0, 0, bytes)).unwrap();
        assert_eq!(run_idle(&greedy, &mut context).unwrap_err().to_string(), message);
    }
    let before = ALLOCATIONS.get();
    run_idle(&small, &mut context).unwrap();
    assert_eq!(ALLOCATIONS.get(), before);
}

#[test]
fn lent_scratch_of_any_alignment_holds_every_area_and_nothing_is_allocated() {
    /// Runs each job in turn, so that all of it is counted on this thread.
    struct InTurn;
    impl Executor for InTurn {
        fn threads(&self) -> usize {
            3
        }
        fn run(&self, jobs: usize, job: &(dyn Fn() + Sync)) {
            (0..jobs).for_each(|_| job());
        }
    }

    let instance = idle(schedule(0, 100, 70)).unwrap();
    for mut context in [Context::serial(), Context::with_executor(InTurn)] {
        let needed = instance.scratch().lent_bytes(context.threads());
        let mut memory = vec![0; needed + 64];
        let before = ALLOCATIONS.get();
        for offset in 0..64 {
            let lent = &mut memory[offset..][..needed];
            let start = lent.as_ptr().addr();
            let body = |task: &Task| {
                let (shared, local) = (task.shared.addr(), task.local.addr());
                assert!(shared % 64 == 0 && local % 64 == 0);
                assert!(start <= shared && shared + 100 <= local && local + 70 <= start + needed);
            };
            // SAFETY: the body touches no memory, and the context stays in place.
            unsafe { lend(&mut context, lent, |context| instance.run(context, &[], &body)) }
                .unwrap();
        }
        assert_eq!(ALLOCATIONS.get(), before);
    }
}

#[test]
fn too_little_lent_scratch_is_an_error_before_any_task() {
    let mut context = Context::serial();
    let mut memory = [0; 400];
    for (shared, needed) in [(100, 319), (usize::MAX, usize::MAX)] {
        let instance = idle(schedule(0, shared, 70)).unwrap();
        let run = |context: &mut Context| {
            // SAFETY: the body touches no memory.
            unsafe { instance.run(context, &[], &|_| panic!("a task ran")) }
        };
        for offset in 0..64 {
            let before = ALLOCATIONS.get();
            // SAFETY: the context stays in place.
            let error = unsafe { lend(&mut context, &mut memory[offset..][..318], run) };
            assert_eq!(ALLOCATIONS.get(), before);
            let message = format!("`scratch` has 318 bytes, but the call needs {needed}");
            assert_eq!(error.unwrap_err().to_string(), message);
        }
    }
    assert_eq!(Scratch::new(0, 0).lent_bytes(8), 0);
}

#[test]
fn a_loan_ends_with_its_call_even_after_a_panic() {
    let mut context = Context::serial();
    // SAFETY: the context stays in place.
    let call = || unsafe { lend(&mut context, &mut [], |_| panic!()) };
    assert!(panic::catch_unwind(AssertUnwindSafe(call)).is_err());
    run_idle(&idle(schedule(0, 100, 70)).unwrap(), &mut context).unwrap();
}

#[test]
fn a_wrong_length_names_the_field_and_both_lengths() {
    assert_eq!(check_length("src", 12, 12), Ok(()));
    let error = check_length("src", 13, 12).unwrap_err();
    assert_eq!(error.to_string(), "`src` has 13 elements, but the kernel needs 12");
}
