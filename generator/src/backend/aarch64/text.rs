//! A finished program as text: a listing, or `dynasm!` source.

use super::field::{Field, Role};
use super::table::Op;
use crate::backend::outline::{Outline, Statement};
use crate::program::Program;

/// What dynasm spells in its own way. Rust cannot read `v0.4s` as tokens.
const SPELLINGS: [(&str, &str); 11] = [
    (".16b", ".b16"),
    (".8b", ".b8"),
    (".4b", ".b4"),
    (".8h", ".h8"),
    (".4h", ".h4"),
    (".4s", ".s4"),
    (".2d", ".d2"),
    ("bti c", "hint 34"),
    ("fpcr", "0x5a20"),
    ("pldl1keep", "0"),
    ("pldl2keep", "2"),
];

/// An instruction of a program.
#[derive(Clone, Copy)]
struct Decoded {
    offset: u64,
    word: u32,
    op: Op,
}

fn decode(program: &Program) -> (Vec<Decoded>, Outline<'_>) {
    let words = program.bytes[..program.constants_at].as_chunks().0.iter();
    let instructions = Vec::from_iter((0..).step_by(4).zip(words).map(|(offset, bytes)| {
        let word = u32::from_le_bytes(*bytes);
        Decoded { offset, word, op: Op::of(word).expect("the table has every instruction") }
    }));
    let outline = Outline::new(program, instructions.iter().filter_map(|it| it.target()));
    (instructions, outline)
}

impl Decoded {
    fn target(self) -> Option<u64> {
        let field = self.op.row().fields.iter().find(|field| field.role == Role::Distance)?;
        Some(self.offset.wrapping_add_signed(field.decode(self.word)))
    }

    /// In the usual syntax, with `arrow` before a label.
    fn text(self, outline: &Outline, arrow: &str) -> String {
        let operand = |field: &Field| match (field.role, field.decode(self.word)) {
            (Role::General { is_stack: true, .. }, 31) => "sp".to_owned(),
            (Role::General { .. }, 31) => "xzr".to_owned(),
            (Role::General { .. }, number) => format!("x{number}"),
            (Role::Vector { .. } | Role::Number, number) => number.to_string(),
            (Role::Distance, bytes) => {
                format!("{arrow}{}", outline.labels[&self.offset.wrapping_add_signed(bytes)])
            }
        };
        let row = self.op.row();
        let operands = row.fields.iter().map(operand).chain([String::new()]);
        row.text
            .split('#')
            .zip(operands)
            .map(|(text, operand)| text.to_owned() + &operand)
            .collect()
    }
}

pub fn listing(program: &Program) -> String {
    let (instructions, outline) = decode(program);
    let statement = |it: &Decoded| Statement { offset: it.offset, text: it.text(&outline, "") };
    outline.listing(instructions.iter().map(statement))
}

pub fn dynasm_source(program: &Program) -> String {
    let (instructions, outline) = decode(program);
    let statement = |it: &Decoded| {
        let usual = it.text(&outline, "->");
        let text = match it.op {
            // dynasm lacks these forms.
            Op::PrfmFirst | Op::PrfmSecond | Op::Fcvtn => {
                format!("; .u32 {:#010x} // {usual}", it.word)
            }
            _ => SPELLINGS.iter().fold(format!("; {usual}"), |text, it| text.replace(it.0, it.1)),
        };
        Statement { offset: it.offset, text }
    };
    outline.dynasm_source("aarch64", instructions.iter().map(statement))
}
