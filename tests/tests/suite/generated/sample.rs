//! Random kernels compiled into one crate give the bits of the in-process run, on every ISA here.
//! Under an emulator, they agree with the reference.
//!
//! The same program checks each kernel's wrong lengths and zero points, `repack`, lent scratch, an
//! executor, and that calls do not allocate.

use std::fmt::Write;
use std::fs;

use kernelgen::execute::{self, Body};
use kernelgen::problem::{Field, Isa, Role};
use kernelgen::reference::{self, Accuracy, Reference, Values};
use kernelgen::spec::KernelSpec;
use kernelgen::tensor::{Placement, Tensor, Tensors};
use kernelgen::zero_points;
use kernelgen_tests::random::{self, Family};

use super::project::{Project, shared_runtime, spec, stdout};

/// Has a field of each type, a zero point of each range and products of bytes, whatever the random kernels have.
const EVERY_TYPE: &str = "
[[kernel]]
name = 'every_type'
in_channels = 5
out_channels = 19
input_size = [6, 7]
kernel_size = 3
padding = 1
dtype = { src = 'u8', weights = 'i8', dst = 'i32' }
scales = { src = 'scalar', weights = 'channel', dst = 'scalar' }
zero_points = { src = 'channel', weights = 'channel', dst = 'scalar' }
post_ops = [
    { op = 'mul', operand = 'gate', per = 'channel', dtype = 'bf16' },
    { op = 'add', operand = 'shift', per = 'scalar', dtype = 'f16' },
    { op = 'add', operand = 'skip', per = 'element', dtype = 'i8' },
]

[[kernel]]
name = 'byte_dots'
in_channels = 22
out_channels = 9
input_size = [7]
kernel_size = 3
padding = 1
dtype = { src = 'u8', weights = 'i8', dst = 'i32' }
zero_points = { src = 'scalar' }
";

/// A pool without parameters, one with those of an operand, and a matrix product.
const OTHER_OPS: &str = "
[[kernel]]
name = 'greatest'
op = 'max_pool'
in_channels = 19
input_size = [6, 7]
kernel_size = 3
padding = 1

[[kernel]]
name = 'mean'
op = 'avg_pool'
in_channels = 19
input_size = [6, 7]
kernel_size = 3
padding = 1
ceil_mode = true
post_ops = [{ op = 'add', operand = 'skip', per = 'element', dtype = 'u8' }]

[[kernel]]
name = 'product'
op = 'matmul'
in_channels = 5
out_channels = 19
batch = 3
";

#[test]
fn linked_bodies_match_the_run_in_process() {
    // Optimised, since the compiler must not change the portable body's bits either.
    check("linked", 1, "[profile.dev.package.kernels]\nopt-level = 2\n");
}

#[test]
fn dynasm_bodies_match_the_run_in_process() {
    check("dynasm", 2, "");
}

fn check(bodies: &str, seed: u64, profile: &str) {
    let kernels = random::sample(seed, Family::ALL.len());
    let spec = spec(&format!("[crate]\nbodies = \"{bodies}\"\n{kernels}{EVERY_TYPE}{OTHER_OPS}"));
    let project = Project::new(&format!("sample-{bodies}"));
    project.generate(&spec, &shared_runtime()).unwrap();
    let manifest = format!("[dependencies]\nkernels.path = \"../kernels\"\n{profile}");
    project.app(&manifest, include_str!("../../../fixtures/driver.rs"));
    project.write("app/src/counting.rs", include_str!("../../../fixtures/counting.rs"));
    let calls: String = spec.kernels.iter().map(calls).collect();
    let header = "use kernels::runtime::Context;\nuse super::*;\n";
    project.write("app/src/calls.rs", format!("{header}pub fn all() {{\n{calls}}}\n"));

    let inputs =
        |kernel: &KernelSpec| reference::inputs(&kernel.problem, Values::Normal, seed).unwrap();
    let inputs: Vec<_> = spec.kernels.iter().map(inputs).collect();
    for (kernel, inputs) in spec.kernels.iter().zip(&inputs) {
        for tensor in &inputs.0 {
            let name = format!("tensors/{}.{}", kernel.name, tensor.field().name);
            project.write(&name, &**tensor.bytes());
        }
    }
    for &isa in Isa::ALL {
        if spec.kernels.iter().all(|kernel| !kernel.isas.contains(&isa)) {
            continue;
        }
        let Some(mut command) = project.run_on(isa) else { continue };
        stdout(command.arg("../tensors"));
        let kernels = spec.kernels.iter().zip(&inputs);
        for (kernel, inputs) in kernels.filter(|(kernel, _)| kernel.isas.contains(&isa)) {
            let name = |field: &Field| format!("tensors/{}.{}.{isa}", kernel.name, field.name);
            let written = |field: &Field| {
                let mut tensor = Tensor::zeros(field.clone(), Placement::Start).unwrap();
                tensor.bytes_mut().copy_from_slice(&fs::read(project.path(&name(field))).unwrap());
                tensor
            };
            if !isa.is_available() {
                let args = kernel.problem.args();
                let outputs = args.iter().filter(|field| field.role != Role::Input).map(written);
                let checked = (Reference::new(&kernel.problem, inputs).unwrap())
                    .check(&Tensors(outputs.collect()), Accuracy::promised(&kernel.tuning, isa));
                checked.unwrap_or_else(|mismatch| panic!("{} on {isa}: {mismatch}", kernel.name));
                continue;
            }
            let body = Body::new(&kernel.problem, &kernel.tuning, isa).unwrap();
            for expected in execute::run(&body, inputs, execute::CallOptions::default()).unwrap().0
            {
                let (name, actual) = (name(expected.field()), written(expected.field()));
                for index in 0..expected.elements() {
                    let (actual, expected) = (actual.get(index), expected.get(index));
                    // Rust leaves the bits of a NaN to the optimiser.
                    let both_nan = isa == Isa::Portable && actual.is_nan() && expected.is_nan();
                    assert!(
                        both_nan || actual.to_bits() == expected.to_bits(),
                        "{name}[{index}] is {actual}, not {expected}"
                    );
                }
            }
        }
    }
    project.lint("kernels", &[]);
}

