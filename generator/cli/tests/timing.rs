//! `tune` and `bench --sequence` as a user calls them. Nothing here depends on how long a call takes.

use std::fs;
use std::process::{Command, Output};

use kernelgen::problem::{Algorithm, Isa};
use kernelgen::spec::Spec;
use serde_json::Value;
use tempfile::TempDir;

const SPEC: &str = "\
[defaults]
in_channels = 8
out_channels = 24
input_size = [9, 8]
isa = ['sse41', 'portable']

[[kernel]]
name = 'first' # stays
kernel_size = 3
blocking.avx512 = { unroll = 3 }
blocking.sse41 = { tile_rows = 1, tile_vectors = 1 }

[[kernel]]
name = 'second'
kernel_size = 1
";

fn folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("spec.toml"), SPEC).unwrap();
    folder
}

fn call(folder: &TempDir, line: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kernelgen"));
    command.args(line.split_whitespace()).env_remove("KERNELGEN_MAX_ISA");
    command.current_dir(folder).output().unwrap()
}

#[track_caller]
fn json(folder: &TempDir, line: &str) -> Value {
    let output = call(folder, &format!("{line} --json"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn tune_writes_what_it_reports_and_only_where_asked() {
    if !Isa::Sse41.is_available() {
        return eprintln!("skipped: this CPU lacks sse41");
    }
    let folder = folder();
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    json(&folder, "tune spec.toml --seconds 0 --dry-run");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);

    let report = json(&folder, "tune spec.toml --seconds 0.1 --threads 2 --out copy.toml");
    assert_eq!(read("spec.toml"), SPEC);
    let copy = read("copy.toml");
    let others =
        |text: &str| text.lines().filter(|line| !line.contains(".sse41")).collect::<String>();
    assert_eq!(others(&copy), others(SPEC));
    let rows = report["kernels"].as_array().unwrap();
    assert_eq!(rows.len(), 2);
    for (row, table) in rows.iter().zip(copy.split("[[kernel]]").skip(1)) {
        assert_eq!(row["tuned"], table.contains("blocking.sse41"));
        assert!(row["gain"].as_f64().unwrap() >= 1.0);
        assert!(row["winner"]["blocking"]["tile_rows"].is_i64());
    }
    assert_eq!(json(&folder, "verify copy.toml")["failed"], 0);

    let output = call(&folder, "tune spec.toml --out missing/copy.toml");
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write missing/copy.toml"));
}

#[test]
fn tune_keeps_a_choice_of_algorithm_in_the_defaults() {
    if !Isa::Sse41.is_available() {
        return eprintln!("skipped: this CPU lacks sse41");
    }
    let (folder, choice) = (folder(), "blocking.sse41 = { algorithm = 'direct', unroll = 1 }");
    let path = folder.path().join("spec.toml");
    let spec = SPEC.replace("[defaults]", &format!("[defaults]\n{choice}"));
    fs::write(&path, spec.replace("kernel_size = 1", "kernel_size = 3")).unwrap();
    json(&folder, "tune spec.toml --kernel second --seconds 0");
    let blocking = Spec::read(&path).unwrap().kernels[1].tuning.blocking[&Isa::Sse41];
    assert_eq!((blocking.algorithm, blocking.tuned.algorithm), (Some(Algorithm::Direct), None));

    let output = call(&folder, "tune spec.toml --out ./spec.toml");
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("is an input"));
}

#[test]
fn tune_needs_a_vector_body() {
    let output = call(&folder(), "tune spec.toml --isa portable");
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("portable has no blocking"));
}

#[test]
fn a_sequence_totals_its_kernels() {
    let line = "bench spec.toml --sequence --against spec.toml --threads 2 --seconds 0";
    let report = json(&folder(), line);
    let rows = report["kernels"].as_array().unwrap();
    assert_eq!(rows.len(), 2);
    for key in ["microseconds", "against_microseconds"] {
        let sum: f64 = rows.iter().map(|row| row[key].as_f64().unwrap()).sum();
        assert!((report["total"][key].as_f64().unwrap() / sum - 1.0).abs() < 1e-9);
    }
}

/// Two kernels, and a chain of them whose strips are as small as can be.
fn chain_folder() -> TempDir {
    let (folder, chain) = (folder(), "\n[[chain]]\nname = 'both'\nkernels = ['first', 'second']\n");
    let blocking =
        "blocking.avx2.cuts = [1] # stays\nblocking.sse41 = { cuts = [], strip_pixels = 1 }\n";
    let second = "kernel_size = 1\nin_channels = 24\ninput_size = [7, 6]";
    let text = SPEC.replace("kernel_size = 1", second) + chain + blocking;
    fs::write(folder.path().join("spec.toml"), text).unwrap();
    folder
}

#[test]
fn tune_takes_a_chain_after_its_kernels() {
    if !Isa::Sse41.is_available() {
        return eprintln!("skipped: this CPU lacks sse41");
    }
    let folder = chain_folder();
    let report = json(&folder, "tune spec.toml --seconds 0.1");
    let names =
        Vec::from_iter(report["kernels"].as_array().unwrap().iter().map(|it| &it["kernel"]));
    assert_eq!(names, ["first", "second", "both"]);
    // A note would say that the chain was timed with other tables than its kernels now have.
    assert_eq!(report["notes"], serde_json::json!([]));

    let (row, path) = (&report["kernels"][2], folder.path().join("spec.toml"));
    let table = Spec::read(&path).unwrap().chains[0].tuning.blocking.remove(&Isa::Sse41);
    assert_eq!(row["tuned"], table.is_some());
    assert!(row["winner"]["blocking"]["cuts"].is_array());
    assert!(table.is_none_or(|it| row["winner"]["blocking"]["cuts"] == serde_json::json!(it.cuts)));
    assert!(fs::read_to_string(&path).unwrap().contains("blocking.avx2.cuts = [1] # stays"));
    assert_eq!(json(&folder, "verify spec.toml")["failed"], 0);
}

#[test]
fn a_total_leaves_out_a_chain_whose_kernels_are_all_listed() {
    for (kernels, counted) in [("*", &[0, 1][..]), ("first,both", &[0, 1]), ("both", &[0])] {
        let line = format!("bench spec.toml --sequence --seconds 0 --kernel {kernels}");
        let report = json(&chain_folder(), &line);
        let rows = report["kernels"].as_array().unwrap();
        assert_eq!(rows[rows.len() - 1]["kernel"], "both");
        let sum: f64 = counted.iter().map(|&row| rows[row]["microseconds"].as_f64().unwrap()).sum();
        assert!((report["total"]["microseconds"].as_f64().unwrap() / sum - 1.0).abs() < 1e-9);
    }
}
