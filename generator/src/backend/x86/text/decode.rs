//! A program read back as instructions, labels and remarks, which every text form of it walks.

use std::collections::BTreeMap;

use iced_x86::{Decoder, DecoderOptions, Instruction, OpKind};

use crate::program::Program;

/// The label of a program's constants.
pub const CONSTANTS: &str = "constants";

pub struct Decoded<'a> {
    pub lines: Vec<Line<'a>>,
    /// The name of each offset that an instruction refers to, and of the constants.
    pub labels: BTreeMap<u64, String>,
    pub constants: &'a [u8],
}

/// An instruction, whose address is its offset in the program.
pub struct Line<'a> {
    pub instruction: Instruction,
    pub bytes: &'a [u8],
    /// The lines of the remarks that precede it.
    pub remarks: Vec<&'a str>,
}

impl<'a> Decoded<'a> {
    pub fn new(program: &'a Program) -> Self {
        let (code, constants) = program.bytes.split_at(program.constants_at);
        let mut remarks = program.remarks.iter().peekable();
        let mut labels = BTreeMap::new();
        let mut lines = Vec::new();
        for instruction in Decoder::new(64, code, DecoderOptions::NONE) {
            let (start, end) = (instruction.ip() as usize, instruction.next_ip() as usize);
            assert!(!instruction.is_invalid(), "the emitter left no instruction at {start:#x}");
            let mut line = Line { instruction, bytes: &code[start..end], remarks: Vec::new() };
            while let Some((_, remark)) = remarks.next_if(|(offset, _)| *offset <= start) {
                line.remarks.extend(remark.lines());
            }
            if instruction.op0_kind() == OpKind::NearBranch64 {
                labels.insert(instruction.near_branch_target(), String::new());
            }
            lines.push(line);
        }
        for (number, name) in labels.values_mut().enumerate() {
            *name = format!("L{}", number + 1);
        }
        labels.insert(code.len() as u64, CONSTANTS.to_owned());
        Self { lines, labels, constants }
    }

    /// The label that precedes a line.
    pub fn label(&self, line: &Line) -> Option<&str> {
        self.labels.get(&line.instruction.ip()).map(String::as_str)
    }

    /// The constants in rows of 32 bytes, each with its offset among them.
    pub fn constant_rows(&self) -> impl Iterator<Item = (usize, &'a [u8])> {
        (0..).step_by(32).zip(self.constants.chunks(32))
    }
}
