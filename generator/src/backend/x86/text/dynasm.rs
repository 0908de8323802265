//! A program as `dynasm!` source. It is derived from the decoded bytes, so the emitter needs no
//! second back end, and whatever dynasm cannot spell stays in bytes.

use std::fmt::Write;

use iced_x86::{Instruction, Mnemonic};

use super::decode::decode;
use super::listing::Disassembler;
use super::spelling::{can_spell, spell};
use crate::backend::outline::Statement;
use crate::program::Program;
use crate::text::text;

/// The function `fn assemble(ops: &mut Assembler)` that emits `program`, and its parts.
pub fn dynasm_source(program: &Program) -> String {
    let (instructions, outline) = decode(program);
    let mut disassembler = Disassembler::new(&outline);
    let is_filler = |instruction: &Instruction| instruction.mnemonic() == Mnemonic::Nop;
    let runs = instructions.chunk_by(|instruction, next| {
        is_filler(instruction)
            && is_filler(next)
            && outline.remarks(next.ip()).next().is_none()
            && !outline.labels.contains_key(&next.ip())
    });
    let statements = runs.map(|run| {
        let (instruction, offset, end) = (&run[0], run[0].ip(), run[run.len() - 1].next_ip());
        let text = text(|text| {
            if is_filler(instruction) {
                // dynasm may choose longer encodings, so what counts is where the filler leads.
                let alignment = 1 << end.trailing_zeros().min(6);
                let alignment = alignment.min((end - offset + 1).next_power_of_two().max(16));
                return write!(text, "; .align {alignment}");
            }
            if can_spell(instruction) {
                return spell(instruction, &outline, text);
            }
            text.push_str("; .bytes b\"");
            let bytes = &program.bytes[offset as usize..end as usize];
            bytes.iter().try_for_each(|byte| write!(text, "\\x{byte:02x}"))?;
            write!(text, "\" // {}", disassembler.text(instruction))
        });
        Statement { offset, text }
    });
    outline.dynasm_source("x64", statements)
}
