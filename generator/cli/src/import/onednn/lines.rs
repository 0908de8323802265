//! The lines of a text that may turn out to be none.

use std::io::{BufRead, Read};

use anyhow::{Result, ensure};

/// The rest of a longer line is read as another.
const LINE_BYTES: u64 = 1 << 20;
pub const FOREIGN: &str = "it is not an ONNX model, a benchdnn batch file or a ONEDNN_VERBOSE log";

/// Gives `visit` each line with its number. A lone carriage return ends a line, but is not counted.
pub fn for_each_line(
    source: &mut dyn BufRead,
    mut visit: impl FnMut(usize, &str) -> Result<()>,
) -> Result<()> {
    let (mut bytes, mut number) = (Vec::new(), 1);
    while source.take(LINE_BYTES).read_until(b'\n', &mut bytes)? > 0 {
        ensure!(number > 1 || !bytes.contains(&0), "{FOREIGN}; if it is text, save it as UTF-8");
        let text = String::from_utf8_lossy(&bytes);
        let mut lines = text.trim_start_matches('\u{feff}').trim().split('\r');
        lines.try_for_each(|line| visit(number, line.trim()))?;
        number += usize::from(bytes.ends_with(b"\n"));
        bytes.clear();
    }
    Ok(())
}
