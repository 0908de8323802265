//! The portable body's conversions under a caller that has changed the rounding mode.
#![cfg(target_arch = "x86_64")]

use kernelgen::execute::{Body, CallOptions};
use kernelgen::problem::{Isa, Tuning};
use kernelgen::reference::Values;
use kernelgen_tests::bodies::Engine;
use kernelgen_tests::native::Native;
use kernelgen_tests::properties::{fill, inputs, run};
use kernelgen_tests::random::Kernel;

/// As a C program may, calls `function` with this rounding control in MXCSR.
fn with_rounding(control: u32, function: &dyn Fn()) {
    extern "sysv64" fn enter(function: &&dyn Fn()) {
        function();
    }
    let modes = [Native::DEFAULT_MODE | control << 13, Native::DEFAULT_MODE];
    // SAFETY: `enter` gets its argument by its convention, and the block restores the mode.
    unsafe {
        std::arch::asm!(
            "ldmxcsr [r12]; call {enter}; ldmxcsr [r12 + 4]",
            enter = sym enter,
            in("rdi") &function,
            in("r12") &modes,
            clobber_abi("sysv64"),
        );
    }
}

#[test]
fn portable_rounds_to_nearest_even_in_every_rounding_mode() {
    let whole = [(0.5, 0.), (1.5, 2.), (2.25, 2.), (2.5, 2.), (2.75, 3.), (100.5, 100.)];
    // This moves a tie by less than a step of `f32`, so that it is still one.
    let nudge = ", { op = 'linear', beta = 1e-7 }";
    for (dst, last, pairs) in [
        ("i8", "", &whole[..]),
        ("i32", "", &whole),
        ("f32", ", 'round'", &whole),
        ("bf16", nudge, &[(257., 256.), (259., 260.), (256.5, 256.), (257.5, 258.)]),
        ("f16", nudge, &[(2049., 2048.), (2051., 2052.), (2048.5, 2048.), (2049.5, 2050.)]),
    ] {
        let keys = format!(
            "in_channels = 1; out_channels = 1; input_size = [24]; kernel_size = 1; \
             post_ops = [{{ op = 'add', operand = 'value', per = 'element' }}{last}]"
        );
        let kernel = Kernel::new("rounded").with_narrow_types("i8", "i8", dst, "f32");
        let problem = kernel.with_keys(&keys).problem();
        let pair = |index: usize| {
            let (sign, (value, stored)) = ([1., -1.][index % 2], pairs[index / 2 % pairs.len()]);
            (sign * value, sign * stored)
        };
        let mut inputs = inputs(&problem, Values::SmallIntegers);
        fill(&mut inputs["src"], |_| 0.);
        fill(&mut inputs["value"], |index| pair(index).0);
        for control in 0..4 {
            let (engine, schedule) = Engine::new(&problem, &Tuning::default(), Isa::Portable);
            // SAFETY: the engine and the schedule were made together, and tasks come from the body.
            let body = unsafe {
                Body::with_code(&problem, schedule, move |task| {
                    with_rounding(control, &|| engine.execute(task))
                })
            };
            let outputs = run(&body, &inputs, CallOptions::default());
            for index in 0..24 {
                assert_eq!(outputs["dst"].get(index), pair(index).1, "{dst} in mode {control}");
            }
        }
    }
}
