//! A program as `dynasm!` source. It is derived from the decoded bytes, so the emitter needs no
//! second back end, and whatever dynasm cannot spell stays in bytes.

use std::fmt::Write;

use iced_x86::Mnemonic;

use super::decode::{CONSTANTS, Decoded, Line};
use super::listing::Disassembler;
use super::spelling::{can_spell, spell};
use crate::program::Program;
use crate::text::text;

/// A part ends at the first remark after this many lines, or after twice as many. The compiler's
/// time grows faster than the length of a function.
const PART_LINES: usize = 200;

/// The function `fn assemble(ops: &mut Assembler)` that emits `program`, and its parts.
pub fn dynasm_source(program: &Program) -> String {
    let parts = parts(&Decoded::new(program));
    text(|text| {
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
            part.push(text(|text| spell(&line.instruction, decoded, text)));
        } else {
            let mut bytes = text(|text| {
                text.push_str("; .bytes b\"");
                line.bytes.iter().try_for_each(|byte| write!(text, "\\x{byte:02x}"))?;
                write!(text, "\" // ")
            });
            disassembler.append(&line.instruction, &mut bytes);
            part.push(bytes);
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
