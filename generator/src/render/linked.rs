//! The assembler source of a linked body: its bytes, and the directives that describe its frame.

use std::fmt::{self, Write};

use crate::program::{Program, Unwind};

const WORD_BYTES: usize = 16;
const LINE_BYTES: usize = 4 * WORD_BYTES;

/// A program as the template of a `naked_asm!`, whose operands are the function's symbol `body`
/// and `seh`, which is not zero where frames are described as on Windows.
///
/// It defines no symbol and names no section, so it suits every object format, and it holds only
/// bytes, so no assembler can change an encoding. `selection` is what makes `explain` show it.
pub fn source(program: &Program, selection: &str) -> String {
    crate::text::text(|text| {
        let isa = program.isa;
        writeln!(text, "// Machine code, then its constants. For a listing, run")?;
        writeln!(text, "//     kernelgen explain SPEC {selection} --isa {isa} --disassembly")?;
        directives(text, ".seh_proc {body}", ".cfi_startproc")?;
        match program.architecture().pads_under_seh {
            true => writeln!(text, ".p2align 6")?,
            false => directives(text, "", ".p2align 6")?,
        }
        let mut written = 0;
        for Unwind { offset, seh, cfi } in &program.unwind {
            data(text, &program.bytes[written..*offset])?;
            written = *offset;
            directives(text, seh, cfi)?;
        }
        data(text, &program.bytes[written..])?;
        directives(text, ".seh_endproc", ".cfi_endproc")
    })
}

fn directives(text: &mut String, seh: &str, cfi: &str) -> fmt::Result {
    match (seh, cfi) {
        ("", _) => writeln!(text, ".if {{seh}} == 0\n{cfi}\n.endif"),
        (_, "") => writeln!(text, ".if {{seh}}\n{seh}\n.endif"),
        _ => writeln!(text, ".if {{seh}}\n{seh}\n.else\n{cfi}\n.endif"),
    }
}

/// As little-endian numbers of 128 bits, the densest form that every assembler reads.
fn data(text: &mut String, bytes: &[u8]) -> fmt::Result {
    let (words, rest) = bytes.split_at(bytes.len() / WORD_BYTES * WORD_BYTES);
    for line in words.chunks(LINE_BYTES) {
        let words = line.as_chunks::<WORD_BYTES>().0.iter();
        let words: Vec<_> =
            words.map(|&word| format!("{:#034x}", u128::from_le_bytes(word))).collect();
        writeln!(text, ".octa {}", words.join(","))?;
    }
    if !rest.is_empty() {
        let rest: Vec<_> = rest.iter().map(|byte| format!("{byte:#04x}")).collect();
        writeln!(text, ".byte {}", rest.join(","))?;
    }
    Ok(())
}
