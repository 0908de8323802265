//! The way in from a build script.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use crate::driver;
use crate::error::Error;
use crate::spec::Spec;

/// Generates the kernels and models of a spec from a build script, for
/// `kernelgen_runtime::include_kernels!("<the spec's file stem>")`. An ONNX file stands for a spec
/// with that one model.
///
/// # Errors
///
/// As [`Builder::build`].
pub fn build(spec: impl AsRef<Path>) -> Result<(), Error> {
    Builder::new().build(spec)
}

/// [`build`] with options.
///
/// ```no_run
/// kernelgen::Builder::new().name("encoder").build("models/encoder/kernels.toml")?;
/// # Ok::<(), kernelgen::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    name: Option<String>,
    out_dir: Option<PathBuf>,
    include_dir: Option<PathBuf>,
    target_arch: Option<String>,
    cargo_directives: bool,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            name: None,
            out_dir: None,
            include_dir: None,
            target_arch: None,
            cargo_directives: true,
        }
    }
}

impl Builder {
    /// The options of [`build`].
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the argument that `include_kernels!` takes, in place of the spec's file stem.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Sets the folder that gets `kernelgen/<name>/kernels.rs`, in place of `OUT_DIR`.
    pub fn out_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { out_dir: Some(folder.into()), ..self }
    }

    /// Sets the folder that gets the header of `c_api = true`, as `kernelgen/<crate name>.h`. The
    /// default is `include` in `OUT_DIR`, and Cargo lets a build script write only inside `OUT_DIR`.
    pub fn include_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { include_dir: Some(folder.into()), ..self }
    }

    /// Sets the architecture to generate for, in place of `CARGO_CFG_TARGET_ARCH`. Any but `x86_64`
    /// and `aarch64` gets only the `portable` bodies. With neither, the module suits every target.
    pub fn target_arch(self, architecture: impl Into<String>) -> Self {
        Self { target_arch: Some(architecture.into()), ..self }
    }

    /// Sets whether to tell Cargo to run the script again when the spec or a model's file changes,
    /// and to warn of what `kernelgen generate` notes, as is the default.
    pub fn cargo_directives(self, print: bool) -> Self {
        Self { cargo_directives: print, ..self }
    }

    /// Generates the module, and leaves alone each file that would not change.
    ///
    /// # Errors
    ///
    /// If the spec cannot be read, has faults or asks for what this release cannot generate; if
    /// another spec has been built under the same name; or if a file cannot be written.
    pub fn build(&self, spec: impl AsRef<Path>) -> Result<(), Error> {
        let path = spec.as_ref();
        self.watch(path)?;
        let spec = Spec::read(path)?;
        let out_dir = self.out_dir.clone().or(env::var_os("OUT_DIR").map(PathBuf::from));
        let out_dir = out_dir.ok_or_else(|| {
            Error::new(
                "OUT_DIR is not set; call this from a build script, or set `Builder::out_dir`",
            )
        })?;
        let folder = self.folder(&out_dir, path)?;
        claim(&folder, path)?;
        let architecture = self.target_arch.clone().or(env::var("CARGO_CFG_TARGET_ARCH").ok());
        let include = self.include_dir.clone().unwrap_or_else(|| out_dir.join("include"));
        let watch = |file: &Path| if file == path { Ok(()) } else { self.watch(file) };
        let report =
            driver::generate_module(&spec, &folder, &include, architecture.as_deref(), &watch)?;
        for note in report.notes.iter().filter(|_| self.cargo_directives) {
            println!("cargo:warning={}", note.replace(['\n', '\r'], " "));
        }
        Ok(())
    }

    fn watch(&self, file: &Path) -> Result<(), Error> {
        if self.cargo_directives {
            println!("cargo:rerun-if-changed={}", directive_text(file)?);
        }
        Ok(())
    }

    fn folder(&self, out_dir: &Path, spec: &Path) -> Result<PathBuf, Error> {
        let name = self.name.as_deref().map_or(spec.file_stem().unwrap_or_default(), str::as_ref);
        if name.to_str().is_none() || Path::new(name).file_name() != Some(name) {
            return Err(Error::new(format!(
                "{name:?} cannot name a folder of kernels; choose another with `Builder::name`"
            )));
        }
        Ok(out_dir.join("kernelgen").join(name))
    }
}

/// A path as Cargo will read it back. Directives are lines of UTF-8, trimmed and without escapes.
fn directive_text(path: &Path) -> Result<&str, Error> {
    let text =
        path.to_str().filter(|text| !text.contains(['\n', '\r']) && text.trim_end() == *text);
    text.ok_or_else(|| {
        Error::new(format!(
            "Cargo cannot watch {path:?}, which has a line break, ends in a space or is not UTF-8"
        ))
    })
}

/// Refuses a second spec for one folder, which would silently replace the first.
fn claim(folder: &Path, spec: &Path) -> Result<(), Error> {
    static OWNERS: Mutex<BTreeMap<PathBuf, PathBuf>> = Mutex::new(BTreeMap::new());
    let mut owners = OWNERS.lock().unwrap_or_else(PoisonError::into_inner);
    let owner = owners.entry(folder.to_owned()).or_insert_with(|| spec.to_owned());
    if owner == spec {
        return Ok(());
    }
    Err(Error::new(format!(
        "{} and {} would be included under the same name; give one another with `Builder::name`",
        owner.display(),
        spec.display()
    )))
}
