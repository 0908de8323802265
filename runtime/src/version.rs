//! Ties generated code to the runtime that it was generated for.

/// The release, then a revision that rises when `internal` changes between releases.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "+7");

/// Whether `version` is [`VERSION`].
pub const fn is_version(version: &str) -> bool {
    let (ours, theirs) = (VERSION.as_bytes(), version.as_bytes());
    let mut same = 0;
    while same < ours.len() && same < theirs.len() && ours[same] == theirs[same] {
        same += 1;
    }
    same == ours.len() && same == theirs.len()
}

/// Stops compilation unless the literal is this runtime's `internal::VERSION`.
///
/// ```compile_fail,E0080
/// kernelgen_runtime::require_version!("0.0.0+1");
/// ```
#[doc(hidden)]
#[macro_export]
macro_rules! require_version {
    ($version:literal) => {
        const _: () = ::core::assert!(
            $crate::internal::is_version($version),
            ::core::concat!(
                "these kernels were generated for kernelgen-runtime ",
                $version,
                ", but another version is in use; use the same release of kernelgen and \
                 kernelgen-runtime, and generate them again"
            )
        );
    };
}
