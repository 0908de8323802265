//! Each `golden/<name>.toml` generates exactly the crate in `golden/<name>/`, which compiles cleanly.
//!
//! `KERNELGEN_BLESS=1 cargo test -p kernelgen-tests golden` refreshes the crates.

use std::collections::BTreeSet;
use std::{env, fs};

use kernelgen::driver;
use kernelgen::render::{Options, Runtime};
use kernelgen::spec::Spec;

use super::project::{Project, repository, tree};

#[test]
fn specs_generate_their_golden_crates() {
    let options = Options { runtime: Runtime::Version("0.1".into()), ..Options::default() };
    let patch = format!("patch.crates-io.kernelgen-runtime.path = {:?}", repository("runtime"));
    let entries = fs::read_dir(repository("tests/golden")).unwrap();
    let specs: Vec<_> =
        entries.map(|entry| entry.unwrap().path()).filter(|p| p.is_file()).collect();
    assert!(!specs.is_empty());
    for path in specs {
        let (spec, golden) = (Spec::read(&path).unwrap(), path.with_extension(""));
        if env::var_os("KERNELGEN_BLESS").is_some() {
            driver::generate(&spec, &golden, &options, &mut |_| {}).unwrap();
        }
        let project = Project::new(&format!("golden-{}", spec.crate_name));
        project.generate(&spec, &options).unwrap();
        let (expected, actual) = (tree(&golden), tree(&project.path("kernels")));
        let files = expected.keys().chain(actual.keys());
        let differing: BTreeSet<_> =
            files.filter(|file| expected.get(*file) != actual.get(*file)).collect();
        assert!(
            differing.is_empty(),
            "{differing:?} differ between {golden:?} and {:?}; KERNELGEN_BLESS=1 accepts that",
            project.path("kernels")
        );
        project.write("kernels/.cargo/config.toml", &patch);
        project.lint("kernels", &[]);
    }
}
