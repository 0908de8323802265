//! The manual's page on models keeps up with the code.

use std::path::Path;

use kernelgen::spec::Spec;
use serde_json::Value;

use crate::Folder;

fn manual() -> String {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/models.md");
    std::fs::read_to_string(path).unwrap()
}

#[test]
fn its_table_of_operators_is_the_readers() {
    let rows = kernelgen::onnx::served()
        .map(|(kind, operators)| format!("| {kind} | `{}` |\n", operators.join("`, `")));
    let table = format!("| Kind | Operators |\n|---|---|\n{}\n", String::from_iter(rows));
    assert!(manual().contains(&table), "docs/models.md must have this table:\n{table}");
}

#[test]
fn it_has_every_key() {
    let schema: Value = serde_json::from_str(&Folder::new().succeeds("schema")).unwrap();
    let keys = schema["properties"]["model"]["items"]["properties"].as_object().unwrap().keys();
    let (manual, mut words) = (manual(), Vec::from_iter(keys.map(String::as_str)));
    words.retain(|word| !manual.contains(&format!("`{word}`")));
    assert!(words.is_empty(), "the manual lacks {words:?}");
}

#[test]
fn its_examples_are_valid() {
    let manual = manual();
    let examples = manual.split("```").filter_map(|part| part.strip_prefix("toml"));
    let models =
        examples.map(|text| Spec::parse(text, Path::new("net.toml")).unwrap().models.len());
    assert!(models.sum::<usize>() >= 2);
}
