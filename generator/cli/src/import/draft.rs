//! A kernel as a file describes it, before it is known to be valid.

use anyhow::{Result, anyhow};
use kernelgen::problem::{Description, Problem};

/// Of any size that an import computes with, so that products fit an `i64`.
pub const MAGNITUDE: i64 = 1 << 31;

/// Fails with the reasons for which a spec cannot have this kernel.
pub fn check(draft: &Description) -> Result<Problem> {
    Problem::new(draft.clone()).map_err(|faults| {
        anyhow!(Vec::from_iter(faults.into_iter().map(|it| it.message)).join("; "))
    })
}
