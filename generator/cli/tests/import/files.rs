//! Bad files, external data, text from a model, and what may be overwritten.

use std::fs::{self, File};

use onnx_rs::ast::{
    Attribute, AttributeType, DataLocation, DataType, StringStringEntry, TensorProto,
};

use crate::model::Model;
use crate::{Folder, has};

const NET: &str = "input x 1,2,5; floats w 2,2,1; y Conv x,w; z Relu y; output z";

#[test]
fn every_truncation_of_a_model_is_refused() {
    let (bytes, folder) = (Model::new(NET).bytes(), Folder::new());
    for length in 0..bytes.len() {
        folder.write("net.onnx", &bytes[..length]).refuses("import net.onnx", "truncated");
    }
}

#[test]
fn a_damaged_model_never_panics() {
    let text =
        "input x N,2,T; floats w 2,2,3; ints p 0,0,1,0,0,1; t Pad x,p; s Shape t; r Reshape t,s
                y ConvTranspose r,w strides=2 group:1; floats b 2,1; z Add y,b; output z";
    let (bytes, folder) = (Model::new(text).bytes(), Folder::new());
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let mut damaged = bytes.clone();
        damaged[random.usize(..bytes.len())] = [0, 1, 3, 127, random.u8(..)][random.usize(..5)];
        let (status, text) =
            folder.write("net.onnx", &damaged).call("import net.onnx --out net.toml");
        assert!(status < 2, "{text}");
    }
}

