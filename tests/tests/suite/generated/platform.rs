//! Linked bodies as a platform's tools see them.

use super::project::{Project, shared_runtime, small, spec};

#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
#[test]
fn a_body_starts_with_endbr64_and_unwinds_from_every_instruction() {
    if !kernelgen::problem::Isa::Sse41.is_available() {
        return eprintln!("skipped sse41, which this CPU lacks");
    }
    let project = Project::new("unwind");
    // So many that some are called, and not copied.
    let keys = format!("isa = ['avx512', 'avx2', 'sse41']\npost_ops = {:?}", ["gelu"; 24]);
    project.generate(&spec(&small("layer", &keys)), &shared_runtime()).unwrap();
    let tables = "[dependencies]\nkernels.path = '../kernels'\nlibc = '0.2'\n";
    project.app(tables, include_str!("../../../fixtures/unwind.rs"));
    let counts = super::project::stdout(&mut project.cargo("app", &["run"]));
    let (calls, routines) = counts.split_once(' ').unwrap();
    assert!(calls != "0" && routines != "0", "{calls} calls, {routines} routines");
}

#[cfg(target_os = "linux")]
#[test]
fn a_neon_body_starts_with_bti_and_unwinds_from_every_instruction() {
    let project = Project::new("unwind-neon");
    let keys = "isa = 'neon'\npost_ops = ['gelu']";
    project.generate(&spec(&small("layer", keys)), &shared_runtime()).unwrap();
    let tables = "[dependencies]\nkernels.path = '../kernels'\nlibc = '0.2'\n";
    project.app(tables, include_str!("../../../fixtures/unwind_aarch64.rs"));
    if let Some(mut command) = project.run_on(kernelgen::problem::Isa::Neon) {
        // That of the body, that of the routine, and that of the function that finds the constants.
        assert_eq!(super::project::stdout(&mut command), "3 returns");
    }
}

#[test]
fn a_target_without_vectors_gets_only_the_bodies_that_the_spec_names() {
    let project = Project::new("soft-float");
    let conditions = |text: &str| {
        project.generate(&spec(text), &shared_runtime()).unwrap();
        let module = project.read("kernels/src/layer/mod.rs");
        ["target_arch = \"x86_64\"", "target_feature = \"sse2\""]
            .map(|condition| module.matches(condition).count())
    };
    // Each body has its module, and its entries in `ISAS` and `BODIES`.
    assert_eq!(conditions(&small("layer", "")), [6, 6]);
    let module = project.read("kernels/src/layer/mod.rs");
    for condition in
        ["target_arch = \"aarch64\"", "target_endian = \"little\"", "target_feature = \"neon\""]
    {
        assert_eq!(module.matches(condition).count(), 3, "{condition}");
    }
    assert_eq!(conditions(&small("layer", "isa = 'avx2'")), [3, 0]);
    assert_eq!(conditions(&format!("[defaults]\nisa = 'avx2'\n{}", small("layer", ""))), [3, 0]);
}

#[test]
fn the_portable_body_is_specialised_unless_it_is_a_last_resort() {
    let project = Project::new("last-resort");
    for (keys, shares) in [
        ("", true),
        ("isa = ['sse41', 'portable']", true),
        ("isa = ['neon', 'portable']", true),
        ("isa = ['avx512', 'neon_dotprod', 'portable']", false),
        ("isa = 'portable'", false),
    ] {
        project.generate(&spec(&small("layer", keys)), &shared_runtime()).unwrap();
        let body = project.read("kernels/src/layer/portable.rs");
        assert_eq!(body.contains("execute_shared(&LINKS[0]"), shares, "{keys}");
        assert!(body.contains("execute(&LINKS[0]"), "{keys}");
    }
}
