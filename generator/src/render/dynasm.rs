//! A program as `dynasm!` source. It is derived from the decoded bytes, so the emitter needs no
//! second back end, and whatever dynasm cannot spell stays in bytes.

use std::fmt::{self, Write};

use iced_x86::{CpuidFeature, EncodingKind, Instruction, Mnemonic, OpKind, Register};

use super::decode::{CONSTANTS, Decoded, Line};
use super::listing::Disassembler;
use crate::program::Program;

/// A part ends at the first remark after this many lines, or after twice as many. The compiler's
/// time grows faster than the length of a function.
const PART_LINES: usize = 200;

/// The extensions in dynasm's tables that a body may use.
const SPELLED_FEATURES: &[CpuidFeature] = &[
    CpuidFeature::INTEL8086,
    CpuidFeature::INTEL186,
    CpuidFeature::INTEL386,
    CpuidFeature::X64,
    CpuidFeature::CMOV,
    CpuidFeature::SSE,
    CpuidFeature::SSE2,
    CpuidFeature::SSE3,
    CpuidFeature::SSSE3,
    CpuidFeature::SSE4_1,
    CpuidFeature::AVX,
    CpuidFeature::AVX2,
    CpuidFeature::FMA,
    CpuidFeature::F16C,
];

/// What dynasm refuses or encodes as something else, in at least one form. A test assembles every
/// form of every other instruction of [`SPELLED_FEATURES`].
const MISSPELLED: &[Mnemonic] = &[];

/// The function `fn assemble(ops: &mut Assembler)` that emits `program`, and its parts.
pub fn dynasm_source(program: &Program) -> String {
    let parts = parts(&Decoded::new(program));
    super::text(|text| {
        writeln!(text, "fn assemble(ops: &mut Assembler) {{")?;
        (1..=parts.len()).try_for_each(|number| writeln!(text, "    part_{number}(ops);"))?;
        writeln!(text, "}}")?;
        for (number, part) in (1..).zip(&parts) {
            writeln!(text, "\n#[inline(never)]\nfn part_{number}(ops: &mut Assembler) {{")?;
            writeln!(text, "    dynasm!(ops\n        ; .arch x64")?;
            part.iter().try_for_each(|line| writeln!(text, "        {line}"))?;
            writeln!(text, "    );\n}}")?;
        }
        Ok(())
    })
}

/// The lines of each part.
fn parts(decoded: &Decoded) -> Vec<Vec<String>> {
    let mut disassembler = Disassembler::new(decoded);
    let mut parts = vec![Vec::new()];
    let is_filler = |line: &Line| matches!(line.instruction.mnemonic(), Mnemonic::Nop);
    let runs = decoded.lines.chunk_by(|line, next| {
        is_filler(line)
            && is_filler(next)
            && next.remarks.is_empty()
            && decoded.label(next).is_none()
    });
    for run in runs {
        let (line, end) = (&run[0], run[run.len() - 1].instruction.next_ip());
        let limit = if line.remarks.is_empty() { 2 * PART_LINES } else { PART_LINES };
        let part = part_with_room(&mut parts, limit);
        part.extend(line.remarks.iter().map(|remark| format!("// {remark}")));
        part.extend(decoded.label(line).map(|label| format!("; ->{label}:")));
        if is_filler(line) {
            // dynasm may choose longer encodings, so what counts is where the filler leads.
            let alignment = 1 << end.trailing_zeros().min(6);
            let alignment =
                alignment.min((end - line.instruction.ip() + 1).next_power_of_two().max(16));
            part.push(format!("; .align {alignment}"));
        } else if can_spell(&line.instruction) {
            part.push(super::text(|text| spell(&line.instruction, decoded, text)));
        } else {
            let mut text = super::text(|text| {
                text.push_str("; .bytes b\"");
                line.bytes.iter().try_for_each(|byte| write!(text, "\\x{byte:02x}"))?;
                write!(text, "\" // ")
            });
            disassembler.append(&line.instruction, &mut text);
            part.push(text);
        }
    }
    let part = part_with_room(&mut parts, PART_LINES);
    part.extend(["; .align 64".to_owned(), format!("; ->{CONSTANTS}:")]);
    for (offset, row) in decoded.constant_rows() {
        let (directive, width) = if row.len() % 4 == 0 { ("u32", 4) } else { ("u8", 1) };
        let words: Vec<String> = (row.chunks(width))
            .map(|word| word.iter().rev().fold(0, |value, &byte| value << 8 | u32::from(byte)))
            .map(|value| format!("{value:#010x}"))
            .collect();
        let line = format!("; .{directive} {} // {offset:#x}", words.join(", "));
        part_with_room(&mut parts, 2 * PART_LINES).push(line);
    }
    parts
}

fn part_with_room(parts: &mut Vec<Vec<String>>, limit: usize) -> &mut Vec<String> {
    if parts.last().is_none_or(|part| part.len() >= limit) {
        parts.push(Vec::new());
    }
    parts.last_mut().expect("a part was just added")
}

fn can_spell(instruction: &Instruction) -> bool {
    let is_plain = |operand| match instruction.op_kind(operand) {
        OpKind::Register => {
            let register = instruction.op_register(operand);
            register.is_gpr() || register.is_xmm() || register.is_ymm()
        }
        OpKind::Memory => {
            let base = instruction.memory_base();
            let index = instruction.memory_index();
            (base.is_gpr64() || base == Register::RIP || index.is_gpr64())
                && !index.is_vector_register()
        }
        OpKind::NearBranch64 => true,
        _ => instruction.try_immediate(operand).is_ok(),
    };
    matches!(instruction.encoding(), EncodingKind::Legacy | EncodingKind::VEX)
        && instruction.cpuid_features().iter().all(|feature| SPELLED_FEATURES.contains(feature))
        && !MISSPELLED.contains(&instruction.mnemonic())
        && !instruction.has_segment_prefix()
        && !instruction.has_lock_prefix()
        && !instruction.has_rep_prefix()
        && !instruction.has_repne_prefix()
        && (0..instruction.op_count()).all(is_plain)
}

fn spell(instruction: &Instruction, decoded: &Decoded, text: &mut String) -> fmt::Result {
    text.push_str("; ");
    append_name(text, instruction.mnemonic())?;
    for operand in 0..instruction.op_count() {
        text.push_str(if operand == 0 { " " } else { ", " });
        match instruction.op_kind(operand) {
            OpKind::Register => append_register(text, instruction.op_register(operand))?,
            OpKind::Memory => append_memory(text, instruction, decoded)?,
            OpKind::NearBranch64 => {
                write!(text, "->{}", decoded.labels[&instruction.near_branch_target()])?;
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

fn append_memory(text: &mut String, instruction: &Instruction, decoded: &Decoded) -> fmt::Result {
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
            let label = decoded.labels.range(..=displacement).next_back();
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
