//! Where a generated crate gets `kernelgen-runtime`.

use std::path::PathBuf;
use std::str::FromStr;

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
