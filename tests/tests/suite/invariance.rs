//! What must not change a body's bits: threads, the order of tasks, repacking, and interpretation.

use kernelgen::execute::{Body, CallOptions};
use kernelgen::problem::{Field, Isa, Pass, Role};
use kernelgen::reference::Values;
use kernelgen::tensor::{POISON, Placement, Tensor, Tensors};
use kernelgen_runtime::Context;
use kernelgen_runtime::internal::{Instance, Task};
use kernelgen_tests::bodies::{Engine, program};
use kernelgen_tests::cases::{Case, check_each, in_every_pass, random};
use kernelgen_tests::native::Native;
use kernelgen_tests::properties::{inputs, run};
use kernelgen_tests::random::{Family, Kernel};

/// Compares the outputs of the usual serial call with those of another way to make it.
fn same_bits(case: &Case, other_ways: impl Fn(Isa, &Tensors) -> Vec<Tensors>) {
    let inputs = inputs(&case.problem, Values::Normal);
    case.on_each_isa(|isa| {
        let usual = run(&case.body(isa), &inputs, CallOptions::default());
        for (way, outputs) in other_ways(isa, &inputs).iter().enumerate() {
            assert!(*outputs == usual, "variant {way} gives other bits");
        }
    });
}

fn on_two_and_seven_threads(body: &Body, inputs: &Tensors) -> Vec<Tensors> {
    [2, 7]
        .map(|threads| run(body, inputs, CallOptions { threads, ..CallOptions::default() }))
        .into()
}

#[test]
fn threads_do_not_change_random_kernels() {
    check_each(random(&Family::ALL, 4), |case| {
        same_bits(case, |isa, inputs| {
            on_two_and_seven_threads(&case.body(isa).eager_for_threads(), inputs)
        });
    });
}

#[test]
fn threads_do_not_change_kernels_that_the_planner_cuts_up() {
    let layer = Kernel::new("large").with_keys(
        "in_channels = 32; out_channels = 32; input_size = [47, 50]; kernel_size = 3; \
         padding = 1; bias = true",
    );
    let variants = [
        "algorithm = 'direct'",
        "algorithm = 'winograd'",
        "in_channels = 96; out_channels = 96; groups = 96; batch = 3",
        "op = 'deconv'; stride = 2; out_channels = 16; layout = 'nchw'",
    ];
    let half = layer.clone().with_narrow_types("bf16", "bf16", "bf16", "bf16");
    let floating = variants.map(|keys| layer.clone().with_keys(keys)).into_iter();
    let mut kernels = in_every_pass(floating.chain([half]));
    kernels.push(layer.with_narrow_types("i8", "i8", "i32", "f32"));
    check_each(kernels, |case| {
        same_bits(case, |isa, inputs| {
            let body = case.body(isa);
            let mut stages =
                body.schedule().steps[0].run.iter().flat_map(|sequence| &*sequence.stages);
            assert!(stages.any(|stage| stage.tasks > 1), "no stage has work for two threads");
            on_two_and_seven_threads(&body, inputs)
        });
    });
}

/// Threads find a dependence between tasks by luck, and this finds it every time.
#[test]
fn tasks_may_run_backwards() {
    check_each(random(&Family::ALL, 8), |case| {
        same_bits(case, |isa, inputs| {
            vec![run(&backwards(case, isa), inputs, CallOptions::default())]
        });
    });
}

fn backwards(Case { problem, tuning, .. }: &Case, isa: Isa) -> Body {
    let (engine, mut schedule) = Engine::new(problem, tuning, isa);
    let step = &mut schedule.steps.to_mut()[0];
    let running = step.run.to_mut().iter_mut().flat_map(|sequence| sequence.stages.to_mut());
    let mut stages = Vec::new();
    for stage in step.pack.to_mut().iter_mut().chain(running) {
        stages.push(*stage);
        stage.id = stages.len() - 1;
    }
    // SAFETY: each task of the schedule becomes another of the same stage.
    unsafe {
        Body::with_code(problem, schedule, move |task| {
            let stage = stages[task.stage];
            engine.execute(&Task { stage: stage.id, index: stage.tasks - 1 - task.index, ..*task });
        })
    }
}

#[test]
fn repacking_equals_a_fresh_kernel() {
    let kernels = random(&Family::ALL, 6).into_iter();
    check_each(kernels.filter(|kernel| kernel.problem().pass != Pass::BackwardWeights), |case| {
        same_bits(case, |isa, inputs| vec![after_repacking(case, isa, inputs)]);
    });
}

