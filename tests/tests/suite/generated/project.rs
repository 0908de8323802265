//! A scratch folder in which Cargo can run. All share one target folder, so dependencies compile once.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use kernelgen::driver;
use kernelgen::problem::Isa;
use kernelgen::render::{Options, Report, Runtime};
use kernelgen::spec::Spec;
use kernelgen_tests::aarch64;

/// The keys of a small kernel, after its name.
pub const SMALL: &str = "in_channels = 3\nout_channels = 5\ninput_size = [6]\nkernel_size = 2\n";

pub struct Project {
    name: String,
    root: PathBuf,
}

/// A folder of this repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

/// The target folder of every project.
pub fn target() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("target")
}

/// Options that use the repository's runtime, which is then compiled only once.
pub fn shared_runtime() -> Options {
    Options { runtime: Runtime::Path(repository("runtime")), ..Options::default() }
}

pub fn spec(text: &str) -> Spec {
    Spec::parse(text, Path::new("kernels.toml")).unwrap_or_else(|error| panic!("{error}"))
}

/// A `[[kernel]]` table of the [`SMALL`] shape.
pub fn small(name: &str, keys: &str) -> String {
    format!("[[kernel]]\nname = \"{name}\"\n{SMALL}{keys}\n")
}

impl Project {
    /// An empty folder. It lies inside this repository's workspace, of which it is no member.
    pub fn new(name: &str) -> Self {
        let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("projects").join(name);
        if root.exists() {
            fs::remove_dir_all(&root).unwrap();
        }
        fs::create_dir_all(&root).unwrap();
        Self { name: name.to_owned(), root }
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), contents).unwrap();
    }

    /// Replaces text that must be there.
    pub fn edit(&self, path: &str, from: &str, to: &str) {
        let text = self.read(path);
        assert!(text.contains(from), "{path} has no {from:?}");
        self.write(path, text.replace(from, to));
    }

    /// Generates a crate into `kernels/`.
    pub fn generate(&self, spec: &Spec, options: &Options) -> Result<Report, kernelgen::Error> {
        driver::generate(spec, &self.path("kernels"), options, &mut |_| {})
    }

    /// Writes a program into `app/`, with `tables` at the end of its manifest.
    pub fn app(&self, tables: &str, main: &str) {
        let package = format!("[package]\nname = \"{}-app\"\nedition = \"2024\"\n", self.name);
        self.write("app/Cargo.toml", format!("{package}[workspace]\n{tables}"));
        self.write("app/src/main.rs", main);
    }

    /// Cargo in a subfolder, with the versions that this repository has locked and downloaded.
    pub fn cargo(&self, folder: &str, arguments: &[&str]) -> Command {
        let lock = self.path(folder).join("Cargo.lock");
        if !lock.exists() {
            fs::copy(repository("Cargo.lock"), lock).unwrap();
        }
        let mut command = Command::new(env!("CARGO"));
        command
            .current_dir(self.path(folder))
            .args(arguments)
            .env("CARGO_NET_OFFLINE", "true")
            .env("CARGO_TARGET_DIR", target())
            .env("CARGO_PROFILE_DEV_DEBUG", "false")
            .env("CARGO_INCREMENTAL", "0")
            .env("CARGO_TERM_COLOR", "never")
            .env_remove("KERNELGEN_MAX_ISA");
        command
    }

    /// A command that runs `app/` with bodies up to `isa`, or else a note that it is skipped. If
    /// `KERNELGEN_TEST_AARCH64_RUSTC` names a compiler for AArch64 Linux, NEON runs under QEMU.
    pub fn run_on(&self, isa: Isa) -> Option<Command> {
        let mut command = self.cargo("app", &["run"]);
        command.env("KERNELGEN_MAX_ISA", isa.name());
        if isa.is_available() {
            return Some(command);
        }
        let Some(rustc) = env::var_os("KERNELGEN_TEST_AARCH64_RUSTC").filter(|_| aarch64::has(isa))
        else {
            eprintln!("skipped {isa}, which this CPU lacks");
            return None;
        };
        // The first of these CPUs traps on a dot product.
        let cpu = if isa == Isa::Neon { "cortex-a72" } else { "neoverse-n1" };
        let runner = format!("qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu {cpu}");
        command
            .args(["--target", "aarch64-unknown-linux-gnu"])
            .env("RUSTC", rustc)
            .env("CARGO_TARGET_DIR", target().with_file_name("aarch64"))
            .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc")
            .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", runner);
        Some(command)
    }

    /// Asserts that neither rustc nor clippy warns of the package in a subfolder.
    pub fn lint(&self, folder: &str, arguments: &[&str]) {
        stdout(self.cargo(folder, &["clippy"]).args(arguments).args(["--", "-D", "warnings"]));
    }
}

/// The output of a command that must succeed.
pub fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The complaint of a command that must fail.
pub fn failure(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(!output.status.success(), "{command:?} succeeded");
    String::from_utf8(output.stderr).unwrap()
}

/// The text of every file under a folder, by its path there.
pub fn tree(folder: &Path) -> BTreeMap<PathBuf, String> {
    let entries = walkdir::WalkDir::new(folder).into_iter().map(Result::unwrap);
    (entries.filter(|entry| entry.file_type().is_file()))
        .map(|entry| {
            let text = fs::read_to_string(entry.path()).unwrap();
            (entry.path().strip_prefix(folder).unwrap().to_owned(), text)
        })
        .collect()
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
