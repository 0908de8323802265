//! `import`, `init`, `schema`, `completions` and the commands on ONNX models, as a user calls them.

mod constants;
mod editing;
mod files;
mod fusion;
mod integers;
mod library;
mod model;
mod onednn;
mod onednn_chains;
mod onednn_options;
mod shapes;
mod whole;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use kernelgen::problem::Problem;
use kernelgen::spec::Spec;
use tempfile::TempDir;

/// An empty working directory.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self
    }

    fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn kernels(&self, name: &str) -> Vec<Problem> {
        let kernels = Spec::read(&self.path(name)).unwrap().kernels;
        kernels.into_iter().map(|kernel| kernel.problem).collect()
    }

    fn kernel_names(&self, name: &str) -> Vec<String> {
        let kernels = Spec::read(&self.path(name)).unwrap().kernels;
        kernels.into_iter().map(|kernel| kernel.name).collect()
    }

    /// The exit status, and standard output followed by standard error.
    fn call(&self, line: &str) -> (i32, String) {
        // Under an emulator, the program must be started by it too.
        let runner = std::env::var_os("KERNELGEN_TEST_RUNNER");
        let mut words = runner.into_iter().chain([env!("CARGO_BIN_EXE_kernelgen").into()]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words);
        let output = command.args(line.split(' ')).current_dir(&self.0).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        (output.status.code().expect("no signal ends the program"), text)
    }

    #[track_caller]
    fn succeeds(&self, line: &str) -> String {
        let (status, text) = self.call(line);
        assert_eq!(status, 0, "{text}");
        text
    }

    /// Checks that the command says `phrase`, and changes no file.
    #[track_caller]
    fn refuses(&self, line: &str, phrase: &str) {
        let before = self.listing();
        let (status, text) = self.call(line);
        assert!(status == 1 && text.contains(phrase), "{status}, without {phrase:?}: {text}");
        assert_eq!(self.listing(), before);
    }

    fn listing(&self) -> Vec<(PathBuf, u64, std::time::SystemTime)> {
        let entries = fs::read_dir(&self.0).unwrap().map(|entry| {
            let (path, metadata) = entry.and_then(|it| Ok((it.path(), it.metadata()?))).unwrap();
            (path, metadata.len(), metadata.modified().unwrap())
        });
        let mut entries = Vec::from_iter(entries);
        entries.sort();
        entries
    }
}

/// Checks that the text has each of the `|`-separated phrases.
#[track_caller]
fn has(text: &str, phrases: &str) {
    for phrase in phrases.split('|') {
        assert!(text.contains(phrase), "no {phrase:?} in:\n{text}");
    }
}
