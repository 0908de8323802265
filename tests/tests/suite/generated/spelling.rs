//! `dynasm!` source assembles to the instructions that it was derived from. Nothing is executed, so
//! this covers AVX-512 and NEON on any x86-64 CPU.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;

use iced_x86::{
    Code, Decoder, DecoderOptions, EncodingKind, Formatter, Instruction, IntelFormatter,
    MemorySizeOptions, Mnemonic, OpKind,
};
use kernelgen::driver;
use kernelgen::problem::Isa;
use kernelgen::program::Program;
use kernelgen_tests::{aarch64, features, random};
use yaxpeax_arm::armv8::a64::Operand;

use super::project::{Project, repository, small, spec, stdout};

#[test]
fn bodies_assemble_to_the_same_instructions() {
    let spec = spec(&random::sample(3, random::Family::ALL.len()));
    let programs = spec.kernels.iter().flat_map(|kernel| {
        let isas = kernel.isas.iter().filter(|&&isa| isa != Isa::Portable);
        isas.map(|&isa| driver::program(&kernel.problem, &kernel.tuning, isa))
    });
    let (neon, x86): (Vec<_>, Vec<_>) = programs.partition(|program| aarch64::has(program.isa));
    assert_round_trip("spelling-bodies", &x86);
    assert_same_words("spelling-neon", &neon);
}

/// dynasm has its own table of encodings, so this also shows that a listing says what the bits do.
#[test]
fn each_form_of_instruction_in_many_neon_bodies_is_spelled_right() {
    let mut rng = random::Rng::with_seed(0);
    let spec = spec(&random::sample(5, 12 * random::Family::ALL.len()));
    let mut words = BTreeMap::<_, Vec<u32>>::new();
    for kernel in &spec.kernels {
        let isa = *kernel.isas.iter().find(|&&isa| aarch64::has(isa)).unwrap();
        let program = driver::program(&kernel.problem, &kernel.tuning, isa);
        for (instruction, word) in aarch64::decode(&program).iter().zip(program.bytes.as_chunks().0)
        {
            if !instruction.operands.iter().any(|it| matches!(it, Operand::PCOffset(_))) {
                let form = instruction.to_string().replace(|it: char| it.is_ascii_digit(), "");
                words.entry(form).or_default().push(u32::from_le_bytes(*word));
            }
        }
    }
    assert!(words.len() > 100, "only {} forms", words.len());
    let samples = words.into_values().flat_map(|mut words| {
        words.sort_unstable();
        words.dedup();
        rng.choose_multiple(words, 24)
    });
    let mut bytes = Vec::from_iter(samples.flat_map(u32::to_le_bytes));
    bytes.extend_from_within(..bytes.len().next_multiple_of(64) - bytes.len());
    let program = of_instructions(Isa::NeonDotprod, bytes);
    assert_same_words("spelling-rows", &[program]);
}

fn of_instructions(isa: Isa, bytes: Vec<u8>) -> Program {
    let schedule = kernelgen::portable::describe(&spec(&small("any", "")).kernels[0].problem).1;
    let (constants_at, unwind, remarks) = (bytes.len(), Vec::new(), Vec::new());
    Program { isa, schedule, bytes, constants_at, unwind, remarks, uses_matrices: false }
}

/// Each AArch64 instruction has one encoding.
fn assert_same_words(name: &str, programs: &[Program]) {
    let head = "use dynasmrt::{DynasmApi, DynasmLabelApi, dynasm};
        type Assembler = dynasmrt::VecAssembler<dynasmrt::aarch64::Aarch64Relocation>;";
    let code = "{ let mut ops = Assembler::new(0); assemble(&mut ops); ops.finalize().unwrap() }";
    for (program, assembled) in programs.iter().zip(assembled(name, programs, head, code)) {
        let words = program.bytes.chunks(4).zip(assembled.chunks(4));
        let differing = Vec::from_iter(words.filter(|(own, theirs)| own != theirs).take(20));
        assert!(differing.is_empty() && assembled.len() == program.bytes.len(), "{differing:02x?}");
    }
}

/// So that the emitter may start to use any of them.
#[test]
fn every_form_of_every_allowed_instruction_is_spelled_right() {
    let mut forms = forms();
    // `vcmpps ymm0, ymm1, ymm2` has a spelling for each predicate.
    forms.extend((0..32).map(|predicate| vec![0xc5, 0xf4, 0xc2, 0xc2, predicate]));
    assert!(forms.len() > 2000, "only {} forms", forms.len());
    let mut bytes = forms.concat();
    bytes.resize(bytes.len().next_multiple_of(64), 0xcc);
    assert_round_trip("spelling-forms", &[of_instructions(Isa::Avx2, bytes)]);
}

