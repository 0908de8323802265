//! Reads what `verify` and `explain` report of a model in narrow types.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::Folder;

/// Every instruction set that serves narrow types.
const ISAS: &str = "avx512_bf16,avx512_vnni,avx512,avx2_vnni,avx2,portable";

/// The entry of each body that ran, all of which passed. The others are named in `skipped`.
#[track_caller]
pub fn verified(folder: &Folder, spec: &str, skipped: &mut BTreeSet<String>) -> Vec<Value> {
    let report = folder.succeeds(&format!("verify {spec} --json --isa {ISAS}"));
    let report: Value = serde_json::from_str(&report).unwrap();
    let (absent, ran): (Vec<_>, _) = report["bodies"]
        .as_array()
        .unwrap()
        .iter()
        .cloned()
        .partition(|it| it["status"] == "skipped");
    for line in absent.iter().map(|body| format!("skipped {}: {}", body["isa"], body["reason"])) {
        if skipped.insert(line.clone()) {
            eprintln!("{line}");
        }
    }
    ran
}

pub fn explained(folder: &Folder, spec: &str) -> Value {
    let report = folder.succeeds(&format!("explain {spec} --json --isa portable"));
    serde_json::from_str::<Value>(&report).unwrap()["models"][0].take()
}

/// Such as `u8 f32`, for each step that has arithmetic worth counting.
pub fn product_types(model: &Value) -> Vec<String> {
    let steps = model["bodies"][0]["steps"].as_array().unwrap().iter();
    let types =
        |it: &Value| ["src_dtype", "dst_dtype"].map(|key| it[key].as_str().unwrap()).join(" ");
    steps.filter(|step| step["flops"] != 0.0).map(types).collect()
}
