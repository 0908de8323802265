//! The program as a user calls it: exit statuses, messages, JSON and files.

#[path = "commands/chains.rs"]
mod chains;
#[path = "commands/pools.rs"]
mod pools;

use std::fs;
use std::process::{Command, Output, Stdio};

use kernelgen::problem::Isa;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};
use tempfile::TempDir;

const SPEC: &str = "
[[kernel]]
name = 'line'
in_channels = 1
out_channels = 1
input_size = [4]
kernel_size = 2
bias = true
post_ops = ['relu']

[[kernel]]
name = 'image'
in_channels = 5
out_channels = 19
input_size = [9, 8]
kernel_size = 3
padding = 1
isa = ['avx512', 'avx2', 'portable']
";
const RUN: &str = "run spec.toml --kernel line --input in --output out";

/// A working directory with `spec.toml`.
struct Folder(TempDir);

struct Answer {
    status: i32,
    out: String,
    err: String,
}

impl Folder {
    fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write("spec.toml", SPEC);
        folder
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    /// Writes the file `in`, with each tensor's values as `f32` whatever type it claims.
    fn write_tensors(&self, tensors: &[(&str, Dtype, &[usize], &[f32])]) {
        let data: Vec<_> = tensors.iter().map(|tensor| bytes(tensor.3)).collect();
        let views = tensors.iter().zip(&data).map(|(&(name, dtype, shape, _), data)| {
            (name, TensorView::new(dtype, shape.to_vec(), data).unwrap())
        });
        self.write("in", safetensors::serialize(views, None).unwrap());
    }

    fn write_line_inputs(&self) {
        self.write_tensors(&[
            ("src", Dtype::F32, &[1, 4, 1], &[1., 2., 3., 4.]),
            ("weights", Dtype::F32, &[1, 1, 2], &[10., 1.]),
            ("bias", Dtype::F32, &[1], &[-20.]),
        ]);
    }

    fn command(&self, line: &str, max_isa: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kernelgen"));
        command.args(line.split_whitespace()).env("KERNELGEN_MAX_ISA", max_isa);
        command.current_dir(self.0.path());
        command
    }

    fn call_capped(&self, line: &str, max_isa: &str) -> Answer {
        self.command(line, max_isa).output().unwrap().into()
    }

    fn call(&self, line: &str) -> Answer {
        self.call_capped(line, "")
    }
}

