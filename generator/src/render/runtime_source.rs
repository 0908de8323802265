//! Where a generated crate gets `kernelgen-runtime`.

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use toml::de::DeTable;
use toml_writer::ToTomlValue;

use crate::error::Error;

/// The subfolder with the copy of the runtime.
pub const RUNTIME_FOLDER: &str = "runtime";

/// The source of a generated crate's runtime.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Runtime {
    /// A copy in the crate's `runtime` folder.
    #[default]
    Copy,
    /// The runtime's folder, absolute or relative to the working directory.
    Path(PathBuf),
    /// A repository, with the revision that followed a `#` in the URL.
    Git { url: String, revision: Option<String> },
    /// A version requirement, for the registry.
    Version(String),
}

impl FromStr for Runtime {
    type Err = String;

    /// Tells the kinds apart by their spelling alone: `./0.1` is a path, `0.1` a version.
    fn from_str(text: &str) -> Result<Self, String> {
        let (url, revision) = match text.split_once('#') {
            Some((url, revision)) => (url, Some(revision.to_owned())),
            None => (text, None),
        };
        if text.is_empty() {
            Err("expected a path, a git URL or a version".to_owned())
        } else if url.contains("://") {
            Ok(Self::Git { url: url.to_owned(), revision })
        } else if url.starts_with("git@") {
            Err(format!("Cargo takes such a URL as ssh://{}", text.replacen(':', "/", 1)))
        } else if semver::VersionReq::parse(text).is_ok() {
            Ok(Self::Version(text.to_owned()))
        } else {
            Ok(Self::Path(text.into()))
        }
    }
}

impl Runtime {
    /// The keys that name this source in the manifest of a crate in `out`.
    pub(super) fn dependency(&self, out: &Path) -> Result<String, Error> {
        let key = |key: &str, value: &str| format!("{key} = {}", value.to_toml_value());
        Ok(match self {
            Self::Copy => key("path", RUNTIME_FOLDER),
            Self::Path(path) => key("path", &path_from(out, path)?),
            Self::Git { url, revision: None } => key("git", url),
            Self::Git { url, revision: Some(revision) } => {
                format!("{}, {}", key("git", url), key("rev", revision))
            }
            Self::Version(version) => key("version", version),
        })
    }

    /// Whether the crate in `out` is to use a folder that lies where its copy would.
    pub(super) fn is_within(&self, out: &Path) -> bool {
        let Self::Path(path) = self else { return false };
        let resolved = fs::canonicalize(path).ok().zip(fs::canonicalize(out).ok());
        resolved.is_some_and(|(path, out)| path.starts_with(out.join(RUNTIME_FOLDER)))
    }
}

/// The runtime's folder as a manifest in `out` names it. A relative path stays relative, so that
/// the project can be moved.
fn path_from(out: &Path, runtime: &Path) -> Result<String, Error> {
    let manifest = runtime.join("Cargo.toml");
    let text = fs::read_to_string(&manifest).map_err(Error::io("read the runtime's", &manifest))?;
    let table = DeTable::parse(&text).map(toml::Spanned::into_inner).unwrap_or_default();
    let name =
        table.get("package").and_then(|package| package.get_ref().get("name")?.get_ref().as_str());
    if name != Some("kernelgen-runtime") {
        let shown = manifest.display();
        return Err(Error::new(format!("{shown} is not the manifest of kernelgen-runtime")));
    }
    let mut path = runtime.to_owned();
    if runtime.is_relative() {
        fs::create_dir_all(out).map_err(Error::io("create", out))?;
        let resolve = |path| fs::canonicalize(path).map_err(Error::io("find", path));
        let absolute = resolve(runtime)?;
        path = pathdiff::diff_paths(&absolute, resolve(out)?).unwrap_or(absolute);
    }
    let text = path.to_str().ok_or_else(|| {
        Error::new(format!("a manifest cannot name {}, which is not UTF-8", path.display()))
    })?;
    Ok(text.replace(std::path::MAIN_SEPARATOR, "/"))
}
