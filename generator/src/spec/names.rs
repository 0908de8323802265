//! The names that a spec puts into Rust source and manifests.

use std::path::Path;

use super::faults::Checked;
use super::form::Form;
use super::node::Node;
use crate::problem::limits;
use crate::problem::names::{
    identifier_flaw, is_identifier_letter, is_well_formed, objection, operand_flaw,
};

pub const IDENTIFIER: Form = Form::Name("^[A-Za-z_][A-Za-z0-9_]*$");
pub const PACKAGE: Form = Form::Name("^[A-Za-z_][A-Za-z0-9_-]*$");

/// The crates that a generated crate and its users refer to by name.
const CRATES: [&str; 4] = ["alloc", "core", "std", "kernelgen_runtime"];

pub fn kernel(node: &Node) -> Checked<String> {
    checked(node, kernel_flaw)
}

/// Whether a kernel may have a name that is within the limit.
pub fn is_kernel_name(name: &str) -> bool {
    kernel_flaw(name).is_none()
}

pub fn operand(node: &Node) -> Checked<String> {
    checked(node, operand_flaw)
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

/// The same for the name of a module, in lower case.
pub fn module_of_file(path: &Path) -> String {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let words = Vec::from_iter(
        stem.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty()),
    );
    let mut name = words.join("_");
    if kernel_flaw(&name).is_some() {
        name = [&["model"], &words[..]].concat().join("_");
    }
    name.truncate(limits::NAME_LENGTH);
    name
}

fn checked(node: &Node, flaw: impl Fn(&str) -> Option<&'static str>) -> Checked<String> {
    let name = node.string()?;
    objection(name, flaw).map_or_else(|| Ok(name.to_owned()), |why| Err(node.fault(why)))
}

fn kernel_flaw(name: &str) -> Option<&'static str> {
    let taken = (name == "runtime").then_some("is the module that holds the runtime");
    identifier_flaw(name).or(taken)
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
