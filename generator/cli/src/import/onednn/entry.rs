//! A convolution as a file lists it.

use anyhow::{Context, Result};
use kernelgen::import::check_count;

use super::kernel::NotedDraft;

/// A convolution in a file.
pub struct Occurrence {
    /// Such as "line 3".
    pub place: String,
    pub descriptor: String,
    pub name: Option<String>,
    /// Or the reason why there is none.
    pub kernel: Result<NotedDraft>,
    /// The calls in a log, and the time of the fastest in milliseconds.
    pub calls: Option<(usize, f64)>,
}

/// Fails past the most kernels that a spec may have.
pub fn push(entries: &mut Vec<Occurrence>, entry: Occurrence) -> Result<()> {
    check_count(entries.len() + 1).with_context(|| entry.place.clone())?;
    entries.push(entry);
    Ok(())
}
