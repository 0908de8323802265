//! One instruction in dynasm's syntax.
//!
//! dynasm's tables have gaps and errors, so this admits only what a test assembles in every form.

use std::fmt::{self, Write};

use iced_x86::{ConditionCode, CpuidFeature, Instruction, MemorySize, Mnemonic, OpKind, Register};

use crate::backend::outline::Outline;

/// The integer instructions to spell, beside those with a condition.
#[rustfmt::skip]
const INTEGER: &[Mnemonic] = {
    use Mnemonic::*;
    &[
        Adc, Add, And, Bt, Call, Cdq, Cdqe, Cmp, Cqo, Dec, Div, Idiv, Imul, Inc, Int3, Jmp, Lea,
        Mov, Movsx, Movsxd, Movzx, Mul, Neg, Not, Or, Pop, Push, Ret, Sar, Sbb, Shl, Shr, Sub,
        Test, Ud2, Xor,
    ]
};

/// The vector extensions to spell.
const VECTOR: &[CpuidFeature] = {
    use CpuidFeature::*;
    &[SSE, SSE2, SSE3, SSSE3, SSE4_1, AVX, AVX2, FMA, F16C]
};

/// What dynasm refuses, or encodes as something else, in some form.
#[rustfmt::skip]
const MISSPELLED: &[Mnemonic] = {
    use Mnemonic::*;
    &[
        Pinsrb, Pinsrw, Pmovmskb, Vblendpd, Vblendps, Vbroadcastss, Vcmppd, Vdpps, Vextractps,
        Vmovmskpd, Vmovmskps, Vmpsadbw, Vpalignr, Vpblendd, Vpblendw, Vpcmpestri64, Vpcmpestrm64,
        Vpinsrb, Vpinsrw, Vpmaskmovq, Vpmovmskb, Vpmovsxbd, Vpmovsxwq, Vpmovzxbd, Vpmovzxwq, Vpsrlq,
        Vshufpd, Vshufps,
    ]
};

/// The first predicates of `vcmpps`, which dynasm encodes rightly only as part of the mnemonic.
const PREDICATES: [&str; 8] = ["eq", "lt", "le", "unord", "neq", "nlt", "nle", "ord"];

pub fn can_spell(instruction: &Instruction) -> bool {
    let mnemonic = instruction.mnemonic();
    let is_listed = INTEGER.contains(&mnemonic)
        || instruction.condition_code() != ConditionCode::None
        || instruction.cpuid_features().iter().all(|feature| VECTOR.contains(feature));
    let is_plain = |operand| match instruction.op_kind(operand) {
        OpKind::Register => {
            let register = instruction.op_register(operand);
            let is_word = register.is_gpr16() && mnemonic != Mnemonic::Mov;
            register.is_gpr() && !is_word || register.is_xmm() || register.is_ymm()
        }
        OpKind::Memory => {
            let (base, index) = (instruction.memory_base(), instruction.memory_index());
            let is_scaled = base != Register::None || instruction.memory_index_scale() > 1;
            index.is_gpr64() && is_scaled
                || index == Register::None && (base.is_gpr64() || base == Register::RIP)
        }
        OpKind::NearBranch64 => true,
        _ => instruction.try_immediate(operand).is_ok(),
    };
    let is_misspelled = MISSPELLED.contains(&mnemonic)
        || mnemonic == Mnemonic::Vcmpps
            && usize::from(instruction.immediate8()) >= PREDICATES.len()
        || instruction.cpuid_features() == [CpuidFeature::FMA]
            && instruction.memory_size().element_type() == MemorySize::Float64;
    let is_odd = instruction.has_segment_prefix()
        || instruction.has_lock_prefix()
        || instruction.has_rep_prefix()
        || instruction.has_repne_prefix()
        || instruction.is_jmp_far_indirect()
        || instruction.is_call_far_indirect()
        || instruction.stack_pointer_increment() % 8 != 0
        || mnemonic == Mnemonic::Movsxd && !instruction.op0_register().is_gpr64();
    is_listed && !is_misspelled && !is_odd && (0..instruction.op_count()).all(is_plain)
}

