//! All of a program's text but its instructions: labels, remarks and constants, laid out as a
//! listing or as `dynasm!` source.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::program::Program;
use crate::text::text;

/// The label of a program's constants.
const CONSTANTS: &str = "constants";
/// A part of `dynasm!` source ends at the first remark after this many lines, or after twice as
/// many. The compiler's time grows faster than the length of a function.
const PART_LINES: usize = 200;

pub struct Outline<'a> {
    program: &'a Program,
    /// The name of each offset that an instruction refers to, and of the constants.
    pub labels: BTreeMap<u64, String>,
}

/// The line for the code at an offset.
pub struct Statement {
    pub offset: u64,
    pub text: String,
}

impl<'a> Outline<'a> {
    /// For a program whose instructions refer to these offsets.
    pub fn new(program: &'a Program, targets: impl Iterator<Item = u64>) -> Self {
        let mut labels = BTreeMap::from_iter(targets.map(|target| (target, String::new())));
        for (number, name) in labels.values_mut().enumerate() {
            *name = format!("L{}", number + 1);
        }
        labels.insert(program.constants_at as u64, CONSTANTS.to_owned());
        Self { program, labels }
    }

    /// The lines of the remarks that precede the instruction at an offset.
    pub fn remarks(&self, offset: u64) -> impl Iterator<Item = &'a str> {
        let (remarks, offset) = (&self.program.remarks, offset as usize);
        let later = &remarks[remarks.partition_point(|remark| remark.0 < offset)..];
        later.iter().take_while(move |remark| remark.0 == offset).flat_map(|it| it.1.lines())
    }

    /// See [`Architecture::listing`](super::Architecture::listing).
    pub fn listing(&self, statements: impl Iterator<Item = Statement>) -> String {
        text(|text| {
            for Statement { offset, text: instruction } in statements {
                self.remarks(offset).try_for_each(|remark| writeln!(text, "; {remark}"))?;
                self.labels.get(&offset).map_or(Ok(()), |label| writeln!(text, "{label}:"))?;
                writeln!(text, "  {offset:05x}  {instruction}")?;
            }
            writeln!(text, "{CONSTANTS}:")?;
            for (offset, row) in self.constant_rows() {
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

    /// See [`Architecture::dynasm_source`](super::Architecture::dynasm_source). `arch` is dynasm's
    /// name for the architecture.
    pub fn dynasm_source(&self, arch: &str, statements: impl Iterator<Item = Statement>) -> String {
        let parts = self.parts(statements);
        text(|text| {
            writeln!(text, "fn assemble(ops: &mut Assembler) {{")?;
            (1..=parts.len()).try_for_each(|number| writeln!(text, "    part_{number}(ops);"))?;
            writeln!(text, "}}")?;
            for (number, part) in (1..).zip(&parts) {
                writeln!(text, "\n#[inline(never)]\nfn part_{number}(ops: &mut Assembler) {{")?;
                writeln!(text, "    dynasm!(ops\n        ; .arch {arch}")?;
                part.iter().try_for_each(|line| writeln!(text, "        {line}"))?;
                writeln!(text, "    );\n}}")?;
            }
            Ok(())
        })
    }

    /// The lines of each part.
    fn parts(&self, statements: impl Iterator<Item = Statement>) -> Vec<Vec<String>> {
        let mut parts = vec![Vec::new()];
        for Statement { offset, text } in statements {
            let remarks = Vec::from_iter(self.remarks(offset).map(|remark| format!("// {remark}")));
            let limit = if remarks.is_empty() { 2 * PART_LINES } else { PART_LINES };
            let label = self.labels.get(&offset).map(|label| format!("; ->{label}:"));
            part_with_room(&mut parts, limit)
                .extend(remarks.into_iter().chain(label).chain([text]));
        }
        let part = part_with_room(&mut parts, PART_LINES);
        part.extend(["; .align 64".to_owned(), format!("; ->{CONSTANTS}:")]);
        for (offset, row) in self.constant_rows() {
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

    /// The constants in rows of 32 bytes, each with its offset among them.
    fn constant_rows(&self) -> impl Iterator<Item = (usize, &'a [u8])> {
        (0..).step_by(32).zip(self.program.bytes[self.program.constants_at..].chunks(32))
    }
}

fn part_with_room(parts: &mut Vec<Vec<String>>, limit: usize) -> &mut Vec<String> {
    if parts.last().is_none_or(|part| part.len() >= limit) {
        parts.push(Vec::new());
    }
    parts.last_mut().expect("a part was just added")
}