impl From<Output> for Answer {
    fn from(output: Output) -> Self {
        let [out, err] =
            [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        Self { status: output.status.code().expect("no signal ends the program"), out, err }
    }
}

impl Answer {
    #[track_caller]
    fn succeeds(self) -> Self {
        assert_eq!(self.status, 0, "{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    fn fails(self, status: i32, phrases: &[&str]) {
        assert_eq!(self.status, status, "{}{}", self.out, self.err);
        for phrase in phrases {
            assert!(self.err.contains(phrase), "no {phrase:?} in {}", self.err);
        }
    }

    #[track_caller]
    fn json(self) -> Value {
        serde_json::from_str(&self.succeeds().out).unwrap()
    }
}

fn bytes(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

#[test]
fn bad_usage_exits_with_2() {
    let folder = Folder::new();
    folder.call("").fails(2, &["Usage"]);
    folder.call("generate spec.toml").fails(2, &["--out"]);
    folder.call("verify spec.toml --isa avx3").fails(2, &["avx3", "avx2"]);
    folder.call("bench spec.toml --threads 0").fails(2, &["--threads"]);
    folder.call("bench spec.toml --seconds nan").fails(2, &["--seconds"]);
}

#[test]
fn every_command_locates_a_fault_of_the_spec() {
    let folder = Folder::new();
    assert_eq!(folder.call("check spec.toml").succeeds().out, "spec.toml: 2 valid kernels\n");
    folder.call("check absent.toml").fails(1, &["absent.toml"]);
    folder.write("spec.toml", SPEC.replace("padding", "paddng"));
    let lines = ["check", "verify", "explain", "bench", "generate --out crate"];
    for line in lines.map(|line| format!("{line} spec.toml")).iter().chain([&RUN.to_owned()]) {
        folder.call(line).fails(1, &["spec.toml:17:1", "paddng", "padding"]);
    }
    assert!(!folder.0.path().join("crate").exists());
}

#[test]
fn check_refuses_what_generate_refuses() {
    let folder = Folder::new();
    for (keys, phrase) in [
        ("kernel_size = 1\nalgorithm = 'winograd'", "`winograd` needs"),
        ("kernel_size = 1\nop = 'deconv'\nstride = 70_000\ndynamic = 'length'", "limit"),
    ] {
        folder.write("spec.toml", SPEC.replace("kernel_size = 2", keys));
        let check = folder.call("check spec.toml");
        assert_eq!(check.err, folder.call("generate spec.toml --out crate").err);
        check.fails(1, &["spec.toml:", phrase]);
    }
}

#[test]
fn kernels_are_chosen_by_name_or_pattern() {
    let folder = Folder::new();
    let report = folder.call("explain spec.toml --kernel im* --isa PORTABLE --json").json();
    assert_eq!(report["kernels"].as_array().unwrap().len(), 1);
    assert_eq!(report["kernels"][0]["kernel"], "image");
    assert_eq!(report["kernels"][0]["bodies"][0]["isa"], "portable");
    folder.call("verify spec.toml --kernel line,imag").fails(1, &["`imag`", "nearest is `image`"]);
    folder.call(&RUN.replace("line", "l*")).fails(1, &["no kernel `l*`"]);
}

#[test]
fn generate_rewrites_only_what_changed() {
    let folder = Folder::new();
    folder.call("generate spec.toml --out crate").succeeds();
    assert!(folder.0.path().join("crate/runtime/Cargo.toml").exists());
    let again = folder.call("generate spec.toml --out crate").succeeds();
    assert!(again.out.contains("0 files written"), "{}", again.out);

    folder.call("generate spec.toml --out other --runtime 0.1").succeeds();
    assert!(!folder.0.path().join("other/runtime").exists());
}

#[test]
fn run_gives_the_same_file_on_every_body() {
    let folder = Folder::new();
    folder.write_line_inputs();
    for max_isa in Isa::ALL {
        folder.write("out", "old");
        folder.call_capped(&format!("{RUN} --threads 3"), max_isa.name()).succeeds();
        let file = folder.read("out");
        let file = SafeTensors::deserialize(&file).unwrap();
        let dst = file.tensor("dst").unwrap();
        assert_eq!((file.len(), dst.dtype(), dst.shape()), (1, Dtype::F32, &[1, 3, 1][..]));
        assert_eq!(dst.data(), bytes(&[0., 3., 14.]));
    }
}

#[test]
fn run_names_every_tensor_that_does_not_fit_and_keeps_the_old_output() {
    let folder = Folder::new();
    folder.write("out", "old");
    folder.call(RUN).fails(1, &["cannot use in"]);
    folder.write("in", "src = [1, 2, 3, 4]");
    folder.call(RUN).fails(1, &["not a safetensors file"]);
    folder.write_tensors(&[
        ("src", Dtype::F32, &[1, 1, 4], &[1., 2., 3., 4.]),
        ("weights", Dtype::I32, &[1, 1, 2], &[10., 1.]),
        ("biases", Dtype::F32, &[1], &[0.]),
    ]);
    let phrases = [
        "`src` is F32 [1, 1, 4], expected F32 [1, 4, 1]",
        "`weights` is I32 [1, 1, 2], expected F32 [1, 1, 2]",
        "`bias` is missing",
        "biases",
    ];
    folder.call(RUN).fails(1, &phrases);
    assert_eq!(folder.read("out"), b"old");

    folder.write_line_inputs();
    folder.call(&format!("{RUN}side/file")).fails(1, &["cannot write outside/file"]);
    folder.call(&RUN.replace(" out", " .")).fails(1, &["not a regular file"]);
    folder.call_capped(RUN, "avx3").fails(1, &["KERNELGEN_MAX_ISA", "avx3"]);
    assert_eq!(fs::read_dir(folder.0.path()).unwrap().count(), 3);
}

#[cfg(unix)]
#[test]
fn run_writes_over_no_input_under_any_spelling() {
    let folder = Folder::new();
    let path = |name: &str| folder.0.path().join(name);
    folder.write_line_inputs();
    folder.write("params", folder.read("in"));
    fs::create_dir(path("sub")).unwrap();
    for input in ["spec.toml", "in", "params"] {
        let before = folder.read(input);
        let [soft, hard] = ["soft", "hard"].map(|kind| format!("{input}.{kind}"));
        std::os::unix::fs::symlink(input, path(&soft)).unwrap();
        fs::hard_link(path(input), path(&hard)).unwrap();
        for output in [input, &soft, &hard, &format!("sub/../{input}")] {
            let line = RUN.replace(" out", &format!(" {output} --params params"));
            folder.call(&line).fails(1, &["is an input", input]);
            assert_eq!(folder.read(output), before);
        }
    }
}

#[cfg(unix)]
#[test]
fn run_keeps_the_mode_of_its_output() {
    use std::os::unix::fs::PermissionsExt;

    let folder = Folder::new();
    folder.write_line_inputs();
    folder.write("out", "old");
    let out = folder.0.path().join("out");
    fs::set_permissions(&out, PermissionsExt::from_mode(0o600)).unwrap();
    folder.call(RUN).succeeds();
    assert_eq!(fs::metadata(out).unwrap().permissions().mode() & 0o777, 0o600);
}

#[cfg(target_os = "linux")]
#[test]
fn run_reads_no_more_of_a_file_than_it_needs() {
    let folder = Folder::new();
    let shell = |script: &str| {
        let mut shell = Command::new("sh");
        let script =
            format!("ulimit -v 1000000; {}", script.replace("RUN", &format!("\"$0\" {RUN}")));
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_kernelgen")]).current_dir(folder.0.path());
        Answer::from(shell.output().unwrap())
    };
    folder.write_line_inputs();
    shell("RUN --params /dev/zero").fails(1, &["/dev/zero", "not a safetensors file"]);
    shell("mv in small; ln -s /dev/stdin in; RUN < /dev/zero").fails(1, &["not a safetensors"]);
    shell("yes | RUN").fails(1, &["limit"]);
    shell("cat small /dev/zero | RUN").fails(1, &["after its last tensor"]);
    shell("head -c -1 small | RUN").fails(1, &["ends early"]);
    shell("cat small | RUN").succeeds();

    // Eight gigabytes of another kernel's weights, which take no room on the disk.
    let size = 8u64 << 30;
    let header =
        json!({ "other.weights": { "dtype": "U8", "shape": [size], "data_offsets": [0, size] } });
    let header = header.to_string().into_bytes();
    folder.write("large", [&(header.len() as u64).to_le_bytes(), &header[..]].concat());
    shell("RUN --params large < small").fails(1, &["cannot use large", "header calls for"]);
    let large = fs::File::options().write(true).open(folder.0.path().join("large")).unwrap();
    large.set_len(8 + header.len() as u64 + size).unwrap();
    shell("RUN --params large < small").succeeds();
    shell("ln -sf small in; cat large | RUN --params /dev/stdin").fails(1, &["limit"]);
}

#[test]
fn run_takes_each_zero_point_of_its_tensors_type_and_no_other() {
    let folder = Folder::new();
    folder.write(
        "spec.toml",
        "[[kernel]]\nname = 'line'\nin_channels = 1\nout_channels = 1\ninput_size = [1]\n\
         kernel_size = 1\ndtype = { src = 'u8', weights = 'i8', dst = 'i32' }\n\
         zero_points = { src = 'scalar', weights = 'scalar' }",
    );
    let run = |src: i32, weights: i32| {
        let (src, weights) = (src.to_le_bytes(), weights.to_le_bytes());
        let views = [
            ("src", TensorView::new(Dtype::U8, vec![1; 3], &[5])),
            ("weights", TensorView::new(Dtype::I8, vec![1; 3], &[2])),
            ("src_zero_point", TensorView::new(Dtype::I32, vec![1], &src)),
            ("weights_zero_point", TensorView::new(Dtype::I32, vec![1], &weights)),
        ];
        let views = views.map(|(name, view)| (name, view.unwrap()));
        folder.write("in", safetensors::serialize(views, None).unwrap());
        folder.call(RUN)
    };
    run(255, -128).succeeds();
    run(256, -129).fails(1, &["`src_zero_point[0]` is 256", "`weights_zero_point[0]` is -129"]);
    run(-1, 128).fails(1, &["only 0 to 255", "only -128 to 127"]);
    let file = folder.read("out");
    let dst = SafeTensors::deserialize(&file).unwrap().tensor("dst").unwrap();
    assert_eq!(dst.data(), (-250 * 130i32).to_le_bytes());
}

#[test]
fn run_refuses_a_dst_scale_that_it_cannot_divide_by() {
    let folder = Folder::new();
    folder.write(
        "spec.toml",
        "[[kernel]]\nname = 'line'\nin_channels = 1\nout_channels = 2\ninput_size = [1]\n\
         kernel_size = 1\ndtype = 'i8'\nscales = { dst = 'channel' }",
    );
    let run = |scale: f32| {
        let scales = [1.0, scale].map(f32::to_le_bytes);
        let views = [
            ("src", TensorView::new(Dtype::I8, vec![1; 3], &[5])),
            ("weights", TensorView::new(Dtype::I8, vec![2, 1, 1], &[2, 2])),
            ("dst_scale", TensorView::new(Dtype::F32, vec![2], scales.as_flattened())),
        ];
        let views = views.map(|(name, view)| (name, view.unwrap()));
        folder.write("in", safetensors::serialize(views, None).unwrap());
        folder.call(RUN)
    };
    for scale in [0.0, -0.0, 1e-40, f32::INFINITY, f32::NAN] {
        run(scale).fails(1, &["`dst_scale[1]` is zero"]);
    }
    run(-0.5).succeeds();
    let file = folder.read("out");
    let dst = SafeTensors::deserialize(&file).unwrap().tensor("dst").unwrap();
    assert_eq!(dst.data(), [10, -20i8 as u8]);
}

#[test]
fn verify_passes_what_the_cpu_has_and_names_the_rest() {
    let report = Folder::new().call("verify spec.toml --kernel image --json").json();
    let isas = [Isa::Avx512, Isa::Avx2, Isa::Portable];
    for (index, isa) in isas.into_iter().enumerate() {
        let row = &report["bodies"][index];
        assert_eq!((&row["kernel"], &row["isa"]), (&json!("image"), &json!(isa.name())));
        if isa.is_available() {
            assert!((1e-9..=1.0).contains(&row["share_of_bound"].as_f64().unwrap()), "{row}");
        } else {
            assert_eq!(row["reason"], format!("this CPU lacks {isa}"));
        }
    }
    assert_eq!(report["passed"], isas.iter().filter(|isa| isa.is_available()).count());
}

#[test]
fn nothing_to_run_is_a_failure() {
    let folder = Folder::new();
    let verify = folder.call_capped("verify spec.toml --isa avx2", "portable");
    assert!(verify.out.contains("0 passed, 0 failed, 2 skipped"), "{}", verify.out);
    verify.fails(1, &["nothing was verified", "avx2"]);
    folder.call_capped("bench spec.toml --isa avx2", "portable").fails(1, &["no body can run"]);
}

#[test]
fn explain_shows_any_isa_and_lists_its_code_on_request() {
    let folder = Folder::new();
    let line = "explain spec.toml --kernel image --isa avx512";
    let text = folder.call(line).succeeds().out;
    assert!(
        text.contains("f32 [1, 9, 8, 19]") && text.contains("scratch") && !text.contains("zmm")
    );
    assert!(folder.call(&format!("{line} --disassembly")).succeeds().out.contains("zmm"));
    let kernel = &folder.call(&format!("{line} --json")).json()["kernels"][0];
    assert_eq!(kernel["flops"], f64::from(2 * 72 * 9 * 5 * 19));
    let body = &kernel["bodies"][0];
    assert!(body["packed_bytes"].as_u64().unwrap() >= 4 * 9 * 5 * 19);
    assert!(body["code_bytes"].as_u64().unwrap() > 0);
    assert!(!body["plan"].as_object().unwrap().is_empty());
}

#[test]
fn bench_gives_figures_that_agree_with_each_other() {
    let report = Folder::new().call("bench spec.toml --seconds 0 --threads 2 --json").json();
    let figure = |row: &Value, key: &str| row[key].as_f64().unwrap();
    let [line, image] = [0, 1].map(|index| &report["kernels"][index]);
    assert!((figure(line, "gflops") * figure(line, "microseconds") * 1e3 - 12.0).abs() < 1e-6);
    assert_eq!(image["share_of_peak"].is_null(), image["isa"] == "portable");
    let mean = (figure(line, "gflops") * figure(image, "gflops")).sqrt();
    assert!((figure(&report["geometric_mean"], "gflops") / mean - 1.0).abs() < 1e-9);
}

#[test]
fn bench_compares_namesakes_and_says_what_it_left_out() {
    let folder = Folder::new();
    folder.write("other.toml", SPEC.replace("'line'", "'row'"));
    let line = "bench spec.toml --against other.toml --seconds 0 --isa portable";
    let text = folder.call(line).succeeds();
    assert!(text.out.contains("speed-up") && text.out.contains("geometric mean"));
    assert!(text.err.contains("no kernel `line`") && text.err.contains("generated crate"));

    let report = folder.call(&format!("{line} --json")).json();
    let figure = |key: &str| report["kernels"][0][key].as_f64().unwrap();
    let ratio = figure("against_microseconds") / figure("microseconds");
    assert!((figure("speedup") / ratio - 1.0).abs() < 1e-9);
    folder.call(&format!("{line} --kernel line")).fails(1, &["other.toml has no kernel"]);
}

#[test]
fn a_closed_pipe_leaves_the_exit_status_as_it_was() {
    let folder = Folder::new();
    for (line, status) in [("explain spec.toml --isa portable", 0), ("check absent.toml", 1)] {
        let closed = || Stdio::from(std::io::pipe().unwrap().1);
        let ended = folder.command(line, "").stdout(closed()).stderr(closed()).status().unwrap();
        assert_eq!(ended.code(), Some(status));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn tensors_too_large_for_memory_are_an_error() {
    let folder = Folder::new();
    folder.write("spec.toml", SPEC.replace("[4]", "[250_000_000_000]"));
    for command in ["verify", "bench"] {
        // A limit on the address space makes the refusal certain.
        let script = format!("ulimit -v 4000000 && exec \"$0\" {command} spec.toml --isa portable");
        let mut shell = Command::new("sh");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_kernelgen")]).current_dir(folder.0.path());
        let output = shell.output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&output.stderr).contains("could not allocate"));
    }
}