/// Appends an instruction that [`can_spell`] admits.
pub fn spell(instruction: &Instruction, outline: &Outline, text: &mut String) -> fmt::Result {
    text.push_str("; ");
    let mut operands = instruction.op_count();
    if instruction.mnemonic() == Mnemonic::Vcmpps {
        write!(text, "vcmp{}ps", PREDICATES[usize::from(instruction.immediate8())])?;
        operands -= 1;
    } else {
        append_name(text, instruction.mnemonic())?;
    }
    for operand in 0..operands {
        text.push_str(if operand == 0 { " " } else { ", " });
        match instruction.op_kind(operand) {
            OpKind::Register => append_register(text, instruction.op_register(operand))?,
            OpKind::Memory => append_memory(text, instruction, outline)?,
            OpKind::NearBranch64 => {
                write!(text, "->{}", outline.labels[&instruction.near_branch_target()])?;
            }
            kind => {
                // dynasm takes every immediate as signed.
                let value = instruction.immediate(operand);
                match kind {
                    OpKind::Immediate8 if value > 0x7f => write!(text, "{value:#x}_u8 as i8")?,
                    OpKind::Immediate16 => write!(text, "{}", Signed((value as i16).into()))?,
                    OpKind::Immediate32 => write!(text, "{}", Signed((value as i32).into()))?,
                    OpKind::Immediate64 => write!(text, "QWORD {}", Signed(value as i64))?,
                    _ => write!(text, "{}", Signed(value as i64))?,
                }
            }
        }
    }
    Ok(())
}

fn append_memory(text: &mut String, instruction: &Instruction, outline: &Outline) -> fmt::Result {
    if needs_size(instruction) {
        text.push_str(match instruction.memory_size().size() {
            1 => "BYTE ",
            2 => "WORD ",
            4 => "DWORD ",
            8 => "QWORD ",
            16 => "OWORD ",
            32 => "YWORD ",
            _ => "",
        });
    }
    text.push('[');
    let mut displacement = instruction.memory_displacement64();
    let (base, index) = (instruction.memory_base(), instruction.memory_index());
    match base {
        Register::RIP => {
            let label = outline.labels.range(..=displacement).next_back();
            let (offset, name) = label.expect("only the constants are addressed from the code");
            displacement -= offset;
            write!(text, "->{name}")?;
        }
        Register::None => text.push_str("NOSPLIT "),
        _ => append_register(text, base)?,
    }
    if index != Register::None {
        text.push_str(if base == Register::None { "" } else { " + " });
        append_register(text, index)?;
        if instruction.memory_index_scale() > 1 {
            write!(text, " * {}", instruction.memory_index_scale())?;
        }
    }
    match displacement as i64 {
        0 => {}
        negative @ ..0 => write!(text, " - {}", Signed(-negative))?,
        positive => write!(text, " + {}", Signed(positive))?,
    }
    text.push(']');
    Ok(())
}

/// Whether the other operands leave the size of the memory operand open. Elsewhere it is left out,
/// since dynasm's tables and the manual often differ on it.
fn needs_size(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    match instruction.mnemonic() {
        Cvtsi2ss | Cvtsi2sd | Vcvtsi2ss | Vcvtsi2sd | Vcvtpd2ps | Vcvtpd2dq | Vcvttpd2dq => true,
        Prefetcht0 | Prefetcht1 | Prefetcht2 | Prefetchnta => false,
        _ => (0..instruction.op_count())
            .all(|operand| !instruction.op_register(operand).is_vector_register()),
    }
}

fn append_register(text: &mut String, register: Register) -> fmt::Result {
    append_name(text, register)?;
    // The low byte of `r8` is `r8l` to the decoder and `r8b` to dynasm.
    if (Register::R8L..=Register::R15L).contains(&register) {
        text.pop();
        text.push('b');
    }
    Ok(())
}

/// Appends a mnemonic or a register, whose variants the decoder names as assemblers do.
fn append_name(text: &mut String, name: impl fmt::Debug) -> fmt::Result {
    let start = text.len();
    write!(text, "{name:?}")?;
    text[start..].make_ascii_lowercase();
    Ok(())
}

/// A number as the listing writes it, but with a sign.
struct Signed(i64);

impl fmt::Display for Signed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            small @ -9..=9 => write!(f, "{small}"),
            negative @ ..0 => write!(f, "-{:#x}", negative.unsigned_abs()),
            positive => write!(f, "{positive:#x}"),
        }
    }
}
