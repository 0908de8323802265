//! The names that may go into Rust source, such as those of operands. A *flaw* completes the
//! sentence "`key` cannot be `name`, which …".

use super::fault::backquoted;
use super::limits;

/// What no edition up to 2024 takes as an identifier.
const KEYWORDS: &str = "_ Self abstract as async await become box break const continue crate do \
    dyn else enum extern false final fn for gen if impl in let loop macro match mod move mut \
    override priv pub ref return self static struct super trait true try type typeof unsafe \
    unsized use virtual where while yield";

/// Every field of `Params` and `Args` that is not named after an operand.
const FIELDS: &str = "src weights bias dst diff_src diff_weights diff_bias diff_dst batch length \
    src_scale weights_scale dst_scale src_zero_point weights_zero_point dst_zero_point";

/// What is wrong with a name that must be free of `flaw`, as a predicate of its key.
pub fn objection(name: &str, flaw: impl Fn(&str) -> Option<&'static str>) -> Option<String> {
    if let Some(flaw) = flaw(name) {
        return Some(format!("cannot be {}, which {flaw}", backquoted(name)));
    }
    let limit = limits::NAME_LENGTH;
    (name.len() > limit).then(|| format!("exceeds the limit of {limit} characters"))
}

pub fn operand_flaw(name: &str) -> Option<&'static str> {
    let taken = is_among(name, FIELDS).then_some("is already a field of `Params` or `Args`");
    identifier_flaw(name).or(taken)
}

pub fn identifier_flaw(name: &str) -> Option<&'static str> {
    if !is_well_formed(name) {
        return Some("is not an identifier: use ASCII letters, digits and `_`, and no digit first");
    }
    is_among(name, KEYWORDS).then_some("is a Rust keyword")
}

pub fn is_well_formed(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(is_identifier_letter)
}

pub fn is_identifier_letter(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

fn is_among(name: &str, words: &str) -> bool {
    words.split(' ').any(|word| word == name)
}
