//! The skeleton of a crate that kernelgen generates. Only kernelgen uses this crate, which may
//! change in any release.

#![no_std]

/// The path of each file in the generated crate, and its minijinja template.
pub const TEMPLATES: &[(&str, &str)] = &[
    ("Cargo.toml", include_str!("../templates/Cargo.toml.jinja")),
    ("README.md", include_str!("../templates/README.md.jinja")),
    ("rustfmt.toml", include_str!("../templates/rustfmt.toml.jinja")),
];
