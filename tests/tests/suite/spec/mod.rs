//! What specs mean, and how bad ones are refused.

mod accepted;
mod chains;
mod described;
mod files;
mod operators;
mod refused;

use std::path::Path;

use kernelgen::problem::Problem;
use kernelgen::spec::{KernelSpec, Spec, SpecError};

const BASE: [&str; 5] = [
    "name = 'probe'",
    "in_channels = 6",
    "out_channels = 4",
    "input_size = [10, 7]",
    "kernel_size = 3",
];

/// A valid kernel, with the `;`-separated lines of `changes` put in place of or after its own.
fn kernel(changes: &str) -> String {
    let changes: Vec<_> = changes.split(';').map(str::trim).collect();
    let key = |line: &'_ str| line.split(' ').next().map(str::to_owned);
    let kept = BASE.iter().filter(|line| changes.iter().all(|change| key(change) != key(line)));
    ["[[kernel]]"].iter().chain(kept).chain(&changes).map(|line| format!("{line}\n")).collect()
}

fn parse(text: &str) -> Result<Spec, SpecError> {
    Spec::parse(text, Path::new("net.toml"))
}

#[track_caller]
fn read(changes: &str) -> KernelSpec {
    parse(&kernel(changes)).unwrap().kernels.remove(0)
}

#[track_caller]
fn problem(changes: &str) -> Problem {
    read(changes).problem
}

/// The message and the `file:line:column` of each fault.
fn faults(error: &SpecError) -> Vec<(String, String)> {
    let text = error.to_string();
    let located = text.split("\n\n").map(|paragraph| {
        let mut lines = paragraph.lines().map(|line| line.trim_start_matches([' ', '-', '>']));
        (lines.next().unwrap().to_owned(), lines.next().unwrap_or_default().to_owned())
    });
    located.collect()
}

/// Checks that `text` has one fault, whose message has each of the `|`-separated `phrases`.
#[track_caller]
fn refuses(text: &str, phrases: &str) {
    let Err(error) = parse(text) else { panic!("accepted:\n{text}") };
    let [(message, place)] = &faults(&error)[..] else { panic!("several faults:\n{error}") };
    assert!(place.starts_with("net.toml:"), "{error}");
    for phrase in phrases.split('|') {
        assert!(message.contains(phrase), "no {phrase:?} in:\n{error}");
    }
}
