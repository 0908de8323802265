//! What the readers of other tools' files share: their limits, the lengths that they plan for, and
//! how they check and quote what they find.

use std::hash::Hasher;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use fnv::FnvHasher;

use crate::problem::{Description, Problem};
use crate::spec::limits;

/// Of any size that an import computes with, so that products fit an `i64`.
pub const MAGNITUDE: i64 = 1 << 31;
/// Of all the parameters of a model.
pub const PARAMETER_BYTES: u64 = 4 << 30;

/// The length to plan a symbol for, unless that leaves some layer less than [`SHORTEST_LAYER`].
pub const USUAL_LENGTH: i64 = 128;
pub const SHORTEST_LAYER: i64 = 8;

/// The lengths to try in turn. A model that takes raw audio may shorten it a thousandfold.
pub fn trial_lengths() -> impl Iterator<Item = i64> {
    (0..=12).map(|doublings| USUAL_LENGTH << doublings)
}

/// Fails with the reasons for which a spec cannot have this kernel.
pub fn check(draft: &Description) -> Result<Problem> {
    Problem::new(draft.clone()).map_err(|faults| {
        anyhow!(Vec::from_iter(faults.into_iter().map(|it| it.message)).join("; "))
    })
}

pub fn check_count(kernels: usize) -> Result<()> {
    ensure!(kernels <= limits::KERNELS, "it exceeds the limit of {} kernels", limits::KERNELS);
    Ok(())
}

pub fn check_parameter_bytes(bytes: usize) -> Result<()> {
    let limit = PARAMETER_BYTES;
    ensure!(bytes as u64 <= limit, "the parameters exceed the limit of {} GiB", limit >> 30);
    Ok(())
}

pub fn checksum(bytes: &[u8]) -> u64 {
    let mut hasher = FnvHasher::default();
    hasher.write(bytes);
    hasher.finish()
}

/// The folder that holds a file.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Text from a file in quotes, escaped so that it stays on its line, and cut short.
pub fn quoted(text: &str) -> String {
    let mut letters = text.chars();
    let start: String = letters.by_ref().take(200).collect();
    format!("{start:?}{}", if letters.next().is_some() { "…" } else { "" })
}
