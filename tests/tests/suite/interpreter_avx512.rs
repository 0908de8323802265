//! What AVX-512 adds to the interpreter, against results worked out from the manuals, since most
//! CPUs cannot confirm them.

use std::array::from_fn;

use iced_x86::Code::{self, *};
use iced_x86::Register::{self, *};
use iced_x86::{Encoder, IcedError, Instruction, MemoryOperand};
use kernelgen::tensor::{GuardedBuffer, Placement};
use kernelgen_tests::interpreter::Interpreter;

type Lanes = [f32; 16];
type Built = Result<Instruction, IcedError>;

const LOAD: Code = EVEX_Vmovups_zmm_k1z_zmmm512;
const STORE: Code = EVEX_Vmovups_zmmm512_k1z_zmm;

fn at(base: Register, offset: i64) -> MemoryOperand {
    MemoryOperand::with_base_displ(base, offset)
}

fn masked(instruction: Built, zeroing: bool) -> Built {
    let mut instruction = instruction?;
    instruction.set_op_mask(K1);
    instruction.set_zeroing_masking(zeroing);
    Ok(instruction)
}

fn counting(first: f32) -> Lanes {
    from_fn(|lane| first + lane as f32)
}

/// Executes instructions with `mask` in k1, zmm17 to zmm19 counting from 100, 200 and 300, and rsi
/// at `memory`, which ends at a guard page. Returns zmm17, and leaves in `memory` what was stored.
fn execute<const N: usize>(mask: u16, memory: &mut [f32], instructions: [Built; N]) -> Lanes {
    let mut guarded = GuardedBuffer::new(size_of_val(memory), 4, Placement::End).unwrap();
    guarded.copy_from_slice(bytemuck::cast_slice(memory));
    let mut registers = [100.0, 200.0, 300.0].map(counting);
    let before = [
        Instruction::with2(Mov_r64_imm64, RSI, guarded.address().expose_provenance() as u64),
        Instruction::with2(Mov_r32_imm32, EAX, u32::from(mask)),
        Instruction::with2(VEX_Kmovw_kr_r32, K1, EAX),
        Instruction::with2(LOAD, ZMM17, at(RDI, 0)),
        Instruction::with2(LOAD, ZMM18, at(RDI, 64)),
        Instruction::with2(LOAD, ZMM19, at(RDI, 128)),
    ];
    let after = [Instruction::with2(STORE, at(RDI, 0), ZMM17), Ok(Instruction::with(Retnq))];
    let mut encoder = Encoder::new(64);
    for instruction in before.into_iter().chain(instructions).chain(after) {
        encoder.encode(&instruction.unwrap(), 0).unwrap();
    }
    let code = encoder.take_buffer();
    // SAFETY: the code touches `registers`, and either `guarded` or its guard page.
    unsafe { Interpreter::new(&code, code.len()).unwrap().call(&raw mut registers) };
    memory.copy_from_slice(bytemuck::cast_slice(&guarded));
    registers[0]
}

#[test]
fn a_masked_load_merges_or_zeroes_and_touches_no_other_lane() {
    for zeroing in [false, true] {
        let load = masked(Instruction::with2(LOAD, ZMM17, at(RSI, 0)), zeroing);
        let mut expected = if zeroing { [0.0; 16] } else { counting(100.0) };
        (expected[0], expected[2]) = (1.0, 3.0);
        assert_eq!(execute(0b101, &mut [1.0, 2.0, 3.0], [load]), expected);
    }
}

#[test]
fn a_masked_store_touches_no_other_lane() {
    let mut memory = [1.0, 2.0, 3.0, 4.0];
    execute(0b1101, &mut memory, [masked(Instruction::with2(STORE, at(RSI, 0), ZMM18), false)]);
    assert_eq!(memory, [200.0, 2.0, 202.0, 203.0]);
}

#[test]
fn a_broadcast_operand_has_a_displacement_in_elements() {
    let operand = MemoryOperand { is_broadcast: true, ..at(RSI, 8) };
    let fused =
        Instruction::with3(EVEX_Vfmadd231ps_zmm_k1z_zmm_zmmm512b32_er, ZMM17, ZMM18, operand);
    assert_eq!(
        execute(0, &mut [5.0, 7.0, 2.0], [fused]),
        from_fn(|lane| 500.0 + 3.0 * lane as f32)
    );
}

#[test]
fn a_short_register_clears_the_rest_even_when_merging() {
    let add = Instruction::with3(EVEX_Vaddps_xmm_k1z_xmm_xmmm128b32, XMM17, XMM18, XMM19);
    let mut expected = [0.0; 16];
    expected[..4].copy_from_slice(&[100.0, 502.0, 102.0, 506.0]);
    assert_eq!(execute(0xfffa, &mut [], [masked(add, false)]), expected);
}

#[test]
fn a_comparison_steers_a_blend() {
    let mut limits = [205.0; 16];
    limits[1] = f32::NAN;
    let less = EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae;
    let blend = Instruction::with3(EVEX_Vblendmps_zmm_k1z_zmm_zmmm512b32, ZMM17, ZMM18, ZMM19);
    let code = [Instruction::with4(less, K1, ZMM18, at(RSI, 0), 1), masked(blend, false)];
    let start = |lane| if [0, 2, 3, 4].contains(&lane) { 300.0 } else { 200.0 };
    assert_eq!(execute(0, &mut limits, code), from_fn(|lane| start(lane) + lane as f32));
}

