//! The one error of generation.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use crate::spec::SpecError;

/// Why nothing, or not everything, was generated.
///
/// `Debug` prints the same message as `Display`, since that is what Cargo shows when a build
/// script's `main` returns an error.
pub struct Error(Cause);

enum Cause {
    Spec(SpecError),
    Io { action: &'static str, path: PathBuf, error: io::Error },
    Other(String),
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(Cause::Other(message.into()))
    }

    /// For `map_err`. `action` is the verb of "cannot write `path`".
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self(Cause::Io { action, path: path.to_owned(), error })
    }
}

impl From<SpecError> for Error {
    fn from(error: SpecError) -> Self {
        Self(Cause::Spec(error))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            // Whoever prints this puts a label before it, so the faults start on a line of their own.
            Cause::Spec(error) => match error.path() {
                Some(path) => write!(f, "cannot generate the kernels of {path}\n\n{error}"),
                None => f.write_str(&Vec::from_iter(error.messages()).join("; ")),
            },
            Cause::Io { action, path, error } => {
                write!(f, "cannot {action} {}: {error}", path.display())
            }
            Cause::Other(message) => f.write_str(message),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
