//! The names that a spec puts into Rust source and manifests.

use std::path::Path;

use super::error::quoted;
use super::faults::Checked;
use super::form::Form;
use super::limits;
use super::node::Node;

pub const IDENTIFIER: Form = Form::Name("^[A-Za-z_][A-Za-z0-9_]*$");
pub const PACKAGE: Form = Form::Name("^[A-Za-z_][A-Za-z0-9_-]*$");

/// What no edition up to 2024 takes as an identifier.
const KEYWORDS: &str = "_ Self abstract as async await become box break const continue crate do \
    dyn else enum extern false final fn for gen if impl in let loop macro match mod move mut \
    override priv pub ref return self static struct super trait true try type typeof unsafe \
    unsized use virtual where while yield";

/// The crates that a generated crate and its users refer to by name.
const CRATES: [&str; 4] = ["alloc", "core", "std", "kernelgen_runtime"];

/// Every field of `Params` and `Args` that is not named after an operand.
const FIELDS: &str = "src weights bias dst diff_src diff_weights diff_bias diff_dst batch length \
    src_scale weights_scale dst_scale src_zero_point weights_zero_point dst_zero_point";

pub fn kernel(node: &Node) -> Checked<String> {
    checked(node, kernel_flaw)
}

/// Whether a kernel may have a name that is within the limit.
pub fn is_kernel_name(name: &str) -> bool {
    kernel_flaw(name).is_none()
}

pub fn operand(node: &Node) -> Checked<String> {
    checked(node, |name| {
        let taken = is_among(name, FIELDS).then_some("is already a field of `Params` or `Args`");
        identifier_flaw(name).or(taken)
    })
}

pub fn package(node: &Node) -> Checked<String> {
    checked(node, package_flaw)
}

/// The file's stem, changed only as far as a package name requires.
pub fn package_of_file(path: &Path) -> String {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let words = stem.split(|letter| letter != '-' && !is_identifier_letter(letter));
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let mut name = words.join("_");
    if package_flaw(&name).is_some() {
        name = [&["kernels"], &words[..]].concat().join("_");
    }
    name.truncate(limits::NAME_LENGTH);
    name
}

fn checked(node: &Node, flaw: impl Fn(&str) -> Option<&'static str>) -> Checked<String> {
    let name = node.string()?;
    if let Some(flaw) = flaw(name) {
        return Err(node.fault(format_args!("cannot be {}, which {flaw}", quoted(name))));
    }
    if name.len() > limits::NAME_LENGTH {
        let limit = limits::NAME_LENGTH;
        return Err(node.fault(format_args!("exceeds the limit of {limit} characters")));
    }
    Ok(name.to_owned())
}

fn kernel_flaw(name: &str) -> Option<&'static str> {
    let taken = (name == "runtime").then_some("is the module that holds the runtime");
    identifier_flaw(name).or(taken)
}

fn identifier_flaw(name: &str) -> Option<&'static str> {
    if !is_well_formed(name) {
        return Some("is not an identifier: use ASCII letters, digits and `_`, and no digit first");
    }
    is_among(name, KEYWORDS).then_some("is a Rust keyword")
}

fn package_flaw(name: &str) -> Option<&'static str> {
    let in_rust = name.replace('-', "_");
    if name.starts_with('-') || !is_well_formed(&in_rust) {
        return Some(
            "is not a package name: use an ASCII letter, then letters, digits, `-` or `_`",
        );
    }
    let taken = CRATES.contains(&&*in_rust).then_some("is a crate that generated code needs");
    identifier_flaw(&in_rust).or(taken)
}

fn is_well_formed(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(is_identifier_letter)
}

fn is_identifier_letter(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

fn is_among(name: &str, words: &str) -> bool {
    words.split(' ').any(|word| word == name)
}
