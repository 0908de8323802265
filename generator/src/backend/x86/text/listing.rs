//! Disassembly: the listing that `explain` shows.

use std::collections::BTreeMap;

use iced_x86::{
    Formatter, Instruction, IntelFormatter, MemorySizeOptions, SymbolResolver, SymbolResult,
};

use super::decode::decode;
use crate::backend::outline::{Outline, Statement};
use crate::program::Program;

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
    pub fn new(outline: &Outline) -> Self {
        let labels = Box::new(Labels(outline.labels.clone()));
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

    pub fn text(&mut self, instruction: &Instruction) -> String {
        let mut text = String::new();
        self.0.format(instruction, &mut text);
        text
    }
}

/// The disassembly of a program, with offsets, labels, remarks and constants.
pub fn listing(program: &Program) -> String {
    let (instructions, outline) = decode(program);
    let mut disassembler = Disassembler::new(&outline);
    let statement = |it: &Instruction| Statement { offset: it.ip(), text: disassembler.text(it) };
    outline.listing(instructions.iter().map(statement))
}