#[test]
fn parts_move_across_the_whole_vector() {
    let insert =
        Instruction::with4(EVEX_Vinsertf32x4_zmm_k1z_zmm_xmmm128_imm8, ZMM17, ZMM18, XMM19, 2);
    let mut expected = counting(200.0);
    expected[8..12].copy_from_slice(&[300.0, 301.0, 302.0, 303.0]);
    assert_eq!(execute(0, &mut [], [insert]), expected);

    let half = Instruction::with3(EVEX_Vextractf32x8_ymmm256_k1z_zmm_imm8, YMM17, ZMM18, 1);
    let quarter = Instruction::with3(EVEX_Vextractf32x4_xmmm128_k1z_zmm_imm8, XMM17, ZMM18, 3);
    for (extract, lanes) in [(half, 8), (quarter, 4)] {
        let expected = from_fn(|lane| if lane < lanes { (216 - lanes + lane) as f32 } else { 0.0 });
        assert_eq!(execute(0, &mut [], [extract]), expected);
    }
}

#[test]
fn a_permutation_takes_four_bits_of_each_index() {
    let mut indices: Lanes = from_fn(|lane| f32::from_bits(47 - lane as u32));
    let permute = Instruction::with3(EVEX_Vpermps_zmm_k1z_zmm_zmmm512b32, ZMM17, ZMM19, ZMM18);
    let code = [Instruction::with2(LOAD, ZMM19, at(RSI, 0)), permute];
    assert_eq!(execute(0, &mut indices, code), from_fn(|lane| 215.0 - lane as f32));
}

#[test]
fn masked_conversions_touch_only_their_own_narrow_elements() {
    let widen = Instruction::with2(EVEX_Vpmovsxbd_zmm_k1z_xmmm128, ZMM17, at(RSI, 0));
    let found = execute(0b1011, &mut [f32::from_bits(0x8007_ff01)], [masked(widen, true)]);
    assert_eq!(found.map(|lane| lane.to_bits() as i32)[..5], [1, -1, 0, -128, 0]);

    // The upper halves of 200, 201 and so on are 0x4348, 0x4349 and so on.
    let shift = || Instruction::with3(EVEX_Vpsrld_zmm_k1z_zmmm512b32_imm8, ZMM18, ZMM18, 16);
    for (narrow, mask, expected) in [
        (EVEX_Vpmovdb_xmmm128_k1z_zmm, 0b1101, 0x4b4a_1148),
        (EVEX_Vpmovdw_ymmm256_k1z_zmm, 0b10, 0x4349_1111),
    ] {
        let mut memory = [f32::from_bits(0x1111_1111)];
        let store = masked(Instruction::with2(narrow, at(RSI, 0), ZMM18), false);
        execute(mask, &mut memory, [shift(), store]);
        assert_eq!(memory[0].to_bits(), expected);
    }
}

/// The first lane of zmm17 after a dot product of zmm18 and a broadcast, with these bits in each.
fn dot(code: Code, [sum, first, last]: [u32; 3]) -> u32 {
    let code = [
        Instruction::with2(EVEX_Vbroadcastss_zmm_k1z_xmmm32, ZMM17, at(RSI, 0)),
        Instruction::with2(EVEX_Vbroadcastss_zmm_k1z_xmmm32, ZMM18, at(RSI, 4)),
        Instruction::with3(code, ZMM17, ZMM18, MemoryOperand { is_broadcast: true, ..at(RSI, 8) }),
    ];
    execute(0, &mut [sum, first, last].map(f32::from_bits), code)[0].to_bits()
}

#[test]
fn integer_dot_products_take_their_signs_and_wrap() {
    let bytes = dot(EVEX_Vpdpbusd_zmm_k1z_zmm_zmmm512b32, [7, 0xff02_0380, 0x80ff_057f]);
    assert_eq!(bytes as i32, 7 - 255 * 128 - 2 + 15 + 128 * 127);
    let words = dot(EVEX_Vpdpwssd_zmm_k1z_zmm_zmmm512b32, [0x7fff_ffff, 0xfffe_0003, 0xfffb_0007]);
    assert_eq!(words, 0x7fff_ffff + 10 + 21);
}

#[test]
fn a_bf16_dot_product_rounds_after_each_pair_and_flushes_subnormals() {
    let dot = |bits| f32::from_bits(dot(EVEX_Vdpbf16ps_zmm_k1z_zmm_zmmm512b32, bits));
    // 2^24 + 1 is a tie that falls back to 2^24, from which the lower pair takes 1.
    assert_eq!(dot([0x4b80_0000, 0x3f80_bf80, 0x3f80_3f80]), 16_777_215.0);
    assert_eq!(dot([0, 0x0040_0000, 0x7f00_0000]), 0.0);
    assert_eq!(dot([0, 0x0080_0000, 0x3f00_0000]), 0.0);
}

#[test]
fn the_conversion_to_bf16_rounds_to_even_flushes_and_keeps_nan() {
    let mut memory = [0x4380_8000, 0x4381_8000, 0x807f_0000, 0x7f80_0001].map(f32::from_bits);
    let convert = Instruction::with2(EVEX_Vcvtneps2bf16_ymm_k1z_zmmm512b32, YMM17, at(RSI, 0));
    let found = execute(0b1111, &mut memory, [masked(convert, true)]).map(f32::to_bits);
    assert_eq!(found[..3], [0x4382_4380, 0x7fc0_8000, 0]);
}

#[test]
fn an_unknown_instruction_is_refused_by_name() {
    let error = Interpreter::new(&[0x0f, 0xa2], 2).err().unwrap();
    assert!(error.to_string().contains("cpuid"), "{error}");
}
