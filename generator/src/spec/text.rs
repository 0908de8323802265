//! The text of a spec, and the limits that it must keep before it is parsed.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::error::{LocatedFault, SourceText, SpecError, TextSpan};
use super::{census, limits};

/// Reads no more of a file than a spec can have.
pub fn read_text(path: &Path) -> Result<String, SpecError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limits::SPEC_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| SpecError::unreadable(path, cause))?;
    check_size(bytes.len(), path)?;
    let refuse = |index: usize, bytes: &[u8]| {
        let line = bytes[..index].iter().filter(|&&byte| byte == b'\n').count() + 1;
        let cause = format_args!("line {line} is not UTF-8 text; save the file as UTF-8");
        SpecError::unreadable(path, cause)
    };
    let text = String::from_utf8(bytes)
        .map_err(|cause| refuse(cause.utf8_error().valid_up_to(), cause.as_bytes()))?;
    // TOML allows a zero byte nowhere, and text in wider units is full of them.
    match text.find('\0') {
        Some(index) => Err(refuse(index, text.as_bytes())),
        None => Ok(text),
    }
}

pub(super) fn check_size(bytes: usize, path: &Path) -> Result<(), SpecError> {
    if bytes <= limits::SPEC_BYTES {
        return Ok(());
    }
    let message = format!("the spec exceeds the limit of {} MiB", limits::SPEC_BYTES >> 20);
    Err(SourceText::new("", path).error(vec![LocatedFault::new(TextSpan::default(), message)]))
}

pub(super) fn check_counts(text: &str, source: &SourceText) -> Result<(), SpecError> {
    census::running(text).try_for_each(|(census, span)| {
        let (limit, things) = if census.tables > limits::TABLES {
            (limits::TABLES, "tables and lists")
        } else if census.separators > limits::SEPARATORS {
            (limits::SEPARATORS, "commas and equals signs")
        } else {
            return Ok(());
        };
        let message = format_args!("the spec exceeds the limit of {limit} {things}");
        Err(source.error(vec![LocatedFault::new(span, message)]))
    })
}