/// An encoding of each instruction up to AVX2 with a register and with a memory operand, found by
/// decoding every opcode under every prefix. Registers, addresses and immediates are random.
fn forms() -> Vec<Vec<u8>> {
    let mut prefixes: Vec<Vec<u8>> = Vec::new();
    for legacy in [&[][..], &[0x66], &[0xf2], &[0xf3]] {
        for rex in [&[][..], &[0x47], &[0x48], &[0x4f]] {
            for map in [&[][..], &[0x0f], &[0x0f, 0x38], &[0x0f, 0x3a]] {
                prefixes.push([legacy, rex, map].concat());
            }
        }
    }
    // The last byte of a VEX prefix holds W, an inverted register, L and the implied prefix.
    for map in 1..=3 {
        let lasts = (0..=0xff).filter(|last| matches!(last >> 3 & 15, 6 | 15));
        prefixes.extend(lasts.map(|last| vec![0xc4, 0x60 | map, last]));
    }

    let mut rng = random::Rng::with_seed(0);
    let mut seen: BTreeSet<(Code, bool)> = BTreeSet::new();
    let mut forms = Vec::new();
    for prefix in prefixes {
        for (opcode, variant) in (0..=0xff).flat_map(|opcode| (0..16).map(move |v| (opcode, v))) {
            let mode = if variant < 8 { 3 } else { rng.u8(0..3) };
            let mut bytes = prefix.clone();
            bytes.extend([opcode, mode << 6 | (variant & 7) << 3 | rng.u8(0..8)]);
            bytes.extend(std::iter::repeat_with(|| rng.u8(..)).take(12));
            let instruction = Decoder::new(64, &bytes, DecoderOptions::NONE).decode();
            let is_relative = instruction.is_ip_rel_memory_operand()
                || instruction.op0_kind() == OpKind::NearBranch64;
            let has_memory = instruction.op_kinds().any(|kind| kind == OpKind::Memory);
            if !instruction.is_invalid()
                && !is_relative
                && instruction.encoding() != EncodingKind::EVEX
                && !instruction.has_segment_prefix()
                && !instruction.has_rep_prefix()
                && features::allows(Isa::Avx2Vnni, &instruction)
                && seen.insert((instruction.code(), has_memory))
            {
                forms.push(bytes[..instruction.len()].to_vec());
            }
        }
    }
    forms
}

/// The bytes that the expression `code` makes of each program's source, in a file that starts with `head`.
fn assembled(name: &str, programs: &[Program], head: &str, code: &str) -> Vec<Vec<u8>> {
    let project = Project::new(name);
    let mut main = format!("{head}\nfn main() {{\n");
    for (number, program) in programs.iter().enumerate() {
        let source = program.dynasm_source();
        writeln!(main, "{{\n{source}std::fs::write(\"{number}\", {code}).unwrap();\n}}").unwrap();
    }
    let runtime = format!("{{ path = {:?}, features = [\"dynasm\"] }}", repository("runtime"));
    let tables = format!("[dependencies]\nkernelgen-runtime = {runtime}\ndynasmrt = '5.1'\n");
    project.app(&tables, &(main + "}\n"));
    stdout(&mut project.cargo("app", &["run"]));
    Vec::from_iter(
        (0..programs.len()).map(|it| fs::read(project.path(&format!("app/{it}"))).unwrap()),
    )
}

fn assert_round_trip(name: &str, programs: &[Program]) {
    let (head, code) =
        ("use kernelgen_runtime::internal::*;", "Assembly::new(assemble).code().unwrap()");
    for (program, assembled) in programs.iter().zip(assembled(name, programs, head, code)) {
        let (code, constants) = program.bytes.split_at(program.constants_at);
        let (new_code, new_constants) = assembled.split_at(assembled.len() - constants.len());
        assert_eq!(new_constants, constants);
        assert_eq!(new_code.len() % 64, 0, "the constants are not aligned");
        let (expected, actual) = (meaning(code), meaning(new_code));
        let differing: Vec<_> = expected.iter().zip(&actual).filter(|(a, b)| a != b).collect();
        assert!(
            differing.is_empty(),
            "{}: {:?}",
            program.isa,
            &differing[..differing.len().min(99)]
        );
        assert_eq!(expected.len(), actual.len());
    }
}

/// The instructions without filler, in a form that no choice of encoding changes. An address in the
/// code becomes the number of instructions before it.
fn meaning(code: &[u8]) -> Vec<String> {
    let decoded = Decoder::new(64, code, DecoderOptions::NONE).into_iter();
    let instructions: Vec<Instruction> =
        decoded.filter(|instruction| instruction.mnemonic() != Mnemonic::Nop).collect();
    let mut formatter = IntelFormatter::new();
    formatter.options_mut().set_memory_size_options(MemorySizeOptions::Always);
    formatter.options_mut().set_signed_immediate_operands(true);
    let describe = |instruction: &Instruction| {
        let mut instruction = *instruction;
        if instruction.op0_kind() == OpKind::NearBranch64 {
            let target = instruction.near_branch_target();
            let position = instructions.partition_point(|other| other.ip() < target);
            return format!("{:?} to instruction {position}", instruction.mnemonic());
        }
        if instruction.is_ip_rel_memory_operand() {
            let offset = instruction.ip_rel_memory_address() - code.len() as u64;
            instruction.set_memory_displacement64(offset);
        }
        let mut text = String::new();
        formatter.format(&instruction, &mut text);
        text
    };
    instructions.iter().map(describe).collect()
}
