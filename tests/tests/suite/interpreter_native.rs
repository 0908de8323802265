//! Compares the interpreter with this CPU, one instruction at a time. The instructions come from
//! walking the opcode space, so each form that the interpreter accepts is tried.

use std::collections::BTreeSet;

use iced_x86::{
    Code, Decoder, DecoderOptions, Encoder, FlowControl, Instruction, MemoryOperand, Mnemonic,
    OpKind, Register, RflagsBits,
};
use kernelgen::problem::Isa;
use kernelgen_tests::interpreter::Interpreter;
use kernelgen_tests::native::Native;
use kernelgen_tests::random::Rng;

/// The general registers that an instruction under test may name.
const GENERAL: [Register; 3] = [Register::RAX, Register::RCX, Register::RDX];

const CONDITIONAL_MOVES: [Code; 7] = [
    Code::Cmovo_r64_rm64,
    Code::Cmovb_r64_rm64,
    Code::Cmove_r64_rm64,
    Code::Cmova_r64_rm64,
    Code::Cmovs_r64_rm64,
    Code::Cmovl_r64_rm64,
    Code::Cmovg_r64_rm64,
];

/// Rows of 64 bytes: the vector registers, then these.
#[derive(Clone, Copy, PartialEq)]
#[repr(C, align(64))]
struct State([[u32; 16]; 36]);
const MEMORY_ROW: usize = 32;
const GENERAL_ROW: usize = 33;
const MASK_ROW: usize = 34;
const CONDITION_ROW: usize = 35;

/// The displacement that reaches [`MEMORY_ROW`] from rdi, and the ModRM bits that say so.
const MEMORY_OFFSET: u32 = 64 * MEMORY_ROW as u32;
const MEMORY_MODE: u8 = 0b10_000_111;

#[test]
fn scalar_instructions_match_the_cpu() {
    let tried = compare(&[Isa::Avx2], 150, |rng| {
        let prefixes: [&[u8]; 6] = [&[], &[0x66], &[0x48], &[0x0f], &[0x48, 0x0f], &[0x66, 0x0f]];
        prefixes[rng.usize(..prefixes.len())].to_vec()
    });
    let expected = [Mnemonic::Sub, Mnemonic::Imul, Mnemonic::Cmovle, Mnemonic::Sar, Mnemonic::Cqo];
    assert!(tried.is_none_or(|tried| tried.is_superset(&expected.into())));
}

#[test]
fn vex_instructions_match_the_cpu() {
    let tried = compare(&[Isa::Avx2Vnni, Isa::Avx2], 1000, |rng| {
        let unused_source = if rng.bool() { 0x78 } else { 0 };
        vec![0xc4, 0xe0 | rng.u8(1..=3), rng.u8(..) | unused_source]
    });
    let expected = [
        Mnemonic::Vfnmadd213ps,
        Mnemonic::Vmaskmovps,
        Mnemonic::Vperm2f128,
        Mnemonic::Vcvtps2ph,
        Mnemonic::Vpackusdw,
        Mnemonic::Vpinsrq,
        Mnemonic::Vpmovsxbd,
    ];
    assert!(tried.is_none_or(|tried| tried.is_superset(&expected.into())));
}

#[test]
fn evex_instructions_match_the_cpu() {
    let tried = compare(&[Isa::Avx512Bf16, Isa::Avx512Vnni, Isa::Avx512], 2000, |rng| {
        let unused_source = if rng.bool() { 0x78 } else { 0 };
        vec![0x62, 0xf0 | rng.u8(1..=3), rng.u8(..) | unused_source | 4, rng.u8(..) | 8]
    });
    let expected =
        [Mnemonic::Vfmadd231ps, Mnemonic::Vblendmps, Mnemonic::Vextractf32x8, Mnemonic::Vpmovdb];
    assert!(tried.is_none_or(|tried| tried.is_superset(&expected.into())));
}

/// Tries every opcode `rounds` times with random prefixes, on the first of `isas` that this CPU
/// has. Returns the mnemonics compared.
fn compare(
    isas: &[Isa],
    rounds: usize,
    prefix: fn(&mut Rng) -> Vec<u8>,
) -> Option<BTreeSet<Mnemonic>> {
    let &isa = isas.iter().find(|isa| {
        if !isa.is_available() {
            eprintln!("skipped: this CPU lacks {isa}");
        }
        isa.is_available()
    })?;
    let rng = &mut Rng::with_seed(1);
    let mut tried = BTreeSet::new();
    for opcode in (0..=u8::MAX).cycle().take(256 * rounds) {
        let mut bytes = prefix(rng);
        bytes.push(opcode);
        if rng.u8(..3) == 0 {
            bytes.push(MEMORY_MODE | rng.u8(..8) << 3);
            bytes.extend(MEMORY_OFFSET.to_le_bytes());
        } else {
            bytes.push(0xc0 | rng.u8(..8) << 3 | rng.u8(..3));
        }
        bytes.extend(rng.u64(..).to_le_bytes());
        let instruction = Decoder::new(64, &bytes, DecoderOptions::NONE).decode();
        let bytes = &bytes[..instruction.len()];
        if is_harmless(&instruction, isa) && Interpreter::new(bytes, bytes.len()).is_ok() {
            compare_once(&instruction, &function(&instruction, bytes, isa), rng);
            tried.insert(instruction.mnemonic());
        }
    }
    Some(tried)
}

