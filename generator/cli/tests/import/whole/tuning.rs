//! `tune` on a model, and the tables that it leaves in the spec.

use serde_json::Value;

use crate::model::Model;
use crate::{Folder, has};

const SPEC: &str = "# Mine.\r\n[[model]]\r\nfile = 'net.onnx'\r\nisa = 'sse41'\r\n";
const LAYER: &str = "conv 32>32 12x12 k3x3";

/// The name of the weights decides their values.
fn model(weights: &str) -> Model {
    Model::new(&format!(
        "input x 1,32,12,12; floats {weights} 32,32,3,3
         a Conv x,{weights} pads=1,1,1,1; b Softmax a axis:1; y Conv b,{weights} pads=1,1,1,1; output y"
    ))
}

fn algorithms(folder: &Folder) -> Vec<String> {
    let report: Value = serde_json::from_str(&folder.succeeds("explain net.toml --json")).unwrap();
    let steps = report["models"][0]["bodies"][0]["steps"].as_array().unwrap().iter();
    steps.filter_map(|step| Some(step["algorithm"].as_str()?.to_owned())).collect()
}

#[test]
fn a_layers_table_holds_for_other_weights_and_changes_no_file_of_them() {
    let spec = |table: &str| format!("{SPEC}weights = 'external'\n{table}");
    let folder = model("w").folder();
    folder.write("net.toml", spec("")).succeeds("generate net.toml --out planned");
    assert!(algorithms(&folder).iter().all(|it| it.starts_with("winograd")));
    folder.write("net.toml", spec(&format!("blocking.SSE41.'{LAYER}'.algorithm = 'direct'")));
    assert_eq!(algorithms(&folder), ["direct"; 2]);
    folder.succeeds("generate net.toml --out tuned");
    let weights = |out: &str| {
        std::fs::read(folder.path(&format!("{out}/src/net/weights.safetensors"))).unwrap()
    };
    assert!(weights("planned") == weights("tuned"));
    folder.write("net.onnx", model("retrained").bytes());
    assert_eq!(algorithms(&folder), ["direct"; 2]);
}

#[test]
fn a_table_that_cannot_work_is_refused() {
    let folder = model("w").folder();
    folder.write("net.toml", format!("{SPEC}blocking.sse41.'{LAYER}'.tile_rows = 99"));
    folder.refuses("check net.toml", "to fit in 16 registers");
    let table = "algorithm = 'direct'\nblocking.sse41.any.winograd_tile = 2";
    folder
        .write("net.toml", format!("{SPEC}{table}"))
        .refuses("check net.toml", "asks for `winograd`");
}

#[cfg(target_arch = "x86_64")]
#[test]
fn tune_replaces_a_poor_table_and_keeps_the_users_algorithm() {
    let folder = model("w").folder();
    let poor =
        format!("{SPEC}blocking.sse41.'{LAYER}' = {{ algorithm = 'direct', tile_rows = 1 }}\r\n");
    let poor = format!("{poor}blocking.sse41.gone = {{ unroll = 2 }}\r\n");
    folder.write("net.toml", &poor);
    let (status, text) = folder.call("tune net.toml --seconds 0 --dry-run");
    assert_eq!((status, folder.text("net.toml")), (0, poor), "{text}");
    has(&text, "`net` has no layer \"gone\"");

    // With no time for a search, the planner's choice stands.
    assert_eq!(folder.call("tune net.toml --seconds 0").0, 0);
    let tuned = folder.text("net.toml");
    assert!(tuned.starts_with(SPEC) && !tuned.contains("tile_rows"), "{tuned}");
    assert_eq!(folder.call("tune net.toml --seconds 1").0, 0);
    assert_eq!(algorithms(&folder), ["direct"; 2]);
    has(&folder.text("net.toml"), "gone = { unroll = 2 }\r\n");
    folder.succeeds("verify net.toml");

    folder.refuses("tune net.onnx", "cannot hold the results");
    folder.refuses("tune net.toml --out net.onnx", "it is an input");
    folder.refuses("tune net.toml --out ../net.toml", "in the spec's folder");
}
