//! Reads a TOML spec and checks it, once, into problems that cannot be invalid.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::problem::Problem;

/// A checked spec file.
#[derive(Clone, Debug)]
pub struct Spec {
    /// The file, as it was named.
    pub path: PathBuf,
    /// A valid Cargo package name.
    pub crate_name: String,
    pub bodies: Bodies,
    pub c_api: bool,
    /// Not empty, in the file's order.
    pub kernels: Vec<Problem>,
}

/// The form in which a generated crate holds its machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bodies {
    Linked,
    Dynasm,
}

/// Everything that is wrong with a spec, each fault with its `file:line:column`.
#[derive(Clone, Debug)]
pub struct SpecError {}

impl Spec {
    pub fn read(_path: &Path) -> Result<Self, SpecError> {
        todo!()
    }

    /// `path` names the text in messages and gives the default crate name.
    pub fn parse(_text: &str, _path: &Path) -> Result<Self, SpecError> {
        todo!()
    }

    /// An error at `key` of a kernel, or at the kernel's header if the key is not written.
    pub fn fault(&self, _kernel: usize, _key: &str, _message: impl fmt::Display) -> SpecError {
        todo!()
    }
}

impl SpecError {
    /// Reports the faults of both.
    pub fn and(self, _other: Self) -> Self {
        todo!()
    }
}

impl fmt::Display for SpecError {
    fn fmt(&self, _f: &mut fmt::Formatter<'_>) -> fmt::Result {
        todo!()
    }
}

impl std::error::Error for SpecError {}