#[test]
fn foreign_and_oversized_files_are_refused() {
    let folder = Folder::new();
    folder
        .write("a.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
        .refuses("import a.png", "not an ONNX model");
    folder.write("a.txt", "Dear reader,\n").refuses("import a.txt", "not an ONNX model");
    folder
        .write("a.onnx", "version https://git-lfs\n")
        .refuses("import a.onnx", "not an ONNX model");
    folder.write("empty", "").refuses("import empty", "no convolution");
    folder.refuses("import absent.onnx", "absent.onnx");
    File::create(folder.path("huge.onnx")).unwrap().set_len((2 << 30) + 1).unwrap();
    folder.refuses("import huge.onnx", "limit");
    folder.write("many", "ic1oc1iw1kw1\n".repeat(10_001)).refuses("import many", "limit");

    let mut nested = Model::new(NET);
    for _ in 0..50 {
        let (g, mut outer) = (Some(Box::new(nested.0)), Model::new("y If x"));
        outer.0.node[0].attribute.push(Attribute {
            g,
            r#type: AttributeType::Graph,
            ..Default::default()
        });
        nested = outer;
    }
    nested.folder().refuses("import net.onnx", "limit");

    let mut short = Model::new(NET);
    short.0.initializer[0] = TensorProto::from_f32("w", vec![2, 2, 1], vec![1.0]);
    short.folder().refuses("import net.onnx", "it has 1 elements");
    Model::new("input x 1; a Relu b; b Relu a").folder().refuses("import net.onnx", "read before");
}

#[cfg(target_os = "linux")]
#[test]
fn a_small_file_cannot_take_all_memory() {
    let nodes = String::from_iter((0..3500).map(|index| format!("y{index} Conv x,w;")));
    let shared = Model::new(&format!("input x 1,512,1; floats w 512,512,1; {nodes}")).bytes();
    // A graph of 40,000,000 bytes, in which each node takes two.
    let empty = [&[8, 8, 0x3a, 0x80, 0xb4, 0x89, 0x13][..], &[0x0a, 0].repeat(20_000_000)].concat();
    for (bytes, phrase) in [(shared, "limit of 528 MiB"), (empty, "limit of 200000 nodes")] {
        let (folder, mut command) = (Folder::new(), std::process::Command::new("sh"));
        command.args(["-c", r#"ulimit -v 4000000; exec "$0" import net.onnx"#]);
        command
            .arg(env!("CARGO_BIN_EXE_kernelgen"))
            .current_dir(&folder.write("net.onnx", bytes).0);
        let output = command.output().unwrap();
        has(&String::from_utf8(output.stderr).unwrap(), phrase);
        assert_eq!(output.status.code(), Some(1));
    }
}

#[test]
fn external_data_comes_only_from_the_models_folder() {
    let folder = Folder::new();
    let data: Vec<_> =
        [9.0f32, 1.0, 2.0, 3.0, 4.0].into_iter().flat_map(f32::to_le_bytes).collect();
    folder
        .write("outside", &data)
        .write("model/data/inside", &data)
        .write("model/short", &data[..19]);
    let place = |location: &str| {
        let entries = [("location", &*location.to_owned().leak()), ("offset", "4")];
        let mut model = Model::new(NET);
        model.0.initializer[0] = TensorProto::from_raw("w", vec![2, 2, 1], DataType::Float, &[])
            .with_data_location(DataLocation::External)
            .with_external_data(
                entries.map(|(key, value)| StringStringEntry { key, value }).into(),
            );
        folder.write("model/net.onnx", model.bytes())
    };
    const IMPORT: &str = "import model/net.onnx";
    place("../outside").refuses(IMPORT, "outside the model's folder");
    place("data/../../outside").refuses(IMPORT, "outside the model's folder");
    place(folder.path("outside").to_str().unwrap()).refuses(IMPORT, "outside the model's folder");
    #[cfg(unix)]
    for (link, target, location) in [("link", "../outside", "link"), ("up", "..", "up/outside")] {
        std::os::unix::fs::symlink(target, folder.path("model").join(link)).unwrap();
        place(location).refuses(IMPORT, "outside the model's folder");
    }
    place("short").refuses(IMPORT, "truncated");
    place("data").refuses(IMPORT, "not a regular file");
    place("absent").refuses(IMPORT, "\"absent\"");
    place("data/inside").refuses(&format!("{IMPORT} --params model/data/inside"), "is an input");
    folder.succeeds(IMPORT);
    assert!(fs::read(folder.path("net.params.safetensors")).unwrap().ends_with(&data[4..]));
    folder.succeeds(IMPORT);
    folder.write("model/data/inside", [0; 20]).refuses(IMPORT, "another model");
}

#[test]
fn only_named_or_imported_files_are_replaced() {
    let folder = Model::new(NET).folder();
    folder.write("net.params.safetensors", "mine").refuses("import net.onnx", "`--params`");
    folder.refuses("import net.onnx --out net.toml", "`--params`");
    folder.succeeds("import net.onnx --params net.params.safetensors");
    let first = fs::read(folder.path("net.params.safetensors")).unwrap();
    folder.succeeds("import net.onnx");
    assert_eq!(fs::read(folder.path("net.params.safetensors")).unwrap(), first);

    folder.write("net.toml", folder.text("net.toml") + "isa = 'avx2'\n");
    folder.refuses("import net.onnx", "`--out`");
    folder.refuses("import net.onnx --out ./net.onnx", "is an input");
    folder.refuses("import net.onnx --out both --params ./both", "the other output");
    folder.refuses("import net.onnx --out new.toml --params absent/p", "absent/p");
    folder.succeeds("import net.onnx --out net.toml");
    assert!(!folder.text("net.toml").contains("isa"));
}

#[test]
fn parameters_are_replaced_unasked_only_if_unedited_and_of_the_same_origin() {
    const PARAMS: &str = "net.params.safetensors";
    let (folder, mut retrained) = (Model::new(NET).folder(), Model::new(NET));
    retrained.0.initializer[0] = TensorProto::from_f32("w", vec![2, 2, 1], vec![7.0; 4]);
    folder.write("v2/net.onnx", retrained.bytes()).succeeds("import net.onnx --out net.v1");
    folder.refuses("import v2/net.onnx --out net.v1", "net.params.safetensors would be lost");
    folder.refuses("import net.onnx --out net.v2", "net.params.safetensors would be lost");

    let first = fs::read(folder.path(PARAMS)).unwrap();
    folder.succeeds("import net.onnx --out net.v1 --dtype bf16");
    let mut edited = fs::read(folder.path(PARAMS)).unwrap();
    assert_ne!(edited, first);
    *edited.last_mut().unwrap() ^= 1;
    folder.write(PARAMS, edited).refuses("import net.onnx --out net.v1", "it is edited");
}

#[cfg(unix)]
#[test]
fn no_input_is_replaced_under_another_name() {
    let folder = Model::new(NET).folder();
    fs::hard_link(folder.path("net.onnx"), folder.path("hard")).unwrap();
    std::os::unix::fs::symlink("net.onnx", folder.path("soft")).unwrap();
    for line in ["--out hard", "--out soft", "--params hard", "--params soft"] {
        folder.refuses(&format!("import net.onnx {line}"), "is an input");
    }
    std::os::unix::fs::symlink("absent", folder.path("broken")).unwrap();
    folder.refuses("import net.onnx --out absent --params broken", "the other output");

    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_kernelgen"));
    command.args(["import", "-", "--out", "hard"]).current_dir(&folder.0);
    let output = command.stdin(File::open(folder.path("net.onnx")).unwrap()).output().unwrap();
    has(&String::from_utf8(output.stderr).unwrap(), "is an input|standard input");

    std::os::unix::fs::symlink("/dev/zero", folder.path("zeros.onnx")).unwrap();
    folder.refuses("import zeros.onnx", "not an ONNX model");
}

#[test]
fn what_an_interrupted_run_left_is_removed() {
    const LEFT: &str = ".kernelgen-0123456789abcdef.tmp";
    let folder = Model::new(NET).folder();
    folder.write(LEFT, "half").succeeds("import net.onnx");
    assert!(!folder.path(LEFT).exists());
}

#[test]
fn names_become_unique_identifiers_and_stay_text() {
    const HOSTILE: &str = "a\"\n[[kernel]]\r\0\u{1b}\u{7f}\u{202e}";
    let long: &str = "x".repeat(500).leak();
    let names = [
        "/net/stage/stage.0/Conv",
        "Type",
        "3x3",
        "a.b",
        "A_B",
        "a_b_2",
        "größe",
        "runtime",
        "名",
        HOSTILE,
        long,
    ];
    let nodes = (0..names.len()).map(|index| format!("y{index} Conv x,w;"));
    let mut model =
        Model::new(&format!("input x 1,2,5; floats w 2,2,1; {} z Odd x", String::from_iter(nodes)));
    model.0.node.iter_mut().zip(names).for_each(|(node, name)| node.name = name);
    model.0.node[0].output[0] = HOSTILE;
    model.0.node[names.len()].op_type = HOSTILE.into();
    let folder = model.folder();
    let said = folder.succeeds("import net.onnx") + &folder.text("net.toml");
    assert!(said.chars().all(|letter| letter == '\n' || !letter.is_control()), "{said:?}");
    has(&said, r#"dst: "a\"\n[[kernel]]\r\0"#);
    let found = folder.kernel_names("net.toml");
    let expected =
        "net_stage_0 conv_type conv_3x3 a_b a_b_2 a_b_2_2 gr_e conv_runtime conv a_kernel ";
    assert_eq!(found.join(" "), expected.to_owned() + &long[..80]);
}
