//! Packed parameters and scratch.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Mutex;

use kernelgen_runtime::internal::{Instance, Schedule, Sequence, Stage, Task, check_length};
use kernelgen_runtime::{Context, Error, Scratch};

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
    Schedule { packed_bytes, shared_bytes, local_bytes, pack: vec![stage(0, 1)].into(), run }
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
fn a_wrong_length_names_the_field_and_both_lengths() {
    assert_eq!(check_length("src", 12, 12), Ok(()));
    let error = check_length("src", 13, 12).unwrap_err();
    assert_eq!(error.to_string(), "`src` has 13 elements, but the kernel needs 12");
}
