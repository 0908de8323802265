//! The traps of a guarded call, sprung by bodies that misbehave on purpose.

use kernelgen_runtime::internal::{Schedule, Sequence, Stage, Step, Task};

use super::*;
use crate::reference::tests::problem;
use crate::reference::{Values, inputs};
use crate::tensor::{Placement, Tensors};

/// Runs `code` as the two tasks of a kernel whose `src` and `dst` hold six `f32` each, with 100
/// bytes in each of the runtime's areas.
fn run_tasks(code: unsafe fn(&Task, [*mut f32; 2])) -> Result<Tensors, RunError> {
    let problem = problem("in_channels = 1; out_channels = 1; input_size = [6]; kernel_size = 1");
    let stages = vec![Stage { id: 0, tasks: 2, nanoseconds: 0 }].into();
    let sequences = vec![Sequence { threads: Sequence::ALWAYS, rounds: 1, stages }].into();
    let schedule = Schedule {
        packed_bytes: 100,
        shared_bytes: 100,
        local_bytes: 100,
        kept_bytes: 0,
        steps: vec![Step { pack: Vec::new().into(), run: sequences, counting: None, link: None }]
            .into(),
    };
    // SAFETY: the call is serial and has two tensors, and the tests stray only into the accessible
    // bytes that surround an unaligned buffer.
    let body = unsafe {
        Body::with_code(&problem, schedule, move |task| code(task, *task.tensors.cast()))
    };
    let inputs = inputs(&problem, Values::Normal, 0).unwrap();
    run(&body, &inputs, CallOptions { placement: Placement::Unaligned, threads: 1 })
}

#[test]
fn outputs_and_scratch_start_as_nan_and_packed_parameters_as_zeros() {
    // SAFETY: every access is within its buffer.
    let outputs = run_tasks(|task, [_, dst]| unsafe {
        *dst = *task.packed.cast();
        *dst.add(1) = *task.shared.cast();
        *dst.add(2) = *task.local.cast();
        *task.local.cast() = 1f32;
    });
    let dst = &outputs.unwrap().0[0];
    assert_eq!(dst.get(0), 0.0);
    assert!((1..6).all(|index| dst.get(index).is_nan()));
}

#[test]
fn stray_writes_are_reported() {
    // SAFETY: see `run_tasks`.
    let results = unsafe {
        [
            (run_tasks(|_, [_, dst]| *dst.add(6) = 0.0), "outside `dst`"),
            (run_tasks(|_, [src, _]| *src = 9.0), "into `src`"),
            (run_tasks(|task, _| *task.local.add(100) = 0), "outside its scratch"),
            (run_tasks(|task, _| *task.shared.sub(1) = 0), "outside its scratch"),
        ]
    };
    for (result, place) in results {
        assert!(result.unwrap_err().to_string().contains(place), "{place}");
    }
}