/// Packs NaN, then the real parameters over it, and runs.
fn after_repacking(Case { problem, tuning, .. }: &Case, isa: Isa, inputs: &Tensors) -> Tensors {
    let tensors = |fields: Vec<Field>, inputs: &Tensors| -> Vec<Tensor> {
        let tensor = |field: Field| {
            let mut tensor = Tensor::zeros(field, Placement::End).unwrap();
            match inputs.find(&tensor.field().name) {
                Some(input) => tensor.bytes_mut().copy_from_slice(input.bytes()),
                None => tensor.bytes_mut().fill(POISON),
            }
            tensor
        };
        fields.into_iter().map(tensor).collect()
    };
    let addresses =
        |tensors: &[Tensor]| tensors.iter().map(|at| at.bytes().address()).collect::<Vec<_>>();
    let stale = tensors(problem.params(), &Tensors::default());
    let (params, mut args) = (tensors(problem.params(), inputs), tensors(problem.args(), inputs));

    let (engine, schedule) = Engine::new(problem, tuning, isa);
    // SAFETY: engine, schedule and tensors are all the problem's.
    unsafe {
        let code = |task: &Task| engine.execute(task);
        let mut instance = Instance::new(schedule, &addresses(&stale), &code).unwrap();
        instance.repack(&addresses(&params), &code);
        // A kernel owns its parameters, so it must not miss these.
        drop((stale, params));
        instance.run(&mut Context::serial(), &addresses(&args), &code).unwrap();
    }
    args.retain(|tensor| tensor.field().role != Role::Input);
    Tensors(args)
}

#[test]
fn the_interpreter_gives_the_bits_of_the_cpu() {
    let isas = natively(|isa| isa >= Isa::Avx2);
    check_each(random(&Family::ALL, 6), |case @ Case { problem, tuning, .. }| {
        let inputs = inputs(problem, Values::Normal);
        for &isa in isas.iter().filter(|isa| case.isas.contains(isa)) {
            let program = program(problem, tuning, isa);
            // SAFETY: engine and schedule come from one program for this problem.
            let interpreted =
                unsafe { Engine::interpreting(&program).into_body(problem, program.schedule) };
            let [native, interpreted] = [case.body(isa), interpreted]
                .map(|body| run(&body, &inputs, CallOptions::default()));
            assert!(native == interpreted, "{isa} gives other bits when interpreted");
        }
    });
}

/// Every native call also checks that the registers and the mode are left as found.
#[test]
fn the_callers_floating_point_mode_changes_no_bit() {
    let isas = natively(|isa| isa != Isa::Portable);
    check_each(random(&Family::ALL, 3), |case @ Case { problem, tuning, .. }| {
        let inputs = inputs(problem, Values::Normal);
        for &isa in isas.iter().filter(|isa| case.isas.contains(isa)) {
            let program = program(problem, tuning, isa);
            let under = |mode| {
                let engine = Engine::Native(Native::new(&program.bytes), mode);
                // SAFETY: engine and schedule come from one program for this problem and this CPU.
                let body = unsafe { engine.into_body(problem, program.schedule.clone()) };
                run(&body, &inputs, CallOptions::default())
            };
            let expected = under(Native::DEFAULT_MODE);
            for mode in Native::OTHER_MODES {
                assert!(under(mode) == expected, "{isa} gives other bits under the mode {mode:#x}");
            }
        }
    });
}

#[cfg(target_arch = "x86_64")]
#[test]
fn the_portable_body_rounds_to_nearest_in_any_mode() {
    const UPWARDS: u32 = Native::DEFAULT_MODE | 0x4000;
    let swap_mode = |new: u32| {
        let mut old = 0_u32;
        // SAFETY: the mode is valid, and only the body's entry and exit run under it.
        unsafe { std::arch::asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &mut old, in(reg) &new) };
        old
    };
    check_each(random(&Family::ALL, 1), |case @ Case { problem, tuning, .. }| {
        let (engine, schedule) = Engine::new(problem, tuning, Isa::Portable);
        // SAFETY: engine and schedule were made together, and a body gets the tasks of its schedule.
        let upwards = unsafe {
            kernelgen::execute::Body::with_code(problem, schedule, move |task| {
                let own = swap_mode(UPWARDS);
                engine.execute(task);
                assert_eq!(swap_mode(own), UPWARDS);
            })
        };
        let inputs = inputs(problem, Values::Normal);
        let [nearest, upwards] = [case.body(Isa::Portable), upwards]
            .map(|body| run(&body, &inputs, CallOptions::default()));
        assert!(nearest == upwards);
    });
}

fn natively(is_wanted: fn(Isa) -> bool) -> Vec<Isa> {
    let isas = Isa::ALL.iter().copied().filter(|&isa| is_wanted(isa));
    let (present, absent): (_, Vec<_>) = isas.partition(|isa| isa.is_available());
    absent.iter().for_each(|isa| eprintln!("skipped: this CPU lacks {isa}"));
    present
}
