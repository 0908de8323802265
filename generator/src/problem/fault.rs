//! A broken rule, in the words of a spec.

use std::fmt;

/// Why a description is no problem.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// The spec key to point at, unless the fault is that of the kernel as a whole.
    pub key: Option<&'static str>,
    /// The entry of `post_ops` to point at, if one alone is at fault.
    pub post_op: Option<usize>,
    /// A sentence that names the keys.
    pub message: String,
}

impl Fault {
    /// With a sentence whose subject is the key.
    pub(super) fn of(key: &'static str, predicate: impl fmt::Display) -> Self {
        Self::at(Some(key), format_args!("`{key}` {predicate}"))
    }

    pub(super) fn at(key: Option<&'static str>, sentence: impl fmt::Display) -> Self {
        Self { key, post_op: None, message: sentence.to_string() }
    }

    /// With a sentence whose subject is a key in an entry of `post_ops`.
    pub(super) fn of_post_op(index: usize, key: &str, predicate: impl fmt::Display) -> Self {
        let sentence = format_args!("`post_ops[{index}].{key}` {predicate}");
        Self { post_op: Some(index), ..Self::at(Some("post_ops"), sentence) }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Fault {}

/// A user's word in backquotes, escaped and cut short.
pub fn backquoted(word: &str) -> String {
    let mut letters = word.chars();
    let start: String = letters.by_ref().take(60).collect();
    format!("`{}{}`", start.escape_debug(), if letters.next().is_some() { "…" } else { "" })
}
