//! Builds a string with `write!`.

use std::fmt;

/// The text that `write` produces.
pub fn text(write: impl FnOnce(&mut String) -> fmt::Result) -> String {
    let mut text = String::new();
    write(&mut text).expect("a string takes any text");
    text
}