fn is_harmless(instruction: &Instruction, isa: Isa) -> bool {
    let harmless = |operand| match instruction.op_kind(operand) {
        OpKind::Memory => {
            instruction.memory_base() == Register::RDI
                && instruction.memory_displacement64() == MEMORY_OFFSET.into()
        }
        OpKind::Register if instruction.op_register(operand).is_gpr() => {
            GENERAL.contains(&instruction.op_register(operand).full_register())
        }
        _ => true,
    };
    instruction.flow_control() == FlowControl::Next
        && !instruction.is_stack_instruction()
        && ![Mnemonic::Idiv, Mnemonic::Ldmxcsr].contains(&instruction.mnemonic())
        && kernelgen_tests::features::allows(isa, instruction)
        && (0..instruction.op_count()).all(harmless)
}

/// Loads the registers from a [`State`], executes the instruction, and stores them and the flags.
fn function(instruction: &Instruction, bytes: &[u8], isa: Isa) -> Vec<u8> {
    let at = |row: usize, word: usize| {
        MemoryOperand::with_base_displ(Register::RDI, (64 * row + 8 * word) as i64)
    };
    let (mut before, mut after) = (Vec::new(), Vec::new());
    let mut transfer = |[load, store]: [Code; 2], register: Register, memory: MemoryOperand| {
        before.push(Instruction::with2(load, register, memory));
        after.push(Instruction::with2(store, memory, register));
    };
    for (word, register) in GENERAL.into_iter().enumerate() {
        transfer([Code::Mov_r64_rm64, Code::Mov_rm64_r64], register, at(GENERAL_ROW, word));
    }
    if isa >= Isa::Avx512 {
        let vector = [Code::EVEX_Vmovups_zmm_k1z_zmmm512, Code::EVEX_Vmovups_zmmm512_k1z_zmm];
        (0..32).for_each(|row| transfer(vector, Register::ZMM0 + row as u32, at(row, 0)));
        let mask = [Code::VEX_Kmovq_kr_km64, Code::VEX_Kmovq_m64_kr];
        (0..8).for_each(|word| transfer(mask, Register::K0 + word as u32, at(MASK_ROW, word)));
    } else {
        let vector = [Code::VEX_Vmovups_ymm_ymmm256, Code::VEX_Vmovups_ymmm256_ymm];
        (0..16).for_each(|row| transfer(vector, Register::YMM0 + row as u32, at(row, 0)));
    }
    before.push(Instruction::with2(Code::Cmp_r64_rm64, Register::RAX, Register::RCX));

    let shifts = [Mnemonic::Shl, Mnemonic::Shr, Mnemonic::Sar].contains(&instruction.mnemonic());
    let unmodelled = if shifts { RflagsBits::CF | RflagsBits::OF } else { 0 };
    for (word, code) in CONDITIONAL_MOVES.into_iter().enumerate() {
        let conditional = Instruction::with2(code, Register::R8, Register::RDI).unwrap();
        if conditional.rflags_read() & (instruction.rflags_undefined() | unmodelled) == 0 {
            after.push(Instruction::with2(Code::Mov_r32_imm32, Register::R8D, 0));
            after.push(Ok(conditional));
            after.push(Instruction::with2(
                Code::Mov_rm64_r64,
                at(CONDITION_ROW, word),
                Register::R8,
            ));
        }
    }
    after.extend([Code::VEX_Vzeroupper, Code::Retnq].map(|code| Ok(Instruction::with(code))));

    let [before, after] = [before, after].map(|instructions| {
        let mut encoder = Encoder::new(64);
        for instruction in instructions {
            encoder.encode(&instruction.unwrap(), 0).unwrap();
        }
        encoder.take_buffer()
    });
    [&before, bytes, &after].concat()
}

fn compare_once(instruction: &Instruction, code: &[u8], rng: &mut Rng) {
    let native = Native::new(code);
    let interpreter = Interpreter::new(code, code.len()).unwrap();

    for _ in 0..4 {
        let start = State(std::array::from_fn(|_| std::array::from_fn(|_| lane(rng))));
        let mut state = start;
        // SAFETY: the CPU has the instructions, which touch only the state.
        unsafe { native.call(&raw mut state, Native::DEFAULT_MODE) };
        let expected = std::mem::replace(&mut state, start);
        // SAFETY: the code touches only the state.
        unsafe { interpreter.call(&raw mut state) };
        for (row, (found, expected)) in state.0.iter().zip(&expected.0).enumerate() {
            assert!(
                found == expected,
                "`{instruction}`: row {row} is {found:x?}, not {expected:x?}"
            );
        }
    }
}

/// Any bits, a modest number, or a special one.
fn lane(rng: &mut Rng) -> u32 {
    let special = [0, 0, 1, 0x3f00_0000, 0x4f00_0000, 0x7f80_0000, 0x7f80_0001, 0x7fc0_0002, !0];
    match rng.u8(..3) {
        0 => rng.u32(..),
        1 => (rng.f32() * 16.0 - 8.0).to_bits(),
        _ => special[rng.usize(..special.len())] ^ rng.u32(..2) << 31,
    }
}
