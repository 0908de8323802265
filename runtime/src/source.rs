//! This crate's own files, for the copy that a generated crate carries.

/// The real manifest inherits from a workspace, or has been rewritten by `cargo package`.
const MANIFEST: &str = concat!(
    "[package]\nname = \"kernelgen-runtime\"\ndescription = \"",
    env!("CARGO_PKG_DESCRIPTION"),
    "\"\nversion = \"",
    env!("CARGO_PKG_VERSION"),
    "\"\nedition = \"2024\"\nrust-version = \"",
    env!("CARGO_PKG_RUST_VERSION"),
    "\"\nlicense = \"",
    env!("CARGO_PKG_LICENSE"),
    r#""

[features]
default = ["std", "rayon"]
std = []
rayon = ["std", "dep:rayon"]
dynasm = ["std", "dep:dynasmrt"]
source = []

[dependencies]
half = { version = "2.4", default-features = false }
libm = "0.2"
rayon = { version = "1.10", optional = true }

[target.'cfg(any(target_arch = "x86_64", target_arch = "aarch64"))'.dependencies]
dynasmrt = { version = "5.1", optional = true }
"#
);

macro_rules! files {
    ($($path:literal,)*) => {
        &[("Cargo.toml", MANIFEST), $((concat!("src/", $path), include_str!($path))),*]
    };
}

/// The path and text of each file of a crate that builds on its own.
pub const SOURCE: &[(&str, &str)] = files![
    "aligned.rs",
    "assembler.rs",
    "board.rs",
    "buffer.rs",
    "c/borrows.rs",
    "c/context.rs",
    "c/mod.rs",
    "c/pointers.rs",
    "c/status.rs",
    "chain.rs",
    "compiled.rs",
    "context.rs",
    "cpu.rs",
    "dtype.rs",
    "error.rs",
    "executor.rs",
    "float_mode.rs",
    "instance.rs",
    "instruction_cache.rs",
    "isa.rs",
    "job.rs",
    "lib.rs",
    "link.rs",
    "model/compiled.rs",
    "model/formulas.rs",
    "model/instance.rs",
    "model/mod.rs",
    "model/network.rs",
    "model/stream.rs",
    "model/weights.rs",
    "model/widening.rs",
    "portable/axis.rs",
    "portable/convolution.rs",
    "portable/element.rs",
    "portable/extents.rs",
    "portable/filter.rs",
    "portable/flush.rs",
    "portable/gradient.rs",
    "portable/loops.rs",
    "portable/mod.rs",
    "portable/model.rs",
    "portable/nest.rs",
    "portable/pool.rs",
    "portable/post_op.rs",
    "portable/product.rs",
    "portable/stages.rs",
    "portable/tensor.rs",
    "portable/unary.rs",
    "schedule.rs",
    "scratch.rs",
    "seats.rs",
    "session.rs",
    "sizes.rs",
    "source.rs",
    "stream.rs",
    "team.rs",
    "version.rs",
];

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::vec::Vec;

    #[test]
    fn every_source_file_is_listed() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let mut unvisited = Vec::from([root.join("src")]);
        while let Some(path) = unvisited.pop() {
            match path.read_dir() {
                Ok(entries) => unvisited.extend(entries.map(|entry| entry.unwrap().path())),
                Err(_) if path.extension().is_some_and(|extension| extension == "rs") => {
                    assert!(super::SOURCE.iter().any(|file| root.join(file.0) == path), "{path:?}");
                }
                Err(_) => {}
            }
        }
    }
}
