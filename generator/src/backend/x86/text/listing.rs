//! Disassembly: the listing that `explain` shows.

use std::collections::BTreeMap;
use std::fmt::Write;

use iced_x86::{
    Formatter, Instruction, IntelFormatter, MemorySizeOptions, SymbolResolver, SymbolResult,
};

use super::decode::{CONSTANTS, Decoded};
use crate::program::Program;
use crate::text::text;

/// Formats the instructions of one program in Intel syntax, with its labels.
pub struct Disassembler(IntelFormatter);

struct Labels(BTreeMap<u64, String>);

impl SymbolResolver for Labels {
    fn symbol(
        &mut self,
        instruction: &Instruction,
        _operand: u32,
        _instruction_operand: Option<u32>,
        address: u64,
        _address_size: u32,
    ) -> Option<SymbolResult<'_>> {
        // The formatter also asks about immediates and displacements, which are no addresses.
        if instruction.near_branch_target() == 0 && !instruction.is_ip_rel_memory_operand() {
            return None;
        }
        self.0.range(..=address).next_back().map(|(&at, name)| SymbolResult::with_str(at, name))
    }
}

impl Disassembler {
    pub fn new(decoded: &Decoded) -> Self {
        let labels = Box::new(Labels(decoded.labels.clone()));
        let mut formatter = IntelFormatter::with_options(Some(labels), None);
        let options = formatter.options_mut();
        options.set_hex_prefix("0x");
        options.set_hex_suffix("");
        options.set_uppercase_hex(false);
        options.set_space_after_operand_separator(true);
        options.set_space_between_memory_add_operators(true);
        options.set_show_branch_size(false);
        options.set_memory_size_options(MemorySizeOptions::Minimal);
        Self(formatter)
    }

    pub fn append(&mut self, instruction: &Instruction, text: &mut String) {
        self.0.format(instruction, text);
    }
}

/// The disassembly of a program, with offsets, labels, remarks and constants.
pub fn listing(program: &Program) -> String {
    text(|text| {
        let decoded = Decoded::new(program);
        let mut disassembler = Disassembler::new(&decoded);
        for line in &decoded.lines {
            line.remarks.iter().try_for_each(|remark| writeln!(text, "; {remark}"))?;
            decoded.label(line).map_or(Ok(()), |label| writeln!(text, "{label}:"))?;
            write!(text, "  {:05x}  ", line.instruction.ip())?;
            disassembler.append(&line.instruction, text);
            text.push('\n');
        }
        writeln!(text, "{CONSTANTS}:")?;
        for (offset, row) in decoded.constant_rows() {
            write!(text, "  +{offset:04x} ")?;
            for word in row.chunks(4) {
                text.push(' ');
                word.iter().rev().try_for_each(|byte| write!(text, "{byte:02x}"))?;
            }
            text.push('\n');
        }
        Ok(())
    })
}