/// A block that exercises one kernel. The variable of field `x` is `x_values`.
fn calls(kernel: &KernelSpec) -> String {
    let problem = &kernel.problem;
    let (name, params, args) = (&kernel.name, problem.params(), problem.args());
    let length = |field: &Field| format!("{}_LEN", field.name.to_uppercase());
    let mut text = format!("{{\nuse kernels::{name}::*;\n");
    for field in params.iter().chain(&args) {
        let (field_name, length) = (&field.name, length(field));
        let values = match field.role {
            Role::Output => format!("filled(0xff, {length})"),
            _ => format!("load(\"{name}.{field_name}\", {length})"),
        };
        let mutable = if field.role == Role::Input { "" } else { "mut" };
        let shape = format!("{}_SHAPE", field_name.to_uppercase());
        writeln!(text, "let {mutable} {field_name}_values = {values};").unwrap();
        writeln!(text, "assert_eq!({shape}, {:?});", field.shape).unwrap();
    }

    let real = |field: &Field| format!("{}_values", field.name);
    let harmless = |field: &Field| {
        format!("filled({}, {})", if field.is_divisor() { 0x3c } else { 0 }, length(field))
    };
    let stale = structure("Params", &params, |field| match field.name.as_str() {
        "weights" | "bias" => format!("filled(0x3c, {})", length(field)),
        _ => real(field),
    });
    writeln!(
        text,
        "let mut kernel = Kernel::new({stale}).unwrap();
        assert_shareable(&kernel);
        without_allocating(|| kernel.repack({}));
        assert_eq!(SCRATCH.max(kernel.scratch()), SCRATCH);
        let mut context = Context::serial();
        context.reserve(SCRATCH).unwrap();",
        structure("Params", &params, real),
    )
    .unwrap();

    // A refused `repack` must leave the parameters that the next call uses.
    for wrong in &params {
        let given = structure("Params", &params, |field| match field == wrong {
            true => "given".to_owned(),
            false => harmless(field),
        });
        if wrong.is_divisor() {
            writeln!(
                text,
                "for value in [0.0, -0.0, 1e-40, f32::NEG_INFINITY, f32::NAN] {{
                    let mut given = filled(0x3c, {});
                    *given.last_mut().unwrap() = value;
                    assert_scale_error(Kernel::new({given}), &given);
                    assert_scale_error(kernel.repack({given}), &given);
                }}",
                length(wrong),
            )
            .unwrap();
        }
        let Some(valid) = zero_points::range(problem, wrong) else { continue };
        writeln!(
            text,
            "for value in [{} - 1, {} + 1, i32::MIN] {{
                let mut given = filled(0, {});
                *given.last_mut().unwrap() = value;
                assert_zero_point_error(Kernel::new({given}), {field_name:?}, &given);
                assert_zero_point_error(kernel.repack({given}), {field_name:?}, &given);
            }}",
            valid.start(),
            valid.end(),
            length(wrong),
            field_name = wrong.name,
        )
        .unwrap();
    }
    let arguments = structure("Args", &args, real);
    let outputs = || args.iter().filter(|field| field.role != Role::Input).map(real);
    let copies: String =
        outputs().map(|name| format!("let mut {name} = {name}.clone();")).collect();
    let bits: Vec<String> = outputs().map(|name| format!("&*bytes(&mut {name})")).collect();
    let bits = format!("[{}].concat()", bits.join(", "));
    writeln!(
        text,
        "let elsewhere = with_lent_scratch(kernel.scratch(), |context, scratch| {{
            {copies}
            let before = ALLOCATIONS.load(Relaxed);
            let result = kernel.run_with_scratch(context, scratch, {arguments});
            (result, ALLOCATIONS.load(Relaxed) - before, {bits})
        }});
        without_allocating(|| kernel.run(&mut context, {arguments}));
        assert!(elsewhere == {bits}, \"{name} gives other bits with lent scratch\");"
    )
    .unwrap();

    // These come after the real call, so a refused call that wrote anything would be seen.
    for (call, kind, fields) in [
        ("Kernel::new(", "Params", &params),
        ("kernel.repack(", "Params", &params),
        ("kernel.run(&mut context, ", "Args", &args),
    ] {
        for wrong in fields {
            let given = structure(kind, fields, |field| match field.role {
                _ if field == wrong => "filled(0, given)".to_owned(),
                Role::Input => harmless(field),
                _ => real(field),
            });
            let (field_name, length) = (&wrong.name, length(wrong));
            writeln!(
                text,
                "for given in [{length} - 1, {length} + 1] {{
                    assert_length_error({call}{given}), \"{field_name}\", {length}, given);
                }}"
            )
            .unwrap();
        }
    }
    for field in args.iter().filter(|field| field.role != Role::Input) {
        writeln!(text, "store(\"{name}.{}\", kernel.isa(), &mut {});", field.name, real(field))
            .unwrap();
    }
    text + "}\n"
}

fn structure(name: &str, fields: &[Field], value: impl Fn(&Field) -> String) -> String {
    let fields = fields.iter().map(|field| {
        let mutable = if field.role == Role::Input { "" } else { "mut " };
        format!("{}: &{mutable}{}, ", field.name, value(field))
    });
    format!("{name} {{ {}}}", fields.collect::<String>())
}
